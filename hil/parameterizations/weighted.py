"""What the forms that know nothing of robustness share: each candidate is certified on its own."""

import functools
from collections.abc import Callable

import numpy as np

from hil.controllers.cascade import Wiring
from hil.controllers.linear import LinearController
from hil.design.certificate import Certificate
from hil.design.design import Design
from hil.lti.interconnect import closed_loop
from hil_safety.faults import InputError
from hil_safety.lanes import Array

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
        # The learner and the session both ask about each candidate, and an answer is slow.
        self._certified = functools.lru_cache(maxsize=64)(self._certify)

    def controller(self, parameters: Array) -> LinearController:
        if np.shape(parameters) != self.initial.shape:
            raise InputError(f"expected {self.initial.size} parameters, not {np.shape(parameters)}")
        weights = self.weights(np.array(parameters, dtype=float))
        return LinearController(self.wiring, weights, self.design.model.period_s)

    def certify(self, parameters: Array) -> Certificate:
        return self._certified(np.asarray(parameters, dtype=float).tobytes())

    def project(self, parameters: Array) -> Array:
        """Retreat towards `initial` until certified. The certified set need not be convex."""
        if self.design.task.uncertainty is None:
            return parameters
        return retreat(parameters, self.initial, lambda nearer: self.certify(nearer).holds)

    def sensitivity(self) -> tuple[Array, Array]:
        """How each parameter moves angle and torque on the model: (parameters, ticks, axes)."""
        target = np.abs(self.design.objective.target_range_rad).max(axis=1)

        def motion(parameters: Array) -> Array:
            return np.asarray(step_response(self.design, self.controller(parameters)) @ target)

        nudges = np.diag(NUDGE * self.reach)
        slopes = [
            (motion(self.initial + nudge) - motion(self.initial - nudge)) / (2 * nudge.sum())
            for nudge in nudges
        ]
        angle, torque = np.split(np.array(slopes), [len(target)], axis=2)
        return angle, torque

    def _certify(self, packed: bytes) -> Certificate:
        parameters = np.frombuffer(packed)
        if not np.isfinite(parameters).all():
            return Certificate(np.inf, np.inf)
        controller = self.controller(parameters).plant(feedback_only=True)
        if self.design.task.uncertainty is None:
            return Certificate(closed_loop(self.design.model, controller).radius, 0.0)
        return self.design.envelope.certify(controller)


def retreat(parameters: Array, initial: Array, may_run: Callable[[Array], bool]) -> Array:
    trials: list[Array] = [parameters - (1 - share) * (parameters - initial) for share in RETREAT]
    return next(filter(may_run, trials), initial)


def step_response(design: Design, controller: LinearController) -> Array:
    """On the model, from each reference to [angle, command]: (ticks, signals, references)."""
    pulses = closed_loop(design.model, controller.plant()).impulse_response(design.objective.ticks)
    return np.cumsum(pulses[:, :, : design.model.outputs], axis=0)
