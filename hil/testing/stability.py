"""Assertions on closed-loop poles, with the loop's tick of delay. They may run inside `@given`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hil.controllers.base import unmodelled_gain
from hil.controllers.general import StateSpaceController
from hil.controllers.interconnect import closed_loop
from hil.controllers.rigs import RigSet
from hil.tasks import Task, TaskSource, load_task
from hil.testing.rig import Rig, model_point
from hil.testing.strategies import task_around
from hil_sim.plant import Plant

_HALVINGS = 12


def assert_stable(controller: Any, rig: Plant | TaskSource) -> None:
    """On one rig, or on a task's model."""
    __tracebackhide__ = True
    task = task_around(rig) if isinstance(rig, Plant) else load_task(rig)
    plant = rig if isinstance(rig, Plant) else task.plant()
    if problem := _instability(closed_loop(plant, _linear(controller, task))):
        where = rig.description if isinstance(rig, Rig) else "the model"
        raise AssertionError(f"unstable on {where}: {problem}")


def assert_robustly_stable(controller: Any, task: TaskSource, samples: int = 200) -> None:
    """At the corners of the task's [uncertainty], and on `samples` seeded rigs between them.

    A failure names a rig that is as near to the model as it could be brought.
    """
    __tracebackhide__ = True
    task = load_task(task)
    rigs, law = RigSet(task), _linear(controller, task)

    def problem_at(point: list[float]) -> str:
        loop = closed_loop(rigs.plant(point), law)
        if problem := _instability(loop):
            return problem
        gain = unmodelled_gain(rigs, loop, *task.shape)
        return "" if gain < 1 else f"its gain around what is unmodelled is {gain:.3g}, not under 1"

    nominal = model_point(rigs)
    inner = np.random.default_rng(0).random((samples * bool(nominal), len(nominal))).tolist()
    for point in (nominal, *map(list, rigs.corner_points()), *inner):
        if problem_at(point):
            point = _shrunk(point, nominal, problem_at)
            where = Rig.at(rigs, point).description
            raise AssertionError(f"unstable on {where}: {problem_at(point)}")


def _shrunk(point: list[float], nominal: list[float], fails: Callable[..., str]) -> list[float]:
    """First drop each difference that is not needed, then bisect those that are left."""

    def moved(axis: int, place: float) -> list[float]:
        return [*point[:axis], place, *point[axis + 1 :]]

    for halvings in (0, _HALVINGS):
        for axis, sound in enumerate(nominal):
            if fails(moved(axis, sound)):
                point = moved(axis, sound)
                continue
            for _ in range(halvings):
                middle = (sound + point[axis]) / 2
                if fails(moved(axis, middle)):
                    point = moved(axis, middle)
                else:
                    sound = middle
    return point


def _instability(loop: Plant) -> str:
    if loop.radius < 1:
        return ""
    pole = max(loop.poles, key=abs)
    return f"a pole of radius {abs(pole):.7g} at {abs(np.angle(pole)) / loop.period_s:.4g} rad/s"


def _linear(controller: Any, task: Task) -> Plant:
    source = controller.plant() if hasattr(controller, "plant") else controller
    return StateSpaceController.of(source, task).plant()
