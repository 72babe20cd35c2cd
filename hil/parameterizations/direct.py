"""The paper's II-A: command = K (r - y), with K's poles fixed and its numerator learned.

Off the paper's ideal tasks a lag of the applied torque is added, as in a PI controller with
automatic reset. That is integral action for any numerator, and it cannot wind up.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.linalg

from hil.controllers import basis as bases
from hil.controllers.basis import Basis
from hil.controllers.cascade import wire
from hil.design.design import Design
from hil.lti.frequency import GRID, around
from hil.parameterizations.weighted import Weighted
from hil.parameterizations.youla import choose_basis
from hil.runtime.rehearsal import Rehearsal
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.linear import system

FASTER_TERMS = 16
FASTER_POLES = (4, 8, 16, 32, 64)  # in each response time of the damped rig
OTHER_POLES_PRICE = 2.0  # faster poles replace the paper's only if they do this much better
INTEGRAL_RATES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)  # in each episode
LEAK = 0.5  # of the integrator, in each episode, where there is no reset
RESET_RATE = 4.0  # in each response time of the damped rig
DAMPER_SHARES = (1.0, 0.5, 0.25)


def direct(design: Design, rich: bool = False) -> Weighted:
    """Its parameters are a row for each motor: the weights of each error's terms in turn."""
    for start in _starts(design):
        if start.may_run(start.initial):
            return start
    raise InputError(
        f"{design.task.name}: no K(s) on these poles is certified to start from; "
        "give others in [controller], or use the parameterization youla"
    )


def _starts(design: Design) -> Iterator[Weighted]:
    """K = 0, as in the paper. A rig or an unstable model starts from a damper, the best first."""
    model, table = design.model, design.task.controller
    families = [_Family(design, choose_basis(design, rich=False, paper_form=True))]
    nothing = families[0].starting(np.zeros(families[0].shape))
    if design.is_ideal and model.radius < 1 - 1e-9:
        yield nothing
    for pole in FASTER_POLES if table.basis == "auto" else ():
        rate = min(pole / design.response_ticks, 1.0) / model.period_s
        basis = bases.laguerre(-rate, table.terms or FASTER_TERMS, model.period_s)
        families.append(_Family(design, basis))
    rehearsal = Rehearsal(design)
    ranked: list[tuple[float, Weighted]] = []
    for family in families:
        fits, price = family.fitted(), 1 if family is families[0] else OTHER_POLES_PRICE
        costs = price * rehearsal.costs(family.wiring, family.weights(fits.reshape(len(fits), -1)))
        ranked += zip(costs.tolist(), map(family.starting, fits), strict=True)
    yield from (start for _, start in sorted(ranked, key=lambda pair: pair[0]))
    yield nothing


class _Family:
    """The controllers on one basis."""

    def __init__(self, design: Design, basis: Basis) -> None:
        self._design, self._basis, regulated = design, basis, design.task.regulated
        self._resets = not design.is_ideal and design.base.is_offset_free
        is_all_held = not self._resets or len(design.rests.held) == len(regulated)
        held = np.eye(len(regulated)) if is_all_held else scipy.linalg.orth(design.rests.held.T).T
        # What is not held is heard only as it changes, or it would shift what is.
        others = scipy.linalg.null_space(held @ regulated).T
        self._heard = np.vstack([held @ regulated, others])
        mixes = np.hstack([np.pad(held, ((0, len(others)), (0, 0))), -self._heard])
        self._spans = scipy.linalg.block_diag(
            *[np.eye(basis.terms)] * len(held), *[basis.transients] * len(others)
        )
        (sensors, motors), loop = design.task.shape, design.damper.around(design.model)
        self.shape = motors, len(self._spans)
        stiffness = np.linalg.pinv(held @ regulated @ loop["angle", "load"].steady_gain())
        self._stiffness = stiffness @ held @ regulated
        self._reset = scipy.linalg.orth(stiffness) if self._resets else np.zeros((motors, 0))
        self._rate, count = RESET_RATE / design.response_ticks, self._reset.shape[1]
        lag = (1 - self._rate) * np.eye(count), self._rate * self._reset.T
        observer = system(*lag, np.zeros((sensors, count)), np.zeros((sensors, motors)))
        self.wiring = wire(observer, [(mix, basis) for mix in mixes], self._resets)

    def weights(self, parameters: Array) -> Array:
        leading = parameters.shape[:-1]
        reset = np.broadcast_to(self._reset, (*leading, *self._reset.shape))
        return np.concatenate([reset, parameters.reshape(*leading, *self.shape) @ self._spans], -1)

    def starting(self, initial: Array) -> Weighted:
        limits, terms = self._design.limits, self._basis.terms
        sizes = (np.abs(self._heard) @ limits.angle_rad).repeat(terms)
        reach = np.outer(limits.torque_nm, 1 / sizes[np.abs(self._spans).argmax(axis=1)])
        return Weighted(self._design, self.wiring, self.weights, initial.ravel(), reach.ravel())

    def fitted(self) -> Array:
        """The parameters nearest to the damper with integral action, in several strengths."""
        design, motors = self._design, self.shape[0]
        loop = design.damper.around(design.model)
        frequencies = np.sort(np.r_[GRID[1:], around(loop.poles)])
        z, root = np.exp(1j * frequencies), np.sqrt(np.gradient(frequencies))[:, None, None]
        # After a push the damper answers this angle with this command, and so should -K.
        angle, command = (root * loop[name, "load"].response(z) for name in ("angle", "command"))
        leak, lag = (0.0 if self._resets else LEAK), self._rate / (z - 1 + self._rate)
        integral = (
            -self._stiffness @ angle / (design.objective.ticks * (z - 1) + leak)[:, None, None]
        )
        unreset = np.eye(motors) - lag[:, None, None] * (self._reset @ self._reset.T)
        wanted = np.concatenate([unreset @ command, unreset @ integral], axis=1).swapaxes(1, 2)
        terms = np.einsum("fsp,ft->fpst", -self._heard @ angle, self._basis.response(z))
        sides = terms.reshape(len(z) * motors, -1) @ self._spans.T, wanted.reshape(-1, 2 * motors)
        left, right = (np.vstack([side.real, side.imag]) for side in sides)
        damper, integrator = np.vsplit(np.linalg.lstsq(left, right, rcond=1e-6)[0].T, 2)
        strengths = itertools.product(DAMPER_SHARES, INTEGRAL_RATES[self._resets :])
        return np.array([share * damper + rate * integrator for share, rate in strengths])
