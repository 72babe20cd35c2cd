"""Recomputing a run's commands from its samples, with the stored controller and guard.

Nothing is designed again, as design differs in its last bits between machines. The tick does not.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hil.controllers.law import Controller
from hil.design.certify import waive
from hil.records.frames import Entry, Tag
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

Mask = NDArray[np.bool_]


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
        session = run.frames.read(Tag.SESSION, number)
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
            if difference := _compare(episode, again.ticks, _is_partial(session), guard.can_coast):
                return difference
    return None


def left_out(run: Run) -> str | None:
    """What today's kernels cannot recompute."""
    if any(map(_is_partial, run.frames.each(Tag.SESSION))):
        return (
            "the look-ahead and sensor tests of format 1, and so any torque that they may have "
            "set, while homing or at an episode's last tick"
        )
    return None


def _is_partial(session: Entry) -> bool:
    return "lookout" in session and session["lookout"]["observer"]["states"] > 0


def _compare(
    episode: Episode, again: Ticks, is_partial: bool, can_coast: bool
) -> Difference | None:
    found = []
    for name in ("requested_nm", "commanded_nm"):
        old, new = getattr(episode.ticks, name), getattr(again, name)
        shared, differs = old[: len(new)], np.ones(len(old), bool)
        # CPUs differ in which NaN they make.
        same = (shared.view(np.int64) == new.view(np.int64)) | (np.isnan(shared) & np.isnan(new))
        differs[: len(new)] = ~same.all(axis=1)
        if is_partial and name == "commanded_nm":
            differs[: len(new)] &= ~_taken_over(episode, differs, can_coast)[: len(new)]
        elif is_partial and episode.error and not old[-1].any():  # a trip skips the controller
            differs[-1] = False
        if differs[row := int(differs.argmax())]:
            recomputed = new[row].tolist() if row < len(new) else None
            tick = row - episode.start
            found.append(Difference(episode.index, tick, name, old[row].tolist(), recomputed))
    return min(found, key=lambda difference: difference.tick, default=None)


def _taken_over(episode: Episode, differs: Mask, can_coast: bool) -> Mask:
    """Where a look-ahead may have set the command. On a rig that can coast, it begins with zero."""
    is_open = np.ones(len(differs), bool)
    is_open[episode.start : max(episode.end - (episode.outcome != "finished"), 0)] = False
    is_refuge = ~episode.ticks.commanded_nm.any(axis=1) | (not can_coast)
    return is_open & np.logical_or.accumulate(is_open & differs & is_refuge)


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
