"""Any linear system as a controller: a python-control PID, or an exported controller.json."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from hil.controllers.cascade import wire
from hil.controllers.law import ControlLaw
from hil.lti.convert import state_space
from hil.lti.system import StateSpace
from hil.tasks import Task
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.linear import no_system, system

MAX_FILE_BYTES = 64_000_000  # over 1,500 states


def law_of(source: Any, task: Task) -> ControlLaw:
    """From a python-control system, a `StateSpace`, or the path of a controller.json.

    With an input for each regulated output it acts on the error, reference minus that output;
    with one more for each sensor, on [reference, angle]. Tustin's rule discretises it if need be.
    """
    plant, (sensors, motors) = _discrete(source, task.period_s), task.shape
    errors = len(task.regulated)
    if plant.outputs != motors or plant.inputs not in (errors, errors + sensors):
        raise InputError(
            f"the controller has {plant.inputs} inputs and {plant.outputs} outputs, but needs "
            f"{errors} (the error) or {errors + sensors} (reference, angle), and {motors}"
        )
    a, b, c, d = plant.a, plant.b, plant.c, plant.d
    if not all(np.isfinite(matrix).all() for matrix in (a, b, c, d)):
        raise InputError("the controller holds a value that is not a finite number")
    if plant.inputs == errors:
        b, d = (np.hstack([each, -each @ task.regulated]) for each in (b, d))
    return dense_law(a, b, c, d, task.period_s, sensors)


def dense_law(a: Array, b: Array, c: Array, d: Array, period_s: float, sensors: int) -> ControlLaw:
    """From [reference, angle] to the command. It is not told when its command was clamped."""
    wiring = wire(no_system(len(d), sensors), [], False, d.shape[1] - sensors)
    return ControlLaw(wiring, np.zeros((len(d), 0)), period_s, dense=system(a, b, c, d))


def _discrete(source: Any, period_s: float) -> StateSpace:
    if isinstance(source, str | os.PathLike):
        source = _read(Path(source))
    if isinstance(source, StateSpace):
        if not math.isclose(source.period_s, period_s, rel_tol=1e-9):
            raise InputError(
                f"the controller's period is {source.period_s} s, but the task's is {period_s} s"
            )
        return source
    a, b, c, d, continuous = state_space(source, period_s)
    if not continuous:
        return StateSpace(a, b, c, d, period_s)
    half = np.eye(len(a)) - a * period_s / 2
    try:
        step, drive = (np.asarray(np.linalg.solve(half, m * period_s), float) for m in (a, b))
    except np.linalg.LinAlgError:
        raise InputError("the controller has a pole at 2 / period_s, which is unstable") from None
    return StateSpace(np.eye(len(a)) + step, drive, c + c @ step / 2, d + c @ drive / 2, period_s)


def _read(path: Path) -> StateSpace:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: a controller file holds at most {MAX_FILE_BYTES:,} bytes")
    try:
        fields = json.loads(content)
        a, b, c, d = (np.array(fields[key], dtype=float) for key in "abcd")
        states, (outputs, inputs) = len(a), d.shape
        shapes = (states, states), (states, inputs), (outputs, states)
        if states and (a.shape, b.shape, c.shape) != shapes:
            raise ValueError("the sizes of a, b, c and d do not agree")
        a, b, c = map(np.reshape, (a, b, c), shapes)  # with no states, JSON loses the shapes
        return StateSpace(a, b, c, d, float(fields["period_s"]))
    except KeyError as error:
        raise InputError(f"{path}: {error.args[0]}: missing") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: not a controller as `hil export` writes it: {error}") from None
