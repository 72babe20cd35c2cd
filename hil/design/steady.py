"""Where the model can rest, and the offset-free control that follows from that.

The observer's model gains a constant state for each sensor: loads on the torque, and offsets on the
sensors where there are too few motors for that. Its innovation then ends at zero on any rig, and

    command = u_s + F (x - x_s)        [x_s, u_s] is the rest that is nearest to the reference

leaves no error that a steady torque could remove (Pannocchia and Rawlings, 2003). That is so for
any stabilising F, with any stable filter of the innovation added.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.design.lqg import Lqg
from hil.lti.system import StateSpace
from hil.tasks import Task
from hil_safety.arrays import Array, column

LEAST_AUTHORITY = 1e-6  # of the angle limit: a direction that full torque moves less is not held
LEAST_WEIGHT = 1e-6  # of the largest, so that an output with no price is still held if it can be


class Disturbances(NamedTuple):
    """A column for each constant state. One unit of it is about as large as a limit."""

    loads: Array  # (motors, states)
    offsets: Array  # (sensors, states)

    @classmethod
    def none(cls, model: StateSpace) -> "Disturbances":
        return cls(np.zeros((model.inputs, 0)), np.zeros((model.outputs, 0)))

    def added_to(self, model: StateSpace) -> StateSpace:
        count = self.loads.shape[1]
        a = scipy.linalg.block_diag(model.a, np.eye(count))
        a[: model.states, model.states :] = model.b @ self.loads
        c = np.hstack([model.c, model.d @ self.loads + self.offsets])
        return StateSpace(a, np.pad(model.b, ((0, count), (0, 0))), c, model.d, model.period_s)


@dataclass(frozen=True, eq=False)
class Base(Lqg):
    """command = gain x' + feedforward r + v. Its model has the constant states last."""

    feedforward: Array
    disturbances: Disturbances
    is_offset_free: bool


class Rests:
    """The model's steady states."""

    def __init__(self, model: StateSpace, task: Task) -> None:
        self.model, self._regulated = model, task.regulated
        angle_rad, torque_nm = (
            column(each) for each in (task.limits.angle_rad, task.limits.torque_nm)
        )
        still = np.hstack([model.a - np.eye(model.states), model.b * torque_nm.T])
        states, torques = np.vsplit(np.linalg.svd(still)[2][model.states :].T, [model.states])
        angles = (model.c @ states + model.d @ (torque_nm * torques)) / angle_rad
        # In these coordinates each rest's angles and torques, as shares of the limits, have norm 1.
        unit = np.linalg.pinv(np.linalg.qr(np.vstack([angles, torques]), "r"))
        states, torques, angles = states @ unit, torques @ unit, angles @ unit
        moved, authority, rests = np.linalg.svd(angles)
        rank = int(np.count_nonzero(authority > LEAST_AUTHORITY))
        # A load is seen unless it is one of the torques that move no sensor.
        seen = np.linalg.svd(torques @ rests[rank:].T)[0][:, model.inputs - rank :]
        self.disturbances = Disturbances(
            torque_nm * np.pad(seen, ((0, 0), (0, model.outputs - rank))),
            angle_rad * np.pad(moved[:, rank:], ((0, 0), (rank, 0))),
        )
        outputs, size_rad = task.regulated @ (angle_rad * angles), column(task.regulated_rad)
        _, authority, rests = np.linalg.svd(outputs / size_rad, full_matrices=False)
        useful = rests[authority > LEAST_AUTHORITY].T
        weights = (
            np.sqrt(column(task.cost.miss)) * size_rad if task.cost else np.ones_like(size_rad)
        )
        weights = np.maximum(weights / (weights.max() or 1.0), LEAST_WEIGHT) / size_rad
        # With too few motors, the nearest rest is that of least squares under the cost's weights.
        self.held = np.linalg.pinv(weights * outputs @ useful) * weights.T
        self.reachable: Array = outputs @ useful @ self.held  # the part of a reference that is held
        self._state, self.torque = (
            states @ useful @ self.held,
            torque_nm * torques @ useful @ self.held,
        )

    def gains(self, gain: Array, disturbances: Disturbances) -> tuple[Array, Array]:
        """On [x, constant states], and on the reference. F may have leading axes."""
        feedforward = self.torque - gain @ self._state
        cancelling = -disturbances.loads - feedforward @ self._regulated @ disturbances.offsets
        return np.concatenate([gain, cancelling], axis=-1), feedforward

    def base(self, gain: Array, correction: Array, disturbances: Disturbances) -> Base:
        whole, feedforward = self.gains(gain, disturbances)
        model, is_whole = (
            disturbances.added_to(self.model),
            disturbances.loads.shape[1] == self.model.outputs,
        )
        return Base(model, whole, correction, feedforward, disturbances, is_whole)
