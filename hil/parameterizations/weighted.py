"""A parameterization that knows nothing of robustness: each candidate is judged on its own."""

from collections.abc import Callable

import numpy as np

from hil.controllers.cascade import Wiring
from hil.controllers.law import ControlLaw
from hil.design.certify import certify
from hil.design.design import Design
from hil.lti.interconnect import closed_loop
from hil.parameterizations.protocol import Sensitivity
from hil_safety.arrays import Array
from hil_safety.faults import InputError

RETREAT = (1.0, 63 / 64, 15 / 16, 3 / 4, 1 / 2, 1 / 4, 1 / 16)  # shares of the way from `initial`
NUDGE = 1e-5  # of `reach`, for derivatives


class Weighted:
    """A parameterization whose controllers share their wiring."""

    def __init__(
        self,
        design: Design,
        wiring: Wiring,
        weights: Callable[[Array], Array],
        initial: Array,
        reach: Array,
    ) -> None:
        """`weights` maps parameters to a row for each motor, keeping any leading axes.

        `reach` is a change in each parameter that makes quite another controller.
        """
        self.design, self.wiring, self.weights = design, wiring, weights
        self.initial, self.reach = initial, reach
        self.is_offset_free = not design.is_ideal and design.base.is_offset_free

    def controller(self, parameters: Array) -> ControlLaw:
        if np.shape(parameters) != self.initial.shape:
            raise InputError(f"expected {self.initial.size} parameters, not {np.shape(parameters)}")
        weights = self.weights(np.array(parameters, dtype=float))
        return ControlLaw(self.wiring, weights, self.design.model.period_s)

    def project(self, parameters: Array) -> Array:
        """Retreat towards `initial` until certified. The certified set need not be convex."""
        return (
            parameters if self.design.is_ideal else retreat(parameters, self.initial, self.may_run)
        )

    def may_run(self, parameters: Array) -> bool:
        if not np.isfinite(parameters).all():
            return False
        found = certify(self.controller(parameters), self.design).certificate
        return bool(found and found.holds and (found.is_offset_free or not self.is_offset_free))

    def sensitivity(self) -> Sensitivity:
        target = self.design.objective.furthest_rad

        def motion(parameters: Array) -> Array:
            return np.asarray(step_response(self.design, self.controller(parameters)) @ target)

        nudges = np.diag(NUDGE * self.reach)
        slopes = [
            (motion(self.initial + nudge) - motion(self.initial - nudge)) / (2 * nudge.sum())
            for nudge in nudges
        ]
        angle, torque = np.split(np.array(slopes), [self.design.model.outputs], axis=2)
        return Sensitivity(angle @ self.design.task.regulated.T, torque, self.reach)


def retreat(parameters: Array, initial: Array, may_run: Callable[[Array], bool]) -> Array:
    trials: list[Array] = [parameters - (1 - share) * (parameters - initial) for share in RETREAT]
    return next(filter(may_run, trials), initial)


def step_response(design: Design, controller: ControlLaw) -> Array:
    """On the model, from each reference to [angle, command]: (ticks, signals, references)."""
    loop = closed_loop(design.model, controller.plant())[("angle", "command"), "reference"]
    return np.cumsum(loop.impulse_response(design.objective.ticks), axis=0)
