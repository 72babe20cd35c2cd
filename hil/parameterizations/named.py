"""A parameterization maps a vector to a controller. These are the ones that have a name."""

import inspect
from typing import Any, Protocol

from hil import plugins
from hil.controllers.linear import Controller
from hil.design.certificate import Certificate
from hil.design.design import Design
from hil_safety.faults import InputError
from hil_safety.lanes import Array

BUILT_IN = {
    "youla": "hil.parameterizations.youla:Youla",
    "paper-youla": "hil.parameterizations.youla:paper_youla",
    "direct": "hil.parameterizations.direct:direct",
    "state-feedback": "hil.parameterizations.gains:state_feedback",
    "lqr-weights": "hil.parameterizations.gains:lqr_weights",
    "nonlinear": "hil.parameterizations.nonlinear:Nonlinear",
}


class Parameterization(Protocol):
    """Made by a call with the `Design`, and `rich=True` if the learner can search many terms.

    It may have `spread`, the size of a first trial in each of its last parameters, which
    `sensitivity` then leaves out; and `is_free`, which is false for those that it holds at zero.
    """

    initial: Array

    def controller(self, parameters: Array) -> Controller: ...

    def certify(self, parameters: Array) -> Certificate | None:
        """None if there is nothing to certify, which only a simulation allows."""

    def project(self, parameters: Array) -> Array:
        """These parameters if they may run, or else nearby ones that may."""

    def sensitivity(self) -> tuple[Array, Array]:
        """How each parameter moves angle and torque on the model: (parameters, ticks, axes)."""


def parameterize(choice: Any, design: Design, rich: bool = False) -> Parameterization:
    if design.task.controller.sees and isinstance(choice, str) and choice in BUILT_IN:
        if choice != "youla":
            raise InputError(f"{design.task.name}: controller.sees works with youla, not {choice}")
        choice = "hil.parameterizations.decentralized:Decentralized"
    make = plugins.choose("parameterization", choice, BUILT_IN)
    try:
        inspect.signature(make).bind(design, rich=rich)
    except TypeError:
        raise InputError(
            "a parameterization is called with (design, rich); to learn the numbers in a "
            "controller of your own, give hil.Tunable(make, start)"
        ) from None
    form: Parameterization = make(design, rich=rich)
    return form
