"""What the guard will make of a predicted episode, so that a plan can stay clear of an abort."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers.law import unpacked
from hil.learners.trajectory.response import apply
from hil.lti.convolution import Convolution
from hil.lti.interconnect import observer
from hil_safety.arrays import Array
from hil_safety.guard import Guard
from hil_safety.jit import entry
from hil_safety.predictor import Predictor, reach


class Usage(NamedTuple):
    share: Array  # of the guard's allowance at each tick; above 1, it aborts
    seen: Array  # the predictor's state, the command and the smoothed innovation
    causes: NDArray[np.intp]  # for each sensor and tick, when the innovation's peak came
    is_speed: NDArray[np.bool_]  # at each tick, whether the speed limit is what binds


class GuardForecast:
    def __init__(self, guard: Guard, convolution: Convolution, period_s: float) -> None:
        self._predictor, self._convolution = guard.predictor, convolution
        model, correction = unpacked(guard.predictor.observer, period_s)
        self._inputs, rate = model.states + model.inputs, guard.predictor.smoothing
        self._filters = np.moveaxis(observer(model, correction).response(convolution.z), 0, -1)
        self._filters[self._inputs :] *= rate / (1 - (1 - rate) / convolution.z)
        self._pulses = convolution.to_time(self._filters)
        self._speeds = np.hstack([guard.predictor.speed, guard.predictor.speed_per_rad])

    def usage(self, signals: Array) -> Usage:
        """Of [angle, command] in time."""
        predictor, ticks = self._predictor, np.arange(signals.shape[1])
        seen = self._convolution.to_time(apply(self._filters, self._convolution.of(signals)))
        if not predictor.observer.states:
            return Usage(np.zeros(len(ticks)), seen, ticks, ticks < 0)
        # The peak is the largest innovation so far, each decayed by its age.
        ageing = ticks * np.log(predictor.decay)
        logs = np.log(np.abs(seen[self._inputs :]) + 1e-300) - ageing
        peaks = np.maximum.accumulate(logs, axis=1)
        causes = np.maximum.accumulate(np.where(logs == peaks, ticks, 0), axis=1)
        margin = predictor.margin_per_rad @ np.exp(peaks + ageing)
        far = self._reaches(seen[: self._inputs].T) + margin
        fast = np.abs(self._speeds @ seen).max(axis=0, initial=0.0)
        return Usage(np.maximum(far, fast), seen, causes, fast > far)

    def gradient(self, usage: Usage, tick: int) -> Array:
        """Of `usage.share[tick]`, for each signal at each tick up to that one."""
        if usage.is_speed[tick]:
            speeds = self._speeds @ usage.seen[:, tick]
            weights = self._speeds[worst := np.abs(speeds).argmax()] * np.sign(speeds[worst])
            return np.tensordot(weights, self._pulses[:, :, tick::-1], 1)
        predictor, work = self._predictor, usage.seen[: self._inputs, tick]
        nudges = 1e-6 * (np.abs(usage.seen[: self._inputs]).max(axis=1) + 1e-12)
        rises = self._reaches(work + np.diag(nudges)) - self._reaches(work[None])
        gradient = np.tensordot(rises / nudges, self._pulses[: self._inputs, :, tick::-1], 1)
        for sensor, cause in enumerate(usage.causes[:, tick]):
            row, age = self._inputs + sensor, tick - cause
            weight = (
                predictor.margin_per_rad[sensor]
                * predictor.decay**age
                * np.sign(usage.seen[row, cause])
            )
            gradient[:, : cause + 1] += weight * self._pulses[row, :, cause::-1]
        return np.asarray(gradient)

    def _reaches(self, work: Array) -> Array:
        reaches = np.empty(len(work))
        _fill_reaches(self._predictor, np.ascontiguousarray(work), reaches)
        return reaches


@entry
def _fill_reaches(predictor: Predictor, work: Array, reaches: Array) -> None:
    for row in range(len(work)):
        reaches[row] = reach(predictor, work[row])
