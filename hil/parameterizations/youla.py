"""The Youla parameterization: command = base controller + Qr r - Qe e, with Qr and Qe stable.

Qr cannot affect stability. It ramps to the torque that holds the reference, and its parameters add
only a transient. The paper's form has no base controller and Qr = Qe. It neither holds nor has any
margin on a lightly damped rig, and so is kept to ideal simulations.
"""

import functools

import numpy as np
import scipy.linalg

from hil.controllers import basis as bases
from hil.controllers.basis import Basis
from hil.controllers.cascade import wire
from hil.controllers.law import ControlLaw
from hil.design.design import Design
from hil.design.lqg import Lqg
from hil.lti.convolution import Convolution
from hil.lti.frequency import GRID, gain
from hil.parameterizations.protocol import Sensitivity
from hil_safety.arrays import Array, Complex
from hil_safety.faults import InputError

CERTIFIED_GAIN = 0.9  # learners keep the small-gain bound at or under this
FEEDBACK_TERMS = 10  # about three for each decade that they span
SEEN_DECAYS = 6  # time constants of Qe in an episode, at the least: a slower tail would go unseen
MOST_DEFAULT_WEIGHTS = 400  # of Qr, which has a set of terms for each pair of motor and reference
PAPER_DURATION_S = 1.75
# How long a step's transient can last, in episodes. Only a model can see to what comes after one.
RICH_SPAN, PLAIN_SPAN = 1.0, 0.5


class Youla:
    """Its parameters are a row for each motor: Qr's on each reference that moves, then Qe's."""

    def __init__(self, design: Design, rich: bool = False, paper_form: bool | None = None) -> None:
        """`rich` asks for a basis as fine as the task can use, which only a model can search."""
        model, task, self.design = design.model, design.task, design
        if paper_form is None:
            paper_form = (
                design.is_ideal and not rich and model.radius < 1 - 1e-9 and bool(task.sees.all())
            )
        if paper_form and (design.homes or not model.radius < 1):
            raise InputError(
                "the paper's bare form has no stability margin, so it runs only in simulation, "
                'on a stable model with reset = "instant"; use the parameterization youla'
            )
        self.paper_form = paper_form
        self.base = Lqg.bare(model) if paper_form else design.base
        self.is_offset_free = not paper_form and design.base.is_offset_free
        self.basis = self.feedback_basis = choose_basis(design, rich, paper_form)
        references = len(task.regulated)
        reference, error = np.vsplit(np.eye(references + model.outputs), [references])
        # Each chain's weights are its `fixed` ones, plus its parameters times its `spans`.
        if paper_form:
            self._chains = [(mix, self.basis) for mix in reference - task.regulated @ error]
            fixed, spans = [], []
        else:
            self.feedback_basis, direct = _feedback_basis(design), Basis.of([], model.period_s)
            shapers = [self.basis if moves else direct for moves in design.objective.furthest_rad]
            self._chains = [*zip(reference, shapers, strict=True)]
            self._chains += [(mix, self.feedback_basis) for mix in -error]
            holding = zip(design.base.feedforward.T, shapers, strict=True)
            fixed = [np.outer(torque_nm, basis.ramp) for torque_nm, basis in holding]
            spans = [basis.transients for basis in shapers]
        for _, basis in self._chains[len(spans) :]:
            fixed.append(np.zeros((model.inputs, basis.terms)))
            spans.append(np.eye(basis.terms))
        self.wiring = wire(self.base.observer, self._chains, not paper_form)
        self._spans, self._fixed = scipy.linalg.block_diag(*spans), np.hstack(fixed)
        self.shape = (model.inputs, len(self._spans))
        self.initial = np.zeros(self.shape).ravel()
        # What each of a motor's parameters hears, as a row over [reference, innovation].
        self.mixes = self.wiring.mixes.repeat([len(span) for span in spans], axis=0)
        self.is_feedback = np.tile(self.mixes[:, references:].any(axis=1), model.inputs)
        self.is_free = ~(~np.hstack([task.hears, task.sees]) @ (self.mixes != 0).T).ravel()

    def controller(self, parameters: Array) -> ControlLaw:
        weights = self._fixed + self._free(parameters).reshape(self.shape) @ self._spans
        if not self.paper_form:
            weights = np.hstack([self.base.gain, weights])
        return ControlLaw(self.wiring, weights, self.design.model.period_s)

    def project(self, parameters: Array, switched: bool = False) -> Array:
        """Shrink Qe, if need be, until it is certified."""
        parameters = self._free(parameters)
        excess = max(1.0, self.small_gain(parameters, switched) / CERTIFIED_GAIN)
        return np.where(self.is_feedback, parameters / excess, parameters)

    def small_gain(self, parameters: Array, switched: bool = False) -> float:
        """A Q that is `switched` with others has its peak set against the envelope's."""
        if self.design.task.uncertainty is None or self.paper_form:
            return 0.0
        bound = self.design.envelope.at(GRID)
        return float((gain(self.feedback(parameters)) * (bound.max() if switched else bound)).max())

    def feedback(self, parameters: Array) -> Complex:
        """Qe on `GRID`, with shape (frequencies, motors, sensors)."""
        weights = parameters[self.is_feedback].reshape(self.shape[0], -1, self.feedback_basis.terms)
        return np.asarray(np.tensordot(self.feedback_terms, weights, (1, 2)))

    @functools.cached_property
    def feedback_terms(self) -> Complex:
        return self.feedback_basis.response(np.exp(1j * GRID))

    def filters(self, z: Complex) -> tuple[Complex, Complex]:
        """Q's fixed part, as (motors, [reference, innovation], z), and each parameter's filter."""
        responses = {basis: basis.response(z).T for basis in {basis for _, basis in self._chains}}
        terms = np.concatenate([responses[basis] for _, basis in self._chains])
        mixes = self.wiring.mixes.repeat(np.diff(self.wiring.starts), axis=0)
        return np.tensordot(self._fixed[:, :, None] * mixes, terms, (1, 0)), self._spans @ terms

    def late_torque(self, ticks: int) -> tuple[Array, Array]:
        """M and c: after this many ticks of a step, Qr's transient has the energy |M p + c|^2 left.

        p is the parameters of one motor and reference, and c is for a unit of holding torque.
        """
        a = self.basis.plant.a
        later = np.linalg.matrix_power(a, ticks).T
        return later, later @ np.linalg.solve(a.T - np.eye(len(a)), self.basis.ramp[1:])

    def sensitivity(self) -> Sensitivity:
        """The model has no innovation, so Qe is judged on one that is a tenth of the target."""
        objective, model = self.design.objective, self.design.model
        convolution, target = Convolution(objective.ticks), objective.furthest_rad
        surprise = 0.1 * target.max() * np.ones(model.outputs) * (not self.paper_form)
        terms = (self.mixes @ np.r_[target, surprise])[:, None] * self.filters(convolution.z)[1]
        return Sensitivity(
            *self.effects(terms * convolution.step, convolution), is_free=self.is_free
        )

    def effects(self, added: Complex, convolution: Convolution) -> tuple[Array, Array]:
        """On the model's regulated outputs and torque, of each of these spectra at each motor."""
        loop = self.base.around(self.design.model).responses(convolution.z)
        moved = self.design.task.regulated @ loop["angle", "added"], loop["command", "added"]
        spectra = (np.einsum("tf,fsm->mtsf", added, each) for each in moved)
        signals = (convolution.to_time(each.reshape(-1, *each.shape[2:])) for each in spectra)
        return next(signals).swapaxes(1, 2), next(signals).swapaxes(1, 2)

    def _free(self, parameters: Array) -> Array:
        if np.shape(parameters) != self.initial.shape:
            raise InputError(f"expected {self.initial.size} parameters, not {np.shape(parameters)}")
        return np.where(self.is_free, parameters, 0.0)


def paper_youla(design: Design, rich: bool = False) -> Youla:
    return Youla(design, rich, paper_form=True)


def _feedback_basis(design: Design) -> Basis:
    """Real poles by equal ratios, from the damped rig's own pace up to what its delay allows."""
    slowest = max(2 / design.response_ticks, SEEN_DECAYS / design.objective.ticks)
    fastest = max(1 / (2 + design.rigs.uncertainty.delay_ticks), 2 * slowest)
    terms = min(FEEDBACK_TERMS, _affordable_terms(design) // 2)
    period_s = design.model.period_s
    return Basis.of(-np.geomspace(slowest, fastest, terms) / period_s, period_s)


def choose_basis(design: Design, rich: bool, paper_form: bool) -> Basis:
    table, period_s, ticks = design.task.controller, design.model.period_s, design.objective.ticks
    duration_s, poles = ticks * period_s, [complex(*pole) for pole in table.poles_rad_per_s]
    if table.basis == "poles":
        return Basis.of(poles, period_s)
    if table.basis == "paper":
        return Basis.of(bases.PAPER_POLES_RAD_PER_S, period_s)
    if table.basis == "auto" and paper_form and not table.terms:
        octaves = round(np.log2(PAPER_DURATION_S / duration_s))
        return Basis.of(np.multiply(bases.PAPER_POLES_RAD_PER_S, 2.0**octaves), period_s)
    wanted = _useful_terms(design) if rich else 16
    terms = table.terms or min(wanted, ticks // 4, _affordable_terms(design))
    if poles:
        return bases.laguerre(poles[0], terms, period_s)
    if table.basis == "laguerre" or (table.basis == "auto" and design.objective.prices.tracking):
        span_s = duration_s * (2.0 if paper_form else RICH_SPAN if rich else PLAIN_SPAN)
        # Each Laguerre term reaches 2 / pole further in time.
        return bases.laguerre(-2 * max(terms, min(16, ticks // 4)) / span_s, terms, period_s)
    return bases.comb(duration_s, terms, period_s)


def _affordable_terms(design: Design) -> int:
    return MOST_DEFAULT_WEIGHTS // (design.model.inputs * design.model.outputs)


def _useful_terms(design: Design) -> int:
    """Enough to shape each response time of the rig that fits in an episode."""
    return int(np.clip(12 * design.objective.ticks / design.response_ticks, 24, 96)) // 2 * 2
