"""Step sizes from the model, so that learners without a gradient need no tuning."""

from typing import NamedTuple

import numpy as np

from hil.learning.learner import Problem
from hil.learning.quadratic import Squares
from hil_safety.lanes import Array

EXCURSION_WEIGHT = 0.3
FLOOR = 1e-6


class Steps(NamedTuple):
    """`directions @ z` changes the parameters; a unit z does about as much as the whole task."""

    directions: Array
    task_cost: float  # of not moving at all, to which the unit is scaled


def model_steps(problem: Problem) -> Steps:
    """Whiten the cost's curvature, and the motion that its two penalties will object to."""
    goal = problem.design.goal
    prices, squares = goal.prices, Squares(goal)
    angle, torque = (signal.swapaxes(1, 2) for signal in problem.form.sensitivity())
    target = np.abs(goal.target_range_rad).max(axis=1)
    still = squares.rows(np.outer(target, np.ones(goal.ticks)), np.zeros(torque.shape[1:]))
    task_cost = float(still @ still) or 1.0
    rows = squares.rows(angle, torque)
    excursions = np.concatenate(
        [angle / prices.crash_rad[:, None], torque / prices.saturation_nm[:, None]], axis=1
    ).reshape(len(angle), -1)
    curvature = (
        rows @ rows.T / task_cost + EXCURSION_WEIGHT * excursions @ excursions.T / goal.ticks
    )
    values, vectors = np.linalg.eigh(curvature)
    # Directions that cost next to nothing would run off to huge coefficients.
    return Steps(vectors / np.sqrt(values.clip(0) + FLOOR * values[-1] + 1e-300), task_cost)
