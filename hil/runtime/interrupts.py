"""Ctrl-C while a rig is armed: the first brings the arm home, the second stops it at once."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupts:
    """Counts signals instead of raising, so that none can surface in the middle of a tick."""

    def __init__(self) -> None:
        self.count = 0

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        self.count = 0
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.count += 1
