"""Step sizes from the model, so that learners without a gradient need no tuning."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.learners.learner import Problem
from hil.learners.quadratic import Squares
from hil_safety.lanes import Array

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
    angle, torque = (signal.swapaxes(1, 2) for signal in problem.form.sensitivity())
    target = np.abs(objective.target_range_rad).max(axis=1)
    still = squares.rows(np.outer(target, np.ones(objective.ticks)), np.zeros(torque.shape[1:]))
    task_cost = float(still @ still) or 1.0
    own = np.diag(getattr(problem.form, "spread", np.zeros(0))) / FIRST_SPREAD
    free = getattr(problem.form, "is_free", np.ones(len(angle), dtype=bool))
    if not free.any():
        return Steps(own, task_cost)
    angle, torque = angle[free], torque[free]
    rows = squares.rows(angle, torque)
    excursions = np.concatenate(
        [angle / prices.crash_rad[:, None], torque / prices.saturation_nm[:, None]], axis=1
    ).reshape(len(angle), -1)
    curvature = (
        rows @ rows.T / task_cost + EXCURSION_WEIGHT * excursions @ excursions.T / objective.ticks
    )
    # A form that is not affine says how far its parameters may go before that curvature is stale.
    curvature += np.diag(np.ones(len(angle)) / getattr(problem.form, "reach", np.inf) ** 2)
    values, vectors = np.linalg.eigh(curvature)
    # Directions that cost next to nothing would run off to huge coefficients.
    whitened = np.zeros((len(free), len(values)))
    whitened[free] = vectors / np.sqrt(values.clip(0) + FLOOR * values[-1] + 1e-300)
    return Steps(scipy.linalg.block_diag(whitened, own), task_cost)
