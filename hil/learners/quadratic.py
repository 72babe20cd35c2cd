"""The smooth part of the expected cost, as a sum of squares."""

import numpy as np

from hil.tasks.objective import FIT_TICKS, Objective, slope_weights
from hil_safety.lanes import Array

_MOST_ARRIVALS = 256  # beyond this many, neighbouring arrival ticks tell the same story


class Squares:
    """Effort, miss and speed, averaged over the arrival tick, are the sum of `rows` squared."""

    def __init__(self, objective: Objective) -> None:
        self.prices, self.ticks = objective.prices, np.arange(objective.ticks)
        quantiles = np.zeros((4096, 1 + len(objective.target_range_rad)))
        quantiles[:, 0] = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
        arrivals = np.array([objective.ball_at(row).arrival_tick for row in quantiles])
        self._before_arrival = 1 - np.searchsorted(np.sort(arrivals), self.ticks, "right") / len(
            arrivals
        )
        stride = 1 + np.ptp(arrivals) // _MOST_ARRIVALS
        coarse = np.minimum(arrivals - arrivals % stride + stride // 2, objective.last_arrival_tick)
        self._arrivals, counts = np.unique(coarse, return_counts=True)
        self._chance = counts / len(arrivals)
        offsets = np.arange(-FIT_TICKS, FIT_TICKS + 1)
        span = np.arange(self._arrivals[0] - FIT_TICKS, self._arrivals[-1] + FIT_TICKS + 1)
        self._span = slice(span[0], span[-1] + 1)
        self._slopes = np.zeros((len(span), len(self._arrivals)))
        for column, arrival in enumerate(self._arrivals):
            self._slopes[arrival - span[0] + offsets, column] = slope_weights() / objective.period_s

    def rows(self, error_rad: Array, torque_nm: Array) -> Array:
        """Linear in its arguments, which have shape (..., axes, ticks)."""
        prices = self.prices
        parts = [
            torque_nm * np.sqrt(np.outer(prices.effort * prices.period_s, self._before_arrival))
        ]
        if prices.tracking:
            parts.append(error_rad * np.sqrt(prices.miss * prices.period_s)[:, None])
        else:
            speed = error_rad[..., self._span] @ self._slopes
            parts.append(
                error_rad[..., self._arrivals] * np.sqrt(np.outer(prices.miss, self._chance))
            )
            parts.append(speed * np.sqrt(np.outer(prices.speed, self._chance)))
        return np.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
