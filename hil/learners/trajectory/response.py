"""What an episode would look like, for a believed rig and given Youla parameters."""

from typing import NamedTuple

import numpy as np

from hil.learners.trajectory.mismatch import Deviation
from hil.lti.convolution import Convolution
from hil.lti.interconnect import observer
from hil.lti.system import Complex
from hil.parameterizations.youla import Youla
from hil.runtime.episode import Ticks
from hil_safety.lanes import Array


class Response(NamedTuple):
    """Convolution of [angle, command], and their derivative for each of the last few parameters."""

    signals: Complex  # (sensors + motors, frequencies)
    slopes: Complex  # (parameters, sensors + motors, frequencies)


class Responses:
    def __init__(self, form: Youla, convolution: Convolution) -> None:
        model, base, z = form.design.model, form.base, convolution.z
        self._form, self._convolution, self._sensors = form, convolution, model.outputs
        # The base controller maps [angle, command] to [v, e], and back, whatever the rig is.
        seen = observer(model, base.correction).response(z)
        command = np.eye(model.outputs + model.inputs)[model.outputs :]
        added = command - base.gain @ seen[:, : model.states]
        inward = np.concatenate([added, seen[:, model.states :]], axis=1)
        self._inward, self._outward = (
            np.moveaxis(m, 0, -1).copy() for m in (inward, np.linalg.inv(inward))
        )
        filters = {basis: basis.response(z).T for basis in (form.basis, form.feedback_basis)}
        self._terms = np.concatenate([filters[basis] for _, basis in form.chains])
        self._mixes = np.array([mix for mix, basis in form.chains for _ in range(basis.terms)])

    def measured(self, run: Ticks) -> tuple[Complex, Complex]:
        """v and e. They follow from what was applied, so clamps and late ticks do no harm."""
        both = apply(
            self._inward, self._convolution.of(np.hstack([run.angle_rad, run.applied_nm]).T)
        )
        added, innovation = np.split(both, [len(both) - self._sensors])
        return added, innovation

    def predict(
        self, parameters: Array, rig: Deviation, target_rad: Array, slopes: bool = False
    ) -> Response:
        """With no target, only the feedback part has slopes, and the rest are left out."""
        motors, sensors = self._form.shape[0], self._sensors
        weights = parameters.reshape(self._form.shape)
        q = np.tensordot(weights[:, :, None] * self._mixes, self._terms, (1, 0))
        reference = np.outer(target_rad, self._convolution.step)
        around = np.eye(motors)[:, :, None] - np.einsum(
            "msf,snf->mnf", q[:, sensors:], rig.response
        )
        closed = (
            1 / around
            if motors == 1
            else np.moveaxis(np.linalg.inv(np.moveaxis(around, -1, 0)), 0, -1)
        )
        added = apply(closed, apply(q, np.concatenate([reference, rig.disturbance])))
        innovation = apply(rig.response, added) + rig.disturbance
        signals = apply(self._outward, np.concatenate([added, innovation]))
        if not slopes:
            return Response(signals, np.zeros((0, *signals.shape), complex))
        through = self._outward[:, :motors] + np.einsum(
            "osf,smf->omf", self._outward[:, motors:], rig.response
        )
        through = np.einsum("omf,mnf->nof", through, closed)
        live = slice(None) if target_rad.any() else self._form.is_feedback[: weights.shape[1]]
        terms = self._terms[live] * (self._mixes[live] @ np.concatenate([reference, innovation]))
        return Response(signals, (through[:, None] * terms[:, None]).reshape(-1, *signals.shape))


def apply(matrices: Complex, vectors: Complex) -> Complex:
    """A matrix times a vector, at each frequency of the last axis."""
    return np.asarray((matrices * vectors).sum(axis=1))
