"""The thread that hears signals, and stands in for the tick while the driver blocks it."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from select import select

from hil_bridge.driver import DrivenDevice
from hil_bridge.messages import State
from hil_bridge.realtime import RIG_PRIORITY, fifo_priority
from hil_bridge.sentinel import Sentinel
from hil_safety.faults import Fault

log = logging.getLogger(__name__)

# A call may block for this share of the watchdog. Noticing takes up to a look more, which leaves
# a fifth of the watchdog for the zero.
_PATIENCE, _LOOK = 0.7, 0.1
_SHORTEST_LOOK_S = 0.0005  # each costs a wake-up, which must stay a small share of a core
_LONGEST_LOOK_S = 0.002  # of the default watchdog; a host may tighten a longer one at any time
_LONGEST_CALL_S = 1.0  # even at zero torque: half the time for which a host repeats a request
_NOTICE_S = 0.1  # from Ctrl-Z until the suspension: two of a host's queries, to learn why
_CLOSING_S = 1.0  # for a blocked driver's `close`, which may well block too
_ENDING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGBREAK")
_IGNORABLE = ("SIGHUP", "SIGTSTP")  # as under `nohup`


class Overseer:
    """`answer` serves the messages that wait. `close` frees what the rig holds, from any thread."""

    def __init__(
        self,
        rig: DrivenDevice,
        answer: Callable[[], None],
        close: Callable[[], None],
        sentinel: Sentinel | None = None,
    ) -> None:
        self._rig, self._device, self._calls = rig, rig.device, rig.calls
        self._answer, self._close = answer, close
        self._beat = sentinel.beat if sentinel else bool
        self._seen: object = None
        self._blocked_s = 0.0
        self._ending = False
        self._suspend_in_s: float | None = None

    def should_stop(self) -> bool:
        """For the tick's thread to call after each tick. It also latches for Ctrl-Z."""
        if self._suspend_in_s is not None:
            self._rig.stop()
        return self._ending

    def hear(self, name: str) -> None:
        self._ending |= name in _ENDING
        if name == "SIGTSTP":
            self._suspend_in_s = _NOTICE_S

    @property
    def look_s(self) -> float:
        watchdog_s = self._device.watchdog_ticks * self._device.info.period_s
        return min(max(_LOOK * watchdog_s, _SHORTEST_LOOK_S), _LONGEST_LOOK_S)

    def look(self) -> None:
        """Time is counted in looks, so that a pause of the whole process is no blocked call."""
        calls, call, look_s = self._calls, self._calls.pending, self.look_s
        is_live = self._device.state is State.ARMED or not calls.zeroed.is_set()
        self._beat(is_live)
        self._blocked_s = self._blocked_s + look_s if call is self._seen else 0.0
        self._seen = call
        if call and (calls.overtaken or self._is_overdue(is_live)):
            with calls.turn:
                if calls.pending is call:
                    self._stand_in(call[0])
        if self._suspend_in_s is not None:
            self._suspend_in_s -= look_s
            if self._suspend_in_s <= 0 and self._device.state is State.FAULTED:
                self._suspend()

    def _is_overdue(self, is_live: bool) -> bool:
        device, patience_s = self._device, _LONGEST_CALL_S
        if is_live:  # the last tick, and any late ones, have used up some of the watchdog
            hold_s = (device.watchdog_ticks - 1 - device.late_ticks) * device.info.period_s
            patience_s = min(_PATIENCE * hold_s, patience_s)
        is_long = self._blocked_s >= max(patience_s, device.info.period_s)
        return is_long and not device.info.lockstep

    def _stand_in(self, method: str) -> None:
        self._device.trip(Fault.DRIVER)
        self._calls.overtake()
        self._rig.announce(f"the driver's {method}() is blocked")
        self._answer()
        if self._ending and self._blocked_s > _LONGEST_CALL_S:  # that thread cannot be unwound
            warning = "" if self._calls.may_be_left else "; THE MOTOR MAY STILL BE ON"
            log.error("leaving with the driver's %s() still blocked%s", method, warning)
            self._calls.overtaken = False  # no more writing, once it is closed
            closer = threading.Thread(target=self._close_quietly, daemon=True)
            closer.start()
            closer.join(_CLOSING_S)
            os._exit(1)

    def _close_quietly(self) -> None:
        try:
            self._close()
        except Exception as error:
            log.error("closing raised %r", error)

    def _suspend(self) -> None:
        if not self._calls.may_be_left:
            log.error("not suspended, as THE MOTOR MAY STILL BE ON")
        elif sys.platform != "win32":
            log.warning("suspended, latched at zero torque: run `fg`, and then `hil clear`")
            self._beat(False)
            signal.raise_signal(signal.SIGSTOP)
        self._suspend_in_s = None

    @contextmanager
    def running(self, takes_signals: bool) -> Iterator[None]:
        with ExitStack() as undo:
            # Python's handlers wait for the main thread, which may be blocked. This does not.
            heard, told = map(undo.enter_context, socket.socketpair())
            told.setblocking(False)
            names = {}
            if takes_signals:
                undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno()))
                for name in (*_ENDING, "SIGTSTP"):
                    if not (number := getattr(signal, name, 0)):
                        continue
                    if name not in _IGNORABLE or signal.getsignal(number) is not signal.SIG_IGN:
                        names[number] = name
                        undo.callback(signal.signal, number, signal.signal(number, lambda *_: 0))
            # A driver that spins gives up the GIL only this often, and a zero needs it a few times.
            undo.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SHORTEST_LOOK_S / 5)
            thread = threading.Thread(target=self._run, args=(heard, names), daemon=True)
            with nullcontext() if self._device.info.lockstep else fifo_priority(RIG_PRIORITY):
                thread.start()
            undo.callback(thread.join, _LONGEST_CALL_S)
            undo.callback(told.shutdown, socket.SHUT_WR)
            yield

    def _run(self, heard: socket.socket, names: dict[int, str]) -> None:
        try:
            while True:
                if not select([heard], (), (), self.look_s)[0]:
                    self.look()
                elif number := heard.recv(1):
                    self.hear(names.get(number[0], ""))
                else:
                    return
        finally:
            self._ending = True  # a rig must not run unwatched
            self._beat(False)  # the silence that follows is no freeze
