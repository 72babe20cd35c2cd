"""Least squares under linear inequalities, reduced to non-negative least squares."""

import numpy as np
import scipy.linalg
import scipy.optimize

from hil_safety.arrays import Array


def constrained_minimum(curvature: Array, slope: Array, rows: Array, bounds: Array) -> Array:
    """The x with rows @ x <= bounds that minimises x' curvature x + 2 slope' x."""
    lower = np.linalg.cholesky(curvature)
    free = -scipy.linalg.cho_solve((lower, True), slope)
    excess = rows @ free - bounds
    if not (excess > 0).any():
        return np.asarray(free)
    # With z = lower' (x - free), this is the point of a polyhedron that is nearest to zero.
    normals = -scipy.linalg.solve_triangular(lower, rows.T, lower=True)
    lengths = np.linalg.norm(normals, axis=0)
    reach = (excess / lengths).max()
    dual = np.vstack([normals, excess / reach]) / lengths
    unit = np.eye(len(dual))[-1]
    residual = dual @ scipy.optimize.nnls(dual, unit, maxiter=50 * len(dual) + 1000)[0] - unit
    nearest = -reach * residual[:-1] / residual[-1]
    return np.asarray(free + scipy.linalg.solve_triangular(lower.T, nearest))
