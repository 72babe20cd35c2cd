"""Changing Q while the loop runs, as Hespanha and Morse do (Automatica 38(11), 2002).

The base controller and its observer run on, and Q's state is cleared at each switch. On the model,
Q is outside the loop, so any switching is stable. On another rig, each stretch starts from rest, so
the switched Q has no more gain than the largest of its members.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hil.controllers import cascade
from hil.controllers.basis import Basis
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil.controllers.linear import LinearController
from hil.design.shaping import GainBounded, Shaper
from hil.lti.frequency import GRID, around, gain
from hil.parameterizations.youla import Youla
from hil_safety.faults import InputError
from hil_safety.jit import entry
from hil_safety.lanes import Array

Supervisor = Callable[[int, Array], int]

_UNSHAPED = Shaper(1.0, 1.0, 0)


@dataclass(eq=False)
class Switching(GainBounded):
    """It starts on the first Q. From each of `ticks`, the Q of that place in `choices` acts."""

    wiring: Wiring
    weights: Array  # (members, motors, weights), all with the same base controller
    period_s: float
    ticks: list[int]
    choices: list[int]

    def __post_init__(self) -> None:
        self._supervisor: Supervisor | None = None
        self._tick = self._done = self._active = 0

    @classmethod
    def of(
        cls,
        form: Youla,
        members: Sequence[Array],
        schedule: Iterable[tuple[int, int]] | Supervisor,
    ) -> "Switching":
        """`members` are parameters of `form`. `schedule` is pairs of a tick and a member's index.

        It may instead be a function of the tick and the angle, which gives the index. What that
        chose in the latest episode is then the schedule, so a record replays without it.
        """
        if not len(members):
            raise InputError("there must be a Q to switch to")
        weights = np.array([form.controller(member).weights for member in members])
        controller = cls(form.wiring, weights, form.design.task.period_s, [], [])
        if callable(schedule):
            controller._supervisor = schedule
        else:
            for tick, choice in schedule:
                controller._note(tick, choice)
        return controller

    @property
    def shape(self) -> tuple[int, int]:
        return self._member(0).shape

    def parts(self) -> tuple[LinearController, Shaper, float]:
        members = map(self._member, range(len(self.weights)))
        return self._member(0), _UNSHAPED, float(np.max([*map(_feedback_gain, members)]))

    def reset(self) -> None:
        super().reset()
        if self._supervisor:
            self.ticks, self.choices = [], []
        self._tick = self._done = 0
        self._state.work.fill(0.0)
        self._switch(0)

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        if self._supervisor and (choice := self._supervisor(self._tick, angle_rad)) != self._active:
            self._note(self._tick, choice)
        if self._done < len(self.ticks) and self.ticks[self._done] == self._tick:
            self._switch(self.choices[self._done])
            self._done += 1
        self._tick += 1
        return super().step(reference_rad, angle_rad, applied_nm)

    def _switch(self, choice: int) -> None:
        self._active = choice
        self._state.weights[:] = self.weights[choice].ravel()
        self._state.terms.fill(0.0)

    def _note(self, tick: int, choice: int) -> None:
        try:
            tick, choice = operator.index(tick), operator.index(choice)
        except TypeError:
            raise InputError("a switch is a tick and an index, both whole numbers") from None
        if not 0 <= choice < len(self.weights):
            raise InputError(f"no Q {choice} to switch to; they are 0 to {len(self.weights) - 1}")
        if tick <= (self.ticks[-1] if self.ticks else -1):
            raise InputError("the ticks of a schedule must increase, from 0")
        self.ticks.append(tick)
        self.choices.append(choice)

    def _member(self, index: int) -> LinearController:
        return LinearController(self.wiring, self.weights[index], self.period_s)

    def _kernel(self) -> tuple[Any, ...]:
        return _step, self.wiring, self._state

    @functools.cached_property
    def _state(self) -> CascadeState:
        return cascade.new_state(self.wiring)


def _feedback_gain(member: LinearController) -> float:
    """The peak of |Qe|."""
    wiring, (sensors, motors) = member.wiring, member.shape
    if not np.isfinite(member.weights).all():
        return np.inf
    weights = member.weights[:, -len(wiring.rotations) :]
    chains = [
        (mix[sensors:], Basis(wiring.rotations[start + 1 : end], member.period_s), start)
        for mix, (start, end) in zip(wiring.mixes, itertools.pairwise(wiring.starts), strict=True)
        if mix[sensors:].any()
    ]
    z = np.exp(1j * np.concatenate([GRID, *(around(basis.plant.poles) for _, basis, _ in chains)]))
    q = np.zeros((len(z), motors, sensors), complex)
    for mix, basis, start in chains:
        q += (basis.response(z) @ weights[:, start : start + basis.terms].T)[:, :, None] * mix
    return float(gain(q).max())


@entry
def _step(
    wiring: Wiring, state: CascadeState, reference: Array, angle: Array, applied: Array, out: Array
) -> None:
    cascade_step(wiring, state, reference, angle, applied, out)
