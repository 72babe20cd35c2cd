"""A bound on how far any rig within the uncertainty is from the model, as Q sees it.

Seen from Q, a rig under the base controller is a stable system S from the added torque v to the
innovation e, and S is zero if the rig is the model. By the small-gain theorem the loop is stable
if |S| |Q| < 1 at every frequency. `Envelope` bounds |S| over the rigs.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hil.design.lqg import Lqg
from hil.design.uncertainty import RigSet
from hil.lti.frequency import GRID, around, gain
from hil.lti.system import StateSpace
from hil_safety.arrays import Array

# A peak moves as the rig varies, so each sampled one is widened to meet its neighbours, and raised.
WIDENING_STEPS = 3
HEIGHT_MARGIN = 1.15


class Envelope:
    def __init__(self, base: Lqg, model: StateSpace, rigs: RigSet) -> None:
        self._base, self._model, self._rigs = base, model, rigs
        self.nominal_loop = base.around(model)
        self.nominal_radius = self.nominal_loop.radius

    def at(self, frequencies: Array) -> Array:
        """The bound on |S| at these, in radians a tick. Infinite if S may be unstable."""
        return np.asarray(self._bound[_band(frequencies)])

    @functools.cached_property
    def _bound(self) -> Array:
        bound = np.zeros(len(GRID))
        for rig in (self._model, *self._rigs.samples):
            loop = self._base.around(rig)
            if not np.abs(poles := loop.poles).max() < 1:
                return bound + np.inf
            frequencies = np.r_[GRID, around(poles)]
            np.maximum.at(bound, _band(frequencies), self._mismatch(loop, frequencies))
        padded = np.pad(bound, WIDENING_STEPS, mode="edge")
        widened = sliding_window_view(padded, 2 * WIDENING_STEPS + 1).max(1)
        return np.asarray(HEIGHT_MARGIN * widened)

    def _mismatch(self, loop: StateSpace, frequencies: Array) -> Array:
        z = np.exp(1j * frequencies)
        additive, inverse = self._rigs.unmodelled(frequencies)
        if not (additive.any() or inverse.any()):
            return gain(loop["innovation", "added"].response(z))
        whole = loop[("angle", "command", "innovation"), ("added", "noise")].responses(z)
        size = {names: gain(response) for names, response in whole.items()}
        # What is unmodelled acts as sensor noise n, with |n| <= additive |u| + inverse |y|.
        by_added, by_noise = (
            additive * size["command", source] + inverse * size["angle", source]
            for source in ("added", "noise")
        )
        noise = np.where(by_noise < 1, by_added / np.maximum(1 - by_noise, 1e-12), np.inf)
        return size["innovation", "added"] + size["innovation", "noise"] * noise


def _band(frequencies: Array) -> NDArray[np.intp]:
    return np.asarray(np.searchsorted(GRID, frequencies).clip(0, len(GRID) - 1))
