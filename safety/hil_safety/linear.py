"""One step of a linear system, for plants and observers alike."""

from typing import NamedTuple

import numpy as np

from hil_safety.jit import kernel
from hil_safety.lanes import Array, Lanes, Value, get, put, where


class System(NamedTuple):
    """x' = A x + B u + L e and y = C x + D u. Its working rows are [x, u, e, scratch]."""

    matrix: Array  # [[A, B, L], [C, D, 0]]; L has no columns if nothing corrects the state
    states: int
    inputs: int
    modal: bool  # A is 2 by 2 blocks on the diagonal

    @property
    def rows(self) -> int:
        return len(self.matrix) + self.inputs + self.states


def system(a: Array, b: Array, c: Array, d: Array, correction: Array | None = None) -> System:
    states, inputs = b.shape
    gain = np.zeros((states, 0)) if correction is None or not correction.any() else correction
    matrix = np.block([[a, b, gain], [c, d, np.zeros((len(c), gain.shape[1]))]])
    pair = np.arange(states) // 2
    modal = states % 2 == 0 and not a[pair[:, None] != pair].any()
    return System(np.ascontiguousarray(matrix, dtype=float), states, inputs, modal)


def no_system(motors: int, sensors: int) -> System:
    """A model that predicts zero, so that its innovation is the measurement."""
    return System(np.zeros((sensors, motors)), 0, motors, True)


@kernel
def larger(best: Value, candidate: Value) -> Value:
    """The maximum, which is NaN if either is."""
    return where(candidate == candidate, where(candidate > best, candidate, best), candidate)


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
    matrix, states = model.matrix, model.states
    columns = matrix.shape[1]
    if model.modal:
        for pair in range(states // 2):
            i, j = 2 * pair, 2 * pair + 1
            first, second = get(work, i), get(work, j)
            next_first = matrix[i, i] * first + matrix[i, j] * second
            next_second = matrix[j, i] * first + matrix[j, j] * second
            for column in range(states, columns):
                drive = get(work, column)
                next_first += matrix[i, column] * drive
                next_second += matrix[j, column] * drive
            put(work, i, next_first)
            put(work, j, next_second)
    else:
        scratch = len(work) - states
        for i in range(states):
            put(work, scratch + i, dot(matrix, i, work, columns))
        for i in range(states):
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
