"""The Youla parameterization: command = base controller + Qr r - Qe e, with Qr and Qe stable.

Qr cannot affect stability. The paper's form is the special case with no base controller and
Qr = Qe, which has no margin on a lightly damped rig and so is kept to ideal simulations.
"""

import functools

import numpy as np

from hil.controllers import basis as bases
from hil.controllers.basis import Basis
from hil.controllers.linear import LinearController, wire
from hil.design.certificate import Certificate
from hil.design.damper import Lqg
from hil.design.design import Design
from hil.design.guard import observer_system
from hil.lti.convolution import Convolution
from hil.lti.frequency import GRID, around, gain
from hil.lti.system import Complex
from hil_safety.faults import InputError
from hil_safety.lanes import Array

CERTIFIED_GAIN = 0.9  # learners keep the small-gain bound at or under this
FEEDBACK_TERMS = 8
MOST_DEFAULT_WEIGHTS = 400  # of Qr, which has a set of terms for each pair of motor and reference
PAPER_DURATION_S = 1.75


class Youla:
    """Its parameters are a row for each motor: Qr's weights on each reference, then Qe's."""

    def __init__(self, design: Design, rich: bool = False, paper_form: bool | None = None) -> None:
        """`rich` asks for a basis as fine as the task can use, which only a model can search."""
        model, self.design = design.model, design
        if paper_form is None:
            paper_form = design.is_ideal and not rich and model.radius < 1 - 1e-9
        if paper_form and (design.homes or not model.radius < 1):
            raise InputError(
                "the paper's bare form has no stability margin, so it runs only in simulation, "
                'on a stable model with reset = "instant"; use the parameterization youla'
            )
        self.paper_form = paper_form
        self.base = Lqg.bare(model) if paper_form else design.base
        self.basis = choose_basis(design, rich, paper_form)
        reference, error = np.vsplit(np.eye(2 * model.outputs), 2)
        if paper_form:
            self.feedback_basis = self.basis
            self.chains = [(mix, self.basis) for mix in reference - error]
        else:
            pole = -4 / (design.response_ticks * model.period_s)
            terms = min(FEEDBACK_TERMS, _affordable_terms(design) // 2)
            self.feedback_basis = bases.laguerre(pole, terms, model.period_s)
            moving = design.objective.target_range_rad.any(axis=1)
            self.chains = [(mix, self.basis) for mix in reference[moving]]
            self.chains += [(mix, self.feedback_basis) for mix in -error]
        observer = observer_system(model, self.base.correction)
        self.wiring = wire(observer, self.chains, not paper_form)
        self.shape = (model.inputs, len(self.wiring.rotations))
        self.initial = np.zeros(self.shape).ravel()
        feedback = np.zeros(self.shape, dtype=bool)
        feedback[:, -model.outputs * self.feedback_basis.terms :] = True
        self.is_feedback = feedback.ravel()
        self.is_free = np.ones(self.initial.size, dtype=bool)  # the rest are held at zero

    def controller(self, parameters: Array) -> LinearController:
        if np.shape(parameters) != self.initial.shape:
            raise InputError(f"expected {self.initial.size} parameters, not {np.shape(parameters)}")
        weights = np.array(parameters, dtype=float).reshape(self.shape)
        if not self.paper_form:
            weights = np.hstack([self.base.gain, weights])
        return LinearController(self.wiring, weights, self.design.model.period_s)

    def certify(self, parameters: Array) -> Certificate:
        if not np.isfinite(parameters).all():
            return Certificate(np.inf, np.inf)
        if self.paper_form and not self.design.is_ideal:
            return self.design.envelope.certify(self.controller(parameters).plant())
        return Certificate(self._nominal_radius, self.small_gain(parameters))

    def project(self, parameters: Array) -> Array:
        """Shrink Qe, if need be, until it is certified."""
        excess = self.small_gain(parameters) / CERTIFIED_GAIN
        return (
            np.where(self.is_feedback, parameters / excess, parameters)
            if excess > 1
            else parameters
        )

    def small_gain(self, parameters: Array) -> float:
        if self.design.is_ideal or self.paper_form:
            return 0.0
        return float(gain(self.weighted_feedback(parameters)).max())

    def weighted_feedback(self, parameters: Array) -> Complex:
        """Qe times the envelope, with shape (frequencies, motors, sensors)."""
        weights = parameters[self.is_feedback].reshape(self.shape[0], -1, self.feedback_basis.terms)
        return np.asarray(np.tensordot(self.weighted_terms, weights, (1, 2)))

    @functools.cached_property
    def weighted_terms(self) -> Complex:
        frequencies = np.r_[GRID, around(self.feedback_basis.plant.poles)]
        terms = self.feedback_basis.response(np.exp(1j * frequencies))
        return terms * self.design.envelope.at(frequencies)[:, None]

    def sensitivity(self) -> tuple[Array, Array]:
        """How each parameter moves angle and torque on the model: (parameters, ticks, axes).

        The model has no innovation, so Qe is judged on one that is a tenth of the target.
        """
        objective, model = self.design.objective, self.design.model
        convolution = Convolution(objective.ticks)
        target = np.abs(objective.target_range_rad).max(axis=1)
        surprise = 0.1 * target.max() * np.ones(model.outputs) * (not self.paper_form)
        given = np.r_[target, surprise]
        terms = np.hstack(
            [mix @ given * basis.response(convolution.z) for mix, basis in self.chains]
        )
        moved = self.base.around(model).response(convolution.z)[:, : -model.outputs, : model.inputs]
        columns = np.einsum("f,ft,fsm->mtsf", convolution.step, terms, moved)
        signals = convolution.to_time(columns.reshape(self.initial.size, -1, len(convolution.z)))
        angle, torque = np.split(signals.swapaxes(1, 2), [model.outputs], axis=2)
        return angle, torque

    @functools.cached_property
    def _nominal_radius(self) -> float:
        """On the model, the loop's poles are the base loop's and Q's, whatever the weights."""
        loop = self.base.around(self.design.model)
        return max(loop.radius, *(_radius(basis) for basis in (self.basis, self.feedback_basis)))


def paper_youla(design: Design, rich: bool = False) -> Youla:
    return Youla(design, rich, paper_form=True)


def _radius(basis: Basis) -> float:
    """Section by section: the eigenvalues of a whole cascade are ill-conditioned."""
    a = basis.plant.a
    blocks = (a[i : i + 2, i : i + 2] for i in range(0, len(a), 2))
    return max((float(np.abs(np.linalg.eigvals(block)).max()) for block in blocks), default=0.0)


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
        return bases.laguerre(-max(terms, 16) / duration_s, terms, period_s)
    return bases.comb(duration_s, terms, period_s)


def _affordable_terms(design: Design) -> int:
    return MOST_DEFAULT_WEIGHTS // (design.model.inputs * design.model.outputs)


def _useful_terms(design: Design) -> int:
    """Enough to shape each swing of the rig that fits in an episode."""
    return int(np.clip(12 * design.objective.ticks / design.response_ticks, 24, 96)) // 2 * 2
