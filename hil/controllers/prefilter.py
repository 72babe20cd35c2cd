"""W: the fixed filter between the innovation and a Q that is not linear and time-invariant."""

from typing import NamedTuple

import numpy as np

from hil_safety.arrays import Array, Complex
from hil_safety.jit import kernel
from hil_safety.linear import System, innovation

MOST_LAGS = 3  # more would add phase lag, and flatten the envelope no further


class Prefilter(NamedTuple):
    """A gain, then equal first-order lags, on each sensor's innovation. It gives a torque."""

    nm_per_rad: float
    rate: float  # the share of the way to its input that a lag moves in a tick
    lags: int

    def response(self, frequencies: Array) -> Complex:
        return self.nm_per_rad * lag_response(self.rate, frequencies) ** self.lags

    def new_state(self, sensors: int, motors: int) -> tuple[Array]:
        return (np.zeros((self.lags, sensors)),)


def lag_response(rate: float | Array, frequencies: Array) -> Complex:
    """Of x' = x + rate (input - x), at these frequencies in radians a tick."""
    return np.asarray(rate / (1 - (1 - rate) * np.exp(-1j * frequencies)))


@kernel
def prefilter_step(prefilter: Prefilter, lagged: Array, observer: System, work: Array) -> None:
    """Put W e in the last row of `lagged`."""
    for sensor in range(lagged.shape[1]):
        passing = prefilter.nm_per_rad * innovation(observer, work, sensor)
        for lag in range(prefilter.lags):
            lagged[lag, sensor] += prefilter.rate * (passing - lagged[lag, sensor])
            passing = lagged[lag, sensor]
