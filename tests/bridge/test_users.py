"""Only the rig's own user gets in. Every client here goes to a rig that its test has started."""

import os
import socket
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from hil_bridge.link import connect, stop
from hil_bridge.messages import Kind, pack
from hil_bridge.transports import dial, listen, users, zeromq
from hil_bridge.transports.keys import make_keys
from hil_bridge.transports.zeromq import ZeroMQTransport
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import Hardware, serving, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells users apart")
LOOPBACK, NOBODY = "tcp://127.0.0.1:0", 65534
# It imports as root, as the source may be where others cannot read.
STRANGER = f"""
import os, sys
from hil_bridge.link import connect
from hil_bridge.transports.zeromq import ZeroMQTransport
from hil_safety.faults import RigError
ZeroMQTransport.boot_s = float(sys.argv[2])
os.setuid({NOBODY})
try:
    print(connect(sys.argv[1]).clear().name, flush=True)
except RigError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="only root can be two users")
@pytest.mark.parametrize("sudo", [False, True], ids=["a stranger", "who ran sudo"])
def test_another_user_cannot_clear_a_latch(sudo, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(NOBODY) if sudo else "")
    with serving(Hardware(), LOOPBACK) as address:
        stop(address)
        command = sys.executable, "-c", STRANGER, address, "20" if sudo else "0.4"
        said = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        assert ("STOPPED" if sudo else "another user's rig") in said
        with connect(address) as link:
            assert link.status().fault is (Fault.NONE if sudo else Fault.STOPPED)


def test_keys_let_any_user_in(tmp_path, monkeypatch):
    monkeypatch.setattr(zeromq, "own_users", lambda: {NOBODY})
    make_keys(tmp_path)
    with serving(Hardware(), LOOPBACK, keys=tmp_path) as address:
        assert stop(address, tmp_path).fault is Fault.STOPPED
    monkeypatch.setattr(ZeroMQTransport, "boot_s", 0.2)
    with serving(Hardware(), LOOPBACK) as address, pytest.raises(RigError, match="another user"):
        stop(address)


def test_a_peer_that_has_hung_up_is_nobody():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with server.accept()[0] as ours:
            assert users.peer_user(ours.fileno()) == os.geteuid()
            client.close()
            assert users.peer_user(ours.fileno()) is None


@pytest.mark.parametrize("kind", [Kind.STOP, Kind.CLEAR])
def test_nobody_may_only_stop_the_rig(kind, monkeypatch):
    monkeypatch.setattr(zeromq, "peer_user", lambda _: None)
    with closing(listen(LOOPBACK)) as rig, closing(dial(rig.address)) as host:
        heard = []
        wait_for(lambda: host.send(pack([kind, 1])) or heard.append(rig.receive(0.01)) or heard[-1])
    assert heard[-1][1] == (pack([kind, 1]) if kind is Kind.STOP else b"")


def test_a_system_that_cannot_tell_users_apart_says_so(monkeypatch, caplog):
    monkeypatch.setattr(users, "peer_user", lambda _: None)
    with serving(Hardware(), LOOPBACK) as address:
        assert stop(address).fault is Fault.STOPPED
    assert "any user of this machine" in caplog.text


def test_a_socket_and_a_pty_are_private_whatever_the_umask(ipc):
    before = os.umask(0)
    try:
        for where in (ipc, "pty"):
            with closing(listen(where)) as rig:
                assert stat.S_IMODE(os.stat(rig.address.removeprefix("ipc://")).st_mode) & 0o77 == 0
    finally:
        assert os.umask(before) == 0
