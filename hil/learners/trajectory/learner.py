"""The trajectory learner: refit the rig to every measured tick, then solve for Q again.

An episode says far more than its cost, so a handful is enough. The price is that the cost must be
the task's own, whose form is known.
"""

import numpy as np

from hil.learners.learner import Problem
from hil.learners.trajectory.mismatch import Belief, Mismatch
from hil.learners.trajectory.planner import FEEDBACK_EPISODES, Planner
from hil.learners.trajectory.response import Responses
from hil.lti.convolution import Convolution
from hil.parameterizations.youla import Youla
from hil.runtime.episode import Episode
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.lanes import Array

# The trust region bounds the predicted change of angle in one step, as a share of the target.
LEAST_TRUST, FIRST_TRUST, MOST_TRUST = 0.05, 0.5, 2.0
MOST_SHORTENINGS = 10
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
        self._convolution = convolution = Convolution(form.design.objective.ticks)
        self._responses = Responses(form, convolution)
        self._mismatch = Mismatch(form.design, convolution, form.basis.terms)
        self._belief = self._believe()
        self._planner = Planner(form, self._responses, convolution)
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
        self._belief = self._believe()
        noise_rad = np.abs(self._convolution.to_time(np.array(self._belief.leftovers))).max()
        if error_rad <= GOOD_PREDICTION * self._change_rad + 3 * noise_rad:
            self._trust = min(2 * self._trust, MOST_TRUST)
        elif error_rad > BAD_PREDICTION * self._change_rad + 3 * noise_rad:
            self._trust = max(self._trust / 2, LEAST_TRUST)
        self._proven, self._aborts = episode.parameters, 0
        self.best = self._next = self._plan()

    def _believe(self) -> Belief:
        # The same draws each time, so that the plan moves only when the fit does.
        return self._mismatch.belief(self._problem.generator())

    def _plan(self) -> Array:
        planner, belief = self._planner, self._belief
        step, before, after = planner.plan(self._proven, belief)
        has_tried_feedback = len(belief.leftovers) >= FEEDBACK_EPISODES
        is_quiet = has_tried_feedback and abs(before - after) < WORTH_A_STEP * before
        self._quiet_steps = self._quiet_steps + 1 if is_quiet else 0
        start = self._angle_rad(self._proven, planner.target_rad)
        allowed_usage = max(1.0, planner.worst_usage(self._proven, belief))
        for _ in range(MOST_SHORTENINGS):
            candidate = self._form.project(self._proven + step)
            angle_rad = self._angle_rad(candidate, planner.target_rad)
            self._change_rad = float(np.abs(angle_rad - start).max())
            excess = self._change_rad / (self._trust * planner.size_rad)
            if excess <= 1.01 and planner.worst_usage(candidate, belief) <= allowed_usage:
                break
            step = step / (excess if excess > 1.01 else 1.25)
        return candidate

    def _angle_rad(self, parameters: Array, target_rad: Array) -> Array:
        response = self._responses.predict(parameters, self._belief.expected, target_rad)
        return self._convolution.to_time(response.signals[: len(target_rad)])
