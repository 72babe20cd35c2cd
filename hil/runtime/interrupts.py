"""Ctrl-C while a rig is armed: the first brings the arm home, the second stops it at once."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def _numbers() -> list[int]:
    """A closed terminal and Windows' Ctrl-Break count too, unless ignored, as under `nohup`."""
    others = (getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name))
    heeded = (number for number in others if signal.getsignal(number) is not signal.SIG_IGN)
    return [signal.SIGINT, signal.SIGTERM, *heeded]


class Interrupts:
    """Counts signals instead of raising, so that none can surface in the middle of a tick."""

    def __init__(self) -> None:
        self.count = 0

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        self.count = 0
        on_main_thread = threading.current_thread() is threading.main_thread()
        previous = {n: signal.signal(n, self._note) for n in _numbers() if on_main_thread}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, *_: object) -> None:
        self.count += 1
