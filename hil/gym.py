"""A Gymnasium environment over any backend: `gymnasium.make("hil.gym:hil/Rig-v0", task="lab")`.

Every action passes the guard, but an agent has no certificate. docs/own-code.md says what holds.
"""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hil.commissioning.check import preflight
from hil.design.design import Design
from hil.experiments.session import design_for
from hil.runtime.backends import opened
from hil.runtime.episode import Episode
from hil.runtime.runner import Play, Runner, advance
from hil.tasks import TaskSource, load_task
from hil_bridge.backend import Backend
from hil_safety.arrays import Array
from hil_safety.faults import InputError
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
        self._reseeds, self._play = backend == "sim", cast(Play | None, None)
        with contextlib.ExitStack() as stack:
            rig = stack.enter_context(opened(backend, self._task, keys=keys))
            self._design: Design = design_for(self._task, rig)
            self._objective, self._runner = self._design.objective, Runner.of(self._design, rig)
            if self._runner.homing:
                preflight(self._design, self._runner)
            self._connection = stack.pop_all()
        limits, motors, ticks = self._design.limits, self._task.shape[1], self._objective.ticks
        self._scales = np.r_[self._task.regulated_rad, limits.angle_rad, limits.torque_nm, ticks]
        self._held = _Held(np.zeros(motors))
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (motors,))
        self.observation_space = gymnasium.spaces.Box(-1.0, 1.0, self._scales.shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Home the rig, and leave it armed. Unless it is in lockstep, its clock is now running."""
        super().reset(seed=seed)
        self._advance(0)
        if self.spec and not self._reseeds:
            self.spec = dataclasses.replace(self.spec, nondeterministic=True)
        if self._reseeds and seed is not None:
            self._runner = Runner.of(self._design, Simulator(self._task.simulated_rig(seed)))
        objective, self._tick, self._clamped, self._paid = self._objective, 0, 0, 0.0
        self._ball = objective.ball_at(self.np_random.random(1 + len(self._task.regulated)))
        self._play = self._runner.play(self._held, self._ball, objective.ticks, shared=True)
        self._advance(None)
        return self._observation(*self._runner.loop.latest()), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """The step that ends an episode also homes the rig and disarms it."""
        if not self._play:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset() first")
        shares, loop = np.asarray(action, dtype=float), self._runner.loop
        if shares.shape != self._held.torque_nm.shape or not np.isfinite(shares).all():
            self._advance(0)
            raise InputError(f"an action is {len(self._held.torque_nm)} finite numbers: {action}")
        self._held.torque_nm = shares * self._design.limits.torque_nm
        first, clamped = loop.elapsed_ticks, loop.clamped_ticks
        if not (episode := self._advance(self._ticks_per_step)):
            self._tick += self._ticks_per_step
            self._clamped += (clamped := loop.clamped_ticks - clamped)
            self._paid += (cost := self._running_cost())
            info = {"late_ticks": loop.late_ticks(since=first), "clamped_ticks": clamped}
            return self._observation(*loop.latest()), -cost, False, False, info
        run, self._tick = episode.run, len(episode.run)
        if episode.outcome == "aborted":
            cost = self._paid + self._abort_cost()
        else:
            cost = sum(self._objective.terms(self._ball, run.angle_rad, run.applied_nm).values())
        late, clamped = (
            episode.ticks.late[first : episode.end],
            episode.clamped_ticks - self._clamped,
        )
        ending = {
            "late_ticks": int(late.sum()),
            "clamped_ticks": clamped,
            "outcome": episode.outcome,
            "cost": cost,
        }
        return (
            self._observation(run.angle_rad[-1], run.applied_nm[-1]),
            self._paid - cost,
            True,
            False,
            ending,
        )

    def close(self) -> None:
        """Home the rig if an episode is under way, and let go of it."""
        with self._connection:
            self._advance(0)

    def _advance(self, ticks: int | None) -> Episode | None:
        """A Ctrl-C that comes meanwhile is raised once the rig is home, and so is a fault."""
        play, runner, self._play = self._play, self._runner, None
        if not play:
            return None
        with runner.loop.interrupts.counted():
            episode = advance(play, ticks)
            if not episode and runner.interrupted:
                episode = advance(play, 0)
        if not episode:
            self._play = play
            if runner.interrupted:
                self._advance(0)
                raise KeyboardInterrupt
            return None
        if error := runner.recover(episode.error) or episode.error:
            raise error
        if runner.interrupted:
            raise KeyboardInterrupt
        return episode

    def _observation(self, angle_rad: Array, applied_nm: Array) -> Vector:
        values = np.concatenate([self._ball.target_rad, angle_rad, applied_nm, [self._tick]])
        return np.asarray((values / self._scales).clip(-1, 1), dtype=np.float32)

    def _running_cost(self) -> float:
        """From the latest sample. The last step makes up the difference from the exact cost."""
        prices, (angle, applied) = self._objective.prices, self._runner.loop.latest()
        error = prices.regulated @ angle - self._ball.target_rad
        miss = prices.miss @ error**2 if prices.tracking else 0.0
        return float((prices.effort @ applied**2 + miss) * self._ticks_per_step * prices.period_s)

    def _abort_cost(self) -> float:
        """That of a whole episode at full torque and the far angle limit, so no abort pays."""
        limits, ticks = self._design.limits, np.ones((self._objective.ticks, 1))
        far_rad = -np.copysign(limits.angle_rad, self._ball.target_rad @ self._task.regulated)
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
