"""The trajectory learner: refit the rig to every measured tick, then solve for Q again.

An episode says far more than its cost, so a handful is enough. The price is that the cost must be
the task's own, whose form is known.
"""

import numpy as np

from hil.controllers.spectra import Spectra
from hil.controllers.youla import Youla
from hil.learning.learner import Problem
from hil.learning.mismatch import Mismatch
from hil.learning.planner import Planner
from hil.learning.response import Responses
from hil.runtime.episode import Episode
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.lanes import Array

# The trust region bounds the predicted change of angle in one step, as a share of the target.
FIRST_TRUST = 0.5
GOOD_PREDICTION, BAD_PREDICTION = 0.25, 0.6  # its error, as a share of the change
WORTH_A_STEP = 0.01  # of the cost
QUIET_STEPS = 2  # in a row that are worth less, and it has converged
MOST_ABORTS = 6  # in a row


class Trajectory:
    rich = True
    default_episodes = 10

    def __init__(self, problem: Problem) -> None:
        form = problem.form
        if not isinstance(form, Youla) or form.paper_form:
            raise InputError("the trajectory learner needs the parameterization youla; use cma")
        self._form, self._problem = form, problem
        self._spectra = spectra = Spectra(form.design.goal.ticks)
        self._responses = Responses(form, spectra)
        self._mismatch = Mismatch(form.design, spectra, form.basis.terms)
        self._planner = Planner(form, self._responses, spectra)
        self._trust, self._quiet_steps, self._aborts = FIRST_TRUST, 0, 0
        self._change_rad = 0.0
        self.best = self._proven = form.initial
        self._next = self._plan()

    @property
    def converged(self) -> bool:
        return self._quiet_steps >= QUIET_STEPS

    def ask(self) -> Array:
        if self._aborts >= MOST_ABORTS:
            detail = f"the guard aborted {MOST_ABORTS} ever smaller steps that the model calls safe"
            raise RigError(Fault.WRONG_MODEL, detail)
        return self._next

    def tell(self, episode: Episode) -> None:
        if episode.outcome != "finished":
            self._aborts, self._quiet_steps = self._aborts + 1, 0
            self._trust = min(self._trust, self._change_rad / self._planner.size_rad) / 2
            self.best, self._next = self._proven, (self._proven + episode.parameters) / 2
            self._change_rad /= 2
            return
        predicted = self._angle_rad(episode.parameters, np.array(episode.ball.target_rad))
        error_rad = float(np.abs(episode.run.angle_rad.T - predicted).max())
        self._mismatch.add(*self._responses.measured(episode.run))
        sensors, leftovers = (
            len(predicted),
            self._spectra.to_time(np.array(self._mismatch.leftovers())),
        )
        surprise_rad = error_rad - 3 * float(np.abs(leftovers[:, :sensors]).max())
        if surprise_rad <= GOOD_PREDICTION * self._change_rad:
            self._trust = min(2 * self._trust, 2.0)
        elif surprise_rad > BAD_PREDICTION * self._change_rad:
            self._trust = max(self._trust / 2, 0.05)
        self._proven, self._aborts = episode.parameters, 0
        self.best = self._next = self._plan()

    def _plan(self) -> Array:
        # The same draws each time, so that the plan moves only when the fit does.
        step, before, after = self._planner.plan(
            self._proven, self._mismatch, self._problem.generator()
        )
        self._quiet_steps = (
            self._quiet_steps + 1 if abs(before - after) < WORTH_A_STEP * before else 0
        )
        target = self._planner.target_rad
        start = self._angle_rad(self._proven, target)
        for _ in range(8):  # the feedback part makes the change a little nonlinear
            candidate = self._form.project(self._proven + step)
            self._change_rad = float(np.abs(self._angle_rad(candidate, target) - start).max())
            excess = self._change_rad / (self._trust * self._planner.size_rad)
            if excess <= 1.01:
                break
            step = step / excess
        return candidate

    def _angle_rad(self, parameters: Array, target_rad: Array) -> Array:
        response = self._responses.predict(parameters, self._mismatch.expected(), target_rad)
        return self._spectra.to_time(response.signals[: len(target_rad)])
