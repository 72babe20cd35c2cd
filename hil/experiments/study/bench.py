"""Many REINFORCE learners of one form, in step, so that their episodes run as one batch."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers.law import ControlLaw
from hil.experiments.course import Course, learning_loop
from hil.learners import reinforce
from hil.learners.learner import Problem
from hil.learners.reinforce import Reinforce
from hil.learners.steps import model_steps
from hil.lti.interconnect import closed_loop
from hil.parameterizations.named import parameterize
from hil.parameterizations.weighted import Weighted
from hil.runtime.batch import Batch, Results, as_rows, true_plant
from hil.runtime.episode import Episode, Ticks
from hil_safety.arrays import Array

BALLS = 64  # spread evenly, for an expected cost
CEILING = 10.0  # times the cost of no torque: the most that an episode adds to a mean
# Every form tries each pair of these, as multiples of the learner's defaults.
RATES = (1 / 27, 1 / 9, 1 / 3, 1, 3, 9, 27, 81)
PERTURBATIONS = (1 / 10, 1, 10)
TUNING_SEEDS = range(2**32, 2**32 + 4)  # none of which is reported

_EMPTY = np.zeros((0, 1))
_NO_TICKS = Ticks(_EMPTY, _EMPTY, _EMPTY, _EMPTY, np.zeros(0, dtype=bool))


class StepSizes(NamedTuple):
    rate: float
    perturbation: float


class Trials(NamedTuple):
    """The first axis of each is the learner."""

    tried: Array  # the weights of each episode's controller
    cost: Array  # of each episode
    finished: NDArray[np.bool_]
    best: Array  # the parameters after each iteration, from the zeroth


class Bench:
    def __init__(self, batch: Batch, name: str) -> None:
        self.batch, self.form = batch, parameterize(name, batch.design)
        self.wiring = self.controller(self.form.initial).wiring
        self._steps = model_steps(Problem(batch.design, self.form, 0))
        self.episodes = 0  # simulated so far, for whatever purpose
        self.idle_cost = float(
            self._spread(np.zeros_like(self.weights(self.form.initial[None]))).mean()
        )
        self.ceiling = CEILING * self.idle_cost

    def controller(self, parameters: Array) -> ControlLaw:
        controller = self.form.controller(parameters)
        assert isinstance(controller, ControlLaw)
        return controller

    def weights(self, parameters: Array) -> Array:
        """For each row of parameters."""
        if isinstance(self.form, Weighted):
            return self.form.weights(parameters)
        return np.array([self.controller(row).weights for row in parameters])

    def learn(self, lanes: Sequence[tuple[int, StepSizes]], iterations: int) -> Trials:
        """Each lane is a seed and its step sizes, and meets the balls that `hil learn` would."""
        problems = [(Problem(self.batch.design, self.form, seed), sizes) for seed, sizes in lanes]
        courses = [Course(each, Reinforce(each, *sizes, self._steps)) for each, sizes in problems]
        per_ball = Reinforce.episodes_per_ball
        rounds: list[tuple[Array, Array, NDArray[np.bool_]]] = []

        def attempt() -> list[Episode]:
            weights = self.weights(np.array([course.candidate() for course in courses]))
            balls, index = [course.ball() for course in courses], len(rounds)
            cost, finished, *_ = self.run(weights, as_rows(balls), [index] * len(lanes))
            rounds.append((weights, cost, finished))
            return [
                Episode(
                    ball, _EMPTY, _NO_TICKS, 0, 0, "finished" if whole else "aborted", cost=paid
                )
                for ball, paid, whole in zip(balls, cost.tolist(), finished.tolist(), strict=True)
            ]

        best = [[course.learner.best for course in courses]]
        for _ in learning_loop(courses, attempt, per_ball * iterations):
            if len(rounds) % per_ball == 0:
                best.append([course.learner.best for course in courses])
        columns = (*zip(*rounds, strict=True), best)
        return Trials(*(np.array(column).swapaxes(0, 1) for column in columns))

    def tune(self, iterations: int) -> dict[StepSizes, float]:
        """Each pair's mean cost over the last fifth of a run, as one point may be luck."""
        grid = [
            StepSizes(rate * reinforce.RATE, perturbation * reinforce.PERTURBATION)
            for rate, perturbation in itertools.product(RATES, PERTURBATIONS)
        ]
        trials = self.learn([(seed, sizes) for sizes in grid for seed in TUNING_SEEDS], iterations)
        late = trials.best[:, np.linspace(0.8 * iterations, iterations, 8).round().astype(int)]
        costs = self.expected(late, BALLS // 8).reshape(len(grid), -1).mean(axis=1)
        return dict(zip(grid, costs.tolist(), strict=True))

    def expected(self, parameters: Array, balls: int = BALLS) -> Array:
        """The mean cost over the balls, for parameters with any leading axes."""
        weights = self.weights(parameters.reshape(-1, parameters.shape[-1]))
        costs = np.minimum(self._spread(weights, balls), self.ceiling)
        return np.asarray(costs.mean(axis=1).reshape(parameters.shape[:-1]))

    def radius(self, weights: Array) -> Array:
        """Of the largest pole of each whole loop, with the simulated rig in it."""
        rig, flat = true_plant(self.batch.truth), weights.reshape(-1, *weights.shape[-2:])
        laws = (
            ControlLaw(self.wiring, own, rig.period_s).linear_part(feedback_only=True)
            for own in flat
        )
        radii = np.array([closed_loop(rig, law).radius for law in laws])
        return radii.reshape(weights.shape[:-2])

    def run(
        self, weights: Array, balls: Array, phases: Sequence[int], signals: bool = False
    ) -> Results:
        self.episodes += len(balls)
        workers = None if len(balls) > 1000 else 1  # a short batch is over before a thread starts
        return self.batch.run(
            self.wiring, weights, balls, episodes=phases, signals=signals, workers=workers
        )

    def _spread(self, weights: Array, balls: int = BALLS) -> Array:
        thrown = np.tile(as_rows(self.batch.objective.spread(balls)), (len(weights), 1))
        results = self.run(weights.repeat(balls, axis=0), thrown, [*range(balls)] * len(weights))
        return results.cost.reshape(-1, balls)
