"""Riccati and Lyapunov equations by doubling: each pass doubles the horizon that is covered.

Design solves thousands of them. SciPy's solvers take one at a time, and a millisecond for each.
"""

import numpy as np

from hil_safety.arrays import Array

MOST_DOUBLINGS = 60


def lqr_gains(a: Array, b: Array, state_weight: Array, input_weight: Array) -> Array:
    """The gain F of u = F x. The weights may have leading axes, and R must be positive definite."""
    states = len(a)
    authority = b @ np.linalg.solve(input_weight, b.T)
    cost, authority, motion = np.broadcast_arrays(state_weight, authority, a)
    for _ in range(MOST_DOUBLINGS):
        both = np.concatenate([motion, authority], axis=-1)
        solved = np.linalg.solve(np.eye(states) + authority @ cost, both)
        moved, spread = solved[..., :states], solved[..., states:]
        longer = cost + motion.mT @ cost @ moved
        if np.array_equal(longer, cost):
            break
        cost, authority, motion = longer, authority + motion @ spread @ motion.mT, motion @ moved
    return np.asarray(-np.linalg.solve(input_weight + b.T @ cost @ b, b.T @ cost @ a))


def gramian(a: Array, b: Array) -> Array | None:
    """The sum of a^k b b' a'^k, by doubling; None if `a` is not stable."""
    total = b @ b.T
    for _ in range(30):
        size = np.abs(a).max(initial=0.0)
        if size < 1e-6:
            return total
        if not size < 1e20:
            break
        total, a = total + a @ total @ a.T, a @ a
    return None
