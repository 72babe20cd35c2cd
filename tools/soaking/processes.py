"""The product's own commands as real processes, for the soak, the benchmarks and the tests."""

import select
import subprocess
import sys
from contextlib import contextmanager

HIL = (sys.executable, "-m", "hil")
LINKS = ("pty", "ipc", "tcp")
START_S = 120.0  # a first start compiles


def listen_address(link, folder):
    return {"pty": "pty", "ipc": f"ipc://{folder}/rig", "tcp": "tcp://127.0.0.1:0"}[link]


@contextmanager
def started(*command, **options):
    """On leaving, it is asked to end, and killed if it does not."""
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def hil_rig(task, listen, *options):
    """Gives the process and its address."""
    command = (*HIL, "rig", task, "--listen", listen, *options)
    with started(*command, stdout=subprocess.PIPE, text=True) as process:
        if not select.select([process.stdout], [], [], START_S)[0]:
            raise TimeoutError("the rig gave no address")
        yield process, process.stdout.readline().strip()
