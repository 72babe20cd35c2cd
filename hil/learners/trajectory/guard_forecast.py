"""What the guard will make of a predicted episode, so that a plan can stay clear of an abort."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers.linear import observer_parts
from hil.learners.trajectory.response import apply
from hil.lti.convolution import Convolution
from hil.lti.interconnect import observer
from hil.lti.system import Complex
from hil_safety.guard import Guard
from hil_safety.jit import entry
from hil_safety.lanes import Array
from hil_safety.lookout import Lookout, largest, reach


class Usage(NamedTuple):
    share: Array  # of the guard's allowance at each tick; above 1, it aborts
    seen: Array  # the rows of `GuardForecast.seen`
    causes: NDArray[np.intp]  # for each sensor and tick, when the doubt's innovation came


class GuardForecast:
    def __init__(self, guard: Guard, convolution: Convolution, period_s: float) -> None:
        self._lookout, self._convolution = guard.lookout, convolution
        model, correction = observer_parts(guard.lookout.observer, period_s)
        filters = np.moveaxis(observer(model, correction).response(convolution.z), 0, -1)
        command = np.eye(model.outputs + model.inputs)[model.outputs :, :, None] + 0 * convolution.z
        self._filters = np.concatenate([filters[: model.states], command, filters[model.states :]])
        self._inputs = model.states + model.inputs

    def seen(self, signals: Complex) -> Array:
        """The lookout's state, the command and the innovation, from spectra of [angle, command]."""
        return self._convolution.to_time(apply(self._filters, signals))

    def usage(self, seen: Array) -> Usage:
        lookout, ticks = self._lookout, np.arange(seen.shape[1])
        if not lookout.observer.states:
            return Usage(np.zeros(len(ticks)), seen, ticks)
        # The doubt is the largest innovation so far, each decayed by its age.
        ageing = ticks * np.log(lookout.doubt_decay)
        logs = np.log(np.abs(seen[self._inputs :]) + 1e-300) - ageing
        largest = np.maximum.accumulate(logs, axis=1)
        causes = np.maximum.accumulate(np.where(logs == largest, ticks, 0), axis=1)
        doubt = lookout.doubt_per_rad @ np.exp(largest + ageing)
        return Usage(self._reaches(seen[: self._inputs].T) + doubt, seen, causes)

    def slope(self, usage: Usage, tick: int, seen_slopes: Array) -> Array:
        """Of `usage.share[tick]`, from those of `seen`, shaped (parameters, rows, ticks)."""
        lookout, work = self._lookout, usage.seen[: self._inputs, tick]
        nudges = 1e-6 * (np.abs(usage.seen[: self._inputs]).max(axis=1) + 1e-12)
        rises = self._reaches(work + np.diag(nudges)) - self._reaches(work[None])
        slope = seen_slopes[:, : self._inputs, tick] @ (rises / nudges)
        for sensor, cause in enumerate(usage.causes[:, tick]):
            weight = lookout.doubt_per_rad[sensor] * lookout.doubt_decay ** (tick - cause)
            row = self._inputs + sensor
            slope += weight * np.sign(usage.seen[row, cause]) * seen_slopes[:, row, cause]
        return np.asarray(slope)

    def _reaches(self, work: Array) -> Array:
        reaches = np.empty(len(work))
        _fill_reaches(self._lookout, np.ascontiguousarray(work), reaches)
        return reaches


@entry
def _fill_reaches(lookout: Lookout, work: Array, reaches: Array) -> None:
    for row in range(len(work)):
        speed = largest(lookout, lookout.speeding, work[row])
        reaches[row] = max(reach(lookout, work[row]), speed)
