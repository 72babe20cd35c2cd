"""Assertions on closed-loop poles, with the loop's tick of delay. They may run inside `@given`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hil.controllers.law import ControlLaw
from hil.controllers.state_space import law_of
from hil.design.uncertainty import RigSet
from hil.lti.interconnect import closed_loop
from hil.lti.system import StateSpace
from hil.tasks import Task, TaskSource, load_task
from hil.testing.sampled import SampledRig, model_point
from hil.testing.strategies import task_around
from hil_safety.arrays import Array

_HALVINGS = 12


def assert_stable(controller: Any, rig: StateSpace | TaskSource) -> None:
    """On one rig, or on a task's model."""
    __tracebackhide__ = True
    task = load_task(task_around(rig) if isinstance(rig, StateSpace) else rig)
    if isinstance(controller, ControlLaw) and isinstance(rig, StateSpace):  # it has no references
        task = _regulating(rig, np.ones((controller.references, rig.outputs)))
    elif isinstance(rig, SampledRig):
        task = _regulating(rig, rig.regulated)
    plant = rig if isinstance(rig, StateSpace) else task.plant()
    if problem := _instability(closed_loop(plant, _linear(controller, task))):
        where = rig.description if isinstance(rig, SampledRig) else "the model"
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
        gain = rigs.unmodelled_gain(loop)
        return "" if gain < 1 else f"its gain around what is unmodelled is {gain:.3g}, not under 1"

    nominal = model_point(rigs)
    inner = np.random.default_rng(0).random((samples * bool(nominal), len(nominal))).tolist()
    for point in (nominal, *map(list, rigs.corner_points()), *inner):
        if problem_at(point):
            point = _shrunk(point, nominal, problem_at)
            where = SampledRig.at(rigs, point).description
            raise AssertionError(f"unstable on {where}: {problem_at(point)}")


def _regulating(rig: StateSpace, rows: Array) -> Task:
    return task_around(rig, task={"regulated": rows, "target_rad": [0.0, 0.0]})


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


def _instability(loop: StateSpace) -> str:
    if loop.radius < 1:
        return ""
    pole = max(loop.poles, key=abs)
    return f"a pole of radius {abs(pole):.7g} at {abs(np.angle(pole)) / loop.period_s:.4g} rad/s"


def _linear(controller: Any, task: Task) -> StateSpace:
    source = controller.plant() if hasattr(controller, "plant") else controller
    return law_of(source, task).plant()
