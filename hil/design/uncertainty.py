"""The set of rigs that a task's [model] and [uncertainty] allow."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hil.lti.frequency import GRID, around, gain
from hil.lti.interconnect import closed_loop
from hil.lti.system import StateSpace
from hil.tasks import Task
from hil.tasks.models import ArmModel, Model, Uncertainty
from hil.tasks.objective import even_steps
from hil_safety.arrays import Array

INNER_SAMPLES = 128
POLE_TEST_GAINS = (1.0, 1.1, 1 / 1.1)  # a margin for the rigs between the samples
REMEMBERED = 64  # pole tests: a candidate is judged when it is proposed, and again when it runs
_SCALARS = ("spring", "youngs_modulus", "inertia", "tip_mass_kg", "gain", "delay_ticks")


class Variation(NamedTuple):
    """How one rig differs from the model."""

    changes: dict[str, Any]  # to keys of [model]
    gain: float
    delay_ticks: int


class RigSet:
    """A rig is a point in the unit cube, with an axis for each thing that is uncertain."""

    def __init__(self, task: Task) -> None:
        self.model: Model = task.needs_model()
        self.period_s, self.regulated = task.period_s, task.regulated
        self.uncertainty = task.uncertainty or Uncertainty()
        self.scalars = [name for name in _SCALARS if getattr(self.uncertainty, name)]
        self.dimensions = len(self.scalars) + len(self.uncertainty.extremes)
        self._largest_poles: dict[tuple[bytes, ...], float] = {}

    def variation(self, point: Sequence[float]) -> Variation:
        model, stated = self.model, self.uncertainty
        place = dict(zip(self.scalars, point, strict=False))

        def factor(name: str) -> float:
            return float(1 + getattr(stated, name) * (2 * place.get(name, 0.5) - 1))

        changes: dict[str, Any] = {}
        if isinstance(model, ArmModel):
            beam = model.density_kg_per_m * model.length_m**3 / 3
            changes = {
                "spring_nm_per_rad": model.spring_nm_per_rad * factor("spring"),
                "youngs_modulus_pa": model.youngs_modulus_pa * factor("youngs_modulus"),
                "inertia_kg_m2": beam + (model.inertia_kg_m2 - beam) * factor("inertia"),
                "tip_mass_kg": model.tip_mass_kg + stated.tip_mass_kg * place.get("tip_mass_kg", 0),
            }
        elif stated.extremes:
            shares = np.array(point[len(self.scalars) :]) ** len(stated.extremes)
            shares /= max(1.0, shares.sum())
            for key, own in zip("abcd", model.matrices, strict=True):
                ends = [np.array(getattr(end, key) or own) - own for end in stated.extremes]
                changes[key] = (own + np.tensordot(shares, ends, 1)).tolist()
        delay = int(place.get("delay_ticks", 0) * (stated.delay_ticks + 1))
        return Variation(changes, factor("gain"), min(delay, stated.delay_ticks))

    def plant(self, point: Sequence[float]) -> StateSpace:
        changes, factor, delay_ticks = self.variation(point)
        plant = self.model.model_copy(update=changes).plant(self.period_s)
        return with_gain(plant, factor).delayed(delay_ticks)

    def corner_points(self) -> list[tuple[float, ...]]:
        extremes = len(self.uncertainty.extremes)
        blends = np.eye(extremes + 1)[:, 1:].tolist()
        ends = itertools.product((0.0, 1.0), repeat=len(self.scalars))
        return [(*scalars, *blend) for scalars in ends for blend in blends]

    @functools.cached_property
    def corners(self) -> list[StateSpace]:
        return [self.plant(point) for point in self.corner_points()]

    @functools.cached_property
    def samples(self) -> list[StateSpace]:
        """The corners, and rigs spread evenly between them."""
        if not self.dimensions:
            return self.corners
        points = (0.5 + np.outer(np.arange(INNER_SAMPLES), even_steps(self.dimensions))) % 1
        return self.corners + [self.plant(point) for point in points.tolist()]

    def unmodelled(self, frequencies: Array) -> tuple[Array, Array]:
        """The additive and the inverse bound at these frequencies, in radians a tick."""
        stated = self.uncertainty
        if not stated.frequency_rad_per_s:
            return np.zeros(len(frequencies)), np.zeros(len(frequencies))
        above = np.searchsorted(stated.frequency_rad_per_s, frequencies / self.period_s)
        neighbours = np.clip([above - 1, above], 0, len(stated.additive) - 1)
        additive, inverse = np.array([stated.additive, stated.inverse])[:, neighbours].max(axis=1)
        return additive, inverse

    def unmodelled_gain(self, loop: StateSpace) -> float:
        """Under 1 if a closed loop stays stable under the frequency-dependent uncertainty."""
        if not self.uncertainty.frequency_rad_per_s:
            return 0.0
        listed = np.array(self.uncertainty.frequency_rad_per_s) * self.period_s
        frequencies = np.r_[GRID, around(loop.poles), listed.clip(0, np.pi)]
        by_noise = loop[("angle", "command"), "noise"].responses(np.exp(1j * frequencies))
        additive, inverse = self.unmodelled(frequencies)
        angle, command = gain(by_noise["angle", "noise"]), gain(by_noise["command", "noise"])
        return float(np.max(additive * command + inverse * angle))

    def largest_pole(self, controller: StateSpace) -> float:
        """Its radius over the sampled rigs, or that of the first unstable one that is found."""
        matrices = controller.a, controller.b, controller.c, controller.d
        if (key := tuple(matrix.tobytes() for matrix in matrices)) not in self._largest_poles:
            while len(self._largest_poles) >= REMEMBERED:
                del self._largest_poles[next(iter(self._largest_poles))]
            self._largest_poles[key] = self._search_poles(controller)
        return self._largest_poles[key]

    def _search_poles(self, controller: StateSpace) -> float:
        worst = 0.0
        for place, rig in enumerate(self._suspects):
            loop = closed_loop(rig, controller)
            worst = max(worst, loop.radius)
            if worst < 1 and not self.unmodelled_gain(loop) < 1:
                worst = np.inf
            if worst >= 1:
                self._suspects.insert(0, self._suspects.pop(place))  # it may rule out the next, too
                break
        return worst

    @functools.cached_property
    def _suspects(self) -> list[StateSpace]:
        return [with_gain(rig, factor) for factor in POLE_TEST_GAINS for rig in self.samples]


def with_gain(plant: StateSpace, factor: float) -> StateSpace:
    return dataclasses.replace(plant, b=factor * plant.b, d=factor * plant.d)
