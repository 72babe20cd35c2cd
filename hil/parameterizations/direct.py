"""The paper's II-A: command = K (r - y), with K's poles fixed and its numerator learned."""

import itertools
from collections.abc import Iterator

import numpy as np

from hil.controllers import basis as bases
from hil.controllers.basis import Basis
from hil.controllers.linear import wire
from hil.design.design import Design
from hil.lti.frequency import GRID, around
from hil.parameterizations.weighted import Weighted
from hil.parameterizations.youla import choose_basis
from hil.runtime.rehearsal import Rehearsal
from hil_safety.faults import InputError
from hil_safety.lanes import Array
from hil_safety.linear import no_system

FASTER_TERMS = 16
FASTER_POLES = (4, 8, 16, 32, 64)  # in each swing of the damped rig
OTHER_POLES_PRICE = 2.0  # faster poles replace the paper's only if they do this much better
INTEGRAL_RATES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)  # in each episode
LEAK = 0.5  # of the integrator, in each episode
DAMPER_SHARES = (1.0, 0.5, 0.25)


def direct(design: Design, rich: bool = False) -> Weighted:
    """Its parameters are a row for each motor: the weights of each sensor's terms in turn."""
    for form in _starts(design):
        if form.certify(form.initial).holds:
            return form
    raise InputError(
        f"{design.task.name}: no K(s) on these poles is certified to start from; "
        "give others in [controller], or use the parameterization youla"
    )


def _starts(design: Design) -> Iterator[Weighted]:
    """K = 0, as in the paper. A rig or an unstable model starts from a damper, the best first."""
    model, table = design.model, design.task.controller
    own = choose_basis(design, rich=False, paper_form=True)
    nothing = _form(design, own, np.zeros((model.inputs, model.outputs * own.terms)))
    if design.task.uncertainty is None and model.radius < 1 - 1e-9:
        yield nothing
    families = [own]
    for pole in FASTER_POLES if table.basis == "auto" else ():
        rate = min(pole / design.response_ticks, 1.0) / model.period_s
        families.append(bases.laguerre(-rate, table.terms or FASTER_TERMS, model.period_s))
    rehearsal = Rehearsal(design)
    ranked: list[tuple[float, Weighted]] = []
    for basis in families:
        fits = _fitted(design, basis)
        forms = [_form(design, basis, fit) for fit in fits]
        costs = rehearsal.costs(forms[0].wiring, fits) * (1 if basis is own else OTHER_POLES_PRICE)
        ranked += zip(costs.tolist(), forms, strict=True)
    yield from (form for _, form in sorted(ranked, key=lambda pair: pair[0]))
    yield nothing


def _fitted(design: Design, basis: Basis) -> Array:
    """The weights nearest to the base controller with integral action, in several strengths."""
    model, ticks = design.model, design.objective.ticks
    sensors, motors = model.outputs, model.inputs
    loop = design.base.around(model)
    frequencies = np.sort(np.r_[GRID, around(loop.poles)])
    z = np.exp(1j * frequencies)
    pushed = loop.response(z)[:, : sensors + motors, motors : 2 * motors]
    stiffness = np.linalg.pinv(pushed[0, :sensors].real)
    # After a push the damper answers this angle with this command, and so should -K.
    angle, command = np.split(
        pushed * np.sqrt(np.gradient(frequencies))[:, None, None], [sensors], 1
    )
    integral = -stiffness @ angle / (ticks * (z - 1) + LEAK)[:, None, None]
    terms = np.einsum("fsp,ft->fpst", -angle, basis.response(z)).reshape(-1, sensors * basis.terms)
    wanted = np.concatenate([command, integral], axis=1).swapaxes(1, 2).reshape(-1, 2 * motors)
    left, right = (np.vstack([part.real, part.imag]) for part in (terms, wanted))
    damper, integrator = np.vsplit(np.linalg.lstsq(left, right, rcond=1e-6)[0].T, 2)
    strengths = itertools.product(DAMPER_SHARES, INTEGRAL_RATES)
    return np.array([share * damper + rate * integrator for share, rate in strengths])


def _form(design: Design, basis: Basis, initial: Array) -> Weighted:
    sensors, motors = design.model.outputs, design.model.inputs
    reference, angle = np.vsplit(np.eye(2 * sensors), 2)
    wiring = wire(no_system(motors, sensors), [(mix, basis) for mix in reference - angle], False)
    full_gain = np.outer(design.limits.torque_nm, np.reciprocal(design.limits.angle_rad))
    reach = full_gain.repeat(basis.terms, axis=1)

    def weights(parameters: Array) -> Array:
        return parameters.reshape(*parameters.shape[:-1], *initial.shape)

    return Weighted(design, wiring, weights, initial.ravel(), reach.ravel())
