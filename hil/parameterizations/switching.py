"""Changing Q while the loop runs, as Hespanha and Morse do (Automatica 38(11), 2002).

The base controller and its observer run on, and Q's state is cleared at each switch. On the model,
Q is outside the loop, so any switching is stable. On another rig, each stretch starts from rest, so
the switched Q has no more gain than the largest of its members.
"""

import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from hil.controllers.law import ControlLaw, Schedule
from hil.parameterizations.youla import Youla
from hil_safety.arrays import Array
from hil_safety.faults import InputError

Supervisor = Callable[[int, Array], int]


class Switching(ControlLaw):
    schedule: Schedule
    _supervisor: Supervisor | None = None

    @classmethod
    def of(
        cls, form: Youla, members: Sequence[Array], schedule: Iterable[tuple[int, int]] | Supervisor
    ) -> "Switching":
        """`members` are parameters of `form`. `schedule` is pairs of a tick and a member's index.

        It may instead be a function of the tick and the angle, which gives the index. What that
        chose in the latest episode is then the schedule, so a record replays without it.
        A member's Qe is shrunk if switching could otherwise not be certified.
        """
        if not len(members):
            raise InputError("there must be a Q to switch to")
        weights = np.array([form.controller(form.project(each, True)).weights for each in members])
        period_s = form.design.task.period_s
        controller = cls(form.wiring, weights[0], period_s, schedule=Schedule(weights, [], []))
        if callable(schedule):
            controller._supervisor = schedule
        else:
            for tick, choice in schedule:
                controller._note(tick, choice)
        return controller

    def reset(self) -> None:
        super().reset()
        if self._supervisor:
            self.schedule = Schedule(self.schedule.members, [], [])

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        if self._supervisor:
            choice = self._supervisor(self._tick, angle_rad)
            if choice != (self.schedule.choices or [0])[-1]:
                self._note(self._tick, choice)
        return super().step(reference_rad, angle_rad, applied_nm)

    def _note(self, tick: int, choice: int) -> None:
        members, ticks, choices = self.schedule
        try:
            tick, choice = operator.index(tick), operator.index(choice)
        except TypeError:
            raise InputError("a switch is a tick and an index, both whole numbers") from None
        if not 0 <= choice < len(members):
            raise InputError(f"no Q {choice} to switch to; they are 0 to {len(members) - 1}")
        if tick <= (ticks or [-1])[-1]:
            raise InputError("the ticks of a schedule must increase, from 0")
        ticks.append(tick)
        choices.append(choice)
