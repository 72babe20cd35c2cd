"""A Q that adapts: it is fitted to each window of ticks, and switched in at its end.

Q is a weighted sum of W e and of lags of it. Each term also drives a copy of the model's loop,
which tells how the cost would have changed with its weight. The normal equations grow tick by
tick, so the end of a window has only a few sweeps to do, and no tick is late. All of it is the
controller's own step, so a record replays it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hil.controllers.prefilter import lag_response
from hil_safety.arrays import Array
from hil_safety.jit import kernel
from hil_safety.linear import System, advance, dot, output

TERMS = 4  # for each motor and sensor
STEP_SHARE = 0.7  # of the Gauss-Newton step, as the rig is not quite the model
RIDGE = 1e-3  # of the mean curvature: what the disturbance does not excite stays as it is
SWEEPS = 40
FREQUENCIES = 150  # lags have no sharp peaks, so these find Q's gain to well within GRID_MARGIN
GRID_MARGIN = 1.01


class Adaptation(NamedTuple):
    window_ticks: int
    rates: Array  # of each term's lag; 1 passes W e as it is
    responses: Array  # of the terms: (frequencies, TERMS, real and imaginary)
    most_gain: float
    loop: System  # the model under the base controller, from v to [regulated, command]
    prices: Array  # of the square of each of those
    regulated: Array

    def gain(self) -> float:
        """The bound that it keeps on Q's gain, which needs `responses` to be those of its lags."""
        are_lags = ((self.rates > 0) & (self.rates <= 1)).all()
        is_sound = are_lags and np.allclose(
            self.responses, responses(self.rates, self.window_ticks)
        )
        return GRID_MARGIN * self.most_gain if is_sound and self.most_gain > 0 else np.inf

    def new_state(self, sensors: int, motors: int) -> "_State":
        count = motors * sensors * TERMS
        copies, curvature = (count, self.loop.rows), (count, count)
        sizes: tuple[Any, ...] = (sensors, TERMS), count, copies, count, curvature, count, count, 1
        return _State(*map(np.zeros, sizes))


class _State(NamedTuple):
    terms: Array  # (sensors, TERMS)
    weights: Array  # by motor, sensor and term
    copies: Array  # of the loop, one for each weight
    slopes: Array
    curvature: Array
    gradient: Array
    change: Array
    elapsed: Array  # ticks in this window


def responses(rates: Array, window_ticks: int) -> Array:
    frequencies = np.r_[0.0, np.geomspace(0.03 / window_ticks, np.pi, FREQUENCIES - 1)]
    lags = lag_response(rates, frequencies[:, None])
    return np.stack([lags.real, lags.imag], axis=2)


@kernel
def _gather(
    rule: Adaptation, state: _State, reference: Array, angle: Array, requested: Array
) -> None:
    """Add this tick to the window's normal equations."""
    loop, count, sensors = rule.loop, len(state.weights), len(angle)
    for weight in range(count):
        motor, term = divmod(weight, sensors * TERMS)
        state.copies[weight, loop.states + motor] = state.terms[term // TERMS, term % TERMS]
    for seen in range(len(rule.prices)):
        if seen < len(reference):
            error = dot(rule.regulated, seen, angle, sensors) - reference[seen]
        else:
            error = requested[seen - len(reference)]
        for weight in range(count):
            state.slopes[weight] = output(loop, state.copies[weight], seen)
        for weight in range(count):
            priced = rule.prices[seen] * state.slopes[weight]
            state.gradient[weight] += priced * error
            for other in range(count):
                state.curvature[weight, other] += priced * state.slopes[other]
    for weight in range(count):
        advance(loop, state.copies[weight])


@kernel
def _peak_gain(responses: Array, weights: Array) -> float:
    """Of Q, by the Frobenius norm at each frequency."""
    peak = 0.0
    for frequency in range(len(responses)):
        square = 0.0
        for first in range(0, len(weights), TERMS):
            for part in range(2):
                total = 0.0
                for term in range(TERMS):
                    total += weights[first + term] * responses[frequency, term, part]
                square += total * total
        peak = max(peak, square)
    return math.sqrt(peak)


@kernel
def _improve(rule: Adaptation, state: _State) -> None:
    """Solve them by Gauss-Seidel sweeps, step, and shrink Q back to its certified gain."""
    count, ridge = len(state.weights), 1e-300
    for weight in range(count):
        ridge += RIDGE / count * state.curvature[weight, weight]
        state.change[weight] = 0.0
    for _ in range(SWEEPS):
        for weight in range(count):
            slope = state.gradient[weight] + ridge * state.change[weight]
            for other in range(count):
                slope += state.curvature[weight, other] * state.change[other]
            state.change[weight] -= slope / (state.curvature[weight, weight] + ridge)
    trial = state.slopes  # free until the next tick
    for weight in range(count):
        trial[weight] = state.weights[weight] + STEP_SHARE * state.change[weight]
    excess = max(1.0, _peak_gain(rule.responses, trial) / rule.most_gain)
    for weight in range(count):
        trial[weight] /= excess
        state.change[weight] = trial[weight] - state.weights[weight]
    rise = 0.0
    for weight in range(count):
        slope = 2.0 * state.gradient[weight]
        for other in range(count):
            slope += state.curvature[weight, other] * state.change[other]
        rise += slope * state.change[weight]
    if rise < 0.0:  # shrinking may have undone the gain
        for weight in range(count):
            state.weights[weight] = trial[weight]


@kernel
def adaptation_step(
    rule: Adaptation,
    state: _State,
    filtered: Array,
    reference: Array,
    angle: Array,
    requested: Array,
) -> None:
    terms, sensors = state.terms, len(angle)
    for sensor in range(sensors):
        for term in range(TERMS):
            terms[sensor, term] += rule.rates[term] * (filtered[sensor] - terms[sensor, term])
        for motor in range(len(requested)):
            for term in range(TERMS):
                weight = state.weights[(motor * sensors + sensor) * TERMS + term]
                requested[motor] += weight * terms[sensor, term]
    _gather(rule, state, reference, angle, requested)
    state.elapsed[0] += 1.0
    if state.elapsed[0] == rule.window_ticks:
        _improve(rule, state)
        terms[:] = 0.0  # the new Q starts from rest
        state.curvature[:] = state.gradient[:] = state.elapsed[:] = 0.0
