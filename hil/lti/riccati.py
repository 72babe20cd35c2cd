"""LQR gains for many weights at once. SciPy's solver takes one problem, and a millisecond."""

import numpy as np

from hil_safety.lanes import Array

MOST_DOUBLINGS = 60


def lqr_gains(a: Array, b: Array, state_weight: Array, input_weight: Array) -> Array:
    """The gain F of u = F x. The weights may have leading axes, and must be positive definite.

    By structure-preserving doubling: each pass doubles the horizon that `cost` covers.
    """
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
