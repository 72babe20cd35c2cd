"""Addresses and keys. Nothing here opens a socket beyond this machine's loopback."""

import shutil
import socket
import stat
from pathlib import Path

import pytest
import zmq

from hil_bridge.link import connect, stop
from hil_bridge.messages import Kind, State, pack
from hil_bridge.transports import dial, listen
from hil_bridge.transports.keys import KEY_FILES, make_keys
from hil_bridge.transports.zeromq import ZeroMQTransport, _endpoint
from hil_safety.faults import InputError, RigError
from tests.bridge.rigs import WIDE, Hardware, Integrator, serving

LOOPBACK = "tcp://127.0.0.1:0"


@pytest.fixture
def keys(tmp_path):
    make_keys(tmp_path / "keys")
    return tmp_path / "keys"


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "192.0.2.1", "[::]", "eth0", "127.0.0.1.invalid"])
def test_any_address_but_loopback_needs_keys(host, keys):
    with pytest.raises(InputError, match="hil keys"):
        _endpoint(f"tcp://{host}:5555", None)
    assert _endpoint(f"tcp://{host}:5555", keys) == f"tcp://{host}:5555"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_needs_none(host):
    assert _endpoint(f"tcp://{host}:5555", None).endswith(":5555")


@pytest.mark.parametrize(
    "address", ["", "tcp://", "tcp://127.0.0.1", "tcp://127.0.0.1:65536", "ipc://", "udp://x:1"]
)
@pytest.mark.parametrize("end", [dial, listen])
def test_a_malformed_address_is_bad_input(end, address):
    with pytest.raises(InputError):
        end(address)


def test_keys_are_private_and_never_overwritten(keys):
    before = {name: (keys / name).read_bytes() for name in KEY_FILES}
    assert {stat.S_IMODE((keys / name).stat().st_mode) for name in KEY_FILES} == {0o600}
    with pytest.raises(InputError, match="never overwritten"):
        make_keys(keys)
    assert before == {name: (keys / name).read_bytes() for name in KEY_FILES}


def test_only_the_rigs_own_host_gets_in(keys, tmp_path, monkeypatch):
    make_keys(stranger := tmp_path / "stranger")
    shutil.copy(keys / "rig.key", stranger)  # which is public
    with serving(Integrator(), LOOPBACK, lockstep=True, keys=keys) as address:
        with monkeypatch.context() as patch:
            patch.setattr(ZeroMQTransport, "boot_s", 0.4)
            for wrong in (None, stranger):
                with pytest.raises(RigError, match="wrong keys"):
                    stop(address, wrong)
        with connect(address, keys) as link:
            link.arm(WIDE)
            assert link.exchange([4], -1).applied_counts == [4]


@pytest.mark.parametrize("text", [None, "nothing", 'public-key = "short"'])
def test_a_missing_or_damaged_key_is_named(keys, ipc, text):
    (keys / "host.key").unlink()
    if text:
        (keys / "host.key").write_text(text)
    with pytest.raises(InputError, match=r"host\.key"):
        listen(ipc, keys)


def test_a_second_rig_does_not_steal_the_address(ipc):
    for where in (ipc, LOOPBACK):
        with serving(Hardware(), where) as address:
            with pytest.raises(RigError, match="in use"):
                listen(address)
            with connect(address) as link:
                assert link.status().state is State.DISARMED


def test_a_file_at_the_path_is_kept_and_a_dead_socket_is_replaced(ipc):
    path = Path(ipc.removeprefix("ipc://"))
    path.write_text("keep")
    with pytest.raises(InputError, match="not a socket"):
        listen(ipc)
    assert path.read_text() == "keep"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    listen(ipc).close()


def test_nonsense_from_another_client_does_no_harm(ipc):
    with serving(Integrator(), ipc, lockstep=True) as address, connect(address) as link:
        link.arm(WIDE)
        with zmq.Context() as context, context.socket(zmq.DEALER) as other:
            other.linger, other.rcvtimeo = 0, 20_000
            other.connect(address)
            other.send_multipart([b"\xc1", b"", b"x"])
            other.send(b"")
            other.send(pack([Kind.COMMAND, link.status().epoch, 0, -1, 99]))
            assert other.recv()[1] == Kind.BUSY
        assert link.exchange([1], -1) == ([0], [1], False)
