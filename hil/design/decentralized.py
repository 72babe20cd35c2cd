"""Youla when each motor may see only some sensors (Rotkowitz and Lall, 2006).

If the pattern is quadratically invariant under the plant P, that is if K P K has the pattern
whenever K has, then a Q with the pattern, around a base controller that has it too, gives a
controller that has it. The damper is apart from this, and sees every sensor.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hil.design.base import design_base, energy
from hil.design.damper import design_damper, response_ticks
from hil.design.lqg import best_of
from hil.design.steady import Base, Disturbances, Rests
from hil.design.uncertainty import RigSet
from hil.tasks import Task, load_task
from hil.tasks.models import StateSpaceModel
from hil_safety.faults import InputError
from hil_safety.limits import Limits

ROUNDING = 1e-10  # a smaller share of a sensor's motion is no coupling
OFFSET_RATES = np.geomspace(8, 1 / 64, 10)  # of an internal model, in each response time


def decentralized_base(task: Task, rigs: RigSet, limits: Limits, ticks: int) -> Base:
    """One for each loop where the model's zeros set the loops apart, or else an internal model."""
    _check_invariant(task, ticks)
    plant = task.plant().modal()
    rests, no_gain = Rests(plant, task), np.zeros_like(plant.b.T)
    offsets = Disturbances(np.zeros_like(plant.d.T), np.eye(plant.outputs))
    to_offsets = np.eye(plant.states + plant.outputs)[:, plant.states :] / ticks
    for bases in (
        _loop_by_loop(task, limits),
        (rests.base(no_gain, rate * to_offsets, offsets) for rate in OFFSET_RATES),
        [rests.base(no_gain, np.zeros_like(plant.c.T), Disturbances.none(plant))],
    ):
        masked = [_masked(_rerouted(base, task), task) for base in bases]
        if chosen := best_of(masked, functools.partial(energy, limits, ticks), plant, rigs):
            return chosen
    raise InputError(
        f"{task.name}: controller.sees: no base controller with this pattern was found; "
        "an unstable [model] must show its one-way coupling as zeros in a, b and c, and each "
        "unstable part needs a motor that sees it"
    )


def _rerouted(base: Base, task: Task) -> Base:
    """Where motors share an output, those that hear its reference hold it without the others."""
    if not base.is_offset_free or np.allclose(base.feedforward * task.hears, base.feedforward):
        return base
    model, n = base.model, base.model.states - task.shape[0]
    a, b, c, gain = model.a[:n, :n], model.b[:n], model.c[:, :n], base.gain[:, :n]
    rest = np.linalg.pinv(np.eye(n) - a - b @ gain, 0.0) @ b
    moved = task.regulated @ ((c + model.d @ gain) @ rest + model.d)  # by a steady added torque
    wanted = moved @ base.feedforward
    shares = [np.linalg.pinv(moved * h) @ w for h, w in zip(task.hears.T, wanted.T, strict=True)]
    if not np.allclose(moved @ (feedforward := np.transpose(shares)), wanted):
        return base
    loads, offsets = base.disturbances
    gain = np.hstack([gain, -loads - feedforward @ task.regulated @ offsets])
    return dataclasses.replace(base, gain=gain, feedforward=feedforward)


def _masked(base: Base, task: Task) -> Base:
    """With exact zeros in the steady-state gains. Each constant state is one sensor's."""
    gain, feedforward = base.gain.copy(), base.feedforward * task.hears
    if base.is_offset_free:
        gain[:, -task.shape[0] :] *= task.sees
    whole, kept = np.hstack([base.gain, base.feedforward]), np.hstack([gain, feedforward])
    is_intact = np.abs(whole - kept).max() <= 1e-8 * np.abs(whole).max()
    holds = base.is_offset_free and bool(is_intact)
    return dataclasses.replace(base, gain=gain, feedforward=feedforward, is_offset_free=holds)


def _check_invariant(task: Task, ticks: int) -> None:
    model, sees = task.plant(), task.sees
    pulses = model.impulse_response(max(model.states + 2, ticks))
    sizes = np.abs(pulses).max(axis=0) * task.limits.torque_nm
    moves = sizes > ROUNDING * sizes.max(axis=1, keepdims=True)
    for motor, hidden in np.argwhere(~sees):
        for sensor, other in np.argwhere(sees[motor, :, None] & moves & sees[:, hidden]):
            raise InputError(
                f"{task.name}: controller.sees: not quadratically invariant, as motor "
                f"{other + 1} moves sensor {sensor + 1}: motor {motor + 1} sees that sensor, but "
                f"not sensor {hidden + 1}, on which motor {other + 1} acts; let it see that too"
            )


def _loop_by_loop(task: Task, limits: Limits) -> Iterator[Base]:
    """Signals that reach one another form a loop. Between loops, they flow one way only."""
    table, plant, sees = task.model, task.plant(), task.sees
    if not isinstance(table, StateSpaceModel):
        return
    states, motors, sensors = np.split(
        np.arange(plant.states + plant.inputs + plant.outputs),
        [plant.states, plant.states + plant.inputs],
    )
    blocks = [np.ix_(rows, columns) for rows in (states, sensors) for columns in (states, motors)]
    reaches = np.eye(sensors[-1] + 1, dtype=bool)  # [to, from]
    for block, matrix in zip(blocks, table.matrices, strict=True):
        reaches[block] |= matrix != 0
    reaches[np.ix_(motors, sensors)] = sees
    for _ in range(len(reaches).bit_length()):
        reaches = reaches @ reaches
    if (reaches[np.ix_(motors, sensors)] != sees).any():
        return
    # Discretising may leave rounding where there must be a zero.
    exact = {k: getattr(plant, k) * reaches[block] for k, block in zip("abcd", blocks, strict=True)}
    plant = dataclasses.replace(plant, **exact)
    gain, correction = (
        np.zeros_like(plant.b.T),
        np.zeros((plant.states + plant.outputs, plant.outputs)),
    )
    loads, offsets = np.zeros_like(plant.d.T), np.zeros((plant.outputs, plant.outputs))
    for loop in np.unique((reaches & reaches.T)[motors], axis=0):
        x, u, y = (np.flatnonzero(loop[part]) for part in (states, motors, sensors))
        if len(x) and (alone := _alone(_part(task, limits, x, u, y))):
            constant = y[: alone.model.states - len(x)]
            gain[np.ix_(u, x)] = alone.gain[:, : len(x)]
            correction[np.ix_(np.r_[x, plant.states + constant], y)] = alone.correction
            loads[np.ix_(u, constant)], offsets[np.ix_(y, constant)] = alone.disturbances
    used = loads.any(axis=0) | offsets.any(axis=0)
    kept = Disturbances(loads[:, used], offsets[:, used])
    yield Rests(plant, task).base(gain, correction[np.r_[states >= 0, used]], kept)


def _alone(part: Task) -> Base | None:
    model, rigs, limits = part.plant(), RigSet(part), part.limits
    try:
        damper = design_damper(model, rigs, limits, part.name)
    except InputError:
        return None  # it may be stable as it is
    return design_base(Rests(model, part), damper, rigs, limits, response_ticks(damper, limits))


def _part(task: Task, limits: Limits, x: Any, u: Any, y: Any) -> Task:
    """The task of these states, motors and sensors alone."""
    places = {"a": (x, x), "b": (x, u), "c": (y, x), "d": (y, u)}

    def cut(table: dict[str, Any]) -> dict[str, Any]:
        given = places.keys() & table.keys()
        return table | {key: np.array(table[key])[np.ix_(*places[key])].tolist() for key in given}

    tables = task.tables()
    stated = tables.get("uncertainty", {})
    return load_task(
        {
            "period_s": tables["period_s"],
            "model": cut(tables["model"]),
            "uncertainty": stated | {"extremes": [*map(cut, stated.get("extremes", []))]},
            "limits": {
                "torque_nm": np.take(limits.torque_nm, u).tolist(),
                "angle_rad": np.take(limits.angle_rad, y).tolist(),
            },
        }
    )
