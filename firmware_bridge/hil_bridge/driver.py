"""A driver behind the device state machine. The server gives it a clock and a link."""

import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from operator import index, mul
from typing import Protocol

from hil_bridge.backend import RigInfo
from hil_bridge.calls import Calls
from hil_bridge.device import Device
from hil_bridge.messages import FAULT_AT, Kind
from hil_bridge.trace import Trace
from hil_safety.faults import Fault, InputError

log = logging.getLogger(__name__)


class Driver(Protocol):
    """Hardware that reads counts and writes counts. No call should block.

    If one does, `write` is called with zero from another thread, so it should not wait for it.

    It may also have `emergency_stop() -> bool`, `encoder_bits` if its counters wrap before 32
    bits, and `close()`. A simulated one has `advance(episode_tick)`, which steps the plant over
    the tick that has just ended, and `true_angle_rad`.
    """

    @property
    def info(self) -> RigInfo: ...

    def write(self, torque_counts: Sequence[int], /) -> None: ...

    def read(self) -> Sequence[int]: ...


class DrivenDevice:
    """Whatever the driver raises becomes the safe output and a latched fault."""

    def __init__(self, driver: Driver, info: RigInfo, trace: Trace | None = None) -> None:
        encoder_bits = getattr(driver, "encoder_bits", 32)
        if type(encoder_bits) is not int or not 2 <= encoder_bits <= 32:
            raise InputError(f"a driver's encoder_bits must be 2 to 32, not {encoder_bits!r}")
        self.device = Device(info, secrets.randbits(31), encoder_bits)
        self.calls = Calls(driver, len(info.nm_per_count), info.period_s)
        self._driver = driver
        self._trace = trace
        self._advance = getattr(driver, "advance", None)
        self._has_stop = hasattr(driver, "emergency_stop")
        self._written: list[int] | None = None
        self._angle_rad = [float("nan")] * len(info.rad_per_count)
        self._logged: tuple[int, bool] | None = None

    @property
    def is_simulated(self) -> bool:
        return self._advance is not None

    def receive(self, message: Sequence[int], since_sample_us: int = 0) -> list[int] | None:
        if message[0] == Kind.CLEAR and self.calls.is_ailing:
            message = Kind.QUERY, message[1]  # so the latch stays, and the host is told
        reply = self.device.receive(message, since_sample_us)
        if not self.calls.overtaken:
            self._write_if_changed()
        return self._frank(reply)

    def end_tick(self) -> None:
        """Record the tick that is ending, and move a simulated plant over it."""
        self._record()
        if self._advance is not None:
            try:
                self._advance(self.device.episode_tick)
            except Exception as error:
                self.fail(f"the simulation raised {error!r}")

    def begin_tick(self) -> list[int] | None:
        """Latch, write and read. Gives the message to send, if any."""
        self._written = self.device.latch()
        try:
            self.calls.write(self._written)
            encoders = list(map(index, self.calls.call("read")))
            if len(encoders) != len(self._angle_rad):
                raise ValueError(f"read {len(encoders)} counts for {len(self._angle_rad)} sensors")
            is_pressed = self._has_stop and self.calls.call("emergency_stop")
            message = self.device.sample(encoders, is_pressed)
            if self._trace is not None:
                counted = map(mul, self.device.angles, self.device.info.rad_per_count)
                self._angle_rad = list(map(float, getattr(self._driver, "true_angle_rad", counted)))
        except Exception as error:
            self._angle_rad = [float("nan")] * len(self._angle_rad)
            self.fail(f"the driver raised {error!r}")
            message = self.device.sample(self.device.angles)
        self._write_if_changed()
        return self._frank(message)

    def fail(self, complaint: str) -> None:
        """Latch a fault of the rig's own making."""
        self.device.trip(Fault.DRIVER)
        self._written = self.device.torque
        with suppress(Exception):  # `calls.failure` tells
            self.calls.write(self._written)
        self.announce(complaint)

    def announce(self, complaint: str) -> None:
        failure = self.calls.failure
        news = self.device.epoch, bool(failure)
        if news != self._logged:  # a broken driver fails on every tick
            self._logged = news
            alarm = f"THE MOTOR MAY STILL BE ON, as writing zero {failure}"
            log.error("%s; %s", complaint, alarm if failure else "zero torque was written")

    def stop(self) -> None:
        self.device.trip(Fault.STOPPED)
        self._write_if_changed()

    def shut_down(self) -> None:
        """Write zero, whatever the state."""
        if any(self.device.torque):
            self.device.trip(Fault.STOPPED)
        self._written = None
        self._write_if_changed()
        self._record()

    def _write_if_changed(self) -> None:
        if self._written is not self.device.torque:
            self._written = self.device.torque
            try:
                self.calls.write(self._written)
            except Exception as error:
                self.fail(f"the driver raised {error!r}")

    def _frank(self, message: list[int] | None) -> list[int] | None:
        """While zero cannot be written, a status says that, whichever fault came first."""
        if self.calls.failure and message and message[0] == Kind.STATUS:
            message[FAULT_AT] = Fault.NOT_ZEROED
        return message

    def _record(self) -> None:
        if self._trace is not None:
            torque_nm = list(map(mul, self.device.torque, self.device.info.nm_per_count))
            self._trace.add(self.device.state, torque_nm, self._angle_rad)
