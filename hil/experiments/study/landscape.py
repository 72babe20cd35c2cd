"""The cost over a plane of two parameters, as in the paper's Figs. 8 and 9."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.experiments.study.bench import Bench
from hil_safety.arrays import Array

SHOWN = 5.0  # times the cost at the centre, as in the paper
POINTS = 49
BALLS = 8
ROUNDING = 0.01  # a rise of this share over a chord may be the work of whole counts


class Landscape(NamedTuple):
    varied: tuple[int, int]  # which parameters
    centre: Array
    first: Array
    second: Array
    cost: Array  # (second, first), as a multiple of the centre's
    unstable: NDArray[np.bool_]

    @property
    def shown(self) -> Array:
        return np.where(self.cost <= SHOWN, self.cost, np.nan)

    @property
    def nonconvex_share(self) -> float:
        """Of the chords between shown points, those whose middle costs more than their ends do."""
        rows, columns = np.nonzero(self.cost <= SHOWN)
        rows, columns = (part[(rows % 2 == 0) & (columns % 2 == 0)] for part in (rows, columns))
        middle = self.cost[(rows[:, None] + rows) // 2, (columns[:, None] + columns) // 2]
        ends = self.cost[rows, columns]
        above = middle > (1 + ROUNDING) * (ends[:, None] + ends) / 2
        return float(above.sum() / max(1, above.size - len(ends)))


def survey(bench: Bench, centre: Array, varied: tuple[int, int], sizes: Array) -> Landscape:
    """Around `centre`, as far as the cost stays low. `sizes` are typical of the two parameters."""
    own_cost = bench.expected(centre, BALLS)

    def placed(offsets: Array) -> Array:
        parameters = np.tile(centre, (*offsets.shape[:-1], 1))
        parameters[..., varied] += offsets
        return parameters

    turns = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    rays = np.column_stack([np.cos(turns), np.sin(turns)]) * sizes
    probes = np.geomspace(1e-4, 10, 48)[:, None, None] * rays
    is_low = bench.expected(placed(probes), BALLS) <= SHOWN * own_cost
    reached = np.vstack([probes[np.logical_and.accumulate(is_low)], probes[0]])
    first, second = 1.25 * np.linspace(reached.min(axis=0), reached.max(axis=0), POINTS).T
    grid = placed(np.stack(np.meshgrid(first, second), axis=-1))
    cost = bench.expected(grid, BALLS) / (own_cost or 1.0)
    radius = bench.radius(bench.weights(grid.reshape(-1, len(centre)))).reshape(cost.shape)
    middle = centre[list(varied)]
    return Landscape(varied, middle, middle[0] + first, middle[1] + second, cost, ~(radius < 1))
