"""`hil.run`: one given controller, through the same certificate, guard and record as learning."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from hil.controllers.certificate import Certificate
from hil.controllers.design import Design
from hil.controllers.general import StateSpaceController
from hil.controllers.linear import Controller
from hil.learning.learn import learn
from hil.learning.learner import Problem
from hil.records.plain import linear_plant
from hil.records.run import Run
from hil.runtime.episode import Episode
from hil.tasks import Task, TaskSource, load_task
from hil_safety.faults import InputError
from hil_safety.lanes import Array


def run(
    controller: Any, task: TaskSource | None = None, *, episodes: int = 1, **options: Any
) -> Run:
    """Run a controller without learning. The options are those of `hil.learn`.

    `controller` is a run or its folder, whose task is the default; or, with a task, an exported
    controller.json, a python-control system or a controller object.
    """
    if isinstance(controller, str | os.PathLike) and not Path(controller).is_file():
        if not Path(controller).exists():
            raise InputError(f"{controller}: no such run folder or controller file")
        controller = Run(controller)
    if isinstance(controller, Run):
        controller, task = controller.controller, controller.task if task is None else task
    if task is None:
        raise InputError("a controller that is not a run needs a TASK, which gives the limits")
    task = load_task(task)
    form = functools.partial(Fixed, _fitted(controller, task))
    return learn(task, parameterization=form, learner=Keep, episodes=episodes, **options)


def _fitted(controller: Any, task: Task) -> Controller:
    if not hasattr(controller, "reset"):
        return StateSpaceController.of(controller, task)
    if plant := linear_plant(controller):
        StateSpaceController.of(plant, task)  # which checks its period, its axes and its numbers
    fitted: Controller = controller
    return fitted


class Fixed:
    """A parameterization with no parameters."""

    def __init__(self, controller: Controller, design: Design, rich: bool = False) -> None:
        plant = linear_plant(controller)
        if plant is None:
            raise InputError("only a linear controller can be certified, so this one was not run")
        self.initial: Array = np.zeros(0)
        self._controller, self._certificate = controller, design.envelope.certify(plant)
        if not self._certificate.holds:
            raise InputError(f"the controller was not run, as {self._certificate}")

    def controller(self, parameters: Array) -> Controller:
        return self._controller

    def certify(self, parameters: Array) -> Certificate:
        return self._certificate

    def project(self, parameters: Array) -> Array:
        return parameters


class Keep:
    """A learner that learns nothing."""

    learns = False

    def __init__(self, problem: Problem) -> None:
        self.best = problem.form.initial

    def ask(self) -> Array:
        return self.best

    def tell(self, episode: Episode) -> None:
        pass
