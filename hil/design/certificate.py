"""Whether a controller is stable on the model, and on every rig within the uncertainty.

Seen from Q, a rig under the base controller is a stable system S from the added torque v to the
innovation e, and S is zero if the rig is the model. By the small-gain theorem the loop is stable
if |S| |Q| < 1 at every frequency. `Envelope` bounds |S| over the rigs.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hil.design.damper import Lqg, unmodelled_gain
from hil.design.uncertainty import RigSet, with_gain
from hil.lti.frequency import GRID, around, gain
from hil.lti.interconnect import closed_loop
from hil.lti.system import StateSpace
from hil_safety.lanes import Array

# A peak moves as the rig varies, so each sampled one is widened to meet its neighbours, and raised.
WIDENING_STEPS = 3
HEIGHT_MARGIN = 1.15
POLE_TEST_GAINS = (1.0, 1.1, 1 / 1.1)


@dataclass(frozen=True)
class Certificate:
    nominal_radius: float  # of the largest closed-loop pole on the model
    small_gain: float  # the peak of |S| |Q| over frequencies and rigs
    sampled_radius: float | None = (
        None  # of the largest pole on any sampled rig, if it came to that
    )

    @property
    def holds(self) -> bool:
        sampled = self.sampled_radius is not None and self.sampled_radius < 1
        return self.nominal_radius < 1 and (self.small_gain < 1 or sampled)

    def __str__(self) -> str:
        if not self.nominal_radius < 1:
            return f"it is unstable on the model (a pole of radius {self.nominal_radius:.6g})"
        if self.small_gain < 1:
            return f"its small-gain bound is {self.small_gain:.3g}, under 1"
        if self.holds:
            return "it is stable on every sampled rig, with a gain margin"
        return f"it may be unstable within [uncertainty] (small-gain bound {self.small_gain:.3g})"


class Envelope:
    def __init__(self, base: Lqg, rigs: RigSet) -> None:
        self.base, self.rigs = base, rigs

    def at(self, frequencies: Array) -> Array:
        """The bound on |S| at these frequencies, in radians a tick."""
        return np.asarray(self._bound[_band(frequencies)])

    @functools.cached_property
    def _bound(self) -> Array:
        bound = np.zeros(len(GRID))
        if not (self.rigs.dimensions or self.rigs.uncertainty.frequency_rad_per_s):
            return bound
        for rig in self.rigs.samples:
            loop = self.base.around(rig)
            if not loop.radius < 1:
                return bound + np.inf
            frequencies = np.r_[GRID, around(loop.poles)]
            np.maximum.at(bound, _band(frequencies), self._mismatch(loop, frequencies))
        padded = np.pad(bound, WIDENING_STEPS, mode="edge")
        return np.asarray(
            HEIGHT_MARGIN * sliding_window_view(padded, 2 * WIDENING_STEPS + 1).max(1)
        )

    def _mismatch(self, loop: StateSpace, frequencies: Array) -> Array:
        sensors, motors = self.base.model.outputs, self.base.model.inputs
        z = np.exp(1j * frequencies)
        additive, inverse = self.rigs.unmodelled(frequencies)
        if not (additive.any() or inverse.any()):
            return gain(loop.part(slice(-sensors, None), slice(motors)).response(z))
        rows = np.split(loop.response(z), [sensors, sensors + motors], axis=1)
        angle, command, error = (gain(row[:, :, :motors]) for row in rows)
        # What is unmodelled acts as an angle disturbance n, with |n| <= additive |u| + inverse |y|.
        angle_n, command_n, error_n = (gain(row[:, :, -sensors:]) for row in rows)
        spare = np.maximum(1 - additive * command_n - inverse * angle_n, 1e-12)
        return error + error_n * (additive * command + inverse * angle) / spare

    def certify(self, controller: StateSpace) -> Certificate:
        """For any linear controller, from [reference, angle] to the command."""
        model = self.base.model
        loop = closed_loop(model, controller)
        if not loop.radius < 1:
            return Certificate(loop.radius, np.inf)
        small_gain = self._small_gain(loop)
        if small_gain < 1:
            return Certificate(loop.radius, small_gain)
        # The bound ignores phase, so it fails sound controllers that are unlike the base.
        return Certificate(loop.radius, small_gain, self._sampled_radius(controller))

    def _small_gain(self, loop: StateSpace) -> float:
        """The controller's own Q is v / e, whatever it was built from."""
        model = self.base.model
        sensors, motors = model.outputs, model.inputs
        frequencies = np.r_[GRID[1:], around(loop.poles)]
        z = np.exp(1j * frequencies)
        own = loop.response(z)[:, sensors : sensors + motors, -sensors:]
        based = self.base.around(model).response(z)[:, sensors:]
        added = np.linalg.pinv(based[:, :motors, :motors]) @ (own - based[:, :motors, -sensors:])
        q = added @ np.linalg.pinv(based[:, motors:, -sensors:])
        return float(np.max(gain(q) * self.at(frequencies)))

    def _sampled_radius(self, controller: StateSpace) -> float:
        model, worst = self.base.model, 0.0
        for place, rig in enumerate(self._suspects):
            loop = closed_loop(rig, controller)
            worst = max(worst, loop.radius)
            if worst < 1 and not unmodelled_gain(self.rigs, loop, model.outputs, model.inputs) < 1:
                worst = np.inf
            if worst >= 1:
                self._suspects.insert(0, self._suspects.pop(place))  # it may rule out the next, too
                break
        return worst

    @functools.cached_property
    def _suspects(self) -> list[StateSpace]:
        return [with_gain(rig, factor) for factor in POLE_TEST_GAINS for rig in self.rigs.samples]


def _band(frequencies: Array) -> NDArray[np.intp]:
    return np.asarray(np.searchsorted(GRID, frequencies).clip(0, len(GRID) - 1))
