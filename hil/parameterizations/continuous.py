"""`hil.Continuous`: rejecting a periodic disturbance within one long episode, with no homing."""

import dataclasses

import numpy as np

from hil.controllers.adaptation import FREQUENCIES, SWEEPS, TERMS, Adaptation, responses
from hil.controllers.law import ControlLaw
from hil.design.design import Design
from hil.design.prefilter import design_prefilter
from hil.lti.interconnect import assemble, signals
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.linear import system

MOST_PRODUCTS_PER_S = 2e8  # in the tick that ends a window: about a quarter of a core


class Continuous(ControlLaw):
    @classmethod
    def of(cls, form: Youla, window_s: float, parameters: Array | None = None) -> "Continuous":
        """A window should hold a period of the disturbance or more.

        `parameters` of `form` give Qr, which is a plain ramp without them. Their Qe is unused.
        """
        design, period_s = form.design, form.design.task.period_s
        if form.paper_form or not design.objective.prices.tracking:
            raise InputError('learning with no homing needs a "track" task and a base controller')
        if not design.response_ticks * period_s <= window_s <= design.objective.ticks * period_s:
            raise InputError(
                f"a window must last from {design.response_ticks * period_s:.3g} s, the rig's own "
                "time to settle, up to task.duration_s"
            )
        given = form.initial if parameters is None else parameters
        form.controller(given)  # checks their number
        linear = form.controller(np.where(form.is_feedback, 0.0, given))
        prefilter, rule = design_prefilter(design), _rule(design, round(window_s / period_s))
        return cls(linear.wiring, linear.weights, period_s, prefilter=prefilter, adaptation=rule)


def _rule(design: Design, window_ticks: int) -> Adaptation:
    base, prices = design.base, design.objective.prices
    states = base.model.states - base.disturbances.loads.shape[1]  # v moves no constant state
    a, b, c = base.model.a[:states, :states], base.model.b[:states], base.model.c[:, :states]
    model = dataclasses.replace(base.model, a=a, b=b, c=c)
    state, applied, added = signals(model.states, model.inputs, model.inputs)
    next_state = model.a @ state + model.b @ applied
    command, angle = base.gain[:, :states] @ next_state + added, model.c @ state + model.d @ applied
    outputs = {"regulated": prices.regulated @ angle, "command": command}
    loop = assemble([next_state, command], outputs, {"added": added}, model.period_s)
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
    return Adaptation(
        window_ticks,
        rates,
        responses(rates, window_ticks),
        CERTIFIED_GAIN,
        system(loop.a, loop.b, loop.c, loop.d),
        np.r_[prices.miss, prices.effort],
        prices.regulated,
    )
