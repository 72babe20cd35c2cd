"""Step sizes from the model, so that learners without a gradient need no tuning."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.learners.learner import Problem
from hil.learners.quadratic import Squares
from hil.parameterizations.protocol import Sensitivity
from hil_safety.arrays import Array

EXCURSION_WEIGHT = 0.3
FLOOR = 5e-4  # of the largest curvature
FIRST_SPREAD = 0.05  # of a first trial in each direction, in the units of `Steps`


class Steps(NamedTuple):
    """`directions @ z` changes the parameters; a unit z does about as much as the whole task."""

    directions: Array
    task_cost: float  # of not moving at all, to which the unit is scaled


def model_steps(problem: Problem) -> Steps:
    """Whiten the cost's curvature, and the motion that its two penalties will object to."""
    objective = problem.design.objective
    prices, squares = objective.prices, Squares(objective)
    regulated, torque, reach, spread, is_free = Sensitivity(*problem.form.sensitivity())
    angle, torque = regulated.swapaxes(1, 2), torque.swapaxes(1, 2)
    task_cost = squares.idle_cost(objective.furthest_rad) or 1.0
    given, free = np.diag(spread) / FIRST_SPREAD, np.broadcast_to(is_free, len(angle))
    if not free.any():
        return Steps(given, task_cost)
    angle, torque = angle[free], torque[free]
    rows = squares.rows(angle, torque)
    excursions = np.concatenate(
        [angle / prices.crash_rad[:, None], torque / prices.saturation_nm[:, None]], axis=1
    ).reshape(len(angle), -1)
    curvature = (
        rows @ rows.T / task_cost + EXCURSION_WEIGHT * excursions @ excursions.T / objective.ticks
    )
    # Where the parameterization is not affine, that curvature is stale beyond its reach.
    curvature += np.diag(np.ones(len(angle)) / reach**2)
    values, vectors = np.linalg.eigh(curvature)
    # Directions that cost next to nothing would run off to huge coefficients.
    whitened = np.zeros((len(free), len(values)))
    whitened[free] = vectors / np.sqrt(values.clip(0) + FLOOR * values[-1] + 1e-300)
    return Steps(scipy.linalg.block_diag(whitened, given), task_cost)
