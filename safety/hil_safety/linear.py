"""One step of a linear system, for plants and observers alike."""

from typing import NamedTuple

import numpy as np

from hil_safety.arrays import Array
from hil_safety.jit import kernel
from hil_safety.lanes import Lanes, Value, get, put, where


class System(NamedTuple):
    """x' = A x + B u + L e and y = C x + D u. Its working rows are [x, u, e, scratch]."""

    matrix: Array  # [[A, B, L], [C, D, 0]]; L has no columns if nothing corrects the state
    states: int
    inputs: int
    modal: int  # this many states come first, in 2 by 2 blocks that move no other state

    @property
    def outputs(self) -> int:
        return len(self.matrix) - self.states

    @property
    def rows(self) -> int:
        return len(self.matrix) + self.inputs + self.states


def system(a: Array, b: Array, c: Array, d: Array, correction: Array | None = None) -> System:
    states, inputs = b.shape
    gain = np.zeros((states, 0)) if correction is None or not correction.any() else correction
    matrix = np.block([[a, b, gain], [c, d, np.zeros((len(c), gain.shape[1]))]])
    pair = np.arange(states) // 2
    moves_others = np.r_[(a * (pair[:, None] != pair)).any(axis=0), True]
    modal = int(moves_others.argmax()) // 2 * 2
    return System(np.ascontiguousarray(matrix, dtype=float), states, inputs, modal)


def no_system(motors: int, sensors: int) -> System:
    """A model that predicts zero, so that its innovation is the measurement."""
    return System(np.zeros((sensors, motors)), 0, motors, 0)


@kernel
def larger(best: Value, candidate: Value) -> Value:
    """The maximum, which is NaN if either is."""
    return where(candidate == candidate, where(candidate > best, candidate, best), candidate)


@kernel
def between(value: Value, low: Value, high: Value) -> Value:
    """NaN stays NaN, to be caught as such; `min` and `max` would make it full torque."""
    return where(value < low, low, where(value > high, high, value))


@kernel
def dot(matrix: Array, row: int, work: Lanes, count: int) -> Value:
    total = 0.0
    for column in range(count):
        total += matrix[row, column] * get(work, column)
    return total


@kernel
def output(model: System, work: Lanes, sensor: int) -> Value:
    return dot(model.matrix, model.states + sensor, work, model.states + model.inputs)


@kernel
def advance(model: System, work: Lanes) -> None:
    matrix, states, modal = model.matrix, model.states, model.modal
    columns, scratch = matrix.shape[1], len(work) - states
    for pair in range(modal // 2):
        i, j = 2 * pair, 2 * pair + 1
        first, second = get(work, i), get(work, j)
        next_first = matrix[i, i] * first + matrix[i, j] * second
        next_second = matrix[j, i] * first + matrix[j, j] * second
        for column in range(modal, columns):
            drive = get(work, column)
            next_first += matrix[i, column] * drive
            next_second += matrix[j, column] * drive
        put(work, i, next_first)
        put(work, j, next_second)
    for i in range(modal, states):
        total = 0.0
        for column in range(modal, columns):
            total += matrix[i, column] * get(work, column)
        put(work, scratch + i, total)
    for i in range(modal, states):
        put(work, i, get(work, scratch + i))


@kernel
def observe(model: System, work: Lanes, angle_rad: Lanes, applied_nm: Lanes) -> None:
    """Take in tick k's sample. The state is then the one at k+1, when the next command acts."""
    for motor in range(model.inputs):
        put(work, model.states + motor, get(applied_nm, motor))
    for sensor in range(len(angle_rad)):
        error = get(angle_rad, sensor) - output(model, work, sensor)
        put(work, model.states + model.inputs + sensor, error)
    advance(model, work)


@kernel
def innovation(model: System, work: Lanes, sensor: int) -> Value:
    """What the last sample held that the model did not predict."""
    return get(work, model.states + model.inputs + sensor)
