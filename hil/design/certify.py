"""`certify`: the one judge of whether a controller may run. It reads only what will run."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.controllers import cascade
from hil.controllers.adapter import AGREEMENT, as_law
from hil.controllers.cascade import Wiring
from hil.controllers.law import ControlLaw, Controller, unpacked
from hil.design.design import Design
from hil.design.envelope import Envelope
from hil.design.lqg import Lqg
from hil.lti.frequency import GRID, around, gain
from hil.lti.interconnect import closed_loop
from hil.lti.system import StateSpace
from hil.tasks import Task
from hil_safety.arrays import Array, Complex, column
from hil_safety.faults import InputError

NO_OFFSET = 1e-4  # well above rounding, and under a count of a common encoder


@dataclasses.dataclass(frozen=True)
class Certificate:
    nominal_radius: float  # of the largest closed-loop pole on the model
    small_gain: float  # the peak of |S| |Q| over frequencies and rigs
    sampled_radius: float | None = None  # of the largest on any sampled rig, if it came to that
    # What is left in the end, on any rig, as a share of the limits. None if it is not known.
    reference_error: float | None = None  # of a reference
    load_error: float | None = None  # of a load, or of an offset of the sensors

    @property
    def is_offset_free(self) -> bool:
        return all(e is not None and e < NO_OFFSET for e in (self.reference_error, self.load_error))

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


class Clearance(NamedTuple):
    """What the runtime takes in place of a bare controller."""

    controller: Controller
    certificate: Certificate | None  # None for a user's object that offers nothing to judge
    is_waived: bool = False

    @property
    def is_certified(self) -> bool:
        return bool(self.certificate and self.certificate.holds)

    def demand(self, simulated: bool) -> None:
        """Raise unless it may run. A waiver counts only in simulation."""
        if self.is_certified or (self.is_waived and simulated):
            return
        if self.certificate:
            raise InputError(f"the controller was not run, as {self.certificate}")
        raise InputError(
            "the controller has no plant() to certify, so it runs only in simulation; give it one "
            "that returns the linear system that its step() computes"
        )


def waive(controller: Controller, certificate: Certificate | None = None) -> Clearance:
    return Clearance(controller, certificate, is_waived=True)


def certify(controller: Controller, design: Design) -> Clearance:
    law = as_law(controller, design.task)
    if design.task.controller.sees:
        _check_pattern(law, design.task)
    if law is None:
        return Clearance(controller, None)
    certificate = _judge(law, design)
    if certificate.nominal_radius < 1:
        reference, load = _steady_errors(law, design)
        certificate = dataclasses.replace(certificate, reference_error=reference, load_error=load)
    return Clearance(controller, certificate)


def _steady_errors(law: ControlLaw, design: Design) -> tuple[float, float]:
    """At rest, any rig is the model with an offset on its sensors. So the model speaks for all."""
    task = design.task
    sizes = np.r_[task.regulated_rad, task.limits.torque_nm, task.limits.angle_rad]
    errors, references = np.zeros(len(sizes)), law.references
    for weights in _members(law):
        loop = closed_loop(design.model, _at_rest(law, weights).linear_part())
        try:
            angle = loop["angle", ("reference", "load", "noise")].steady_gain()
        except np.linalg.LinAlgError:
            return np.inf, np.inf
        error = design.rests.reachable @ (np.eye(references, len(sizes)) - task.regulated @ angle)
        errors = np.maximum(errors, np.abs(error * sizes / column(task.regulated_rad)).max(axis=0))
    if law.network and not law.network.forgetting and law.network.to_torque.any():
        errors[:references] = np.inf
    return float(errors[:references].max()), float(errors[references:].max())


def _members(law: ControlLaw) -> Array:
    """Each set of weights that it may run."""
    return np.array([law.weights, *(law.schedule.members if law.schedule else ())])


def _at_rest(law: ControlLaw, weights: Array) -> ControlLaw:
    """With each chain replaced by its steady gain."""
    wiring, terms = law.wiring, feedback_terms(law.wiring)
    gains, count = weights.shape[1] - len(wiring.rotations), len(wiring.mixes)
    direct = wiring._replace(starts=np.arange(count + 1), rotations=np.zeros((count, 2)))
    summed = np.hstack([weights[:, :gains], weights[:, gains:] @ terms.steady])
    return ControlLaw(direct, summed, law.period_s, law.dense)


def _judge(law: ControlLaw, design: Design) -> Certificate:
    if not np.isfinite(_members(law)).all():
        return Certificate(np.inf, np.inf)
    terms = feedback_terms(law.wiring)
    if not terms.radius < 1:
        return Certificate(terms.radius, np.inf)
    if not law.is_linear or (terms.values.size and not law.dense):
        certificate = _as_youla(law, terms, design)
        if certificate.holds or not law.is_linear:
            return certificate
    return _as_any_system(law.linear_part(feedback_only=True), design)


def _as_youla(law: ControlLaw, terms: "Terms", design: Design) -> Certificate:
    """The small-gain test of its Q, around the base controller that it really has."""
    model, correction = unpacked(law.wiring.observer, law.period_s)
    gains = model.states * law.wiring.feeds_back_state
    state_gain = law.weights[:, :gains] if gains else np.zeros_like(model.b.T)
    envelope = design.envelope_of(Lqg(model, state_gain, correction))
    bound, q_gain = envelope.at(terms.frequencies), gain(terms.q(law.weights))
    if law.schedule:  # each stretch starts from rest, so the largest member bounds the whole
        members = _members(law)
        peak = max(gain(terms.q(member)).max() for member in members)
        q_gain[:] = peak if (members[:, :, :gains] == law.weights[:, :gains]).all() else np.inf
    for part in (part for part in (law.network, law.adaptation) if part):
        if not (law.prefilter and 0 < law.prefilter.rate <= 1) or law.schedule:
            return Certificate(envelope.nominal_radius, np.inf)
        q_gain += part.gain() * np.abs(law.prefilter.response(terms.frequencies))
    is_bounded = not law.dense and np.isfinite([q_gain, bound]).all()
    small_gain = float((q_gain * bound).max()) if is_bounded else np.inf
    return Certificate(max(envelope.nominal_radius, terms.radius), small_gain)


def _as_any_system(controller: StateSpace, design: Design) -> Certificate:
    loop = closed_loop(design.model, controller)
    if not (radius := loop.radius) < 1:
        return Certificate(radius, np.inf)
    if design.task.uncertainty is None:
        return Certificate(radius, 0.0)
    if (small_gain := _equivalent_gain(loop, design.envelope)) < 1:
        return Certificate(radius, small_gain)
    # That bound ignores phase, so it fails sound controllers that are unlike the base.
    return Certificate(radius, small_gain, design.rigs.largest_pole(controller))


def _equivalent_gain(loop: StateSpace, envelope: Envelope) -> float:
    """Any controller has a Q about the base controller, which is v / e."""
    frequencies = np.r_[GRID[1:], around(loop.poles)]
    z = np.exp(1j * frequencies)
    based = envelope.nominal_loop.responses(z)
    beyond = loop["command", "noise"].response(z) - based["command", "noise"]
    q = (
        np.linalg.pinv(based["command", "added"])
        @ beyond
        @ np.linalg.pinv(based["innovation", "noise"])
    )
    return float(np.max(gain(q) * envelope.at(frequencies)))


class Terms(NamedTuple):
    """Those of a wiring that hear the innovation, at frequencies that miss none of their peaks."""

    frequencies: Array
    values: Complex  # (frequencies, terms)
    mixes: Array  # (terms, sensors)
    columns: list[int]  # of their weights
    radius: float  # of the largest pole of any chain, those on the reference too
    steady: Array  # (all terms, chains): where each term ends after a unit step

    def q(self, weights: Array) -> Complex:
        """From the innovation to the added torque: (frequencies, motors, sensors)."""
        return np.tensordot(self.values, weights[:, self.columns, None] * self.mixes, (1, 1))


def feedback_terms(wiring: Wiring) -> Terms:
    return _feedback_terms(_ByValue(wiring))


class _ByValue:
    """A wiring as a cache's key: every candidate of a run has the same."""

    def __init__(self, wiring: Wiring) -> None:
        arrays = wiring.mixes, wiring.starts, wiring.rotations
        sizes = wiring.observer.outputs, cascade.weights_per_motor(wiring)
        self.wiring, self._key = wiring, (*sizes, *(array.tobytes() for array in arrays))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByValue) and self._key == other._key


@functools.lru_cache(maxsize=8)
def _feedback_terms(key: _ByValue) -> Terms:
    sensors, chains = key.wiring.observer.outputs, list(cascade.chains(key.wiring))
    radius = max((_radius(chain) for _, chain, _ in chains), default=0.0)
    heard = [
        (mix[-sensors:], c, at) for mix, c, at in chains if mix[-sensors:].any() and radius < 1
    ]
    frequencies = np.concatenate([GRID, *(around(chain.poles) for _, chain, _ in heard)])
    z = np.exp(1j * frequencies)
    values = np.hstack(
        [np.zeros((len(z), 0), complex), *(c.response(z)[:, :, 0] for _, c, _ in heard)]
    )
    mixes = np.array([mix for mix, chain, _ in heard for _ in range(chain.outputs)])
    columns = [column for *_, span in heard for column in range(span.start, span.stop)]
    ends = [chain.steady_gain() for _, chain, _ in chains if radius < 1]
    steady = scipy.linalg.block_diag(np.zeros((0, 0)), *ends)
    return Terms(frequencies, values, mixes.reshape(-1, sensors), columns, radius, steady)


def _radius(chain: StateSpace) -> float:
    """Section by section: the eigenvalues of a whole cascade are ill-conditioned."""
    if not np.isfinite(chain.a).all():
        return np.inf
    blocks = (chain.a[i : i + 2, i : i + 2] for i in range(0, chain.states, 2))
    return max((float(np.abs(np.linalg.eigvals(block)).max()) for block in blocks), default=0.0)


def _check_pattern(law: ControlLaw | None, task: Task) -> None:
    if not (law and law.is_linear):
        raise InputError(f"{task.name}: controller.sees: only a linear controller can keep to it")
    system = law.plant()
    pulses = np.abs(system.impulse_response(system.states + 2)).max(axis=0)
    by_reference, by_angle = np.hsplit(pulses, [law.references])
    sizes = np.maximum(by_angle, by_reference @ (task.regulated != 0))
    hidden = np.equal(task.controller.sees or 1, 0)
    for motor, sensor in np.argwhere(hidden & (sizes > AGREEMENT * sizes.max(1, keepdims=True))):
        raise InputError(
            f"{task.name}: controller.sees: the controller's motor {motor + 1} uses "
            f"sensor {sensor + 1}"
        )
