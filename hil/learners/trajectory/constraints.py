"""The convex limits on a planned step, as cutting planes.

The unknowns are the step in the parameters, and three slacks: how far the torque passes
`saturation_nm`, how far the angle passes `crash_rad`, and how far a hard limit is missed.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from hil.learners.trajectory.guard_forecast import GuardForecast
from hil.learners.trajectory.response import Response
from hil.lti.convolution import Convolution
from hil.lti.frequency import gain
from hil.lti.system import Complex
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.lanes import Array

SATURATION, CRASH, HARD, SLACKS = range(4)
CLEARANCE = 0.96  # of each hard limit and of what the guard allows
DOUBT_SIGMAS = 2.0
TOLERANCE = 2e-3
MOST_CUTS = 40  # of one kind in one round


class Cut(NamedTuple):
    """row @ step - slacks[slack] <= bound, where the index SLACKS stands for no slack."""

    row: Array
    slack: int
    bound: float


class Backoff(NamedTuple):
    """How far an episode may be from its prediction, at each tick."""

    signals: Array  # of [angle, command]
    usage: Array  # of the guard's allowance

    @classmethod
    def of(
        cls,
        centre: Complex,
        changes: list[tuple[Complex, float]],
        forecast: GuardForecast,
        convolution: Convolution,
    ) -> "Backoff":
        """From ways in which the signals may differ, each with its share of the variance."""
        variance = sum(share * convolution.to_time(change) ** 2 for change, share in changes)
        usual = forecast.usage(forecast.seen(centre)).share
        more = [
            forecast.usage(forecast.seen(centre + change)).share - usual for change, _ in changes
        ]
        # Noise will not peak at the very same ticks again.
        usage = scipy.ndimage.maximum_filter1d(np.max(more, axis=0), 1 + convolution.ticks // 4)
        return cls(DOUBT_SIGMAS * np.sqrt(variance), usage.clip(0))


class Predicted:
    """One episode, as an affine function of the step."""

    def __init__(
        self, response: Response, forecast: GuardForecast, convolution: Convolution
    ) -> None:
        self.response, self._forecast = response, forecast
        self.signals, self.slopes = (convolution.to_time(part) for part in response)

    def seen(self, step: Array) -> Array:
        return self._forecast.seen(
            self.response.signals + np.tensordot(step, self.response.slopes, 1)
        )

    @functools.cached_property
    def seen_slopes(self) -> Array:
        return np.array([self._forecast.seen(slope) for slope in self.response.slopes])


class Constraints:
    """For the episodes at the corners of the target ranges, linearised at `parameters`."""

    def __init__(
        self,
        form: Youla,
        forecast: GuardForecast,
        parameters: Array,
        ends: list[Predicted],
        backoff: Backoff,
    ) -> None:
        self._form, self._forecast, self._parameters = form, forecast, parameters
        self._ends, self._backoff = ends, backoff
        prices, guard = form.design.objective.prices, form.design.guard
        sensors, hard = len(guard.angle_rad), CLEARANCE * np.r_[guard.angle_rad, guard.torque_nm]
        self._sizes = [(axis, limit, HARD) for axis, limit in enumerate(hard)]
        if prices.crash:
            self._sizes += [(axis, limit, CRASH) for axis, limit in enumerate(prices.crash_rad)]
        if prices.saturation:
            limits = enumerate(prices.saturation_nm, sensors)
            self._sizes += [(axis, limit, SATURATION) for axis, limit in limits]
        self._rates = list(enumerate(CLEARANCE * guard.torque_step_nm, sensors))

    def violated(self, step: Array, slacks: Array) -> list[Cut]:
        """The worst violations, each as the plane that touches its constraint there."""
        excesses = list(self._certificate(step))
        for end in self._ends:
            excesses += self._signals(end, step, slacks)
            excesses += self._look_ahead(end, step, slacks)
        return [Cut(row, slack, float(row @ step) - excess) for row, slack, excess in excesses]

    def slacks_now(self) -> Array:
        """What the slacks are with no step."""
        slacks = np.zeros(SLACKS + 1)
        for cut in self.violated(np.zeros(len(self._parameters)), slacks):
            slacks[cut.slack] = max(slacks[cut.slack], -cut.bound)
        return slacks[:SLACKS]

    def _signals(
        self, end: Predicted, step: Array, slacks: Array
    ) -> Iterator[tuple[Array, int, float]]:
        signals = end.signals + np.tensordot(step, end.slopes, 1)
        for axis, limit, slack in self._sizes:
            excess = (np.abs(signals[axis]) + self._backoff.signals[axis]) / limit - 1
            for tick in _peaks(excess - slacks[slack]):
                row = np.sign(signals[axis, tick]) / limit * end.slopes[:, axis, tick]
                yield row, slack, excess[tick]
        for axis, limit in self._rates:
            change = np.diff(signals[axis], prepend=0.0)
            excess = np.abs(change) / limit - 1
            for tick in _peaks(excess - slacks[HARD]):
                slope = end.slopes[:, axis, tick] - end.slopes[:, axis, tick - 1] * (tick > 0)
                yield np.sign(change[tick]) / limit * slope, HARD, excess[tick]

    def _look_ahead(
        self, end: Predicted, step: Array, slacks: Array
    ) -> Iterator[tuple[Array, int, float]]:
        usage = self._forecast.usage(end.seen(step))
        excess = usage.share + self._backoff.usage - CLEARANCE
        for tick in _peaks(excess - slacks[HARD]):
            yield self._forecast.slope(usage, tick, end.seen_slopes), HARD, excess[tick]

    def _certificate(self, step: Array) -> Iterator[tuple[Array, int, float]]:
        form = self._form
        weighted = form.weighted_feedback(self._parameters + step)
        excess = gain(weighted) / CERTIFIED_GAIN - 1
        for place in _peaks(excess):
            left, _, right = np.linalg.svd(weighted[place])
            direction = np.outer(left[:, 0], right[0]).conj()
            row = np.zeros(len(step))
            row[form.is_feedback] = (direction[..., None] * form.weighted_terms[place]).real.ravel()
            yield row / CERTIFIED_GAIN, SLACKS, excess[place]


def _peaks(excess: Array) -> list[int]:
    """Where the excess is above tolerance and locally largest, the worst first."""
    is_peak = excess == scipy.ndimage.maximum_filter1d(excess, 5)
    places = np.flatnonzero(is_peak & (excess > TOLERANCE))
    return list(places[np.argsort(-excess[places])[:MOST_CUTS]].tolist())
