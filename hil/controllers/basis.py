"""Orthonormal bases for Q: cascades of lossless all-pass sections (Takenaka-Malmquist).

They span the same filters as the paper's Eq. 1 on the same poles, but have condition number 1
where polynomials lose stability to rounding, and they step in O(n).
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hil.lti.system import StateSpace
from hil_safety.arrays import Array, Complex
from hil_safety.faults import InputError

PAPER_POLES_RAD_PER_S = (
    *-np.logspace(-0.5, 0.5, 15),
    -0.5 + 0.1j,
    -1.1 + 0.05j,
    -1.1 + 0.5j,
    -2.3 + 1j,
)


@dataclass(frozen=True, eq=False)
class Basis:
    """Its terms are the input itself, then one state for each pole."""

    rotations: Array  # a cosine and a sine for each state
    period_s: float

    @classmethod
    def of(cls, poles_rad_per_s: Iterable[complex], period_s: float) -> "Basis":
        """From stable continuous poles. A complex one stands for its conjugate too."""
        poles = [complex(pole) * period_s for pole in poles_rad_per_s]
        if not all(pole.real < -1e-7 and abs(pole.imag) < np.pi for pole in poles):
            raise InputError("a pole of Q must decay, and ring below half the sampling rate")
        real = [pole for pole in poles if not pole.imag]
        pairs = [(pole, pole.conjugate()) for pole in poles if pole.imag]
        cosines = []
        for first, second in np.exp([*pairs, *zip(real[::2], real[1::2], strict=False)]):
            product = (first * second).real
            cosines += [(first + second).real / (1 + product), -product]
        cosine = np.array(cosines + [np.exp(real[-1].real) for _ in range(len(real) % 2)])
        return cls(np.column_stack([cosine, np.sqrt((1 - cosine) * (1 + cosine))]), period_s)

    @property
    def terms(self) -> int:
        return len(self.rotations) + 1

    @functools.cached_property
    def plant(self) -> StateSpace:
        """From the input to every term."""
        states = len(self.rotations)
        term = np.eye(states + 1)  # each is a row over [input, states]
        rows, passing = np.zeros((states, states + 1)), term[0]
        for outer in range(1, states + 1, 2):
            held = term[outer]
            if outer < states:
                (cosine, sine), inner = self.rotations[outer - 1], term[outer + 1]
                rows[outer - 1], held = cosine * held + sine * inner, sine * held - cosine * inner
                outer += 1
            cosine, sine = self.rotations[outer - 1]
            rows[outer - 1], passing = (
                cosine * held + sine * passing,
                sine * held - cosine * passing,
            )
        return StateSpace(rows[:, 1:], rows[:, :1], term[:, 1:], term[:, :1], self.period_s)

    @functools.cached_property
    def steady(self) -> Array:
        """Where each term ends after a unit step."""
        return self.plant.steady_gain()[:, 0]

    @property
    def ramp(self) -> Array:
        """The least weights with unit gain. They turn a step into a ramp as long as the basis."""
        return np.asarray(self.steady / (self.steady @ self.steady))

    @property
    def transients(self) -> Array:
        """Rows of weights with no steady gain: x' - x. Their step responses are orthonormal."""
        return np.hstack([self.plant.b, self.plant.a - np.eye(self.terms - 1)])

    def response(self, z: Complex) -> Complex:
        """Each term's transfer function, with shape (len(z), terms)."""
        return self.plant.response(z)[:, :, 0]


def laguerre(pole_rad_per_s: complex, terms: int, period_s: float) -> Basis:
    """One repeated pole; with a complex one, this is the Kautz basis."""
    repeats = (terms + 1) // 2 if pole_rad_per_s.imag else terms
    return Basis.of([pole_rad_per_s] * repeats, period_s)


def comb(duration_s: float, terms: int, period_s: float) -> Basis:
    """Kautz poles evenly spaced in frequency, which resolve every part of an episode alike."""
    spacing = 2 * np.pi / (1.2 * duration_s)
    return Basis.of(spacing * (-1 + 1j * (np.arange((terms + 1) // 2) + 0.5)), period_s)
