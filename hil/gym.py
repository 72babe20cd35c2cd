"""A Gymnasium environment over any backend: `gymnasium.make("hil.gym:hil/Rig-v0", task="lab")`.

Every action passes the guard, but an agent has no certificate. docs/own-code.md says what holds.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hil.commissioning.check import preflight
from hil.design.design import Design
from hil.experiments.session import design_for
from hil.runtime.backends import opened
from hil.runtime.retries import Retries
from hil.runtime.runner import Runner
from hil.tasks import TaskSource, load_task
from hil_bridge.backend import Backend
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.lanes import Array
from hil_sim.backend import Simulator

Vector = NDArray[np.float32]


class RigEnv(gymnasium.Env[Vector, Vector]):
    """An action is each motor's torque, as a share of its limit, held for `ticks_per_step`.

    An observation is the targets, the angles and the applied torques, each as a share of its
    limit, and then the share of the episode that has passed. The rewards add up to minus the cost.
    """

    def __init__(
        self,
        task: TaskSource = "lab",
        backend: str | Backend = "sim",
        ticks_per_step: int = 1,
        keys: Path | None = None,
    ) -> None:
        if not isinstance(ticks_per_step, int) or ticks_per_step < 1:
            raise InputError(f"ticks_per_step must be a whole number from 1, not {ticks_per_step}")
        self._task, self._ticks_per_step = load_task(task), ticks_per_step
        self._reseeds = backend == "sim"
        self._arming: contextlib.ExitStack | None = None
        with contextlib.ExitStack() as stack:
            rig = stack.enter_context(opened(backend, self._task, keys=keys))
            self._design: Design = design_for(self._task, rig)
            self._objective, self._runner = self._design.objective, Runner.of(self._design, rig)
            if not isinstance(rig, Simulator):
                preflight(self._design, self._runner)
            self._connection = stack.pop_all()
        limits, (sensors, motors) = self._design.limits, self._task.shape
        self._scales = np.r_[
            limits.angle_rad, limits.angle_rad, limits.torque_nm, self._objective.ticks
        ]
        self._held = _Held(np.zeros(motors))
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (motors,))
        self.observation_space = gymnasium.spaces.Box(-1.0, 1.0, (2 * sensors + motors + 1,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Home the rig, and leave it armed. Unless it is in lockstep, its clock is now running."""
        super().reset(seed=seed)
        self._end()
        if self.spec and not self._reseeds:
            self.spec = dataclasses.replace(self.spec, nondeterministic=True)
        if self._reseeds and seed is not None:
            self._runner = Runner.of(self._design, Simulator(self._task.simulated_rig(seed)))
        loop, homing = self._runner.loop, self._runner.homing
        self._ball = self._objective.ball_at(self.np_random.random(1 + self._task.shape[0]))
        if not homing and isinstance(loop.backend, Simulator):
            loop.backend.reset()
        most_ticks = self._objective.ticks + (2 * homing.most_ticks if homing else 0)
        with self._disarming_on_error():
            self._arming = contextlib.ExitStack()
            self._arming.enter_context(loop.armed(self._held, most_ticks, shared=True))
            if homing:
                homing.settle(loop)
        loop.forgive()
        self._start, self._tick, self._paid = loop.elapsed_ticks, 0, 0.0
        return self._observation(), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """The step that ends an episode also homes the rig and disarms it."""
        if not self._arming:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset() first")
        shares, loop = np.asarray(action, dtype=float), self._runner.loop
        if shares.shape != self._held.torque_nm.shape or not np.isfinite(shares).all():
            self._end()
            raise InputError(f"an action is {len(self._held.torque_nm)} finite numbers: {action}")
        self._held.torque_nm = shares * self._design.limits.torque_nm
        ticks, first = (
            min(self._ticks_per_step, self._objective.ticks - self._tick),
            loop.elapsed_ticks,
        )
        clamped = loop.clamped_ticks
        with self._disarming_on_error():
            aborted = not self._run(ticks)
        self._tick += loop.elapsed_ticks - first
        info: dict[str, Any] = {
            "late_ticks": loop.late_ticks(since=first),
            "clamped_ticks": loop.clamped_ticks - clamped,
        }
        observation, cost = self._observation(), self._running_cost(ticks)
        is_over = aborted or self._tick == self._objective.ticks
        if is_over:
            self._end()
            cost = self._abort_cost() if aborted else self._episode_cost() - self._paid
            info |= {"outcome": "aborted" if aborted else "finished", "cost": self._paid + cost}
        self._paid += cost
        return observation, -cost, is_over, False, info

    def close(self) -> None:
        """Home the rig if an episode is under way, and let go of it."""
        with self._connection:
            self._end()

    def _run(self, ticks: int) -> bool:
        try:
            return self._runner.loop.run(ticks, self._ball.target_rad, self._tick)
        except RigError as error:
            if self._runner.homing or error.fault is not Fault.ANGLE_LIMIT:
                raise
            return False  # an ideal simulation's guard does not look ahead, and nothing breaks

    def _end(self) -> None:
        if self._arming:
            loop, homing = self._runner.loop, self._runner.homing
            with self._disarming_on_error():
                if homing:
                    homing.settle(loop, fade=not loop.aborted)
            self._disarm()

    def _disarm(self) -> None:
        arming, self._arming = self._arming, None
        if arming:
            arming.close()

    @contextlib.contextmanager
    def _disarming_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._disarm()
            if isinstance(error, RigError):
                self._runner.latch_if_grave(error)
                Retries(self._runner.loop.backend).after(error)  # so that `reset` may arm again
            raise

    def _observation(self) -> Vector:
        values = np.concatenate([self._ball.target_rad, *self._runner.loop.latest(), [self._tick]])
        return np.asarray((values / self._scales).clip(-1, 1), dtype=np.float32)

    def _running_cost(self, ticks: int) -> float:
        """From the latest sample. The last step makes up the difference from the exact cost."""
        prices, (angle, applied) = self._objective.prices, self._runner.loop.latest()
        miss = prices.miss @ (angle - self._ball.target_rad) ** 2 if prices.tracking else 0.0
        return float((prices.effort @ applied**2 + miss) * ticks * prices.period_s)

    def _episode_cost(self) -> float:
        run = self._runner.loop.recorded()[self._start : self._start + self._objective.ticks]
        return sum(self._objective.terms(self._ball, run.angle_rad, run.applied_nm).values())

    def _abort_cost(self) -> float:
        """That of a whole episode at full torque and the far angle limit, so no abort pays."""
        limits, ticks = self._design.limits, np.ones((self._objective.ticks, 1))
        far_rad = -np.copysign(limits.angle_rad, self._ball.target_rad)
        return sum(
            self._objective.terms(self._ball, ticks * far_rad, ticks * limits.torque_nm).values()
        )


@dataclasses.dataclass
class _Held:
    """The agent's latest action, as a controller."""

    torque_nm: Array

    def reset(self) -> None:
        pass

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        return self.torque_nm


gymnasium.register("hil/Rig-v0", "hil.gym:RigEnv")
