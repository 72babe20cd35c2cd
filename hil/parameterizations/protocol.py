"""What a parameterization is."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hil.controllers.law import Controller
from hil_safety.arrays import Array


class Sensitivity(NamedTuple):
    """How parameters move the model in a step to the furthest target: (parameters, ticks, axes)."""

    regulated_rad: Array
    torque_nm: Array
    reach: Array | float = np.inf  # of each: a change after which these slopes are stale
    spread: Array = np.zeros(0)  # the size of a first trial, for last parameters that have no slope
    is_free: NDArray[np.bool_] | bool = True  # the rest are held at zero


class Parameterization(Protocol):
    """Made by a call with the `Design`, and `rich=True` if the learner can search many terms."""

    initial: Array
    is_offset_free: bool  # if it says so, a candidate that is not does not run

    def controller(self, parameters: Array) -> Controller: ...

    def project(self, parameters: Array) -> Array:
        """These parameters if their controller may run, or else nearby ones."""

    def sensitivity(self) -> Sensitivity: ...
