"""How well a link keeps time."""

import math
from bisect import bisect_left
from itertools import accumulate

_BINS = 2048  # they span two periods


class Timing:
    """Counts since a link was opened, in fixed memory. The rig measures the round trips."""

    __slots__ = ("bin_us", "histogram", "late_ticks", "lost_samples", "range_us")

    def __init__(self, period_s: float) -> None:
        self.bin_us = math.ceil(2e6 * period_s / _BINS)
        self.range_us = _BINS * self.bin_us
        self.histogram = [0] * _BINS  # of commands that came in time; the last bin has no end
        self.late_ticks = 0  # with the lost samples
        self.lost_samples = 0

    @property
    def ticks(self) -> int:
        return sum(self.histogram) + self.late_ticks

    def round_trip_s(self, quantile: float) -> float:
        """From a sample to its command, rounded up. A late tick counts as infinite."""
        if not self.ticks:
            return math.nan
        rank = max(1, math.ceil(quantile * self.ticks))
        index = bisect_left(list(accumulate(self.histogram)), rank)
        return (index + 1) * self.bin_us * 1e-6 if index < _BINS - 1 else math.inf
