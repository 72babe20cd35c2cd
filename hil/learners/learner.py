"""The seam between the learning loop and a learner."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hil.design.design import Design
from hil.parameterizations.named import Parameterization
from hil.runtime.episode import Episode
from hil_safety.lanes import Array

BUILT_IN = {
    "trajectory": "hil.learners.trajectory.learner:Trajectory",
    "reinforce": "hil.learners.reinforce:Reinforce",
    "cma": "hil.learners.cma:Cma",
}


@dataclass(frozen=True)
class Problem:
    """What a learner is made from. It holds nothing of the rig's truth."""

    design: Design
    form: Parameterization
    seed: int

    def generator(self) -> np.random.Generator:
        """Random numbers that are unrelated to the balls and to the simulator's noise."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1,)))


class Learner(Protocol):
    """Made by a call with a `Problem`. Its answers depend on that and on what it was told alone.

    It may also have `episodes_per_ball`, to compare trials on one ball; `converged`, to end the
    run; and, on the class, `default_episodes` and `rich` (see `Parameterization`).
    """

    def ask(self) -> Array:
        """The parameters to try next. After a discarded episode they are tried again, unasked."""

    def tell(self, episode: Episode) -> None:
        """What came of them. `episode.parameters` are those that ran, after projection."""

    @property
    def best(self) -> Array: ...
