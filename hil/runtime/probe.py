"""Probing a rig with no model: a small torque cap, a tight angle trip and a tiny start."""

import contextlib
import dataclasses
from collections.abc import Iterator
from operator import le
from typing import Any, NamedTuple

import numpy as np

from hil.controllers.design import within
from hil.controllers.linear import Controller
from hil.controllers.protection import plain_guard
from hil.runtime.episode import Ticks
from hil.runtime.loop import Loop
from hil_bridge.backend import Backend
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.lanes import Array
from hil_safety.limits import Limits

TORQUE_SHARE = 0.2  # of the torque limit: the cap on the excitation
TRIP_SHARE = 0.2  # of the angle limit: this far beyond where it began, the excitation is cut
GOAL_SHARE = 0.25  # of the trip: the motion at which `excite` stops getting louder
FIRST_LEVEL = 4.0**-4  # of the cap
GROWTH = 4.0
_CHUNK_TICKS = 64  # between looks at the trip; the torque itself is cut within the tick


class Probed(NamedTuple):
    ticks: Ticks  # the whole arming
    excitation_nm: Array  # for each tick, what was added to the stabilising controller's torque
    start: int  # from this tick on, the signal repeated at one level
    tripped: bool  # the angle trip cut it short


class Probe:
    """Within `armed`, call `listen` and then `play`. The rig's clock runs on between them.

    The trip only cuts the excitation, and latches nothing. A stabilising `controller` keeps the
    full torque, but is cut too if the angle goes twice as far, and that raises `RigError`.
    """

    def __init__(
        self, backend: Backend, limits: Limits, controller: Controller | None = None
    ) -> None:
        limits = within(limits, backend.info)
        counts = np.array(backend.info.nm_per_count)
        self.cap_nm = np.ceil(TORQUE_SHARE * np.array(limits.torque_nm) / counts) * counts
        self.trip_rad = TRIP_SHARE * np.array(limits.angle_rad)
        if controller is None:
            limits = dataclasses.replace(limits, torque_nm=tuple(self.cap_nm.tolist()))
        self.loop = Loop(backend, plain_guard(limits, backend.info.period_s), limits)
        self._player = _Player(controller, self.trip_rad, len(counts))
        self._home_rad = np.zeros(len(self.trip_rad))

    @contextlib.contextmanager
    def armed(self, most_ticks: int) -> Iterator[None]:
        """Ctrl-C disarms at once, as the motion is small, and raises `KeyboardInterrupt`."""
        self._player.excitation_nm = np.zeros((most_ticks, len(self.cap_nm)))
        with self.loop.armed(self._player, most_ticks):
            yield

    def listen(self, ticks: int) -> Array:
        """The angles with no excitation. The trip is set around them, so the arm may ring."""
        self._player.open_band()
        angles = self._run(ticks)
        self._player.set_band(angles.min(axis=0), angles.max(axis=0))
        return angles

    def play(self, torque_nm: Array) -> Array:
        """Add these torques, a row for each tick, within the cap. Gives the angles."""
        first = self.loop.elapsed_ticks
        room = self._player.excitation_nm[first : first + len(torque_nm)]
        np.clip(torque_nm, -self.cap_nm, self.cap_nm, out=room)
        return self._run(len(torque_nm))

    @property
    def tripped(self) -> bool:
        """If so, the last `play` ended early, and nothing is added until the next `listen`."""
        return self._player.tripped

    def recorded(self) -> tuple[Ticks, Array]:
        """This arming's ticks, and the excitation in each."""
        return self.loop.recorded(), self._player.excitation_nm[: self.loop.elapsed_ticks].copy()

    def _run(self, ticks: int) -> Array:
        loop, player, done = self.loop, self._player, 0
        while done < ticks:
            chunk = min(_CHUNK_TICKS, ticks - done)
            if not loop.run(chunk, self._home_rad, first_tick=None):
                raise KeyboardInterrupt
            done += chunk
            if player.ran_away:
                raise RigError(
                    Fault.PREFLIGHT, "the angle ran away under the stabilising controller"
                )
            if player.tripped:
                player.excitation_nm[loop.elapsed_ticks :] = 0.0
                break
        return loop.last_angles_rad(done)


def excite(
    backend: Backend,
    limits: Limits,
    signal: Array,
    repeats: int = 1,
    controller: Controller | None = None,
) -> Probed:
    """Play `signal` (a row a tick, a column a motor, any size) over and over in one arming.

    It starts tiny and grows with each round, until the motion reaches its goal or the torque its
    cap. Then it plays `repeats` times at that level.
    """
    probe, peak = Probe(backend, limits, controller), np.abs(signal).max(initial=0.0)
    if signal.shape[1:] != probe.cap_nm.shape or not 0 < peak < np.inf:
        raise InputError("a probing signal needs a column for each motor, finite and not all zero")
    loudest_nm, level, most_rounds = signal / peak * probe.cap_nm, FIRST_LEVEL, 8
    with probe.armed((1 + most_rounds + repeats) * len(signal)):
        quiet_rad = np.ptp(probe.listen(len(signal)), axis=0)
        for _ in range(most_rounds):
            start = probe.loop.elapsed_ticks
            motion_rad = (np.ptp(probe.play(level * loudest_nm), axis=0) - quiet_rad) / 2
            reached = float(np.max(motion_rad / (GOAL_SHARE * probe.trip_rad)))
            if probe.tripped or level == 1 or reached > 0.7:
                break
            level = min(1.0, level / max(reached, 1 / GROWTH))
        for _ in range(repeats - 1):
            if not probe.tripped:
                probe.play(level * loudest_nm)
    return Probed(*probe.recorded(), start, probe.tripped)


class _Player:
    """The controller that the loop sees: the excitation, the stabiliser and the trip."""

    def __init__(self, stabiliser: Controller | None, trip_rad: Array, motors: int) -> None:
        self._stabiliser, self._trip_rad = stabiliser, trip_rad
        self.excitation_nm = np.zeros((0, motors))

    def reset(self) -> None:
        self._tick, self.tripped, self.ran_away = 0, False, False
        self.set_band(0 * self._trip_rad, 0 * self._trip_rad)
        self._outer = self._around(0.0, 0.0, np.inf)
        if self._stabiliser:
            self._stabiliser.reset()

    def open_band(self) -> None:
        self.tripped, self._band = False, self._around(0.0, 0.0, np.inf)

    def set_band(self, low_rad: Array, high_rad: Array) -> None:
        self._band = self._around(low_rad, high_rad, 1.0)

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Any:
        angles, added_nm = angle_rad.tolist(), self.excitation_nm[self._tick]
        if self._tick == 0:  # a stabiliser brings the arm from wherever it is to home
            self._outer = self._around(np.minimum(angle_rad, 0), np.maximum(angle_rad, 0), 2.0)
        self._tick += 1
        if self.tripped or not _inside(angles, *self._band):
            self.tripped, added_nm[:] = True, 0.0
        if self._stabiliser is None:
            return added_nm
        if self.ran_away or not _inside(angles, *self._outer):
            self.ran_away = True
            return 0.0
        return added_nm + self._stabiliser.step(reference_rad, angle_rad, applied_nm)

    def _around(
        self, low_rad: Array | float, high_rad: Array | float, trips: float
    ) -> tuple[list[float], list[float]]:
        margin_rad = trips * self._trip_rad
        return (low_rad - margin_rad).tolist(), (high_rad + margin_rad).tolist()


def _inside(angles: list[float], low: list[float], high: list[float]) -> bool:
    return all(map(le, low, angles)) and all(map(le, angles, high))
