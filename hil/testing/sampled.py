"""One rig within an uncertainty, which prints as how it differs from the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hil.design.uncertainty import RigSet, Variation
from hil.lti.system import StateSpace
from hil_safety.arrays import Array

_ONE_SIDED = ("tip_mass_kg", "delay_ticks")


@dataclass(frozen=True, eq=False, repr=False)
class SampledRig(StateSpace):
    point: tuple[float, ...]  # in the unit cube of `RigSet`
    variation: Variation
    description: str
    regulated: Array  # as in its task

    @classmethod
    def at(cls, rigs: RigSet, point: Sequence[float]) -> "SampledRig":
        plant, variation = rigs.plant(point), rigs.variation(point)
        text = ", ".join(_differences(rigs, point, variation)) or "the model"
        matrices = plant.a, plant.b, plant.c, plant.d
        return cls(*matrices, plant.period_s, tuple(point), variation, text, rigs.regulated)

    def __repr__(self) -> str:
        return f"<rig: {self.description}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print every field of a dataclass."""
        printer.text(repr(self))


def model_point(rigs: RigSet) -> list[float]:
    """Where in the unit cube the model itself is."""
    scalars = [0.0 if name in _ONE_SIDED else 0.5 for name in rigs.scalars]
    return scalars + [0.0] * (rigs.dimensions - len(scalars))


def _differences(rigs: RigSet, point: Sequence[float], variation: Variation) -> list[str]:
    found = []
    for axis, (place, nominal) in enumerate(zip(point, model_point(rigs), strict=True)):
        if place == nominal:
            continue
        if axis >= len(rigs.scalars):
            found.append(f"towards extreme {axis - len(rigs.scalars) + 1} by {place:.3g}")
        elif (name := rigs.scalars[axis]) == "delay_ticks":
            found += [f"delay_ticks {variation.delay_ticks}"] * bool(variation.delay_ticks)
        elif name in _ONE_SIDED:
            found.append(f"{name} +{place * getattr(rigs.uncertainty, name):.3g}")
        else:
            found.append(f"{name} {100 * (2 * place - 1) * getattr(rigs.uncertainty, name):+.3g}%")
    return found
