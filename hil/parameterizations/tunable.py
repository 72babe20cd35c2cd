"""Learning the numbers in the user's own controller, such as the gains of a PID."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hil import plugins
from hil.controllers.adapter import adopt
from hil.controllers.linear import Controller
from hil.design.certificate import Certificate
from hil.design.certify import certify
from hil.design.design import Design
from hil.parameterizations.weighted import retreat
from hil_safety.faults import InputError
from hil_safety.lanes import Array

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
    def __init__(self, tunable: Tunable, design: Design) -> None:
        self._make, self._design = tunable.make, design
        self.initial, self.spread = tunable.start, tunable.spread
        # The learner and the session both ask about each candidate, and an answer is slow.
        self._certified = functools.lru_cache(maxsize=64)(self._certify)
        if not self._may_run(self.initial):
            raise InputError(f"the start is not certified: {self.certify(self.initial)}")

    def controller(self, parameters: Array) -> Controller:
        with plugins.blaming("the function that makes the controller"):
            return adopt(self._make(*parameters.tolist()), self._design.task)

    def certify(self, parameters: Array) -> Certificate | None:
        return self._certified(np.asarray(parameters, dtype=float).tobytes())

    def project(self, parameters: Array) -> Array:
        return retreat(parameters, self.initial, self._may_run)

    def sensitivity(self) -> tuple[Array, Array]:
        """Of no parameter: each has a `spread` instead."""
        sensors, motors = self._design.task.shape
        ticks = self._design.objective.ticks
        return np.zeros((0, ticks, sensors)), np.zeros((0, ticks, motors))

    def _may_run(self, parameters: Array) -> bool:
        certificate = self.certify(parameters)
        return certificate is None or certificate.holds  # the session keeps None off a rig

    def _certify(self, packed: bytes) -> Certificate | None:
        return certify(self.controller(np.frombuffer(packed)), self._design)
