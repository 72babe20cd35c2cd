"""CMA-ES, for any cost that can only be tried. It needs only the order of the costs."""

import cma
import numpy as np

from hil.learners.learner import Learner, Problem
from hil.learners.steps import FIRST_SPREAD, model_steps
from hil.runtime.episode import Episode
from hil_safety.arrays import Array


class Cma(Learner):
    default_episodes = 400
    best: Array = np.zeros(0)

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
        # A generation is ranked on one ball. Its mean runs first, so that `best` has been tried.
        self.episodes_per_ball = self._search.popsize + 1
        self.best = self._parameters(start)
        self._points: list[Array] = []
        self._costs: list[float] = []

    def ask(self) -> Array:
        if not self._costs:
            self._points = [self._search.mean.copy(), *self._search.ask()]
        return self._parameters(self._points[len(self._costs)])

    def tell(self, episode: Episode) -> None:
        if not self._costs and episode.outcome == "finished":
            self.best = episode.parameters
        self._costs.append(episode.cost)
        if len(self._costs) == len(self._points):
            self._search.tell(self._points[1:], self._costs[1:])
            self._costs = []

    def _parameters(self, point: Array) -> Array:
        return self._form.project(self._form.initial + self._directions @ point)
