"""The array types that every layer uses."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Complex: TypeAlias = NDArray[np.complexfloating]


def column(values: ArrayLike) -> Array:
    """To scale the rows of a matrix by."""
    return np.asarray(values, dtype=float).reshape(-1, 1)
