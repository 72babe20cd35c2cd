"""The host's end of a serial line."""

import errno
import os
import sys
from contextlib import suppress
from select import select

import serial

from hil_bridge.frames import Deframer, frame
from hil_bridge.realtime import NAP_S
from hil_bridge.transports import DEFAULT_BAUD, WAIT_S
from hil_safety.faults import Fault, InputError, RigError

if sys.platform == "win32":
    _OPEN_ERRORS = (OSError, ValueError)
else:
    import termios

    _OPEN_ERRORS = (OSError, ValueError, termios.error)

# pyserial's own read and write cost several system calls, so POSIX uses the descriptor.
_USE_DESCRIPTOR = os.name == "posix"
_WAITS_S = (*[NAP_S] * 10, WAIT_S)


def parse_address(address: str) -> tuple[str, int]:
    """Split PORT or PORT@BAUD. A bare name such as ttyACM0 is looked for in /dev."""
    port, at, baud = address.rpartition("@")
    if not at or "/" in baud:
        port, baud = address, str(DEFAULT_BAUD)
    if not (baud.isdecimal() and len(baud) <= 9 and int(baud) > 0):
        raise InputError(f"the baud rate in {address!r} must be a positive whole number")
    if os.name == "posix" and "/" not in port and not os.path.exists(port):
        port = f"/dev/{port}"
    return port, int(baud)


def _explain(port: str, error: Exception) -> RigError:
    number = getattr(error, "errno", None)
    if number == errno.ENOENT:
        return RigError(Fault.LINK_LOST, f"there is no port {port}")
    if number in (errno.EBUSY, errno.EWOULDBLOCK):
        return RigError(Fault.REFUSED, f"{port} is busy, in use by another program")
    if number in (errno.EACCES, errno.EPERM):
        detail = f"permission to open {port} is denied (on Linux, join its group, often dialout)"
        return RigError(Fault.REFUSED, detail)
    return RigError(Fault.REFUSED, f"{port} does not open as a serial port ({error})")


class SerialTransport:
    boot_s = 6.0  # opening a port can restart the board, which is then deaf for up to 3 s

    def __init__(self, address: str, *, exclusive: bool = True) -> None:
        name, baud = parse_address(address)
        self.baud: int | None = baud
        try:
            self._port = serial.Serial(
                name, baud, timeout=WAIT_S, write_timeout=WAIT_S, exclusive=exclusive or None
            )
        except _OPEN_ERRORS as error:
            raise _explain(name, error) from None
        self._deframer = Deframer()
        self._descriptors = [self._port.fileno()] if _USE_DESCRIPTOR else []
        if sys.platform == "linux":
            with suppress(ValueError):  # only some adapters have the setting
                self._port.set_low_latency_mode(True)
        if sys.platform != "win32":
            # Keep DTR up after closing. Otherwise each opening restarts an Arduino, which then
            # forgets its zero angle and its latched fault.
            with suppress(termios.error):
                settings = termios.tcgetattr(self._port)
                settings[2] &= ~termios.HUPCL
                termios.tcsetattr(self._port, termios.TCSANOW, settings)

    def send(self, payload: bytes) -> None:
        self._write(frame(payload))

    def resynchronise(self) -> None:
        self._write(b"\0")

    def receive(self) -> bytes | None:
        deframer = self._deframer
        return deframer.take(b"" if 0 in deframer.held else self._read())

    def _write(self, data: bytes) -> None:
        try:
            if self._descriptors:
                os.write(self._descriptors[0], data)
            else:
                self._port.write(data)
        except (BlockingIOError, serial.SerialTimeoutException):
            pass  # a full line loses the frame, as noise would
        except OSError:
            raise self._hung_up() from None

    def _read(self) -> bytes:
        try:
            if not self._descriptors:
                return self._port.read(self._port.in_waiting or 1)
            for timeout_s in _WAITS_S:
                if select(self._descriptors, (), (), timeout_s)[0]:
                    break
            else:
                return b""
            data = os.read(self._descriptors[0], 256)
            if not data:
                # Either `hil stop` took the bytes first, or the port is gone, and this raises.
                _ = self._port.in_waiting
        except BlockingIOError:
            return b""
        except (OSError, TypeError):  # pyserial raises TypeError on a closed port
            raise self._hung_up() from None
        return data

    def _hung_up(self) -> RigError:
        return RigError(Fault.LINK_LOST, f"{self._port.name} was disconnected")

    def close(self) -> None:
        self._descriptors = []  # the number may soon name another file
        with suppress(OSError):
            self._port.close()
