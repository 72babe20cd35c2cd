"""The shape of a model: sections of one or two poles in parallel, behind a delay.

Poles are held as s = z - 1. A section is in companion form, so its two poles may meet, as a double
integrator's do, or turn from real to complex. No polynomial of higher degree is ever formed.
"""

import cmath
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from hil.commissioning.identification.spectra import Complex, Real

# A pole (of a pair, the upper one) and how much of it each output sees.
Mode = tuple[complex, Complex]


@dataclass(frozen=True)
class Section:
    denominator: Real  # a0 of s + a0, or a0, a1 of s^2 + a1 s + a0
    c: Real
    integrators: int = 0  # this many leading coefficients are held at zero
    driven: bool = True  # if not, it stands for hum or drift, and is no part of the plant

    @property
    def order(self) -> int:
        return len(self.denominator)

    @property
    def a(self) -> Real:
        return np.vstack([np.eye(self.order)[1:], -self.denominator])

    @cached_property
    def poles(self) -> Complex:
        if self.order == 1:
            return -self.denominator.astype(complex)
        product, half = self.denominator[0], -self.denominator[1] / 2
        # The larger root first, so that the smaller suffers no cancellation.
        first = half + math.copysign(1, half) * cmath.sqrt(half * half - product)
        second = first.conjugate() if first.imag or not first else product / first
        return np.array([first, second], complex)

    def modes(self) -> list[Mode]:
        return [(p, self.c @ p ** np.arange(self.order)) for p in self.poles if p.imag >= 0]

    def resolvent(self, s: Complex) -> Complex:
        """(sI - a)^-1, with frequency as the last axis."""
        if self.order == 1:
            return np.array([[1 / (s + self.denominator[0])]])
        a0, a1 = self.denominator
        inverse = 1 / ((s + a1) * s + a0)
        return np.array([[(s + a1) * inverse, inverse], [-a0 * inverse, s * inverse]])

    def stabilised(self) -> "Section":
        if np.all(np.abs(1 + self.poles) <= 1):
            return self
        return replace(self, denominator=np.asarray(np.poly(reflected(self.poles)).real[:0:-1]))


@dataclass(frozen=True)
class Shape:
    """All of a model that its response is not linear in."""

    sections: tuple[Section, ...]
    delays: tuple[int, ...]
    direct: bool = True  # the delayed input also reaches the output at once

    @property
    def order(self) -> int:
        return sum(section.order for section in self.sections)

    @property
    def integrators(self) -> int:
        return sum(section.integrators for section in self.sections)

    @property
    def poles(self) -> Complex:
        return np.array([pole for section in self.sections for pole in section.poles], complex)

    @property
    def driven(self) -> NDArray[np.bool_]:
        """For each state."""
        return np.array([x.driven for x in self.sections for _ in range(x.order)], bool)

    @property
    def growth(self) -> float:
        """The sum of the plant's unstable poles' growth rates, for a sample."""
        return float(np.log(np.maximum(np.abs(1 + self.poles[self.driven]), 1)).sum())

    @property
    def a(self) -> Real:
        return np.asarray(block_diag(*(section.a for section in self.sections)))

    @property
    def c(self) -> Real:
        return np.hstack([section.c for section in self.sections])

    def spans(self) -> Iterable[tuple[Section, slice]]:
        start = 0
        for section in self.sections:
            yield section, slice(start, start + section.order)
            start += section.order

    def observed(self, s: Complex) -> Complex:
        """C (sI - A)^-1, as (state, output, frequency)."""
        return np.concatenate([x.c @ x.resolvent(s).swapaxes(0, 1) for x in self.sections])

    def paths(self, observed: Complex, inputs: Complex) -> Complex:
        """The outputs' derivatives by each entry of B and, if direct, of D."""
        paths = observed * self.driven[:, None, None]
        if self.direct:
            at_once = np.eye(observed.shape[1])[..., None] * np.ones(observed.shape[2])
            paths = np.concatenate([paths, at_once])
        return (paths[:, None] * inputs[None, :, None]).reshape(-1, *observed.shape[1:])

    def slopes(self, s: Complex, drive: Complex) -> Complex:
        """Derivatives of C (sI - A)^-1 drive by each entry of a `moved` step."""
        slopes = []
        for section, span in self.spans():
            resolvent = section.resolvent(s)
            states = (resolvent * drive[span]).sum(axis=1)
            slopes += [-(section.c @ resolvent[:, -1]) * x for x in states[section.integrators :]]
            if len(section.c) > 1:  # with one output, B can do all that C could
                slopes += [unit[:, None] * x for unit in np.eye(len(section.c)) for x in states]
        return np.array(slopes, complex).reshape(-1, len(self.c), len(s))

    def moved(self, step: Real) -> "Shape":
        sections = []
        for section in self.sections:
            change, step = np.split(step, [section.order - section.integrators])
            denominator = section.denominator + np.r_[np.zeros(section.integrators), change]
            c = section.c
            if len(c) > 1:
                change, step = np.split(step, [c.size])
                c = c + change.reshape(c.shape)
                c = c / np.abs(c).max()  # B makes up for any scale, so nothing else bounds it
            sections.append(replace(section, denominator=denominator, c=c))
        return self.having(sections)

    def having(self, sections: Iterable[Section]) -> "Shape":
        return replace(self, sections=tuple(sections))


def reflected(poles: Complex) -> Complex:
    """Unstable poles mirrored into the unit circle."""
    z = 1 + poles
    return np.where(np.abs(z) > 1, z / np.maximum(np.abs(z), 1) ** 2 - 1, poles)


def sections_of(modes: Iterable[Mode]) -> list[Section]:
    """Neighbouring real poles that the outputs see alike share a section, so that they can meet."""
    sections, real = [], []
    for pole, seen in sorted(modes, key=lambda mode: abs(mode[0])):
        seen = seen / (seen[np.argmax(np.abs(seen))] or 1)
        if pole.imag:
            slope = seen.imag / pole.imag
            c = np.column_stack([seen.real - slope * pole.real, slope])
            sections.append(Section(np.array([abs(pole) ** 2, -2 * pole.real]), c))
        else:
            real.append((pole.real, seen.real))
    while real:
        first, direction = real.pop(0)
        alike = [i for i, (_, other) in enumerate(real) if np.allclose(direction, other, atol=0.02)]
        if alike:
            second = real.pop(alike[0])[0]
            c = np.column_stack([direction, np.zeros_like(direction)])
            sections.append(Section(np.array([first * second, -first - second]), c))
        else:
            sections.append(Section(np.array([-first]), direction[:, None]))
    return sections
