"""Serving a driver as a rig: the clock, the one owner, and a safe exit."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from hil_bridge import transports
from hil_bridge.backend import RigInfo
from hil_bridge.declaration import tighten, validate
from hil_bridge.driver import DrivenDevice, Driver
from hil_bridge.messages import INT32_MAX, Kind, State, pack, unpack
from hil_bridge.overseer import Overseer
from hil_bridge.realtime import TICK_PRIORITY, realtime
from hil_bridge.sentinel import Sentinel
from hil_bridge.trace import Trace
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.limits import Limits

# In periods: the least from a late wake-up, and from a slow driver's sample, to the next tick.
_SHORTEST_TICK, _SHORTEST_ANSWER = 0.8, 0.4
_MAX_OVERDUE_MESSAGES = 32  # read after a deadline, so that a flood cannot stop the clock
_SLIP_WINDOW_S, _MAX_SLIP = 1.0, 0.1  # real hardware faults if its clock loses this share


def _print_now(address: str) -> None:
    print(address, flush=True)


def serve(
    driver: Driver,
    listen: str,
    lockstep: bool = False,
    trace: Path | None = None,
    *,
    limits: Limits | None = None,
    keys: Path | None = None,
    on_ready: Callable[[str], None] = _print_now,
    stopping: threading.Event | None = None,
) -> None:
    """Serve until SIGTERM or Ctrl-C, or until `stopping` is set; then write zero.

    `limits` tighten the driver's own. `on_ready` gets the address for hosts. The driver is called
    on this thread, so a signal that finds it blocked ends the whole process, with status 1.
    """
    with ExitStack() as held, ExitStack() as settings:
        if hasattr(driver, "close"):
            held.callback(driver.close)
        info = _declare(driver, limits, lockstep)
        listener = held.enter_context(closing(transports.listen(listen, keys)))
        sentinel = None
        if os.name == "posix" and not hasattr(driver, "advance"):  # a simulation has no motor
            sentinel = held.enter_context(closing(Sentinel()))
        if not lockstep:
            # The trace's thread inherits this, so it cannot be held up with the GIL in hand.
            settings.enter_context(realtime(TICK_PRIORITY))
        recorder = None
        if trace is not None:
            recorder = Trace(trace, len(info.rad_per_count), len(info.nm_per_count))
            held.callback(recorder.close)
        rig = DrivenDevice(driver, info, recorder)
        server = Server(rig, listener)
        overseer = Overseer(rig, server.answer, held.close, sentinel)
        try:
            # A driver's first calls may be slow, and only write zero, so they are not watched.
            rig.begin_tick()
            if not lockstep:
                server.tick()
            settings.enter_context(overseer.running(takes_signals=stopping is None))
            on_ready(listener.address)
            run = server.run_in_lockstep if lockstep else server.run_free
            run(overseer.should_stop if stopping is None else stopping.is_set)
        finally:
            rig.shut_down()
        if rig.calls.failure:
            raise RigError(Fault.NOT_ZEROED)


def _declare(driver: Driver, limits: Limits | None, lockstep: bool) -> RigInfo:
    has_methods = all(callable(getattr(driver, name, None)) for name in ("read", "write"))
    if not (has_methods and isinstance(getattr(driver, "info", None), RigInfo)):
        raise InputError("a driver needs `info` (a RigInfo), `read()` and `write(torque_counts)`")
    if lockstep and not hasattr(driver, "advance"):
        raise InputError("hardware never runs in lockstep, where a dead host stops the watchdog")
    validate(driver.info)
    info = driver.info if limits is None else tighten(driver.info, limits)
    return replace(info, lockstep=lockstep)


class Server:
    def __init__(
        self,
        rig: DrivenDevice,
        listener: transports.Listener,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self._rig, self._device = rig, rig.device
        self._listener = listener
        self._clock = clock
        self._owner: bytes | None = None
        self._sampled_at = clock()

    def run_in_lockstep(self, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            self._serve_one(transports.WAIT_S)
            if self._device.pending is not None:
                if self._device.tick >= 0:  # an arming samples without moving the clock
                    self._rig.end_tick()
                self._begin_tick()

    def run_free(self, should_stop: Callable[[], bool]) -> None:
        """Tick on absolute deadlines. Time lost to a stall is given up, never made up."""
        period_s = self._device.info.period_s
        window_ticks = max(10, round(_SLIP_WINDOW_S / period_s))
        deadline = self._clock() + period_s
        while not should_stop():
            window_start = self._clock()
            for _ in range(window_ticks):
                self._serve_until(deadline)
                deadline = max(deadline + period_s, self._clock() + _SHORTEST_TICK * period_s)
                self.tick()
                deadline = max(deadline, self._sampled_at + _SHORTEST_ANSWER * period_s)
                if should_stop():
                    return
                if self._device.state is State.FAULTED:
                    break  # time lost to a blocked call or to Ctrl-Z is not the next arming's
            else:
                self._check_pace((self._clock() - window_start) / window_ticks)

    def _check_pace(self, tick_s: float) -> None:
        """A simulated plant waits for a slow clock. A real one does not."""
        period_s = self._device.info.period_s
        is_slow = tick_s > (1 + _MAX_SLIP) * period_s
        if is_slow and self._device.state is State.ARMED and not self._rig.is_simulated:
            self._rig.fail(f"ticks took {tick_s * 1e3:.3g} ms, not {period_s * 1e3:g} ms")

    def tick(self) -> None:
        self._rig.end_tick()
        self._begin_tick()

    def _begin_tick(self) -> None:
        message = self._rig.begin_tick()
        self._sampled_at = self._clock()
        if message and self._owner is not None:
            self._listener.send(self._owner, pack(message))

    def _serve_until(self, deadline: float) -> None:
        while (left_s := deadline - self._clock()) > 0:
            self._serve_one(left_s)
        self.answer()  # a command that came while this process slept was not late

    def answer(self) -> None:
        """Serve the messages that are waiting."""
        for _ in range(_MAX_OVERDUE_MESSAGES):
            if self._device.pending is not None or not self._serve_one(0.0):
                break

    def _serve_one(self, timeout_s: float) -> bool:
        received = self._listener.receive(timeout_s)
        if received is None:
            return False
        since_sample_us = min(int((self._clock() - self._sampled_at) * 1e6), INT32_MAX)
        peer, message = received[0], unpack(received[1])
        if len(message) < 2:
            return True
        if peer == self._owner or message[0] == Kind.STOP or self._hand_over(peer):
            reply = self._rig.receive(message, since_sample_us)
        else:
            reply = [Kind.BUSY, message[1]]
        if reply:
            self._listener.send(peer, pack(reply))
        return True

    def _hand_over(self, peer: bytes) -> bool:
        """A rig gets a new owner once the last has gone and its arming has run out."""
        if self._device.state is State.ARMED and not self._device.info.lockstep:
            return False
        if self._owner is not None and self._listener.is_connected(self._owner):
            return False
        self._owner = peer
        return True
