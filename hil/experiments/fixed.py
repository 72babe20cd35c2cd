"""`hil.run`: one given controller, through the same certificate, guard and record as learning."""

import functools
import os
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.adapter import adopt
from hil.controllers.law import ControlLaw, Controller
from hil.design.certify import certify
from hil.design.design import Design
from hil.experiments.learn import learn
from hil.learners.learner import Learner, Problem
from hil.records.run import Run
from hil.runtime.episode import Episode
from hil.tasks import Task, TaskSource, load_task
from hil_safety.arrays import Array
from hil_safety.faults import InputError

STRAYS = 1e-3  # of the reference, in the end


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
    trained = None
    if isinstance(controller, Run):
        if (controller.task.period_s, controller.task.shape) != (task.period_s, task.shape):
            raise InputError(f"{controller.folder} has another period or other axes than the task")
        if not np.array_equal(controller.task.regulated, task.regulated):
            raise InputError(f"{controller.folder} holds other outputs than task.regulated")
        trained, controller = controller.task, controller.controller
    fixed = functools.partial(Fixed, adopt(controller, task), trained)
    return learn(task, parameterization=fixed, learner=Keep, episodes=episodes, **options)


def _found(name: str) -> Any:
    if os.path.exists(name):
        return Run(name) if os.path.isdir(name) else name
    if not plugins.names_code(name):
        raise InputError(f"{name}: no such run folder or controller file")
    return plugins.load(name)


class Fixed:
    """A parameterization with no parameters."""

    is_offset_free = False

    def __init__(
        self, controller: Controller, trained: Task | None, design: Design, rich: bool = False
    ) -> None:
        self.initial: Array = np.zeros(0)
        self._controller, task = controller, design.task
        # A learned move that does not hold is anyone's guess after the time that its cost covered.
        is_learned = isinstance(controller, ControlLaw) and not controller.dense
        if is_learned and trained and trained.maneuver and task.maneuver:
            trained_s, found = trained.maneuver.span_s[1], certify(controller, design).certificate
            is_longer = task.maneuver.span_s[1] > trained_s + task.period_s / 2
            strays = found and (found.reference_error or 0) > STRAYS
            if is_longer and strays and np.any(task.maneuver.target_rad):
                raise InputError(
                    f"the controller does not hold its target, so it runs only for the "
                    f"{trained_s:.4g} s that it was trained for; `hil learn` gives one that holds"
                )

    def controller(self, parameters: Array) -> Controller:
        return self._controller


class Keep(Learner):
    """A learner that learns nothing."""

    learns = False
    best: Array = np.zeros(0)

    def __init__(self, problem: Problem) -> None:
        pass

    def ask(self) -> Array:
        return self.best

    def tell(self, episode: Episode) -> None:
        pass
