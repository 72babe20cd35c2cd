import sys
import tempfile

import pytest


@pytest.fixture
def ipc():
    # A socket's path must be short, and pytest's own folders are not.
    with tempfile.TemporaryDirectory() as folder:
        yield f"ipc://{folder}/rig"


@pytest.fixture(params=["pty", "ipc", "tcp"])
def listen(request, ipc):
    if sys.platform == "win32" and request.param != "tcp":
        pytest.skip("Windows has only tcp")
    return {"pty": "pty", "ipc": ipc, "tcp": "tcp://127.0.0.1:0"}[request.param]
