"""One episode on any backend: arm, settle, run, home, disarm."""

import contextlib

from hil.controllers.linear import Controller
from hil.design.design import Design
from hil.runtime.episode import Episode, Outcome
from hil.runtime.homing import Homing
from hil.runtime.loop import Loop
from hil.runtime.retries import Retries
from hil.tasks.objective import Ball
from hil_bridge.backend import Backend
from hil_safety.faults import Fault, RigError
from hil_sim.backend import Simulator

# After these, the rig itself is latched, so that no other host can arm it before it is cleared.
_FOR_THE_OPERATOR = (
    Fault.ANGLE_LIMIT,
    Fault.SENSOR_FROZEN,
    Fault.SENSOR_JUMP,
    Fault.GROWING_MOTION,
)
_HARMLESS_IN_SIMULATION = (Fault.ANGLE_LIMIT, Fault.NOT_FINITE)


class Runner:
    def __init__(self, loop: Loop, homing: Homing | None) -> None:
        """With no homing, the backend must be the simulator, which resets instantly."""
        self.loop, self.homing = loop, homing
        self._retries = Retries(loop.backend)

    @classmethod
    def of(cls, design: Design, backend: Backend) -> "Runner":
        """`design` must have been made with this backend's `info`."""
        homes = design.homes or not isinstance(backend, Simulator)
        loop = Loop(backend, design.guard, design.task.limits)
        return cls(loop, Homing.of(design) if homes else None)

    def episode(self, controller: Controller, ball: Ball, ticks: int) -> Episode:
        """Run for `ticks`. A fault or a Ctrl-C is returned in the episode, to be recorded first.

        This guards the controller but does not certify it: that is the caller's duty.
        """
        loop, homing = self.loop, self.homing
        start = end = None
        outcome: Outcome = "interrupted"
        clamped, error = 0, None
        if not homing and isinstance(loop.backend, Simulator):
            loop.backend.reset()
        try:
            with loop.armed(controller, ticks + (2 * homing.most_ticks if homing else 0)):
                if (not homing or homing.settle(loop)) and not loop.interrupts.count:
                    loop.forgive()
                    start, clamped = loop.elapsed_ticks, loop.clamped_ticks
                    loop.run(ticks, ball.target_rad)
                    end, clamped = loop.elapsed_ticks, loop.clamped_ticks - clamped
                    if loop.aborted or end - start == ticks:
                        outcome = "aborted" if loop.aborted else "finished"
                    if homing:
                        homing.settle(loop, fade=not loop.aborted)
        except RigError as failure:
            error = failure
            if end is None:
                outcome, clamped = "fault", loop.clamped_ticks - clamped
            if not homing and error.fault in _HARMLESS_IN_SIMULATION:
                outcome, error = "aborted", None
            else:
                self.latch_if_grave(error)
        recorded = loop.recorded()
        start, end = (len(recorded) if tick is None else tick for tick in (start, end))
        return Episode(ball, recorded, start, end, outcome, clamped, error)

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
                self.latch_if_grave(error)
                raise

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C came during the last episode, even while it was homing."""
        return self.loop.interrupts.count > 0

    def latch_if_grave(self, error: RigError) -> None:
        if error.fault in _FOR_THE_OPERATOR:
            with contextlib.suppress(RigError):  # it is disarmed already
                getattr(self.loop.backend, "stop", lambda: None)()
