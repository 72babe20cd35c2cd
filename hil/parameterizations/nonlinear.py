"""A network as the feedback part of Q, for which every value of the parameters is certified."""

import numpy as np

from hil.controllers.law import ControlLaw
from hil.controllers.network import Network, norm
from hil.design.design import Design
from hil.design.prefilter import design_prefilter
from hil.lti.convolution import Convolution
from hil.parameterizations.protocol import Sensitivity
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.arrays import Array
from hil_safety.faults import InputError

UNITS = 3
CONTRACTION = 0.9  # the bound on |A|
REFERENCE_GAIN = 8.0  # the bound on |R|, for the largest target
OUTPUT_GAIN = 4.0  # the bound on |C|, in torque limits
SPREAD = 0.02  # of the first trials, in each entry of A, B and R
REACH = 0.03  # of C, if the model does not call for less
FORGETTING = 8.0  # of the reference, in each episode: none of it is left at the end


class Nonlinear:
    """Its parameters are Qr's, then C, A, B and R before each is brought within bounds."""

    def __init__(self, design: Design, rich: bool = False, units: int = UNITS) -> None:
        self.design, self._youla = design, Youla(design, paper_form=False)
        self.is_offset_free = self._youla.is_offset_free
        self._prefilter, (sensors, motors) = design_prefilter(design), design.task.shape
        target, ticks = design.objective.furthest_rad, design.objective.ticks
        self._shapes = (motors, units), (units, units), (units, sensors), (units, len(target))
        pace = min(design.response_ticks, ticks / 4)
        self._rates = 1 - np.exp(-np.geomspace(16, 2, units) / pace)
        self._forgetting = FORGETTING / ticks
        self._target_rad = np.where(target > 0, target, design.task.regulated_rad)
        self._output_nm = OUTPUT_GAIN * np.array(design.limits.torque_nm)
        # A unit of C then adds about as much torque as one of Qr, which keeps the search round.
        self._output_unit = min(1.0, float(self._target_rad.max() / self._output_nm.max()) / 4)
        # With C zero it starts as the base controller, but each unit already hears its inputs.
        heard = [np.linspace(0.5, 0.15, units).repeat(n) / n for n in (sensors, len(target))]
        self._is_linear = ~self._youla.is_feedback
        self._linear_count = int(self._is_linear.sum())
        self.initial = np.concatenate(
            [np.zeros(self._linear_count + (motors + units) * units), *heard]
        )

    def controller(self, parameters: Array) -> ControlLaw:
        if np.shape(parameters) != self.initial.shape or not np.isfinite(parameters).all():
            raise InputError(f"expected {self.initial.size} finite parameters")
        weights = self._youla.initial.copy()
        weights[self._is_linear] = parameters[: self._linear_count]
        law = self._youla.controller(weights)
        law.prefilter, law.network = (
            self._prefilter,
            self._network(parameters[self._linear_count :]),
        )
        return law

    def project(self, parameters: Array) -> Array:
        return parameters

    def sensitivity(self) -> Sensitivity:
        """Of Qr's parameters and of C. While C is zero, the rest do nothing."""
        objective, start = self.design.objective, self._network(self.initial[self._linear_count :])
        convolution, ticks = Convolution(objective.ticks), np.arange(objective.ticks)
        drive = np.outer(
            start.from_reference @ objective.furthest_rad, (1 - start.forgetting) ** ticks
        )
        lags = self._rates[:, None] / (1 - (1 - self._rates[:, None]) / convolution.z)
        by_unit = self._youla.effects(lags * convolution.of(drive / (1 + abs(drive))), convolution)
        unit_nm = (self._output_nm * self._output_unit).repeat(len(self._rates))[:, None, None]
        regulated, torque = (
            np.concatenate([linear[self._is_linear], unit_nm * network])
            for linear, network in zip(self._youla.sensitivity()[:2], by_unit, strict=True)
        )
        reach = np.where(
            np.arange(len(torque)) < self._linear_count, np.inf, REACH / self._output_unit
        )
        return Sensitivity(
            regulated, torque, reach, np.full(self.initial.size - len(reach), SPREAD)
        )

    def _network(self, parameters: Array) -> Network:
        ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        c, a, b, r = map(np.reshape, np.split(parameters, ends[:-1]), self._shapes)
        c = self._output_nm[:, None] * _in_unit_ball(self._output_unit * c)
        a = CONTRACTION * _in_unit_ball(a)
        most_b = CERTIFIED_GAIN * (1 - norm(a)) / max(norm(c), 0.02 * self._output_nm.max())
        b, r = most_b * _in_unit_ball(b), REFERENCE_GAIN / self._target_rad * _in_unit_ball(r)
        return Network(self._rates, a, b, r, c, self._forgetting)


def _in_unit_ball(matrix: Array) -> Array:
    """M / sqrt(1 + |M|^2), which does not overflow for any finite M."""
    largest = max(1.0, float(np.abs(matrix).max()))
    return np.asarray(matrix / largest / np.hypot(1 / largest, norm(matrix / largest)))
