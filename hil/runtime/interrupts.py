"""Signals while a rig is armed.

A first Ctrl-C brings the arm home, and a second stops it at once. Ctrl-Z latches it first.
"""

import contextlib
import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from hil_bridge.backend import Backend, capabilities
from hil_safety.faults import Fault, RigError

log = logging.getLogger(__name__)

# No step begins after Ctrl-C. One that lasts this long is 25 default watchdogs late.
HUNG_S = 0.5
_AT_ONCE = 2  # Ctrl-Z counts as this many Ctrl-Cs


def _numbers() -> list[int]:
    """A closed terminal and Windows' Ctrl-Break count too, unless ignored, as under `nohup`."""
    others = (getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name))
    heeded = (number for number in others if signal.getsignal(number) is not signal.SIG_IGN)
    return [signal.SIGINT, signal.SIGTERM, *heeded]


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Interrupts:
    """Counts signals instead of raising, so that none can surface in the middle of a tick."""

    def __init__(self) -> None:
        self.count = 0
        self._in_step = self._is_hung = False
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        self.count, self._is_hung, self._timer = 0, False, None
        previous = {n: signal.signal(n, self._note) for n in _numbers() if _on_main_thread()}
        try:
            yield
        finally:
            if self._timer:
                self._timer.cancel()
                self._timer.join(HUNG_S)  # its signal must not outlive the handlers
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def breakable(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """The user's step, which raises TimeoutError if it still runs HUNG_S after a signal."""

        def watched(*arguments: Any) -> Any:
            try:
                try:
                    self._in_step = True
                    return step(*arguments)
                finally:
                    self._in_step = False
            except _Hung:
                raise TimeoutError("its step hung, and was interrupted") from None

        return watched

    def _note(self, *_: object) -> None:
        self.count += 1
        if self._is_hung and self._in_step:
            raise _Hung
        if self._timer is None:
            self._timer = threading.Timer(HUNG_S, self._insist)
            self._timer.daemon = True
            self._timer.start()

    def _insist(self) -> None:
        """Only a signal gets the main thread out of a sleep, a lock or a read."""
        if self._in_step:
            self._is_hung = True
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    @contextlib.contextmanager
    def latching(self, backend: Backend) -> Iterator[None]:
        """Ctrl-Z latches the rig and then suspends. Once resumed, the block ends with STOPPED."""
        self.count = 0
        # A rig in lockstep just waits, and a program that handles Ctrl-Z itself keeps it.
        if sys.platform == "win32" or backend.info.lockstep or not _on_main_thread():
            is_ours = False
        else:
            is_ours = signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL
        if not is_ours:
            yield
            return
        came = is_due = False

        def note(_: int, frame: FrameType | None) -> None:
            nonlocal came, is_due
            self.count += _AT_ONCE
            # A backend cannot be entered twice. Its call ends within a tick, and the block with it.
            callers = traceback.walk_stack(frame)
            came, is_due = True, any(at.f_locals.get("self") is backend for at, _ in callers)
            if not is_due:
                _latch_and_suspend(backend)

        signal.signal(signal.SIGTSTP, note)
        try:
            yield
        except RigError as error:
            if not (came and error.fault is Fault.REFUSED):  # as it is no longer armed
                raise
        finally:
            if is_due:
                _latch_and_suspend(backend)
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        if came:
            raise RigError(Fault.STOPPED, "by Ctrl-Z")


class _Hung(BaseException):
    """Not an Exception, which the controller might catch."""


def _latch_and_suspend(backend: Backend) -> None:
    try:
        (capabilities(backend).stop or backend.disarm)()
    except RigError as error:
        log.error("the rig did not confirm the stop: %s", error)
    if sys.platform != "win32":
        signal.raise_signal(signal.SIGSTOP)
