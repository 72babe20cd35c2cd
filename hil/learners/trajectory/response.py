"""What an episode would look like, for a believed rig and given Youla parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.learners.trajectory.mismatch import Deviation
from hil.lti.convolution import Convolution
from hil.lti.interconnect import observer
from hil.parameterizations.youla import Youla
from hil.runtime.episode import Ticks
from hil_safety.arrays import Array, Complex


class Response(NamedTuple):
    """[angle, command] in time, and their derivatives for the parameters that move them."""

    signals: Array  # (sensors + motors, ticks)
    slopes: Array  # (moving parameters, sensors + motors, ticks)
    moving: NDArray[np.intp]

    def after(self, step: Array) -> Array:
        return np.asarray(self.signals + np.tensordot(step[self.moving], self.slopes, 1))


def weighted_sum(weights: Sequence[float] | Array, parts: Sequence[Response]) -> Response:
    moving = np.unique(np.concatenate([part.moving for part in parts]))
    slopes = np.zeros((len(moving), *parts[0].signals.shape))
    for weight, part in zip(weights, parts, strict=True):
        slopes[np.searchsorted(moving, part.moving)] += weight * part.slopes
    return Response(np.tensordot(weights, [part.signals for part in parts], 1), slopes, moving)


class Responses:
    def __init__(self, youla: Youla, convolution: Convolution) -> None:
        base, z = youla.base, convolution.z
        self._youla, self._convolution = youla, convolution
        # The base controller maps [angle, command] to [v, e], and back, whatever the rig is.
        seen = observer(base.model, base.correction)
        state, command, error = (
            seen[name, ("angle", "command")].response(z) for name in seen.output_channels
        )
        inward = np.concatenate([command - base.gain @ state, error], axis=1)
        self._inward, self._outward = (
            np.moveaxis(m, 0, -1).copy() for m in (inward, np.linalg.inv(inward))
        )
        self._fixed, self._filters = youla.filters(z)

    def measured(self, run: Ticks) -> tuple[Complex, Complex]:
        """v and e. They follow from what was applied, so clamps and late ticks do no harm."""
        signals = self._convolution.of(np.hstack([run.angle_rad, run.applied_nm]).T)
        added, innovation = np.split(apply(self._inward, signals), [self._youla.shape[0]])
        return added, innovation

    def predict(
        self, parameters: Array, rig: Deviation, target_rad: Array, slopes: bool = False
    ) -> Response:
        youla, motors, to_time = self._youla, self._youla.shape[0], self._convolution.to_time
        weights = parameters.reshape(youla.shape)
        q = self._fixed + np.tensordot(weights[:, :, None] * youla.mixes, self._filters, (1, 0))
        reference = np.outer(target_rad, self._convolution.step)
        around = np.eye(motors) - np.einsum("msf,snf->fmn", q[:, len(target_rad) :], rig.response)
        closed = np.moveaxis(1 / around if motors == 1 else np.linalg.inv(around), 0, -1)
        added = apply(closed, apply(q, np.concatenate([reference, rig.disturbance])))
        innovation = apply(rig.response, added) + rig.disturbance
        signals = to_time(apply(self._outward, np.concatenate([added, innovation])))
        is_heard = youla.mixes[:, : len(target_rad)] @ (target_rad != 0) != 0
        is_moving = (youla.is_feedback | np.tile(is_heard, motors)) & youla.is_free & slopes
        motor, place = np.divmod(moving := np.flatnonzero(is_moving), youla.shape[1])
        if not slopes:
            return Response(signals, np.zeros((0, *signals.shape)), moving)
        by_added, by_innovation = np.split(self._outward, [motors], axis=1)
        through = by_added + np.einsum("osf,smf->omf", by_innovation, rig.response)
        through = np.einsum("omf,mnf->nof", through, closed)
        terms = self._filters * (youla.mixes @ np.concatenate([reference, innovation]))
        return Response(signals, to_time(through[motor] * terms[place, None]), moving)


def apply(matrices: Complex, vectors: Complex) -> Complex:
    """A matrix times a vector, at each frequency of the last axis."""
    return np.asarray((matrices * vectors).sum(axis=1))
