"""One episode on any backend. Learning, running, Gymnasium and replay all go through `play`."""

import contextlib
from collections.abc import Generator
from typing import NamedTuple, Protocol

from hil.controllers.law import Controller
from hil.design.certify import Clearance
from hil.design.design import Design
from hil.runtime.episode import Episode, Outcome
from hil.runtime.homing import Homing
from hil.runtime.loop import Loop
from hil.runtime.retries import Retries
from hil.tasks.objective import Ball
from hil_bridge.backend import Backend, capabilities
from hil_safety.aborts import Abort
from hil_safety.arrays import Array
from hil_safety.faults import Fault, RigError


class Phase(NamedTuple):
    name: str
    is_controlled: bool  # by the controller, and not by the damper
    fades: bool  # it lets go of the last torque smoothly, unless the guard has aborted
    follows_ctrl_c: bool  # it still happens after one


# Between arming and disarming. A fault skips the rest, and a reset that is instant needs no damper.
PHASES = (
    Phase("settle", is_controlled=False, fades=False, follows_ctrl_c=True),
    Phase("run", is_controlled=True, fades=False, follows_ctrl_c=False),
    Phase("home", is_controlled=False, fades=True, follows_ctrl_c=True),
)
# After these, the rig itself is latched, so that no other host can arm it before it is cleared.
_FOR_THE_OPERATOR = (
    Fault.ANGLE_LIMIT,
    Fault.SENSOR_FROZEN,
    Fault.SENSOR_JUMP,
    Fault.GROWING_MOTION,
)
_HARMLESS_IN_SIMULATION = (Fault.ANGLE_LIMIT, Fault.NOT_FINITE)

Play = Generator[None, int, Episode]


class Settling(Protocol):
    """`Homing`, or in a replay the times that it took."""

    @property
    def most_ticks(self) -> int: ...

    def settle(self, loop: Loop, fade: bool = False) -> bool: ...


class Runner:
    def __init__(self, loop: Loop, homing: Settling | None) -> None:
        """With no homing, the backend must be able to reset at once."""
        self.loop, self.homing = loop, homing
        self._can, self._retries = capabilities(loop.backend), Retries(loop.backend)

    @classmethod
    def of(cls, design: Design, backend: Backend) -> "Runner":
        """`design` must have been made with this backend's `info`."""
        homes = design.homes or not capabilities(backend).reset
        loop = Loop(backend, design.guard, design.task.limits)
        return cls(loop, Homing.of(design) if homes else None)

    def episode(
        self, clearance: Clearance, ball: Ball, ticks: int, reference_rad: Array | None = None
    ) -> Episode:
        """Run for `ticks`, by default after the ball's own reference."""
        clearance.demand(self._can.simulated)
        play = self.play(clearance.controller, ball, ticks, reference_rad)
        episode = advance(play, None) or advance(play, ticks)
        assert episode
        return episode

    def play(
        self,
        controller: Controller,
        ball: Ball,
        ticks: int,
        reference_rad: Array | None = None,
        shared: bool = False,
    ) -> Play:
        """It pauses in the run, and is sent how many ticks to do next; 0 ends the run early.

        A fault or a Ctrl-C is returned in the episode, to be recorded first. Only an agent, which
        has nothing to certify, comes here without going through `episode`.
        """
        loop, homing = self.loop, self.homing
        reference = ball.reference_rad if reference_rad is None else reference_rad
        start = end = abort = error = None
        outcome: Outcome = "interrupted"
        clamped, most_ticks = 0, ticks + (2 * homing.most_ticks if homing else 0)
        if not homing and self._can.reset:
            self._can.reset()
        try:
            with loop.armed(controller, most_ticks, reference, shared):
                for phase in PHASES:
                    if self.interrupted and not phase.follows_ctrl_c:
                        break
                    if phase.is_controlled:
                        loop.forgive()
                        start, clamped = loop.elapsed_ticks, loop.clamped_ticks
                        while (left := start + ticks - loop.elapsed_ticks) and (more := (yield)):
                            if not loop.run(min(more, left), ticks - left):
                                break
                        end, clamped = loop.elapsed_ticks, loop.clamped_ticks - clamped
                        if (abort := loop.abort) or end - start == ticks:
                            outcome = "aborted" if abort else "finished"
                    elif homing:
                        homing.settle(loop, fade=phase.fades and not loop.abort)
        except RigError as failure:
            error = failure
            if end is None:
                outcome, clamped = "fault", loop.clamped_ticks - clamped
            if not homing and error.fault in _HARMLESS_IN_SIMULATION:
                outcome, abort, error = "aborted", Abort.TRIPPED, None
            else:
                self._latch_if_grave(error)
        recorded = loop.recorded()
        start, end = (len(recorded) if tick is None else tick for tick in (start, end))
        return Episode(ball, reference, recorded, start, end, outcome, clamped, error, abort)

    def home(self) -> None:
        """Bring the arm home, outside any episode. A fault raises, and so does Ctrl-C."""
        Retries(self.loop.backend).call(self._home_once)
        if self.interrupted:
            raise KeyboardInterrupt

    def recover(self, error: RigError | None) -> RigError | None:
        """Call straight after each episode with its error. Gives the error that stands, if any.

        A link fault let go of the arm in mid-swing, so it is cleared and the arm brought home.
        """
        interrupts = self.loop.interrupts.count
        if interrupts > 1:  # stop at once
            return error
        standing = self._retries.after(error)
        if error and not standing:
            try:
                Retries(self.loop.backend).call(self._home_once)
            except RigError as failure:
                standing = failure
            self.loop.interrupts.count += interrupts
        return standing

    def _home_once(self) -> None:
        if self.homing:
            try:
                with self.loop.armed(None, self.homing.most_ticks):
                    self.homing.settle(self.loop)
            except RigError as error:
                self._latch_if_grave(error)
                raise

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C came during the last episode, even while it was homing."""
        return self.loop.interrupts.count > 0

    def _latch_if_grave(self, error: RigError) -> None:
        if error.fault in _FOR_THE_OPERATOR and self._can.stop:
            with contextlib.suppress(RigError):  # it is disarmed already
                self._can.stop()


def advance(play: Play, ticks: int | None) -> Episode | None:
    """Begin, with None, or do some ticks of the run. Gives the episode once it is over."""
    try:
        next(play) if ticks is None else play.send(ticks)
    except StopIteration as over:
        episode: Episode = over.value
        return episode
    return None
