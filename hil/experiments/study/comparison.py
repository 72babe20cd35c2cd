"""The paper's section V as numbers: four parameterizations under REINFORCE, on one task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.experiments.study.bench import Bench, StepSizes, Trials
from hil.experiments.study.landscape import Landscape, survey
from hil.runtime.batch import Batch, Results, as_rows
from hil.tasks import Task, load_task
from hil.tasks.objective import Ball
from hil_safety.arrays import Array
from hil_safety.faults import InputError

FORMS = ("youla", "direct", "state-feedback", "lqr-weights")
CURVE_POINTS = 50


@dataclass(frozen=True, eq=False)
class Standing:
    """How one form did. Each array has a row for each seed."""

    tuning: dict[StepSizes, float]
    sizes: StepSizes
    trials: Trials
    radius: Array  # of each episode's largest closed-loop pole
    curve: Array  # the expected cost at each of the study's `marks`
    catch: Results  # of the median seed's final controller
    simulated_episodes: int

    @property
    def unstable(self) -> NDArray[np.bool_]:
        return ~(self.radius < 1)


@dataclass(frozen=True, eq=False)
class Comparison:
    task: Task
    marks: NDArray[np.int64]  # iterations
    ball: Ball  # the middle one
    idle_cost: float
    outcomes: dict[str, Standing]
    landscapes: dict[str, Landscape]

    @property
    def lqr_cost(self) -> float:
        return float(self.outcomes["lqr-weights"].curve[0, 0])

    @property
    def summary(self) -> dict[str, Any]:
        forms = {name: self._summary(outcome) for name, outcome in self.outcomes.items()}
        for name, landscape in self.landscapes.items():
            forms[name]["nonconvex_share"] = landscape.nonconvex_share
        return forms

    def _summary(self, outcome: Standing) -> dict[str, Any]:
        finals, mean = outcome.curve[:, -1], outcome.curve.mean(axis=0)
        level = np.flatnonzero(mean <= self.lqr_cost * (1 + 1e-9))
        return {
            "final_cost": float(finals.mean()),
            "final_cost_over_lqr": float(finals.mean()) / self.lqr_cost,
            "median_final_cost": float(np.median(finals)),
            "final_costs": finals.tolist(),
            "first_cost": float(mean[0]),
            "iterations_to_lqr": int(self.marks[level[0]]) if len(level) else None,
            "episodes": outcome.radius.size,
            "unstable_episodes": int(outcome.unstable.sum()),
            "aborted_episodes": int((~outcome.trials.finished).sum()),
            **outcome.sizes._asdict(),
            "simulated_episodes": outcome.simulated_episodes,
        }


def as_in_the_paper(task: Task) -> Task:
    """Each episode starts from rest, and no certificate is in the way."""
    return load_task(
        task, uncertainty=None, **({"task": {"reset": "instant"}} if task.maneuver else {})
    )


def compare(task: Task, seeds: int, iterations: int, on_stage: Callable[[str], None]) -> Comparison:
    task = as_in_the_paper(task)
    batch = Batch(task)
    benches = {name: Bench(batch, name) for name in FORMS}
    if not benches["youla"].idle_cost > 0:
        raise InputError(
            f"{task.name}: no torque at all costs nothing, so there is nothing to learn"
        )
    marks = np.unique(np.linspace(0, iterations, CURVE_POINTS + 1).round().astype(np.int64))
    ball = batch.objective.spread(1)[0]
    outcomes, typical = {}, {}
    for name, bench in benches.items():
        on_stage(name)
        tuning = bench.tune(iterations)
        sizes = min(tuning, key=tuning.__getitem__)
        trials = bench.learn([(seed, sizes) for seed in range(seeds)], iterations)
        curve = bench.expected(trials.best[:, marks])
        typical[name] = trials.best[np.argsort(curve[:, -1])[(seeds - 1) // 2], -1]
        catch = bench.run(bench.weights(typical[name][None]), as_rows([ball]), [0], signals=True)
        radius = bench.radius(trials.tried)
        outcomes[name] = Standing(tuning, sizes, trials, radius, curve, catch, bench.episodes)
    on_stage("landscapes")
    landscapes = _landscapes(benches["state-feedback"], benches["youla"], typical["youla"])
    return Comparison(task, marks, ball, benches["youla"].idle_cost, outcomes, landscapes)


def _landscapes(gains: Bench, youla: Bench, learned: Array) -> dict[str, Landscape]:
    """The two gains that move the arm most, around the LQR; Q's last two weights, as learned."""
    lqr, found = gains.form.initial, {}
    if len(lqr) > 1:
        motion = np.linalg.norm(gains.form.sensitivity().regulated_rad, axis=(1, 2))
        first, second = sorted(np.argsort(motion)[-2:].tolist())
        found["state-feedback"] = survey(gains, lqr, (first, second), np.full(2, _size(lqr)))
    last = (len(learned) - 2, len(learned) - 1)
    found["youla"] = survey(youla, learned, last, np.full(2, _size(learned)))
    return found


def _size(parameters: Array) -> float:
    return float(np.linalg.norm(parameters)) or 1.0
