"""Episodic REINFORCE with a second, unperturbed episode as its baseline: the paper's Eq. 9."""

import numpy as np

from hil.learners.learner import Learner, Problem
from hil.learners.steps import Steps, model_steps
from hil.runtime.episode import Episode
from hil_safety.arrays import Array

PERTURBATION = 0.002  # of each direction, in the units of `Steps`
RATE = 0.8
LONGEST_STEP = 0.3
RETREAT = 0.05  # towards the start, from the edge of the look-ahead, where some balls abort
RECOVERY = 1.2  # an abort halves the longest step; each iteration without one regrows it


class Reinforce(Learner):
    episodes_per_ball = 2
    default_episodes = 400
    best: Array = np.zeros(0)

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
        # `best` lags the centre, which may yet be aborted.
        self.best = self._centre = np.array(problem.form.initial, dtype=float)
        self._boldness, self._retreat = 1.0, 0.0 if problem.design.is_ideal else RETREAT
        self._noise = np.zeros(self._directions.shape[1])
        self._perturbed_cost: float | None = None

    def ask(self) -> Array:
        if self._perturbed_cost is not None:
            return self._centre
        self._noise = self._random.standard_normal(len(self._noise))
        return self._form.project(
            self._centre + self._perturbation * self._directions @ self._noise
        )

    def tell(self, episode: Episode) -> None:
        if self._perturbed_cost is None:
            self._perturbed_cost = episode.cost
            return
        difference, self._perturbed_cost = self._perturbed_cost - episode.cost, None
        if episode.outcome != "finished":
            # An abort has no slope to follow.
            self.best = self._centre = self.best + self._retreat * (self._form.initial - self.best)
            self._boldness /= 2
            return
        self.best, self._boldness = self._centre, min(1.0, RECOVERY * self._boldness)
        slope = difference / (self._perturbation * self._task_cost)
        step = -self._rate * slope * self._noise / len(self._noise)
        # The optimum is about the root of the cost away; a steep penalty would overshoot it.
        longest = LONGEST_STEP * np.sqrt(min(1.0, abs(episode.cost) / self._task_cost) + 1e-12)
        step /= max(1.0, float(np.linalg.norm(step)) / (self._boldness * longest))
        self._centre = self._form.project(self.best + self._directions @ step)
