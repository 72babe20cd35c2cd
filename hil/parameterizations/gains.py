"""The paper's two forms with a fixed Kalman filter: state gains (II-B) and LQR weights (II-C).

    command = U r + F (x' - X r)

X r and U r are the state and the torque that hold the model at the reference, and x' is the
filter's estimate. Both forms start from one LQR controller, the baseline of the study.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.controllers.basis import Basis
from hil.controllers.linear import LinearController, wire
from hil.design.damper import estimator, gramian
from hil.design.design import Design
from hil.design.guard import observer_system
from hil.lti.riccati import lqr_gains
from hil.lti.system import StateSpace
from hil.parameterizations.weighted import Weighted
from hil.runtime.rehearsal import Rehearsal
from hil_safety.faults import InputError
from hil_safety.lanes import Array

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.25)  # where 1 is full torque at the angle limit
FILTER_STRENGTHS = (10.0, 100.0)  # to try beside the base controller's own filter
AIMS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7)  # the share of the reference that the model is held at
WEIGHT_FLOOR = 1e-5  # each state's share of the weight, at the least
LARGEST_LOG = 8.0  # of the factor by which learning may change a weight
MOST_WEIGHTED_STATES = 40  # which make 820 parameters


class Servo:
    """A filter and the feedforward, which are the same whatever the gain."""

    def __init__(self, model: StateSpace, correction: Array, aim: float) -> None:
        references = np.eye(model.outputs, 2 * model.outputs)
        chains = [(mix, Basis.of([], model.period_s)) for mix in references]
        self.wiring = wire(observer_system(model, correction), chains, True)
        still = scipy.linalg.null_space(np.hstack([model.a - np.eye(model.states), model.b]))
        # With fewer motors than sensors, this is the rest that is nearest to the reference.
        held = still @ np.linalg.pinv(np.hstack([model.c, model.d]) @ still, rtol=1e-9)
        self._held_state, self._held_nm = np.vsplit(aim * held, [model.states])

    def weights(self, gain: Array) -> Array:
        return np.concatenate([gain, self._held_nm - gain @ self._held_state], axis=-1)


class Baseline(NamedTuple):
    servo: Servo
    state_weight: Array
    input_weight: Array
    gain: Array


@functools.lru_cache(maxsize=1)
def baseline(design: Design) -> Baseline:
    """Aims short of the reference only if the guard would otherwise abort on some likely rig."""
    rehearsal, found = Rehearsal(design), []
    for aim in AIMS if design.task.uncertainty else AIMS[:1]:
        found.append(_best_lqr(design, rehearsal, aim))
        if found[-1][0] < Rehearsal.SOME_ABORTED:
            break
    return min(found, key=lambda pair: pair[0])[1]


def _best_lqr(design: Design, rehearsal: Rehearsal, aim: float) -> tuple[float, Baseline]:
    """Of a grid of LQR weights and filters, the certified one that costs least in rehearsal."""
    model, limits = design.model, design.limits
    servos = [Servo(model, design.base.correction, aim)]
    for strength in FILTER_STRENGTHS:
        with contextlib.suppress(ValueError):  # no Riccati solution at this strength
            servos.append(Servo(model, estimator(model, limits, strength), aim))
    torque_weight = np.diag(np.array(limits.torque_nm) ** -2.0)
    state_weights = np.array([s**2 * shape for shape in _weight_shapes(design) for s in STRENGTHS])
    gains = lqr_gains(model.a, model.b, state_weights, torque_weight)
    weights = servos[0].weights(gains)
    costs = np.array([rehearsal.costs(servo.wiring, weights) for servo in servos])
    # A linear design is meant to work unclamped, and its first answer to a step is its largest.
    kick_nm = np.abs(weights[..., model.states :]) @ np.abs(design.objective.target_range_rad).max(
        1
    )
    clamps = np.broadcast_to((kick_nm > limits.torque_nm).any(axis=1), costs.shape)
    for place in np.lexsort([costs.ravel(), clamps.ravel()]):
        servo, best = servos[place // len(gains)], place % len(gains)
        controller = LinearController(servo.wiring, weights[best], model.period_s)
        if design.envelope.certify(controller.plant()).holds:
            chosen = Baseline(servo, state_weights[best], torque_weight, gains[best])
            return float(costs.flat[place]), chosen
    raise InputError(
        f"{design.task.name}: no LQR controller is certified to start from; "
        "narrow [uncertainty], or use the parameterization youla"
    )


def _weight_shapes(design: Design) -> Iterator[Array]:
    """Weights on the angle, on its speed, and on mixes of the two; each positive definite."""
    model, size = design.model, _state_size(design)
    angle = model.c / np.array(design.limits.angle_rad)[:, None]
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
    spread = gramian(model.a + model.b @ design.base.gain, model.b * design.limits.torque_nm)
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
