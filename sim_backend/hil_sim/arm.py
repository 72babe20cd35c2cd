"""The flexible arm: a hub on a spring, carrying a uniform beam with a mass at its tip."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import mpmath
import numpy as np

from hil_safety.arrays import Array


class Mechanics(NamedTuple):
    """M q'' + D q' + K q = e0 u and y = tip . q, over the hub angle and the clamped-free modes.

    M is diag(mass), plus `coupling` in the hub's row and column, plus tip_inertia tip tip'.
    """

    mass: Array
    coupling: Array
    damping: Array
    stiffness: Array
    tip: Array
    tip_inertia: float

    def continuous(self, invert: Callable[..., Any] = np.linalg.inv) -> tuple[Array, Array, Array]:
        """a, b and c on the state [q, q']. The outputs are the tip's angle and the hub's speed."""
        size = len(self.mass)
        mass = np.diag(self.mass) + self.tip_inertia * np.outer(self.tip, self.tip)
        mass[0] += self.coupling
        mass[:, 0] += self.coupling
        inverse = invert(mass)
        accelerations = np.hstack([-inverse * self.stiffness, -inverse * self.damping])
        a = np.vstack([np.eye(size, 2 * size, k=size), accelerations])
        b = np.vstack([np.zeros((size, 1)), inverse[:, :1]])
        return a, b, np.vstack([np.pad(self.tip, (0, size)), np.eye(1, 2 * size, k=size)])


@dataclass(frozen=True)
class Arm:
    length_m: float
    youngs_modulus_pa: float
    area_moment_m4: float
    density_kg_per_m: float
    inertia_kg_m2: float  # hub and beam together, about the joint
    spring_nm_per_rad: float
    damper_nms_per_rad: float
    modes: int
    modal_damping: float
    tip_mass_kg: float = 0.0

    def mechanics(self) -> Mechanics:
        # Only + - * / and sqrt, whose results IEEE 754 fixes, so every CPU gets these bits.
        length, beam_kg = self.length_m, self.density_kg_per_m * self.length_m
        squares = np.array([_beam_root(mode) * _beam_root(mode) for mode in range(self.modes)])
        rigidity = self.youngs_modulus_pa * self.area_moment_m4
        rad_per_s = squares * (math.sqrt(rigidity / self.density_kg_per_m) / (length * length))
        signs = np.where(np.arange(self.modes) % 2, -1.0, 1.0)
        return Mechanics(
            mass=np.r_[self.inertia_kg_m2, np.full(self.modes, beam_kg)],
            coupling=np.r_[0.0, 2 * beam_kg * length / squares],
            damping=np.r_[self.damper_nms_per_rad, 2 * self.modal_damping * beam_kg * rad_per_s],
            stiffness=np.r_[self.spring_nm_per_rad, beam_kg * rad_per_s * rad_per_s],
            tip=np.r_[1.0, 2 * signs / length],
            tip_inertia=self.tip_mass_kg * length * length,
        )

    def natural_frequencies_rad_per_s(self) -> Array:
        poles = np.linalg.eigvals(self.mechanics().continuous()[0])
        return np.asarray(np.sort(np.abs(poles[np.imag(poles) > 0])))


@functools.cache
def _beam_root(mode: int) -> float:
    """The root of cos z cosh z = -1 that belongs to this mode, counted from 0."""
    with mpmath.workdps(40):
        guess = (mode + 0.5) * math.pi
        return float(mpmath.findroot(lambda z: mpmath.cos(z) + mpmath.sech(z), guess))
