"""The paper's state gains (II-B) and LQR weights (II-C), each with a fixed Kalman filter.

    command = U r + F (x' - X r)

X r and U r are the state and the torque that hold the model at the reference, and x' is the
filter's estimate, which off the paper's ideal tasks includes a load.
 Both start from one LQR controller, the baseline of the study.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hil.controllers.basis import Basis
from hil.controllers.cascade import wire
from hil.controllers.law import ControlLaw
from hil.design.base import filters
from hil.design.certify import certify
from hil.design.design import Design
from hil.design.lqg import estimator, gains
from hil.design.steady import Base, Disturbances
from hil.lti.riccati import gramian, lqr_gains
from hil.parameterizations.weighted import Weighted
from hil.runtime.rehearsal import Rehearsal
from hil_safety.arrays import Array, column
from hil_safety.faults import InputError

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.25)  # where 1 is full torque at the angle limit
FILTER_STRENGTHS = (10.0, 100.0)  # to try beside the base controller's own filter
RAMPS = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)  # how long the reference takes, in episodes
RAMP_TERMS = 4
WEIGHT_FLOOR = 1e-5  # each state's share of the weight, at the least
LARGEST_LOG = 8.0  # of the factor by which learning may change a weight
MOST_WEIGHTED_STATES = 40  # which make 820 parameters


class Servo:
    """A filter, and the way to the rest at the reference, which are the same whatever the gain."""

    def __init__(self, design: Design, filtering: Base, ramp_ticks: float) -> None:
        self._rests, self._disturbances = design.rests, filtering.disturbances
        period_s, (references, sensors) = design.model.period_s, design.task.regulated.shape
        poles = [-2 * RAMP_TERMS / (ramp_ticks * period_s)] * RAMP_TERMS if ramp_ticks else []
        self._shaper = Basis.of(poles, period_s)
        chains = [(mix, self._shaper) for mix in np.eye(references, references + sensors)]
        self.wiring = wire(filtering.observer, chains, True)

    def weights(self, gain: Array) -> Array:
        whole, feedforward = self._rests.gains(gain, self._disturbances)
        return np.concatenate([whole, np.kron(feedforward, self._shaper.ramp)], axis=-1)

    def first_command(self, gain: Array) -> Array:
        """For a unit step of each reference."""
        return np.asarray(self._rests.gains(gain, self._disturbances)[1] * self._shaper.ramp[0])


class Baseline(NamedTuple):
    servo: Servo
    state_weight: Array
    input_weight: Array
    gain: Array


@functools.lru_cache(maxsize=1)
def baseline(design: Design) -> Baseline:
    """It ramps to the reference only if the guard would otherwise abort on some likely rig."""
    rehearsal, found, filterings = Rehearsal(design), [], list(_filterings(design))
    for share in RAMPS[:1] if design.is_ideal else RAMPS:
        servos = [Servo(design, each, share * design.objective.ticks) for each in filterings]
        found.append(_best_lqr(design, rehearsal, servos))
        if found[-1][0] < Rehearsal.SOME_ABORTED:
            break
    return min(found, key=lambda pair: pair[0])[1]


def _filterings(design: Design) -> Iterator[Base]:
    """The paper's filters on its ideal tasks; on any other, ones that estimate a load too."""
    rests, model, limits = design.rests, design.model, design.limits
    if design.is_ideal or not design.base.is_offset_free:
        constant, first = Disturbances.none(model), design.damper
        others = gains(estimator, model, limits, FILTER_STRENGTHS)
    else:
        constant, first = rests.disturbances, design.base
        others = filters(rests, limits, FILTER_STRENGTHS, design.response_ticks)
    for correction in (first.correction, *others):
        yield rests.base(design.damper.gain, correction, constant)


def _best_lqr(design: Design, rehearsal: Rehearsal, servos: list[Servo]) -> tuple[float, Baseline]:
    """Of a grid of LQR weights and filters, the certified one that costs least in rehearsal."""
    model, limits = design.model, design.limits
    torque_weight = np.diag(np.array(limits.torque_nm) ** -2.0)
    state_weights = np.array([s**2 * shape for shape in _weight_shapes(design) for s in STRENGTHS])
    lqrs = lqr_gains(model.a, model.b, state_weights, torque_weight)
    weights = servos[0].weights(lqrs)
    costs = np.array([rehearsal.costs(servo.wiring, weights) for servo in servos])
    # A linear design is meant to work unclamped, and its first answer to a step is its largest.
    kick_nm = np.abs(servos[0].first_command(lqrs)) @ np.abs(design.objective.target_range_rad).max(
        1
    )
    clamps = np.broadcast_to((kick_nm > limits.torque_nm).any(axis=1), costs.shape)
    for place in np.lexsort([costs.ravel(), clamps.ravel()]):
        servo, best = servos[place // len(lqrs)], place % len(lqrs)
        controller = ControlLaw(servo.wiring, weights[best], model.period_s)
        if certify(controller, design).is_certified:
            chosen = Baseline(servo, state_weights[best], torque_weight, lqrs[best])
            return float(costs.flat[place]), chosen
    raise InputError(
        f"{design.task.name}: no LQR controller is certified to start from; "
        "narrow [uncertainty], or use the parameterization youla"
    )


def _weight_shapes(design: Design) -> Iterator[Array]:
    """Weights on the angle, on its speed, and on mixes of the two; each positive definite."""
    model, size = design.model, _state_size(design)
    angle = design.task.regulated @ model.c / column(design.task.regulated_rad)
    # Taken over some ticks, a speed does not stress the fast modes, which are the least certain.
    spans = sorted({1, design.response_ticks // 16, design.response_ticks // 4} - {0})
    shapes = [angle.T @ angle]
    for ticks in spans:
        moved = angle @ (np.linalg.matrix_power(model.a, ticks) - np.eye(model.states))
        speed = moved * design.response_ticks / (4 * ticks)
        shapes += [speed.T @ speed + share * shapes[0] for share in (0.0, 0.3, 3.0)]
    for shape in shapes:
        yield shape + np.diag(WEIGHT_FLOOR * (np.diag(shape) @ size**2 or 1.0) / size**2)


def _state_size(design: Design) -> Array:
    """How far each state goes when full torque pushes the damped model at random."""
    model = design.model
    spread = gramian(model.a + model.b @ design.damper.gain, model.b * design.limits.torque_nm)
    size = np.zeros(model.states) if spread is None else np.sqrt(np.diag(spread).clip(0))
    return np.where(size > 1e-12 * size.max(), size, size.max() or 1.0)


def state_feedback(design: Design, rich: bool = False) -> Weighted:
    """Its parameters are F, a row for each motor, on the model's states scaled to like sizes."""
    (servo, _, _, gain), size = baseline(design), _state_size(design)
    reach = np.linalg.norm(gain * size, axis=1).repeat(len(size))

    def weights(parameters: Array) -> Array:
        return servo.weights(parameters.reshape(*parameters.shape[:-1], *gain.shape) / size)

    return Weighted(design, servo.wiring, weights, (gain * size).ravel(), reach)


def lqr_weights(design: Design, rich: bool = False) -> Weighted:
    """Its parameters are the logarithms of Q and of R, relative to the baseline's."""
    model = design.model
    if model.states > MOST_WEIGHTED_STATES:
        raise InputError(
            f"lqr-weights takes a model of at most {MOST_WEIGHTED_STATES} states, not "
            f"{model.states}; use state-feedback or youla"
        )
    servo, *first_weights, _ = baseline(design)
    roots = [np.asarray(np.linalg.cholesky(weight), float) for weight in first_weights]
    sizes = [len(root) * (len(root) + 1) // 2 for root in roots]

    def weights(parameters: Array) -> Array:
        parts = zip(roots, np.split(parameters, sizes[:1], axis=-1), strict=True)
        state_weight, input_weight = (positive_definite(*part) for part in parts)
        return servo.weights(lqr_gains(model.a, model.b, state_weight, input_weight))

    reach = np.full(sum(sizes), LARGEST_LOG / 2)
    return Weighted(design, servo.wiring, weights, np.zeros(sum(sizes)), reach)


def positive_definite(root: Array, logarithm: Array) -> Array:
    """root exp(S) root', where `logarithm` lists the lower triangle of the symmetric S."""
    lower = np.zeros((*logarithm.shape[:-1], *root.shape))
    lower[..., np.tri(len(root), dtype=bool)] = logarithm
    values, vectors = np.linalg.eigh(lower)
    factor = root @ vectors * np.exp(values.clip(-LARGEST_LOG, LARGEST_LOG) / 2)[..., None, :]
    return np.asarray(factor @ factor.mT)
