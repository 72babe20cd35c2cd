"""What the tick loop needs from a rig, simulated or real."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hil_bridge.timing import Timing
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


@dataclass(frozen=True)
class Capabilities:
    """What a backend can do beyond the protocol. The defaults are those of a real rig."""

    simulated: bool = False  # nothing real moves, so a waiver counts and no uncertainty is needed
    reset: Callable[[], None] | None = None  # to rest at home, at once
    snapshot: Callable[[], Any] | None = None  # plain data, for a resume with the same bits
    restore: Callable[[Any], None] | None = None
    true_plant: tuple[Any, int] | None = None  # A, B, C and D, and the delay in ticks
    compiled_rig: Any = None  # a `SimulatedRig`, which the tick's own kernel may step
    recover: Callable[[], None] | None = None  # clear a fault of the link
    stop: Callable[[], None] | None = None  # latch, until the operator clears it
    check_speed: Callable[[], Sequence[float]] | None = (
        None  # gives the median and worst round trip
    )
    timing: Timing | None = None


class Backend(Protocol):
    """A rig that is disarmed between episodes. A failure is a `RigError`, at the safe output.

    It may declare `capabilities` too.
    """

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


def capabilities(backend: Backend) -> Capabilities:
    declared: Capabilities = getattr(backend, "capabilities", Capabilities())
    return declared
