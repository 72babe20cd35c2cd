"""A nonlinear Q: a small recurrent network.

    x' = x + rates (s(A x + B W e + R (r - m)) - x)       s(z) = z / (1 + |z|)
    m' = m + forgetting (r - m)
    torque = C x'

For two runs, let V be the sum of (their difference in x)^2 / rates. As s has a slope of at most 1
and a square is convex, V' - V <= -|dx|^2 + (|A| |dx| + |B| |d W e|)^2. So with |A| < 1 the network
contracts, and its incremental gain from W e is at most |C| |B| / (1 - |A|). As r - m and e die
away, so does its torque, which leaves the holding to the base controller.
"""

from typing import NamedTuple

import numpy as np

from hil_safety.arrays import Array
from hil_safety.jit import kernel


class Network(NamedTuple):
    rates: Array
    recurrent: Array  # A
    from_innovation: Array  # B
    from_reference: Array  # R
    to_torque: Array  # C
    forgetting: float

    def gain(self) -> float:
        """The bound on the incremental gain from W e to the torque."""
        spare = 1 - norm(self.recurrent)
        if not (
            spare > 0 and ((self.rates > 0) & (self.rates <= 1)).all() and 0 <= self.forgetting <= 1
        ):
            return np.inf
        return norm(self.to_torque) * norm(self.from_innovation) / spare

    def new_state(self, sensors: int, motors: int) -> tuple[Array, ...]:
        """x, where each unit is heading, and m."""
        units, references = self.from_reference.shape
        return np.zeros(units), np.zeros(units), np.zeros(references)


def norm(matrix: Array) -> float:
    return float(np.linalg.norm(matrix, 2)) if np.isfinite(matrix).all() else np.inf


@kernel
def network_step(
    network: Network, state: tuple[Array, ...], filtered: Array, reference: Array, requested: Array
) -> None:
    units, drives, remembered = state
    for unit in range(len(units)):
        drive = 0.0
        for other in range(len(units)):
            drive += network.recurrent[unit, other] * units[other]
        for axis in range(max(len(filtered), len(reference))):
            if axis < len(filtered):
                drive += network.from_innovation[unit, axis] * filtered[axis]
            if axis < len(reference):
                drive += network.from_reference[unit, axis] * (reference[axis] - remembered[axis])
        drives[unit] = drive / (1.0 + abs(drive))
    for axis in range(len(reference)):
        remembered[axis] += network.forgetting * (reference[axis] - remembered[axis])
    for unit in range(len(units)):
        units[unit] += network.rates[unit] * (drives[unit] - units[unit])
        for motor in range(len(requested)):
            requested[motor] += network.to_torque[motor, unit] * units[unit]
