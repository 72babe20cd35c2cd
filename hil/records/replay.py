"""Recomputing a run's commands from its samples, with the stored controller and guard.

Nothing is designed again, as design differs in its last bits between machines. The tick does not.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from hil.controllers.law import Controller
from hil.design.certify import waive
from hil.records.frames import Kind
from hil.records.run import Run
from hil.records.serialization import from_plain
from hil.records.shapes import check_fits
from hil.runtime.episode import Episode, Ticks
from hil.runtime.loop import Loop
from hil.runtime.runner import Runner
from hil_bridge.backend import Capabilities, RigInfo, Sample
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.guard import Guard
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
    playback = _Playback(run.rig)
    for number, indices in itertools.groupby(range(len(run)), run.session_of):
        session = run.frames.read(Kind.SESSION, number)
        with run.frames.understood():
            guard = from_plain(Guard, session["guard"])
            check_fits(guard, *run.shape, len(run.task.regulated))
            runner = Runner(Loop(playback, guard, from_plain(Limits, session["limits"])), playback)
            playback.fade_ticks = session["homing"]["fade_ticks"] if session["homing"] else 0
        for index in indices:
            episode = run.episode(index)
            controller: Controller | None = run.stored_controller(index)
            if not len(episode.ticks):
                continue
            if controller is None:
                if own_controller is None:
                    raise InputError(
                        f"{run.folder}: its controller is your own code; give it again"
                    )
                controller = own_controller(episode.parameters)
            playback.episode, ticks = episode, len(episode.run)
            again = runner.episode(waive(controller), episode.ball, ticks, episode.reference_rad)
            if runner.interrupted:
                raise KeyboardInterrupt
            if difference := _compare(episode, again.ticks, session.get("guard_is_partial", False)):
                return difference
    return None


def left_out(run: Run) -> str | None:
    """What today's kernels cannot recompute."""
    if any(session.get("guard_is_partial") for session in run.frames.each(Kind.SESSION)):
        return (
            "the look-ahead and sensor tests of format 1, and so the commanded torque while homing "
            "and at the last tick of an episode that they ended"
        )
    return None


def _compare(episode: Episode, again: Ticks, guard_is_partial: bool) -> Difference | None:
    ticks, found, rows = episode.ticks, [], np.arange(len(episode.ticks))
    skipped = dict.fromkeys(("requested_nm", "commanded_nm"), rows < 0)
    if guard_is_partial:
        end = episode.end - (episode.outcome != "finished")
        skipped["requested_nm"] = (rows == rows[-1]) & bool(episode.error)
        skipped["commanded_nm"] = (rows < episode.start) | (rows >= end)
    for name, is_skipped in skipped.items():
        old, new = getattr(ticks, name), getattr(again, name)
        shared = old[: len(new)]
        # CPUs differ in which NaN they make.
        same = (shared.view(np.int64) == new.view(np.int64)) | (np.isnan(shared) & np.isnan(new))
        if (row := int(np.argmin(np.r_[same.all(axis=1) | is_skipped[: len(new)], False]))) < len(
            old
        ):
            recomputed = new[row].tolist() if row < len(new) else None
            tick = row - episode.start
            found.append(Difference(episode.index, tick, name, old[row].tolist(), recomputed))
    return min(found, key=lambda difference: difference.tick, default=None)


def _rows(table: Array) -> Iterator[tuple[int, ...]]:
    """One at a time: thousands of lists at once keep the garbage collector busy."""
    return zip(*table.T.tolist(), strict=True)


class _Playback:
    """A backend that gives an episode's samples whatever it is told, and homes for as long."""

    episode: Episode
    fade_ticks: int
    _settlings: int
    capabilities = Capabilities(simulated=True)

    def __init__(self, rig: RigInfo) -> None:
        self.info = dataclasses.replace(rig, lockstep=True)

    @property
    def most_ticks(self) -> int:
        return len(self.episode.ticks)

    def settle(self, loop: Loop, fade: bool = False) -> bool:
        episode, self._settlings = self.episode, self._settlings + 1
        end = episode.start if self._settlings == 1 else len(episode.ticks)
        fades = fade and episode.outcome != "aborted"
        return loop.home(end - loop.elapsed_ticks, self.fade_ticks if fades else 0)

    def arm(self, limits: Limits) -> Sample:
        ticks, self._settlings = self.episode.ticks, 0
        angle = np.rint(ticks.angle_rad / self.info.rad_per_count)
        applied = np.rint(ticks.applied_nm / self.info.nm_per_count)
        # A row's applied torque came with the next sample. The last sample's angle was not used.
        angles, torques = _rows(np.vstack([angle[1:], angle[-1:]])), _rows(applied)
        samples = zip(angles, torques, ticks.late.tolist(), strict=True)
        self._samples = cast(Iterator[Sample], samples)  # plain tuples are much quicker to make
        return Sample(angle[0].tolist(), [0] * applied.shape[1], False)

    def exchange(self, torque_counts: Sequence[int], episode_tick: int) -> Sample:
        return next(self._samples)

    def disarm(self) -> None:
        pass

    def close(self) -> None:
        pass
