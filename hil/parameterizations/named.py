"""The parameterizations that have a name."""

import inspect
from typing import Any

from hil import plugins
from hil.design.design import Design
from hil.parameterizations.protocol import Parameterization
from hil_safety.faults import InputError

BUILT_IN = {
    "youla": "hil.parameterizations.youla:Youla",
    "paper-youla": "hil.parameterizations.youla:paper_youla",
    "direct": "hil.parameterizations.direct:direct",
    "state-feedback": "hil.parameterizations.gains:state_feedback",
    "lqr-weights": "hil.parameterizations.gains:lqr_weights",
    "nonlinear": "hil.parameterizations.nonlinear:Nonlinear",
}


def parameterize(choice: Any, design: Design, rich: bool = False) -> Parameterization:
    if design.task.controller.sees and choice in [*BUILT_IN] and choice != "youla":
        raise InputError(f"{design.task.name}: controller.sees works with youla, not {choice}")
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
