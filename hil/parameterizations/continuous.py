"""Learning with no homing: Q is fitted to each window of ticks, and switched in at its end.

Q is a weighted sum of W e and of lags of it. Each term also drives a copy of the model's loop,
which tells how the cost would have changed with its weight. The normal equations grow tick by
tick, so the end of a window has only a few sweeps to do, and no tick is late. All of it is the
controller's own step, so a record replays it.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hil.controllers.linear import LinearController
from hil.design.design import Design
from hil.design.shaping import Front, Shaped, Shaper, shaped_step
from hil.lti.interconnect import assemble, signals
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.faults import InputError
from hil_safety.jit import entry, kernel
from hil_safety.lanes import Array
from hil_safety.linear import System, advance, output, system

TERMS = 4  # for each motor and sensor
STEP_SHARE = 0.7  # of the Gauss-Newton step, as the rig is not quite the model
RIDGE = 1e-3  # of the mean curvature: what the disturbance does not excite stays as it is
SWEEPS = 40
FREQUENCIES = 150  # lags have no sharp peaks, so these find Q's gain to well within GRID_MARGIN
GRID_MARGIN = 1.01
MOST_PRODUCTS_PER_S = 2e8  # in the tick that ends a window: about a quarter of a core


class Rule(NamedTuple):
    window_ticks: int
    rates: Array  # of each term's lag; 1 passes W e as it is
    responses: Array  # of the terms: (frequencies, TERMS, real and imaginary)
    most_gain: float
    loop: System  # the model under the base controller, from v to [angle, command]
    prices: Array  # of the square of each of those


class _State(NamedTuple):
    terms: Array  # (sensors, TERMS)
    weights: Array  # by motor, sensor and term
    copies: Array  # of the loop, one for each weight
    slopes: Array
    curvature: Array
    gradient: Array
    change: Array
    elapsed: Array  # ticks in this window


@dataclass(frozen=True, eq=False)
class Continuous(Shaped):
    rule: Rule

    @classmethod
    def of(cls, form: Youla, window_s: float, parameters: Array | None = None) -> "Continuous":
        """A window should hold a period of the disturbance or more.

        `parameters` of `form` give Qr, which a target other than zero needs. Their Qe is unused.
        """
        design, period_s = form.design, form.design.task.period_s
        if form.paper_form or not design.objective.prices.tracking:
            raise InputError('learning with no homing needs a "track" task and a base controller')
        if not design.response_ticks * period_s <= window_s <= design.objective.ticks * period_s:
            raise InputError(
                f"a window must last from {design.response_ticks * period_s:.3g} s, the rig's own "
                "time to settle, up to task.duration_s"
            )
        if parameters is None and design.objective.target_range_rad.any():
            raise InputError("a target other than zero needs parameters, which give Qr")
        given = form.initial if parameters is None else parameters
        form.controller(given)  # checks their number
        linear = form.controller(np.where(form.is_feedback, 0.0, given))
        return cls(linear, Shaper.of(design), _rule(design, round(window_s / period_s)))

    @property
    def weights(self) -> Array:
        """Of the Q that acts now, by motor, sensor and term."""
        return self._state.weights.reshape(*self.shape[::-1], TERMS).copy()

    def parts(self) -> tuple[LinearController, Shaper, float]:
        return self.linear, self.shaper, GRID_MARGIN * self.rule.most_gain

    def reset(self) -> None:
        super().reset()
        for part in self._state:
            part.fill(0.0)

    def _kernel(self) -> tuple[Any, ...]:
        return _step, self._front, self.rule, self._state

    @functools.cached_property
    def _state(self) -> _State:
        sensors, motors = self.shape
        count = motors * sensors * TERMS
        sizes: tuple[Any, ...] = (
            (sensors, TERMS),
            count,
            (count, self.rule.loop.rows),
            count,
            (count, count),
        )
        return _State(*(np.zeros(size) for size in (*sizes, count, count, 1)))


def _rule(design: Design, window_ticks: int) -> Rule:
    model, prices = design.model, design.objective.prices
    state, applied, added = signals(model.states, model.inputs, model.inputs)
    next_state = model.a @ state + model.b @ applied
    command, angle = design.base.gain @ next_state + added, model.c @ state + model.d @ applied
    loop = assemble([next_state, command], [angle, command], model.period_s)
    count, seen = model.inputs * model.outputs * TERMS, loop.outputs
    products = count * (
        (loop.states + seen) * (loop.states + loop.inputs) + count * (seen + SWEEPS) + FREQUENCIES
    )
    if products > MOST_PRODUCTS_PER_S * model.period_s:
        raise InputError("the model has too many states and axes to learn within a tick")
    # Slow lags can make up for W's lag at a low frequency, with no more gain at high ones.
    rates = np.r_[
        1.0, 1 - np.exp(-np.geomspace(4 / design.response_ticks, 2 / window_ticks, TERMS - 1))
    ]
    frequencies = np.r_[0.0, np.geomspace(0.03 / window_ticks, np.pi, FREQUENCIES - 1)]
    responses = rates / (1 - (1 - rates) * np.exp(-1j * frequencies)[:, None])
    return Rule(
        window_ticks,
        rates,
        np.stack([responses.real, responses.imag], axis=2),
        CERTIFIED_GAIN,
        system(loop.a, loop.b, loop.c, loop.d),
        np.r_[prices.miss, prices.effort],
    )


@kernel
def _gather(rule: Rule, state: _State, reference: Array, angle: Array, requested: Array) -> None:
    """Add this tick to the window's normal equations."""
    loop, count, sensors = rule.loop, len(state.weights), len(angle)
    for weight in range(count):
        motor, term = divmod(weight, sensors * TERMS)
        state.copies[weight, loop.states + motor] = state.terms[term // TERMS, term % TERMS]
    for seen in range(len(rule.prices)):
        error = angle[seen] - reference[seen] if seen < sensors else requested[seen - sensors]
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
def _improve(rule: Rule, state: _State) -> None:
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


@entry
def _step(
    front: Front,
    rule: Rule,
    state: _State,
    reference: Array,
    angle: Array,
    applied: Array,
    requested: Array,
) -> None:
    shaped_step(front, reference, angle, applied, requested)
    terms, sensors = state.terms, len(angle)
    for sensor in range(sensors):
        for term in range(TERMS):
            gap = front.lagged[-1, sensor] - terms[sensor, term]
            terms[sensor, term] += rule.rates[term] * gap
        for motor in range(len(requested)):
            for term in range(TERMS):
                weight = state.weights[(motor * sensors + sensor) * TERMS + term]
                requested[motor] += weight * terms[sensor, term]
    _gather(rule, state, reference, angle, requested)
    state.elapsed[0] += 1.0
    if state.elapsed[0] == rule.window_ticks:
        _improve(rule, state)
        terms[:] = 0.0  # the switch: the new Q starts from rest
        state.curvature[:] = state.gradient[:] = state.elapsed[:] = 0.0
