"""Both ends of a ZeroMQ link: a DEALER on the host and a ROUTER on the rig."""

import ipaddress
import logging
import os
import socket as sockets
from contextlib import ExitStack, suppress
from pathlib import Path
from select import select

import zmq

from hil_bridge.messages import Kind, unpack
from hil_bridge.realtime import HOST_PRIORITY, RIG_PRIORITY, fifo_priority
from hil_bridge.transports import WAIT_S
from hil_bridge.transports.users import can_tell_users, own_users, peer_user
from hil_safety.faults import Fault, InputError, RigError

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 1024  # CURVE's handshake is longer than any message
_HEARTBEAT_MS, _DEAD_PEER_MS = 250, 1000
# Plain integers, because arithmetic on pyzmq's flags is slow.
_NOW, _NOW_AND_MORE, _POLLIN = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.POLLIN)


def _endpoint(address: str, keys: Path | None, *, any_port: bool = False) -> str:
    """The address as ZeroMQ takes it, if it is well formed and safe to use."""
    if address.startswith("ipc://"):
        if address == "ipc://":
            raise InputError("ipc:// needs a path, such as ipc:///tmp/rig")
        return address
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    is_number = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16
    if not host or not (is_number or (any_port and port in ("0", "*"))):
        raise InputError(f"{address!r} is not tcp://HOST:PORT, with a port from 1 to 65535")
    host = "127.0.0.1" if host == "localhost" else host
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = False
    if keys is None and not is_loopback:
        raise InputError(
            f"{address} is not a loopback address, so it needs CURVE keys: "
            "make them with `hil keys DIR` and give both ends --keys DIR"
        )
    return f"tcp://{host}:{port}"


def _open(kind: int, endpoint: str, priority: int, cleanup: ExitStack) -> zmq.Socket[bytes]:
    # The first socket starts the context's I/O thread, which inherits the priority.
    with fifo_priority(priority):
        context = cleanup.enter_context(zmq.Context())
        socket: zmq.Socket[bytes] = cleanup.enter_context(context.socket(kind))
    socket.linger = 0
    socket.maxmsgsize = _MAX_MESSAGE_BYTES
    socket.ipv6 = endpoint.startswith("tcp://[")
    # The I/O thread answers heartbeats, so a busy peer stays and a dead one goes.
    socket.heartbeat_ivl = _HEARTBEAT_MS
    socket.heartbeat_timeout = _DEAD_PEER_MS
    return socket


class ZeroMQTransport:
    baud: int | None = None
    boot_s = 3.0

    def __init__(self, address: str, keys: Path | None) -> None:
        endpoint = _endpoint(address, keys)
        with ExitStack() as cleanup:
            self._socket = _open(zmq.DEALER, endpoint, HOST_PRIORITY, cleanup)
            self._socket.immediate = True  # queue nothing for a rig that is not there
            self._socket.rcvtimeo = round(WAIT_S * 1000)
            try:
                if keys is not None:
                    from hil_bridge.transports.keys import secure_host

                    secure_host(self._socket, keys)
                self._socket.connect(endpoint)
            except zmq.ZMQError as error:
                raise InputError(f"cannot connect to {address}: {error.strerror}") from None
            self._cleanup = cleanup.pop_all()

    def send(self, payload: bytes) -> None:
        try:
            self._socket.send(payload, _NOW)
        except zmq.Again:
            pass  # not connected just now
        except zmq.ZMQError as error:
            raise RigError(Fault.LINK_LOST, error.strerror) from None

    def receive(self) -> bytes | None:
        try:
            return self._socket.recv()
        except zmq.Again:
            return None
        except zmq.ZMQError as error:
            raise RigError(Fault.LINK_LOST, error.strerror) from None

    def resynchronise(self) -> None:
        """ZeroMQ keeps messages apart by itself."""

    def close(self) -> None:
        self._cleanup.close()


def _check_path_is_free(path: Path) -> None:
    """Binding would take the path from a running rig, or delete a file there."""
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise InputError(f"{path} exists and is not a socket")
    with sockets.socket(sockets.AF_UNIX) as probe:
        probe.settimeout(1.0)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return  # left by a rig that was killed
        except OSError:
            pass
    raise RigError(Fault.REFUSED, f"{path} is busy, in use by another program")


class ZeroMQListener:
    """Without keys, only the rig's own user gets in: by the path's mode, or by who connected."""

    def __init__(self, address: str, keys: Path | None) -> None:
        endpoint = _endpoint(address, keys, any_port=True)
        if endpoint.startswith("ipc://@") and keys is None:
            raise InputError(f"{address} has no file permissions to guard it: use a path")
        if endpoint.startswith("ipc://"):
            _check_path_is_free(Path(endpoint.removeprefix("ipc://")))
        with ExitStack() as cleanup:
            self._socket = _open(zmq.ROUTER, endpoint, RIG_PRIORITY, cleanup)
            self._socket.router_mandatory = True  # sending to a peer that has gone raises
            try:
                if keys is not None:
                    from hil_bridge.transports.keys import secure_rig

                    cleanup.callback(secure_rig(self._socket, keys).stop)
                with ExitStack() as undo:
                    if keys is None and endpoint.startswith("ipc://"):
                        undo.callback(os.umask, os.umask(0o077))  # a chmod would come too late
                    self._socket.bind(endpoint)
            except zmq.ZMQError as error:
                detail = f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}"
                if error.errno == zmq.EADDRINUSE:
                    raise RigError(Fault.REFUSED, detail) from None
                raise InputError(detail) from None
            self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
            self._doorbell = [self._socket.fileno()]
            self._users: set[int] | None = None
            self._admitted = b""
            if keys is None and endpoint.startswith("tcp://"):
                if can_tell_users():
                    self._users = own_users()
                else:
                    log.warning("any user of this machine can drive the rig: use --keys or ipc://")
            self._cleanup = cleanup.pop_all()

    def _has_message(self) -> bool:
        return bool(int(self._socket.get(zmq.EVENTS)) & _POLLIN)

    def receive(self, timeout_s: float) -> tuple[bytes, bytes] | None:
        # ZeroMQ's own poll counts in whole milliseconds. Its descriptor only signals changes.
        if not self._has_message():
            select(self._doorbell, (), (), timeout_s)
            if not self._has_message():
                return None
        peer = self._socket.recv()
        is_known = self._users is None or peer == self._admitted
        payload = self._socket.recv() if is_known else self._vetted(peer)
        while self._socket.get(zmq.RCVMORE):
            self._socket.recv()
            payload = b""
        return peer, payload

    def _vetted(self, peer: bytes) -> bytes:
        """The payload, or for another user an empty one, which the rig ignores."""
        frame = self._socket.recv(copy=False)
        user = peer_user(int(frame.get(zmq.SRCFD)))
        if user is None:  # it sent and hung up, as a script that only stops the rig may
            return frame.bytes if unpack(frame.bytes)[:1] == [Kind.STOP] else b""
        if user not in (self._users or ()):
            return b""
        # ZeroMQ's random names begin with a zero. One that a client chose, a stranger could too.
        if peer[0] == 0:
            self._admitted = peer
        return frame.bytes

    def send(self, peer: bytes, payload: bytes) -> None:
        with suppress(zmq.ZMQError):
            self._send(peer, payload)

    def _send(self, peer: bytes, payload: bytes) -> None:
        self._socket.send(peer, _NOW_AND_MORE)
        self._socket.send(payload, _NOW)

    def is_connected(self, peer: bytes) -> bool:
        try:
            self._send(peer, b"")
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        return True

    def close(self) -> None:
        self._cleanup.close()
