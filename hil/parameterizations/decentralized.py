"""Youla when each motor may see only some sensors (Rotkowitz and Lall, 2006).

If the pattern is quadratically invariant under the plant P, that is if K P K has the pattern
whenever K has, then a Q with the pattern, around a base controller that has it too, gives a
controller that has it. The guard's damper is apart from this, and sees every sensor.
"""

import copy
import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.controllers.linear import LinearController
from hil.design.certificate import Envelope
from hil.design.damper import Lqg, design_damper
from hil.design.design import Design
from hil.design.shaping import damps_every_rig
from hil.design.uncertainty import RigSet
from hil.parameterizations.youla import Youla
from hil.tasks import Task, load_task
from hil.tasks.models import StateSpaceModel
from hil_safety.faults import InputError
from hil_safety.lanes import Array

Pattern = NDArray[np.bool_]

ROUNDING = 1e-10  # a smaller share of a sensor's motion is no coupling


class Decentralized(Youla):
    """Youla's parameters, of which those that `controller.sees` rules out are held at zero."""

    def __init__(self, design: Design, rich: bool = False) -> None:
        sees = np.array(design.task.controller.sees or np.ones(design.task.shape[::-1])) > 0
        _check_invariant(design, sees)
        local = copy.copy(design)
        local.guard, local.response_ticks = design.guard, design.response_ticks
        local.base = _base(design, sees)
        local.model, local.envelope = local.base.model, Envelope(local.base, design.rigs)
        super().__init__(local, rich, paper_form=False)
        # A motor hears the reference of a sensor only if it sees that sensor.
        sensors = [np.flatnonzero(mix)[0] % sees.shape[1] for mix, _ in self.chains]
        terms = [basis.terms for _, basis in self.chains]
        self.is_free = sees[:, np.repeat(sensors, terms)].ravel()

    def controller(self, parameters: Array) -> LinearController:
        return super().controller(self._masked(parameters))

    def project(self, parameters: Array) -> Array:
        return super().project(self._masked(parameters))

    def _masked(self, parameters: Array) -> Array:
        fits = np.shape(parameters) == self.is_free.shape  # if not, `Youla` says so
        return np.where(self.is_free, parameters, 0.0) if fits else parameters


def _check_invariant(design: Design, sees: Pattern) -> None:
    model = design.model
    ticks = max(model.states + 2, design.response_ticks)
    sizes = np.abs(model.impulse_response(ticks)).max(axis=0) * design.limits.torque_nm
    moves = sizes > ROUNDING * sizes.max(axis=1, keepdims=True)
    for motor, hidden in np.argwhere(~sees):
        for sensor, other in np.argwhere(sees[motor, :, None] & moves & sees[:, hidden]):
            raise InputError(
                f"{design.task.name}: controller.sees: not quadratically invariant, as motor "
                f"{other + 1} moves sensor {sensor + 1}: motor {motor + 1} sees that sensor, but "
                f"not sensor {hidden + 1}, on which motor {other + 1} acts; let it see that too"
            )


def _base(design: Design, sees: Pattern) -> Lqg:
    """A damper for each loop where the model's zeros set the loops apart, or else none at all."""
    if sees.all():
        return design.base
    for base in (_loop_by_loop(design, sees), Lqg.bare(design.model)):
        if base and damps_every_rig(base, design.rigs):
            return base
    raise InputError(
        f"{design.task.name}: controller.sees: no base controller with this pattern was found; "
        "an unstable [model] must show its one-way coupling as zeros in a, b and c, and each "
        "unstable part needs a motor that sees it"
    )


def _loop_by_loop(design: Design, sees: Pattern) -> Lqg | None:
    """Signals that reach one another form a loop. Between loops, they flow one way only."""
    table, plant = design.task.model, design.task.plant()
    if not isinstance(table, StateSpaceModel):
        return None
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
        return None
    # Discretising may leave rounding where there must be a zero.
    exact = {k: getattr(plant, k) * reaches[block] for k, block in zip("abcd", blocks, strict=True)}
    base = Lqg.bare(dataclasses.replace(plant, **exact))
    for loop in np.unique((reaches & reaches.T)[motors], axis=0):
        x, u, y = (np.flatnonzero(loop[part]) for part in (states, motors, sensors))
        if len(x):
            part = _part(design, x, u, y)
            try:
                own = design_damper(part.plant(), RigSet(part), part.limits, part.name)
            except InputError:
                continue  # it may be stable as it is
            base.gain[np.ix_(u, x)], base.correction[np.ix_(x, y)] = own.gain, own.correction
    return base


def _part(design: Design, x: Any, u: Any, y: Any) -> Task:
    """The task of these states, motors and sensors alone."""
    places = {"a": (x, x), "b": (x, u), "c": (y, x), "d": (y, u)}

    def cut(table: dict[str, Any]) -> dict[str, Any]:
        given = places.keys() & table.keys()
        return table | {key: np.array(table[key])[np.ix_(*places[key])].tolist() for key in given}

    tables, limits = design.task.tables(), design.limits
    doubts = tables.get("uncertainty", {})
    return load_task(
        {
            "period_s": tables["period_s"],
            "model": cut(tables["model"]),
            "uncertainty": doubts | {"extremes": [*map(cut, doubts.get("extremes", []))]},
            "limits": {
                "torque_nm": np.take(limits.torque_nm, u).tolist(),
                "angle_rad": np.take(limits.angle_rad, y).tolist(),
            },
        }
    )
