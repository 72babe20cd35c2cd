"""Recomputing a run's commands from its samples, with the stored controller and guard.

Nothing is designed again, as design differs in its last bits between machines. The tick does not.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from hil.controllers.linear import Controller
from hil.records.frames import Kind
from hil.records.run import Run
from hil.records.serialization import from_plain
from hil.records.shapes import check_fits
from hil.runtime.episode import Episode, Ticks
from hil.runtime.loop import Loop
from hil_bridge.backend import RigInfo, Sample
from hil_safety.faults import InputError, RigError
from hil_safety.guard import Guard
from hil_safety.lanes import Array
from hil_safety.limits import Limits


class Difference(NamedTuple):
    episode: int
    tick: int  # as in ticks.csv: 0 is the throw
    signal: str
    recorded: list[float]
    recomputed: list[float] | None  # None if the guard had ended the episode before this tick

    def __str__(self) -> str:
        now = "the guard has ended the episode" if self.recomputed is None else self.recomputed
        return (
            f"episode {self.episode} first differs at tick {self.tick}: "
            f"{self.signal} is {self.recorded} on record, but on replay {now}"
        )


def replay(
    run: Run, own_controller: Callable[[Array], Controller] | None = None
) -> Difference | None:
    """The first difference, or None if every bit agrees. A damaged record raises `InputError`.

    `own_controller` makes a controller that is the user's code from an episode's parameters.
    """
    run.frames.verify()
    playback, most_ticks = _Playback(run.rig), int(run.facts["ticks"].max(initial=0))
    for number, indices in itertools.groupby(range(len(run)), run.session_of):
        session = run.frames.read(Kind.SESSION, number)
        with run.frames.understood():
            guard = from_plain(Guard, session["guard"])
            check_fits(guard, *run.shape)
            loop = Loop(playback, guard, from_plain(Limits, session["limits"]))
            fade_ticks = session["homing"]["fade_ticks"] if session["homing"] else 0
        for index in indices:
            episode, controller = run.episode(index), run.stored_controller(index)
            if not len(episode.ticks):
                continue
            if controller is None:
                if own_controller is None:
                    raise InputError(
                        f"{run.folder}: its controller is your own code; give it again"
                    )
                controller = own_controller(episode.parameters)
            playback.ticks = episode.ticks
            with contextlib.suppress(RigError), loop.armed(controller, most_ticks):
                _go_through(loop, episode, fade_ticks)
            if loop.interrupts.count:
                raise KeyboardInterrupt
            if difference := _compare(episode, loop.recorded()):
                return difference
    return None


def _go_through(loop: Loop, episode: Episode, fade_ticks: int) -> None:
    """The phases of `Runner.episode`, each for as long as it lasted."""
    loop.home(episode.start)
    loop.forgive()
    loop.run(episode.end - episode.start, episode.ball.target_rad)
    if loop.elapsed_ticks == episode.end:
        loop.home(len(episode.ticks) - episode.end, 0 if loop.aborted else fade_ticks)


def _compare(episode: Episode, again: Ticks) -> Difference | None:
    ticks, found = episode.ticks, []
    for name in ("requested_nm", "commanded_nm"):
        old, new = getattr(ticks, name), getattr(again, name)
        shared = old[: len(new)]
        # CPUs differ in which NaN they make.
        same = (shared.view(np.int64) == new.view(np.int64)) | (np.isnan(shared) & np.isnan(new))
        if (row := int(np.argmin(np.r_[same.all(axis=1), False]))) < len(old):
            recomputed = new[row].tolist() if row < len(new) else None
            tick = row - episode.start
            found.append(Difference(episode.index, tick, name, old[row].tolist(), recomputed))
    return min(found, key=lambda difference: difference.tick, default=None)


def _rows(table: Array) -> Iterator[tuple[int, ...]]:
    """One at a time: thousands of lists at once keep the garbage collector busy."""
    return zip(*table.T.tolist(), strict=True)


class _Playback:
    """A backend that gives the samples of `ticks`, whatever it is told."""

    ticks: Ticks

    def __init__(self, rig: RigInfo) -> None:
        self.info = dataclasses.replace(rig, lockstep=True)

    def arm(self, limits: Limits) -> Sample:
        angle = np.rint(self.ticks.angle_rad / self.info.rad_per_count)
        applied = np.rint(self.ticks.applied_nm / self.info.nm_per_count)
        # A row's applied torque came with the next sample. The last sample's angle was not used.
        angles, torques = _rows(np.vstack([angle[1:], angle[-1:]])), _rows(applied)
        samples = zip(angles, torques, self.ticks.late.tolist(), strict=True)
        self._samples = cast(Iterator[Sample], samples)  # plain tuples are much quicker to make
        return Sample(angle[0].tolist(), [0] * applied.shape[1], False)

    def exchange(self, torque_counts: Sequence[int], episode_tick: int) -> Sample:
        return next(self._samples)

    def disarm(self) -> None:
        pass

    def close(self) -> None:
        pass
