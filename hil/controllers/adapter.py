"""Taking in the user's own controller."""

import inspect
from typing import Any

from hil import plugins
from hil.controllers.linear import Controller, LinearController
from hil.controllers.state_space import StateSpaceController
from hil.tasks import Task
from hil_safety.faults import InputError


def adopt(source: Any, task: Task) -> Controller:
    """From an object with `reset` and `step`, or what `StateSpaceController` takes.

    A class, or a function of no arguments, is called to give one.
    """
    if isinstance(source, type) or inspect.isfunction(source):
        with plugins.blaming(source.__name__):
            source = source()
    if not hasattr(source, "step"):
        return StateSpaceController.of(source, task)
    if not hasattr(source, "reset"):
        raise InputError(f"{type(source).__name__} has `step`, but a controller needs `reset` too")
    if isinstance(source, LinearController):
        StateSpaceController.of(source.plant(), task)  # checks its period, axes and numbers
    controller: Controller = source
    return controller
