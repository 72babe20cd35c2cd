"""What the tick loop needs from a rig, simulated or real."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hil_safety.limits import Limits

MAX_AXES = 8


@dataclass(frozen=True)
class RigInfo:
    """What a rig declares about itself. Each tuple has an entry for each sensor or motor."""

    period_s: float
    rad_per_count: tuple[float, ...]
    nm_per_count: tuple[float, ...]
    angle_limit_counts: tuple[int, ...]
    torque_limit_counts: tuple[int, ...]
    watchdog_ticks: int
    lockstep: bool = False  # its clock moves one tick for each command, and at no other time


class Sample(NamedTuple):
    """One tick, as the rig saw it."""

    angle_counts: Sequence[int]
    applied_counts: Sequence[int]  # latched at this tick; it acts until the next
    late: bool  # no fresh command had come, so the rig held the last one


class Backend(Protocol):
    """A rig that is disarmed between episodes. A failure is a `RigError`, at the safe output."""

    @property
    def info(self) -> RigInfo: ...

    def arm(self, limits: Limits) -> Sample:
        """Arm at zero torque, under the tighter of these limits and the rig's own."""

    def exchange(self, torque_counts: Sequence[int], episode_tick: int) -> Sample:
        """Answer the last sample and wait for the next: one for each tick, none skipped.

        `episode_tick` is the last sample's tick in the episode, or -1 outside one.
        """

    def disarm(self) -> None:
        """Go to zero torque. Safe to call in any state, and never raises."""

    def close(self) -> None: ...
