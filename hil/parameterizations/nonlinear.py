"""A nonlinear Q: a small recurrent network that contracts, whatever its parameters are.

    x' = x + rates (s(A x + B W e + R r) - x)       s(z) = z / (1 + |z|)
    command = base controller + Qr r + C x'

For two runs, let V be the sum of (their difference in x)^2 / rates. As s has a slope of at most 1
and a square is convex, V' - V <= -|dx|^2 + (|A| |dx| + |B| |d W e|)^2. So with |A| < 1 the network
contracts, and its incremental gain from W e is at most |C| |B| / (1 - |A|).
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hil.controllers.linear import LinearController
from hil.design.certificate import Certificate
from hil.design.design import Design
from hil.design.shaping import Front, Shaped, Shaper, shaped_step, small_gain
from hil.lti.convolution import Convolution
from hil.parameterizations.youla import CERTIFIED_GAIN, Youla
from hil_safety.faults import InputError
from hil_safety.jit import entry
from hil_safety.lanes import Array

UNITS = 3
CONTRACTION = 0.9  # the bound on |A|
REFERENCE_GAIN = 8.0  # the bound on |R|, for the largest target
OUTPUT_GAIN = 4.0  # the bound on |C|, in torque limits
SPREAD = 0.02  # of the first trials, in each entry of A, B and R
REACH = 0.03  # of C, if the model does not call for less


class Network(NamedTuple):
    rates: Array
    recurrent: Array  # A
    from_innovation: Array  # B
    from_reference: Array  # R
    to_torque: Array  # C

    def gain(self) -> float:
        """The bound on the incremental gain from W e to the torque."""
        spare = 1 - _norm(self.recurrent)
        if not (spare > 0 and ((self.rates > 0) & (self.rates <= 1)).all()):
            return np.inf
        return _norm(self.to_torque) * _norm(self.from_innovation) / spare


@dataclass(frozen=True, eq=False)
class NetworkController(Shaped):
    network: Network

    def parts(self) -> tuple[LinearController, Shaper, float]:
        return self.linear, self.shaper, self.network.gain()

    def reset(self) -> None:
        super().reset()
        self._state.fill(0.0)

    def _kernel(self) -> tuple[Any, ...]:
        return _step, self._front, self.network, self._state

    @functools.cached_property
    def _state(self) -> Array:
        """x, and where each unit is heading."""
        return np.zeros((2, len(self.network.rates)))


class Nonlinear:
    """Its parameters are Qr's weights, then C, A, B and R before each is brought within bounds."""

    def __init__(self, design: Design, rich: bool = False, units: int = UNITS) -> None:
        self.design, self._youla = design, Youla(design, paper_form=False)
        self._shaper, (sensors, motors) = Shaper.of(design), design.task.shape
        self._shapes = (motors, units), (units, units), (units, sensors), (units, sensors)
        self._rates = 1 - np.exp(-np.geomspace(16, 2, units) / design.response_ticks)
        target = np.abs(design.objective.target_range_rad).max(axis=1)
        self._target_rad = np.where(target > 0, target, design.limits.angle_rad)
        self._output_nm = OUTPUT_GAIN * np.array(design.limits.torque_nm)
        # A unit of C then adds about as much torque as one of Qr, which keeps the search round.
        unit_nm = self._target_rad.max() * np.sqrt(design.objective.ticks) / 4
        self._output_unit = min(1.0, float(unit_nm / self._output_nm.max()))
        # With C zero it starts as the base controller, but each unit already hears its inputs.
        heard = np.tile(np.linspace(0.5, 0.15, units)[:, None] / sensors, sensors)
        own = [np.zeros((motors + units) * units), heard.ravel(), heard.ravel()]
        self._linear_count = int(np.count_nonzero(~self._youla.is_feedback))
        self.initial = np.concatenate([np.zeros(self._linear_count), *own])
        reach = REACH / self._output_unit
        self.reach = np.r_[np.full(self._linear_count, np.inf), np.full(motors * units, reach)]
        self.spread = np.full(self.initial.size - self.reach.size, SPREAD)

    def controller(self, parameters: Array) -> NetworkController:
        if np.shape(parameters) != self.initial.shape or not np.isfinite(parameters).all():
            raise InputError(f"expected {self.initial.size} finite parameters")
        weights = self._youla.initial.copy()
        weights[~self._youla.is_feedback] = parameters[: self._linear_count]
        network = self._network(parameters[self._linear_count :])
        return NetworkController(self._youla.controller(weights), self._shaper, network)

    def certify(self, parameters: Array) -> Certificate:
        if not np.isfinite(parameters).all():
            return Certificate(np.inf, np.inf)
        q_gain = self._network(parameters[self._linear_count :]).gain()
        radius = self._youla.certify(self._youla.initial).nominal_radius
        return Certificate(radius, small_gain(self.design.envelope, self._shaper, q_gain))

    def project(self, parameters: Array) -> Array:
        """Every value is certified."""
        return parameters

    def sensitivity(self) -> tuple[Array, Array]:
        """Of Qr's weights and of C. While C is zero the rest do nothing, so they have `spread`."""
        model, objective = self.design.model, self.design.objective
        convolution, start = (
            Convolution(objective.ticks),
            self._network(self.initial[self._linear_count :]),
        )
        drive = start.from_reference @ np.abs(objective.target_range_rad).max(axis=1)
        risen = 1 - (1 - self._rates[:, None]) ** np.arange(1, objective.ticks + 1)
        units = convolution.of((drive / (1 + abs(drive)))[:, None] * risen)
        moved = self.design.base.around(model).response(convolution.z)[:, : -model.outputs]
        moved = moved[:, :, : model.inputs] * self._output_nm * self._output_unit
        signals = convolution.to_time(np.einsum("uf,fsm->musf", units, moved))
        own = signals.reshape(-1, *signals.shape[2:]).swapaxes(1, 2)
        linear = np.concatenate(self._youla.sensitivity(), axis=2)[~self._youla.is_feedback]
        angle, torque = np.split(np.concatenate([linear, own]), [model.outputs], axis=2)
        return angle, torque

    def _network(self, parameters: Array) -> Network:
        ends = np.cumsum([rows * columns for rows, columns in self._shapes])
        c, a, b, r = map(np.reshape, np.split(parameters, ends[:-1]), self._shapes)
        c = self._output_nm[:, None] * _in_unit_ball(self._output_unit * c)
        a = CONTRACTION * _in_unit_ball(a)
        most_b = CERTIFIED_GAIN * (1 - _norm(a)) / max(_norm(c), 0.02 * self._output_nm.max())
        b, r = most_b * _in_unit_ball(b), REFERENCE_GAIN / self._target_rad * _in_unit_ball(r)
        return Network(self._rates, a, b, r, c)


def _norm(matrix: Array) -> float:
    return float(np.linalg.norm(matrix, 2)) if np.isfinite(matrix).all() else np.inf


def _in_unit_ball(matrix: Array) -> Array:
    """M / sqrt(1 + |M|^2), which does not overflow for any finite M."""
    largest = max(1.0, float(np.abs(matrix).max()))
    return np.asarray(matrix / largest / np.hypot(1 / largest, _norm(matrix / largest)))


@entry
def _step(
    front: Front,
    network: Network,
    state: Array,
    reference: Array,
    angle: Array,
    applied: Array,
    requested: Array,
) -> None:
    shaped_step(front, reference, angle, applied, requested)
    units, drives, shaped = state[0], state[1], front.lagged[-1]
    for unit in range(len(units)):
        drive = 0.0
        for other in range(len(units)):
            drive += network.recurrent[unit, other] * units[other]
        for sensor in range(len(angle)):
            drive += network.from_innovation[unit, sensor] * shaped[sensor]
            drive += network.from_reference[unit, sensor] * reference[sensor]
        drives[unit] = drive / (1.0 + abs(drive))
    for unit in range(len(units)):
        units[unit] += network.rates[unit] * (drives[unit] - units[unit])
        for motor in range(len(requested)):
            requested[motor] += network.to_torque[motor, unit] * units[unit]
