"""The convex limits on a planned step, as cutting planes.

The unknowns are the step in the parameters, and slacks: how far the torque passes `saturation_nm`,
an output passes `crash_rad`, a step strays after its time, and a hard limit is missed after the
episode and within it.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from hil.design.guard import USABLE
from hil.learners.trajectory.guard_forecast import GuardForecast
from hil.learners.trajectory.priors import UNFORESEEN_SHARE
from hil.learners.trajectory.response import Response
from hil.lti.frequency import GRID, gain
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.arrays import Array, column

SATURATION, CRASH, SETTLING, LATER, HARD, SLACKS = range(6)
CLEARANCE = 0.96  # of each hard limit and of what the guard allows
SIGMAS = 2.0  # of the prediction's error, kept clear as well
SETTLED = 0.005  # of the target: a quarter of the usual 2%, as the rest is for noise and misfit
TOLERANCE = 2e-3
MOST_CUTS = 40  # of one kind in one round

Excess = tuple[Array, int, float]  # its slope in the step, its slack and its size


class Cut(NamedTuple):
    """row @ step - slacks[slack] <= bound, where the index SLACKS stands for no slack."""

    row: Array
    slack: int
    bound: float


class Prediction(NamedTuple):
    """An episode is the sum of `parts`, weighted by a row such as those of `corners`."""

    parts: list[Response]  # to a unit step of each reference that moves, and to the disturbance
    corners: Array  # of the targets' ranges
    spread: list[tuple[Array, float]]  # ways in which it may differ, with their shares of variance


class Constraints:
    """Linearised at `parameters`."""

    def __init__(
        self, youla: Youla, forecast: GuardForecast, parameters: Array, prediction: Prediction
    ) -> None:
        self._youla, self._forecast, self._parameters = youla, forecast, parameters
        self._parts, self._corners, spread = prediction
        objective, guard = youla.design.objective, youla.design.guard
        prices, self._ticks, sensors = objective.prices, objective.ticks, len(guard.angle_rad)
        angle, torque = np.vsplit(np.eye(sensors + len(guard.torque_nm)), [sensors])
        self._regulated = prices.regulated @ angle
        # Rows over [angle, command] whose size is bounded by 1, with their slacks.
        hard = np.vstack([angle / column(guard.angle_rad), torque / column(guard.torque_nm)])
        self._sizes = [(row / CLEARANCE, HARD) for row in hard]
        if prices.crash:
            self._sizes += [(row, CRASH) for row in self._regulated / column(prices.crash_rad)]
        if prices.saturation:
            self._sizes += [(row, SATURATION) for row in torque / column(prices.saturation_nm)]
        # And rows whose change in a tick is.
        speed_rad_per_s = column(youla.design.limits.speed_rad_per_s or np.inf)
        step_rad = USABLE * objective.period_s * speed_rad_per_s
        rates = np.vstack([angle / step_rad, torque / column(guard.torque_step_nm)])
        self._rates = [row / CLEARANCE for row in rates if row.any()]
        rows, furthest = (
            np.array([row for row, _ in self._sizes]),
            self._signals(0 * parameters)[-1],
        )
        variance = sum(
            (share * (rows @ change) ** 2 for change, share in spread), 0 * rows @ furthest
        )
        usual = forecast.usage(furthest).share
        more = [usual, *(forecast.usage(furthest + change).share for change, _ in spread)] - usual
        self._size_backoffs = SIGMAS * np.sqrt(variance)
        self._size_backoffs[sensors : len(hard)] = 0.0  # a little clamping does no harm
        self._usage_backoff = more.max(axis=0)
        # Noise will not peak at the very same ticks again.
        within = self._usage_backoff[: self._ticks]
        within[:] = scipy.ndimage.maximum_filter1d(within, 1 + self._ticks // 4)
        # No episode runs past its end or shows what is there, so the worst case would only stall.
        for backoff in (*self._size_backoffs, self._usage_backoff):
            backoff[self._ticks :] = np.median(backoff[: self._ticks])

    def violated(self, step: Array, slacks: Array) -> list[Cut]:
        """The worst violations, each as the plane that touches its constraint there."""
        excesses = [*self._certificate(step), *self._settling(step, slacks)]
        for corner, signals in zip(self._corners, self._signals(step), strict=True):
            excesses += self._limits(corner, signals, slacks)
        return [Cut(row, slack, float(row @ step) - excess) for row, slack, excess in excesses]

    def slacks_now(self) -> Array:
        """What the slacks are with no step."""
        slacks = np.zeros(SLACKS + 1)
        for cut in self.violated(np.zeros(len(self._parameters)), slacks):
            slacks[cut.slack] = max(slacks[cut.slack], -cut.bound)
        return slacks[:SLACKS]

    def _signals(self, step: Array) -> Array:
        return np.tensordot(self._corners, [part.after(step) for part in self._parts], 1)

    def _slope(self, corner: Array, gradient: Array, last_tick: int) -> Array:
        """In the step, from a gradient in the signals at the ticks up to this one."""
        slope, ticks = (
            np.zeros(len(self._parameters)),
            slice(last_tick + 1 - gradient.shape[1], last_tick + 1),
        )
        for weight, part in zip(corner, self._parts, strict=True):
            slope[part.moving] += weight * np.einsum(
                "pst,st->p", part.slopes[:, :, ticks], gradient
            )
        return slope

    def _limits(self, corner: Array, signals: Array, slacks: Array) -> Iterator[Excess]:
        for (row, kind), backoff in zip(self._sizes, self._size_backoffs, strict=True):
            values = row @ signals
            for tick, slack, excess in self._worst(np.abs(values) + backoff - 1, kind, slacks):
                yield self._slope(corner, column(row) * np.sign(values[tick]), tick), slack, excess
        for row in self._rates:
            change = np.diff(row @ signals, prepend=0.0)
            for tick, slack, excess in self._worst(np.abs(change) - 1, HARD, slacks):
                gradient = np.sign(change[tick]) * np.outer(row, [-1, 1] if tick else [1])
                yield self._slope(corner, gradient, tick), slack, excess
        usage = self._forecast.usage(signals)
        beyond = usage.share + self._usage_backoff - CLEARANCE
        for tick, slack, excess in self._worst(beyond, HARD, slacks):
            yield self._slope(corner, self._forecast.gradient(usage, tick), tick), slack, excess

    def _worst(self, excess: Array, kind: int, slacks: Array) -> Iterator[tuple[int, int, float]]:
        """A rig that cannot hold its target must not loosen the limits within the episode."""
        spans = [(0, excess[: self._ticks], kind), (self._ticks, excess[self._ticks :], LATER)]
        for first, span, slack in spans if kind == HARD else spans[:1]:
            yield from ((first + tick, slack, span[tick]) for tick in _peaks(span - slacks[slack]))

    def _settling(self, step: Array, slacks: Array) -> Iterator[Excess]:
        design, units = self._youla.design, np.eye(len(self._parts))[:-1]
        furthest = design.objective.furthest_rad
        sizes = np.where(furthest, furthest, furthest.max())
        for unit, part, axis in zip(units, self._parts, np.flatnonzero(furthest), strict=False):
            if not design.objective.prices.tracking:
                return
            late = (
                self._regulated @ part.after(step)[:, self._ticks :]
                - design.rests.reachable[:, [axis]]
            )
            for row, error, scale in zip(
                self._regulated, late, len(units) * furthest[axis] / sizes, strict=True
            ):
                excess = scale * np.abs(error) - SETTLED
                for tick in _peaks(excess - slacks[SETTLING]):
                    gradient = column(row) * scale * np.sign(error[tick])
                    yield self._slope(unit, gradient, self._ticks + tick), SETTLING, excess[tick]

    def _certificate(self, step: Array) -> Iterator[Excess]:
        youla = self._youla
        q, bound = (
            youla.feedback(self._parameters + step),
            room(youla),
        )
        excess = gain(q) * bound - 1
        for place in _peaks(excess):
            left, _, right = np.linalg.svd(q[place])
            direction = np.outer(left[:, 0], right[0]).conj()
            row = np.zeros(len(step))
            row[youla.is_feedback] = (
                direction[..., None] * youla.feedback_terms[place]
            ).real.ravel()
            yield bound[place] * row * youla.is_free, SLACKS, excess[place]


@functools.lru_cache(maxsize=1)
def room(youla: Youla) -> Array:
    """|Qe| times this is at most 1. It leaves a margin even with no stated uncertainty."""
    loop = youla.design.envelope.nominal_loop.responses(np.exp(1j * GRID))
    unforeseen = UNFORESEEN_SHARE * gain(loop["innovation", "load"] @ loop["command", "added"])
    return np.asarray(np.maximum(youla.design.envelope.at(GRID), unforeseen) / CERTIFIED_GAIN)


def _peaks(excess: Array) -> list[int]:
    """Where the excess is above tolerance and locally largest, the worst first."""
    is_peak = excess == scipy.ndimage.maximum_filter1d(excess, 5)
    places = np.flatnonzero(is_peak & (excess > TOLERANCE))
    return list(places[np.argsort(-excess[places])[:MOST_CUTS]].tolist())
