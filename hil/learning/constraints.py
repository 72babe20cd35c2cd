"""The convex limits on a planned step, as cutting planes.

The unknowns are the step in the parameters, and three slacks: how far the torque passes
`saturation_nm`, how far the angle passes `crash_rad`, and how far a hard limit is missed.
"""

import functools
from collections.abc import Iterator

import numpy as np
import scipy.ndimage

from hil.controllers.frequency import gain
from hil.controllers.interconnect import observer
from hil.controllers.linear import observer_parts
from hil.controllers.spectra import Spectra
from hil.controllers.youla import CERTIFIED_GAIN, Youla
from hil.learning.response import Response, apply
from hil_safety.guard import Guard
from hil_safety.jit import entry
from hil_safety.lanes import Array
from hil_safety.lookout import Lookout, reach
from hil_sim.plant import Complex

SATURATION, CRASH, HARD, SLACKS = range(4)
CLEARANCE = 0.97  # of each hard limit and of what the guard allows
TOLERANCE = 2e-3
MOST_CUTS = 40  # of one kind in one round

Cut = tuple[Array, int, float]  # row @ step - slack[index] <= bound


class Watchers:
    """What the guard will compute, as linear filters of [angle, command]."""

    def __init__(self, guard: Guard, spectra: Spectra, period_s: float) -> None:
        self.guard, self.spectra = guard, spectra
        seen = observer(*observer_parts(guard.lookout.observer, period_s)).response(spectra.z)
        self.filters = np.moveaxis(seen, 0, -1).copy()


class Constraints:
    """For the episodes at the ends of the target's range, linearised at `parameters`."""

    def __init__(
        self, form: Youla, watchers: Watchers, parameters: Array, ends: list[Response], doubt: Array
    ) -> None:
        """`doubt` is how far each signal may be from its prediction, at each tick."""
        self._form, self._parameters, self._doubt = form, parameters, doubt
        self._ends = [_Linearised(end, watchers) for end in ends]
        self._guard = watchers.guard

    def violated(self, step: Array, slacks: Array) -> list[Cut]:
        cuts = list(self._certificate(step))
        for end in self._ends:
            signals = end.signals + np.tensordot(step, end.slopes, 1)
            cuts += self._sizes(end, signals, step, slacks)
            cuts += self._rates(end, signals, step, slacks)
            if self._guard.lookout.observer.states:
                cuts += self._look_ahead(end, signals, step, slacks)
        return cuts

    def slacks_now(self) -> Array:
        """What the slacks are with no step."""
        slacks = np.zeros(SLACKS + 1)
        for _, slack, bound in self.violated(np.zeros(len(self._parameters)), slacks):
            slacks[slack] = max(slacks[slack], -bound)
        return slacks[:SLACKS]

    def _sizes(
        self, end: "_Linearised", signals: Array, step: Array, slacks: Array
    ) -> Iterator[Cut]:
        prices, guard = self._form.design.goal.prices, self._guard
        hard = CLEARANCE * np.r_[guard.angle_rad, guard.torque_nm]
        limits = [(axis, limit, HARD) for axis, limit in enumerate(hard)]
        if prices.crash:
            limits += [(axis, limit, CRASH) for axis, limit in enumerate(prices.crash_rad)]
        if prices.saturation:
            axes = enumerate(prices.saturation_nm, start=len(guard.angle_rad))
            limits += [(axis, limit, SATURATION) for axis, limit in axes]
        for axis, limit, slack in limits:
            excess = (np.abs(signals[axis]) + self._doubt[axis]) / limit - 1
            for tick in _peaks(excess - slacks[slack]):
                row = np.sign(signals[axis, tick]) / limit * end.slopes[:, axis, tick]
                yield row, slack, row @ step - excess[tick]

    def _rates(
        self, end: "_Linearised", signals: Array, step: Array, slacks: Array
    ) -> Iterator[Cut]:
        limits = CLEARANCE * self._guard.torque_step_nm
        for axis, limit in enumerate(limits, start=len(self._guard.angle_rad)):
            change = np.diff(signals[axis], prepend=0.0)
            excess = np.abs(change) / limit - 1
            for tick in _peaks(excess - slacks[HARD]):
                slope = end.slopes[:, axis, tick] - end.slopes[:, axis, tick - 1] * (tick > 0)
                row = np.sign(change[tick]) / limit * slope
                yield row, HARD, row @ step - excess[tick]

    def _look_ahead(
        self, end: "_Linearised", signals: Array, step: Array, slacks: Array
    ) -> Iterator[Cut]:
        lookout, sensors = self._guard.lookout, len(self._guard.angle_rad)
        states, errors = np.split(end.watched(step), [lookout.observer.states])
        work = np.ascontiguousarray(np.vstack([states, signals[sensors:]]).T)
        reaches, ticks = _reaches(lookout, work), np.arange(len(work))
        # The guard's doubt is the largest innovation so far, each decayed by its age.
        logs = np.log(np.abs(errors) + 1e-300) - ticks * np.log(lookout.doubt_decay)
        doubts = np.exp(np.maximum.accumulate(logs, axis=1) + ticks * np.log(lookout.doubt_decay))
        unknown = (self._doubt[:sensors] / self._guard.angle_rad[:, None]).max(axis=0)
        excess = reaches + lookout.doubt_per_rad @ doubts + unknown - CLEARANCE
        for tick in _peaks(excess - slacks[HARD]):
            nudges = 1e-6 * (np.abs(work).max(axis=0) + 1e-12)
            gradient = (_reaches(lookout, work[tick] + np.diag(nudges)) - reaches[tick]) / nudges
            row = end.watched_slopes[:, : len(states), tick] @ gradient[: len(states)]
            row += end.slopes[:, sensors:, tick] @ gradient[len(states) :]
            for sensor, cause in enumerate(logs[:, : tick + 1].argmax(axis=1)):
                weight = lookout.doubt_per_rad[sensor] * lookout.doubt_decay ** (tick - cause)
                row += (
                    weight
                    * np.sign(errors[sensor, cause])
                    * end.watched_slopes[:, len(states) + sensor, cause]
                )
            yield row, HARD, row @ step - excess[tick]

    def _certificate(self, step: Array) -> Iterator[Cut]:
        form = self._form
        if form.design.is_ideal:
            return
        weighted = form.weighted_feedback(self._parameters + step)
        excess = gain(weighted) / CERTIFIED_GAIN - 1
        for place in _peaks(excess):
            left, _, right = np.linalg.svd(weighted[place])
            direction = np.outer(left[:, 0], right[0]).conj()
            row = np.zeros(len(step))
            row[form.is_feedback] = (
                direction[..., None] * form.weighted_terms[place]
            ).real.ravel() / CERTIFIED_GAIN
            yield row, SLACKS, row @ step - excess[place]


class _Linearised:
    def __init__(self, response: Response, watchers: Watchers) -> None:
        self._response, self._watchers = response, watchers
        self.signals, self.slopes = (watchers.spectra.to_time(part) for part in response)

    def watched(self, step: Array) -> Array:
        """The lookout's state and innovation after this step."""
        return self._watch(self._response.signals + np.tensordot(step, self._response.slopes, 1))

    @functools.cached_property
    def watched_slopes(self) -> Array:
        return np.array([self._watch(slope) for slope in self._response.slopes])

    def _watch(self, signals: Complex) -> Array:
        return self._watchers.spectra.to_time(apply(self._watchers.filters, signals))


def _peaks(excess: Array) -> list[int]:
    """Where the excess is above tolerance and locally largest, the worst first."""
    places = np.flatnonzero(
        (excess > TOLERANCE) & (excess == scipy.ndimage.maximum_filter1d(excess, 5))
    )
    return list(places[np.argsort(-excess[places])[:MOST_CUTS]].tolist())


def _reaches(lookout: Lookout, work: Array) -> Array:
    reaches = np.empty(len(work))
    _fill_reaches(lookout, work, reaches)
    return reaches


@entry
def _fill_reaches(lookout: Lookout, work: Array, reaches: Array) -> None:
    for row in range(len(work)):
        reaches[row] = reach(lookout, work[row])
