"""The numbers behind each figure, as CSV files."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hil.experiments.study.comparison import Comparison

Rows = Iterator[tuple[Any, ...]]


def _summary(study: Comparison) -> Rows:
    keys = [key for key in study.summary["direct"] if key != "final_costs"]
    yield "parameterization", *keys
    for name, numbers in study.summary.items():
        yield name, *(numbers[key] for key in keys)


def _tuning(study: Comparison) -> Rows:
    yield "parameterization", "rate", "perturbation", "late_cost"
    for name, outcome in study.outcomes.items():
        yield from ((name, *sizes, cost) for sizes, cost in outcome.tuning.items())


def _curves(study: Comparison) -> Rows:
    yield "parameterization", "seed", "iteration", "cost", "cost_over_lqr"
    for name, outcome in study.outcomes.items():
        for (seed, mark), cost in np.ndenumerate(outcome.curve):
            yield name, seed, study.marks[mark], cost, cost / study.lqr_cost


def _episodes(study: Comparison) -> Rows:
    yield "parameterization", "seed", "episode", "cost", "outcome", "pole_radius"
    for name, outcome in study.outcomes.items():
        for place, cost in np.ndenumerate(outcome.trials.cost):
            ending = "finished" if outcome.trials.finished[place] else "aborted"
            yield name, *place, cost, ending, outcome.radius[place]


def _catches(study: Comparison) -> Rows:
    names = [
        signal if axes == 1 else f"{signal}_{axis + 1}"
        for signal, axes in zip(("angle_rad", "applied_nm"), study.task.shape, strict=True)
        for axis in range(axes)
    ]
    yield "parameterization", "tick", *names
    for name, outcome in study.outcomes.items():
        signals = np.concatenate(outcome.catch[2:], axis=2)[0]  # type: ignore[arg-type]
        yield from ((name, tick, *row) for tick, row in enumerate(signals.tolist()))


def _landscapes(study: Comparison) -> Rows:
    yield "parameterization", "first", "second", "cost_over_centre", "unstable"
    for name, found in study.landscapes.items():
        for (row, column), cost in np.ndenumerate(found.cost):
            unstable = int(found.unstable[row, column])
            yield name, found.first[column], found.second[row], cost, unstable


TABLES = {
    "summary.csv": _summary,
    "tuning.csv": _tuning,
    "curves.csv": _curves,
    "episodes.csv": _episodes,
    "catches.csv": _catches,
    "landscapes.csv": _landscapes,
}


def write_tables(study: Comparison, folder: Path) -> None:
    for name, rows in TABLES.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows(study))
