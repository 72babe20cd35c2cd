"""Learning the numbers in the user's own controller, such as the gains of a PID."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hil import plugins
from hil.controllers.adapter import adopt
from hil.controllers.law import Controller
from hil.design.certify import certify
from hil.design.design import Design
from hil.parameterizations.protocol import Sensitivity
from hil.parameterizations.weighted import retreat
from hil_safety.arrays import Array
from hil_safety.faults import InputError

FIRST_SPREAD = 0.25  # of each starting value


class Tunable:
    """A parameterization: `make(*parameters)` gives a python-control system or a plain object.

    `spread` is how far the first trials stray in each parameter: by default, a quarter of it.
    """

    def __init__(
        self, make: Callable[..., Any], start: ArrayLike, spread: ArrayLike | None = None
    ) -> None:
        try:
            self.start = np.array(start, dtype=float, ndmin=1)
            given = FIRST_SPREAD * np.abs(self.start) if spread is None else spread
            self.spread = np.broadcast_to(np.array(given, dtype=float), self.start.shape)
        except (TypeError, ValueError):
            raise InputError("start is a list of numbers, and spread has one for each") from None
        if self.start.ndim != 1 or not self.start.size or not np.isfinite(self.start).all():
            raise InputError("start must be a flat list of finite numbers")
        if not (np.isfinite(self.spread) & (self.spread > 0)).all():
            raise InputError("each spread must be above zero; give one if a start is zero")
        self.make = make

    def __call__(self, design: Design, rich: bool = False) -> "Tuning":
        return Tuning(self, design)


class Tuning:
    is_offset_free = False  # that is for the user's controller to say

    def __init__(self, tunable: Tunable, design: Design) -> None:
        self._tunable, self._design, self.initial = tunable, design, tunable.start
        if not self._may_run(self.initial):
            found = certify(self.controller(self.initial), design).certificate
            raise InputError(f"the start is not certified: {found}")

    def controller(self, parameters: Array) -> Controller:
        with plugins.blaming("the function that makes the controller"):
            return adopt(self._tunable.make(*parameters.tolist()), self._design.task)

    def project(self, parameters: Array) -> Array:
        return retreat(parameters, self.initial, self._may_run)

    def sensitivity(self) -> Sensitivity:
        """Of no parameter: each has a `spread` instead."""
        ticks, task = self._design.objective.ticks, self._design.task
        regulated, torque = (np.zeros((0, ticks, n)) for n in (len(task.regulated), task.shape[1]))
        return Sensitivity(regulated, torque, spread=self._tunable.spread)

    def _may_run(self, parameters: Array) -> bool:
        certificate = certify(self.controller(parameters), self._design).certificate
        return certificate is None or certificate.holds  # the runner keeps None off a rig
