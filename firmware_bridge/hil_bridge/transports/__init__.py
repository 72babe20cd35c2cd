"""Carrying payloads between a host and a rig. Any of them may be lost; none is sent twice."""

from pathlib import Path
from typing import Protocol

from hil_safety.faults import InputError

DEFAULT_BAUD = 1_000_000
WAIT_S = 0.02


class Transport(Protocol):
    """The host's end. A hang-up is a RigError."""

    baud: int | None  # of a serial port
    boot_s: float  # how long a rig may take to answer after the opening

    def send(self, payload: bytes) -> None: ...

    def receive(self) -> bytes | None:
        """The next payload. None comes after WAIT_S at the latest."""

    def resynchronise(self) -> None:
        """Make sure that junk on the line does not spoil the next payload."""

    def close(self) -> None: ...


class Listener(Protocol):
    """The rig's end. It never blocks on a peer, and never fails because of one."""

    address: str

    def receive(self, timeout_s: float) -> tuple[bytes, bytes] | None:
        """Who sent the next payload, and the payload. None may come before the timeout."""

    def send(self, peer: bytes, payload: bytes) -> None: ...

    def is_connected(self, peer: bytes) -> bool: ...

    def close(self) -> None: ...


def _is_zeromq(address: str, keys: Path | None) -> bool:
    if address.startswith(("ipc://", "tcp://")):
        return True
    if "://" in address or not address:
        raise InputError(f"{address!r} is not a serial port, ipc://PATH or tcp://HOST:PORT")
    if keys is not None:
        raise InputError("keys are for ipc:// and tcp:// addresses, not for a serial port")
    return False


def dial(address: str, keys: Path | None = None, *, exclusive: bool = True) -> Transport:
    if _is_zeromq(address, keys):
        from hil_bridge.transports.zeromq import ZeroMQTransport

        return ZeroMQTransport(address, keys)
    from hil_bridge.transports.serial_port import SerialTransport

    return SerialTransport(address, exclusive=exclusive)


def listen(address: str, keys: Path | None = None) -> Listener:
    if _is_zeromq(address, keys):
        from hil_bridge.transports.zeromq import ZeroMQListener

        return ZeroMQListener(address, keys)
    from hil_bridge.transports.pseudo_terminal import PtyListener

    if address != "pty":
        raise InputError(f"a rig listens on pty, ipc://PATH or tcp://HOST:PORT, not {address!r}")
    return PtyListener()
