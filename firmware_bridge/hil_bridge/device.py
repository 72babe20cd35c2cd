"""The rig's state machine, without I/O. Its twin in C is firmware/core/hil_device.c."""

from collections.abc import Sequence

from hil_bridge.backend import RigInfo
from hil_bridge.messages import (
    ARM_HEAD,
    COMMAND_HEAD,
    EPOCH_SPREAD,
    INT32_MAX,
    LATE,
    NO_EPISODE,
    SAMPLE_HEAD,
    UNASKED,
    VERSION,
    Kind,
    State,
    signed,
    to_words,
)
from hil_safety.faults import Fault


class Device:
    """Each tick, call `latch`, drive the motors, read the sensors and call `sample`.

    Any call may zero `torque`, which must then reach the motors at once.
    """

    def __init__(self, info: RigInfo, boot: int, encoder_bits: int = 32) -> None:
        self.info = info
        self._sensors, self._motors = len(info.rad_per_count), len(info.nm_per_count)
        self._encoder_bits = encoder_bits
        self._boot = boot & INT32_MAX
        self.epoch = boot * EPOCH_SPREAD & INT32_MAX
        self.angles = [0] * self._sensors
        self._angle_limits = list(info.angle_limit_counts)
        self._torque_limits = list(info.torque_limit_counts)
        self.watchdog_ticks = info.watchdog_ticks
        self._enter(State.DISARMED)

    def _enter(self, state: State, fault: Fault = Fault.NONE) -> None:
        """Every change of state zeroes the torque and makes all earlier messages stale."""
        self.state, self.fault = state, fault
        self.epoch = (self.epoch + 1) & INT32_MAX
        self.tick = -1
        self.episode_tick = NO_EPISODE
        self.torque = [0] * self._motors
        # An arming stands for a fresh command of zero, so that tick 0 is not late.
        self.pending = self.torque if state is State.ARMED else None
        self._round_trip_us = 0
        self.late_ticks = 0
        self._unreported = state is State.FAULTED

    def trip(self, fault: Fault) -> None:
        """Latch a fault. The first one stays, but the watchdog's, which a host may clear."""
        if self.fault in (Fault.NONE, Fault.WATCHDOG):
            self._enter(State.FAULTED, fault)

    def latch(self) -> list[int]:
        """Begin a tick, and give the torque for it."""
        self.tick = (self.tick + 1) & INT32_MAX
        if self.episode_tick >= 0:
            self.episode_tick = (self.episode_tick + 1) & INT32_MAX
        if self.pending is not None:
            self.torque, self.pending = self.pending, None
            self.late_ticks = 0
        elif self.state is State.ARMED:
            self._round_trip_us = LATE
            self.late_ticks += 1
            if self.late_ticks >= self.watchdog_ticks:
                self.trip(Fault.WATCHDOG)
        return self.torque

    def sample(self, encoders: Sequence[int], emergency_stop: bool = False) -> list[int] | None:
        """End a tick with what the sensors read, and give the message to send, if any."""
        self.angles = [
            signed(angle + signed(encoder - angle, self._encoder_bits), 32)
            for angle, encoder in zip(self.angles, encoders, strict=True)
        ]
        if emergency_stop:
            self.trip(Fault.EMERGENCY_STOP)
        # An arm that coasts past its limit after a timeout needs the operator too.
        if self.state is State.ARMED or self.fault is Fault.WATCHDOG:
            for angle, limit in zip(self.angles, self._angle_limits, strict=True):
                if abs(angle) > limit:
                    self.trip(Fault.ANGLE_LIMIT)
        if self.state is State.ARMED:
            head = Kind.SAMPLE, self.epoch, self.tick, self._round_trip_us
            return [*head, *self.angles, *self.torque]
        if self._unreported:
            self._unreported = False
            return self._status(UNASKED)
        return None

    def receive(self, message: Sequence[int], since_sample_us: int = 0) -> list[int] | None:
        """Obey a message, and give the reply, if any. What is malformed is ignored."""
        match message:
            case [Kind.COMMAND, *_] if len(message) == COMMAND_HEAD + self._motors:
                self._command(message, since_sample_us)
            case [Kind.HELLO, tag]:
                clock = *to_words(self.info.period_s), self.info.watchdog_ticks
                shape = int(self.info.lockstep), self._sensors, self._motors
                return [Kind.INFO, tag, VERSION, *clock, *shape]
            case [Kind.DESCRIBE, tag, axis] if 0 <= axis < self._sensors + self._motors:
                scale = (*self.info.rad_per_count, *self.info.nm_per_count)[axis]
                limit = (*self.info.angle_limit_counts, *self.info.torque_limit_counts)[axis]
                return [Kind.AXIS, tag, *to_words(scale), limit]
            case [Kind.QUERY, tag]:
                return self._status(tag)
            case [Kind.ARM, tag, *_] if len(message) == ARM_HEAD + self._sensors + self._motors:
                return None if self._arm(message) else self._status(tag)
            case [Kind.DISARM, tag, epoch]:
                return self._leave(State.ARMED, tag, epoch)
            case [Kind.CLEAR, tag, epoch]:
                return self._leave(State.FAULTED, tag, epoch)
            case [Kind.STOP, tag]:
                self.trip(Fault.STOPPED)
                return self._status(tag)
            case [Kind.PING, _, *_] if len(message) <= SAMPLE_HEAD + self._sensors + self._motors:
                return [Kind.PONG, *message[1:]]
        return None

    def _command(self, message: Sequence[int], since_sample_us: int) -> None:
        _, epoch, tick, episode_tick, *torques = message
        fresh = epoch == self.epoch and tick == self.tick and self.pending is None
        if fresh and self.state is State.ARMED:
            self.pending = [
                max(-limit, min(torque, limit))
                for torque, limit in zip(torques, self._torque_limits, strict=True)
            ]
            self.episode_tick = episode_tick
            self._round_trip_us = since_sample_us

    def _arm(self, message: Sequence[int]) -> bool:
        _, _, epoch, watchdog_ticks, *limits = message
        if self.state is not State.DISARMED or epoch != self.epoch:
            return False
        if min(watchdog_ticks, *limits) < 1:
            return False
        self.watchdog_ticks = min(watchdog_ticks, self.info.watchdog_ticks)
        angles, torques = limits[: self._sensors], limits[self._sensors :]
        self._angle_limits = list(map(min, angles, self.info.angle_limit_counts))
        self._torque_limits = list(map(min, torques, self.info.torque_limit_counts))
        self._enter(State.ARMED)
        return True

    def _leave(self, state: State, tag: int, epoch: int) -> list[int]:
        if self.state is state and epoch == self.epoch:
            self._enter(State.DISARMED)
        return self._status(tag)

    def _status(self, tag: int) -> list[int]:
        head = Kind.STATUS, tag, self._boot, self.epoch, self.state, self.fault, self.tick
        return [*head, *self.angles]
