"""A driver behind the device state machine. The server gives it a clock and a link."""

import logging
import secrets
from collections.abc import Sequence
from operator import index, mul
from typing import Protocol

from hil_bridge.backend import RigInfo
from hil_bridge.device import Device
from hil_bridge.trace import Trace
from hil_safety.faults import Fault, InputError

log = logging.getLogger(__name__)


class Driver(Protocol):
    """Hardware that reads counts and writes counts. No call may block.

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
        self._driver = driver
        self._trace = trace
        self._advance = getattr(driver, "advance", None)
        self._emergency_stop = getattr(driver, "emergency_stop", bool)
        self._written: list[int] | None = None
        self._angle_rad = [float("nan")] * len(info.rad_per_count)
        self._logged: tuple[int, bool] | None = None

    @property
    def is_simulated(self) -> bool:
        return self._advance is not None

    def receive(self, message: Sequence[int], since_sample_us: int = 0) -> list[int] | None:
        reply = self.device.receive(message, since_sample_us)
        self._write_if_changed()
        return reply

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
            self._driver.write(tuple(self._written))
            encoders = list(map(index, self._driver.read()))
            if len(encoders) != len(self._angle_rad):
                raise ValueError(f"read {len(encoders)} counts for {len(self._angle_rad)} sensors")
            message = self.device.sample(encoders, self._emergency_stop())
            if self._trace is not None:
                counted = map(mul, self.device.angles, self.device.info.rad_per_count)
                self._angle_rad = list(map(float, getattr(self._driver, "true_angle_rad", counted)))
        except Exception as error:
            self._angle_rad = [float("nan")] * len(self._angle_rad)
            self.fail(f"the driver raised {error!r}")
            return self.device.sample(self.device.angles)
        self._write_if_changed()
        return message

    def fail(self, complaint: str) -> None:
        """Latch a fault of the rig's own making."""
        self.device.trip(Fault.DRIVER)
        self._written = self.device.torque
        warning = ""
        try:
            self._driver.write(tuple(self._written))
        except Exception as error:
            warning = f"; THE MOTOR MAY STILL BE ON, as writing zero raised {error!r}"
        news = self.device.epoch, bool(warning)
        if news != self._logged:  # a broken driver fails on every tick
            self._logged = news
            log.error("%s%s", complaint, warning)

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
                self._driver.write(tuple(self._written))
            except Exception as error:
                self.fail(f"the driver raised {error!r}")

    def _record(self) -> None:
        if self._trace is not None:
            torque_nm = list(map(mul, self.device.torque, self.device.info.nm_per_count))
            self._trace.add(self.device.state, torque_nm, self._angle_rad)
