"""CMA-ES, for any cost that can only be tried. It needs only the order of the costs."""

import cma
import numpy as np

from hil.learners.learner import Problem
from hil.learners.steps import FIRST_SPREAD, model_steps
from hil.runtime.episode import Episode
from hil.tasks.objective import ABORTED_COST
from hil_safety.lanes import Array


class Cma:
    default_episodes = 400

    def __init__(self, problem: Problem, spread: float = FIRST_SPREAD) -> None:
        self._form, self._directions = problem.form, model_steps(problem).directions
        random = problem.generator()
        options = {
            # With its own `randn` and no seed, cma leaves NumPy's global generator alone.
            "randn": lambda *shape: random.standard_normal(shape),
            "seed": np.nan,
            "CMA_mirrors": 0,  # mirroring would draw from the global generator
            "verbose": -9,
            "signals_filename": "",
        }
        start = np.zeros(self._directions.shape[1])
        self._search = cma.CMAEvolutionStrategy(start, spread, options)
        self.episodes_per_ball = self._search.popsize  # so a generation is ranked on one ball
        self.best = self._parameters(start)
        self._points: list[Array] = []
        self._costs: list[float] = []

    def ask(self) -> Array:
        if not self._costs:
            self._points = self._search.ask()
        return self._parameters(self._points[len(self._costs)])

    def tell(self, episode: Episode) -> None:
        self._costs.append(episode.cost)
        if len(self._costs) == len(self._points):
            self._search.tell(self._points, self._costs)
            finished = np.array(self._costs) < ABORTED_COST
            # The mean blends the better half, so it is as sound as they are.
            if finished.sum() >= len(finished) // 2:
                self.best = self._parameters(self._search.mean)
            elif finished.any():
                self.best = self._parameters(self._points[int(np.argmin(self._costs))])
            self._costs = []

    def _parameters(self, point: Array) -> Array:
        return self._form.project(self._form.initial + self._directions @ point)
