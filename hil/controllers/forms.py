"""A parameterization maps a vector to a controller. These are the ones that have a name."""

from typing import Any, Protocol

from hil import plugins
from hil.controllers.certificate import Certificate
from hil.controllers.design import Design
from hil.controllers.linear import Controller
from hil_safety.lanes import Array

BUILT_IN = {
    "youla": "hil.controllers.youla:Youla",
    "paper-youla": "hil.controllers.youla:paper_youla",
}


class Parameterization(Protocol):
    """Made by a call with the `Design`, and `rich=True` if the learner can search many terms."""

    initial: Array

    def controller(self, parameters: Array) -> Controller: ...

    def certify(self, parameters: Array) -> Certificate: ...

    def project(self, parameters: Array) -> Array:
        """These parameters if they may run, or else nearby ones that may."""

    def sensitivity(self) -> tuple[Array, Array]:
        """How each parameter moves angle and torque on the model: (parameters, ticks, axes)."""


def make_form(choice: Any, design: Design, rich: bool = False) -> Parameterization:
    form: Parameterization = plugins.choose("parameterization", choice, BUILT_IN)(design, rich=rich)
    return form
