"""The rig's end of a pseudo-terminal, which a host opens like any serial port."""

import os
import sys
from contextlib import suppress
from select import select

from hil_bridge.frames import Deframer, frame
from hil_safety.faults import InputError


class PtyListener:
    """A line has one peer. Hosts keep each other out by locking the port."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            raise InputError("Windows has no pty: listen on tcp://127.0.0.1:PORT")
        import tty

        # The host's side stays open here, so that the line outlives each host.
        self._rig_side, self._host_side = os.openpty()
        os.fchmod(self._host_side, 0o600)  # a new one lets the group `tty` write
        tty.setraw(self._host_side)
        os.set_blocking(self._rig_side, False)
        self.address = os.ttyname(self._host_side)
        self._deframer = Deframer()
        self._payloads: list[bytes] = []

    def receive(self, timeout_s: float) -> tuple[bytes, bytes] | None:
        if not self._payloads and select([self._rig_side], (), (), timeout_s)[0]:
            with suppress(BlockingIOError):
                self._payloads = self._deframer.take_all(os.read(self._rig_side, 1024))
        return (b"line", self._payloads.pop(0)) if self._payloads else None

    def send(self, peer: bytes, payload: bytes) -> None:
        with suppress(BlockingIOError):
            os.write(self._rig_side, frame(payload))

    def is_connected(self, peer: bytes) -> bool:
        return True

    def close(self) -> None:
        os.close(self._rig_side)
        os.close(self._host_side)
