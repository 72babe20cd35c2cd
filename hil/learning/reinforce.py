"""Episodic REINFORCE with a second, unperturbed episode as its baseline: the paper's Eq. 9."""

import numpy as np

from hil.learning.learner import Problem
from hil.learning.steps import Steps, model_steps
from hil.runtime.episode import Episode
from hil_safety.lanes import Array

PERTURBATION = 0.002  # of each direction, in the units of `Steps`
RATE = 0.8
LONGEST_STEP = 0.3


class Reinforce:
    episodes_per_ball = 2
    default_episodes = 400

    def __init__(
        self,
        problem: Problem,
        rate: float = RATE,
        perturbation: float = PERTURBATION,
        steps: Steps | None = None,
    ) -> None:
        """`steps` saves working them out again for each of many learners of one form."""
        self._form, self._random = problem.form, problem.generator()
        self._directions, self._task_cost = steps or model_steps(problem)
        self._rate, self._perturbation = rate, perturbation
        self.best = self._last_finished = np.array(problem.form.initial, dtype=float)
        self._noise = np.zeros(self._directions.shape[1])
        self._perturbed_cost: float | None = None

    def ask(self) -> Array:
        if self._perturbed_cost is not None:
            return self.best
        self._noise = self._random.standard_normal(len(self._noise))
        return self._form.project(self.best + self._perturbation * self._directions @ self._noise)

    def tell(self, episode: Episode) -> None:
        if self._perturbed_cost is None:
            self._perturbed_cost = episode.cost
            return
        difference, self._perturbed_cost = self._perturbed_cost - episode.cost, None
        if episode.outcome != "finished":
            self.best = self._last_finished  # an abort has no slope to follow
            return
        self._last_finished = self.best
        slope = difference / (self._perturbation * self._task_cost)
        step = -self._rate * slope * self._noise / len(self._noise)
        # The optimum is about the root of the cost away; a steep penalty would overshoot it.
        longest = LONGEST_STEP * np.sqrt(min(1.0, abs(episode.cost) / self._task_cost) + 1e-12)
        step /= max(1.0, float(np.linalg.norm(step)) / longest)
        self.best = self._form.project(self.best + self._directions @ step)
