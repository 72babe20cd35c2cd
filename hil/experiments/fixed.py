"""`hil.run`: one given controller, through the same certificate, guard and record as learning."""

import functools
import os
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.adapter import adopt
from hil.controllers.linear import Controller
from hil.design.certificate import Certificate
from hil.design.certify import certify
from hil.design.design import Design
from hil.experiments.learn import learn
from hil.learners.learner import Problem
from hil.records.run import Run
from hil.runtime.episode import Episode
from hil.tasks import TaskSource, load_task
from hil_safety.faults import InputError
from hil_safety.lanes import Array


def run(
    controller: Any, task: TaskSource | None = None, *, episodes: int = 1, **options: Any
) -> Run:
    """Run a controller without learning. The options are those of `hil.learn`.

    `controller` is a run or its folder, whose task is the default; or, with a task, an exported
    controller.json, a python-control system, a controller object or its `module:attribute`.
    """
    if isinstance(controller, str | os.PathLike):
        controller = _found(os.fspath(controller))
    if task is None and not isinstance(controller, Run):
        raise InputError("a controller that is not a run needs a TASK, which gives the limits")
    task = controller.task if task is None else load_task(task)
    if isinstance(controller, Run):
        if (controller.task.period_s, controller.task.shape) != (task.period_s, task.shape):
            raise InputError(f"{controller.folder} has another period or other axes than the task")
        controller = controller.controller
    form = functools.partial(Fixed, adopt(controller, task))
    return learn(task, parameterization=form, learner=Keep, episodes=episodes, **options)


def _found(name: str) -> Any:
    if os.path.exists(name):
        return Run(name) if os.path.isdir(name) else name
    if not plugins.names_code(name):
        raise InputError(f"{name}: no such run folder or controller file")
    return plugins.load(name)


class Fixed:
    """A parameterization with no parameters."""

    def __init__(self, controller: Controller, design: Design, rich: bool = False) -> None:
        self.initial: Array = np.zeros(0)
        self._controller, self._certificate = controller, certify(controller, design)
        if self._certificate and not self._certificate.holds:
            raise InputError(f"the controller was not run, as {self._certificate}")

    def controller(self, parameters: Array) -> Controller:
        return self._controller

    def certify(self, parameters: Array) -> Certificate | None:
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
