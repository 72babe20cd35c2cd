"""A run folder, read back."""

import bisect
import collections
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hil.controllers.law import ControlLaw
from hil.records.entries import abort_from, episode_from, error_from
from hil.records.frames import FILE_NAME, FORMAT_VERSION, Entry, Frames, Tag
from hil.records.serialization import controller_from, from_plain
from hil.records.shapes import check_fits
from hil.records.transient import Transient
from hil.runtime.episode import Episode
from hil.tasks import Task, load_task
from hil_bridge.backend import RigInfo
from hil_safety.arrays import Array
from hil_safety.faults import InputError, RigError

SIGNALS = ("reference_rad", "angle_rad", "requested_nm", "commanded_nm", "applied_nm")
_FACTS = np.dtype(
    [
        ("outcome", "U11"),
        ("ticks", int),
        ("late_ticks", int),
        ("clamped_ticks", int),
        ("unstable", bool),
        ("fault", bool),
        ("duration_s", float),
    ]
)


class Run:
    """The record as it was when this was made. Episodes are read from disk on demand."""

    def __init__(self, folder: str | os.PathLike[str], *, quiet: bool = False) -> None:
        self.folder = Path(folder)
        self.frames = frames = Frames(record_path(self.folder))
        self.header = frames.read(Tag.START, 0) if frames.count(Tag.START) else {}
        _check_format(self.header, frames.path)
        with frames.understood():
            self.rig = from_plain(RigInfo, self.header["rig"])
            self.session = frames.read(Tag.SESSION, -1)
        _check_format(self.session, frames.path)  # a later version may have resumed it
        if frames.torn_bytes and not quiet:
            message = "%s: left out its last %d bytes, an entry that was not written to its end"
            logging.getLogger("hil").warning(message, frames.path, frames.torn_bytes)

    def __len__(self) -> int:
        return self.frames.count(Tag.EPISODE)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @functools.cached_property
    def task(self) -> Task:
        with self.frames.understood():
            task = load_task(dict(self.header["task"]))
            if task.shape != self.shape:
                raise ValueError("the task and the rig differ in their axes")
        return task

    @property
    def shape(self) -> tuple[int, int]:
        """Sensors and motors."""
        return len(self.rig.rad_per_count), len(self.rig.nm_per_count)

    def episode(self, index: int) -> Episode:
        """Counted from 0; negative numbers count from the end."""
        if not -len(self) <= index < len(self):
            raise InputError(f"{self.folder} has {len(self)} episodes, and none numbered {index}")
        frames, index = self.frames, index % len(self)
        with frames.understood():
            cost = frames.read(Tag.COST, index) if index < frames.count(Tag.COST) else None
            entry, ticks = frames.read(Tag.EPISODE, index), frames.read(Tag.TICKS, index)
            return episode_from(entry, ticks, cost, self.rig)

    def episodes(self) -> Iterator[Episode]:
        return map(self.episode, range(len(self)))

    def arrays(self) -> dict[str, Any]:
        """The whole run: a row for each tick, then `cost` and `outcome` for each episode."""
        rows, (sensors, motors) = int(self.facts["ticks"].sum()), self.task.shape
        whole: dict[str, Any] = {"episode": np.empty(rows, int), "tick": np.empty(rows, int)}
        whole |= {name: np.empty(rows, bool) for name in ("running", "late")}
        whole |= {n: np.empty((rows, sensors if n.endswith("rad") else motors)) for n in SIGNALS}
        whole["reference_rad"] = np.empty((rows, len(self.task.regulated)))
        costs, first = np.empty(len(self)), 0
        for index, episode in enumerate(self.episodes()):
            for name, values in columns(episode).items():
                whole[name][first : first + len(values)] = values
            costs[index], first = episode.cost, first + len(episode.ticks)
        return whole | {"cost": costs, "outcome": self.facts["outcome"].copy()}

    @functools.cached_property
    def facts(self) -> NDArray[np.void]:
        """A row for each episode: `outcome`, `ticks`, `late_ticks`, `unstable` and so on."""
        names = _FACTS.names or ()
        with self.frames.understood():
            entries = (e | {"fault": bool(e["fault"])} for e in self.frames.each(Tag.EPISODE))
            return np.fromiter((tuple(e[name] for name in names) for e in entries), _FACTS)

    @functools.cached_property
    def costs(self) -> Array:
        """One for each episode; NaN if it was aborted or discarded."""
        costs = np.full(len(self), np.nan)
        with self.frames.understood():
            for index, entry in enumerate(self.frames.each(Tag.COST)):
                costs[index] = entry["cost"]
        return np.where(self.facts["outcome"] == "finished", costs, np.nan)

    @property
    def faults(self) -> dict[int, RigError]:
        """By episode."""
        indices = np.flatnonzero(self.facts["fault"]).tolist()
        with self.frames.understood():
            errors = {index: error_from(self.frames.read(Tag.EPISODE, index)) for index in indices}
        return {index: error for index, error in errors.items() if error}

    @functools.cached_property
    def learned(self) -> Entry:
        """The learner's best `parameters`, their `controller` as data, and `converged`."""
        with self.frames.understood():
            return self.frames.read(Tag.LEARNED, -1)

    @property
    def has_controller(self) -> bool:
        """Whether it has one to give. Format 1 did not say in which episode that had run."""
        return not self.header["learns"] or self.learned.get("episode", 0) is not None

    @property
    def shown_episode(self) -> int | None:
        """The one that ran the returned controller, or else the last that finished."""
        if self.header["learns"] and self.learned.get("episode") is not None:
            return int(self.learned["episode"])
        return max(np.flatnonzero(np.isfinite(self.costs)).tolist(), default=None)

    @property
    def aborts(self) -> list[dict[str, Any]]:
        """Each aborted `episode`, with its `tick` and the guard's `cause`."""
        indices = np.flatnonzero(self.facts["outcome"] == "aborted").tolist()
        with self.frames.understood():
            entries = (self.frames.read(Tag.EPISODE, index) for index in indices)
            return [
                {"episode": entry["index"], "tick": entry["end"] - entry["start"] - 1}
                | {"cause": abort.cause if (abort := abort_from(entry)) else "cause not recorded"}
                for entry in entries
            ]

    @property
    def parameters(self) -> Array:
        """Of the learned controller."""
        return np.asarray(self.learned["parameters"])

    @functools.cached_property
    def controller(self) -> Any:
        """The learned controller, rebuilt from its coefficients."""
        if not self.has_controller:
            raise InputError(f"{self.folder}: no episode finished, so it has no learned controller")
        if (controller := self.stored_controller()) is None:
            raise InputError(
                f"{self.folder}: its controller is your own code, which a record does not hold; "
                'make it from run.learned["parameters"]'
            )
        return controller

    def stored_controller(self, episode: int | None = None) -> ControlLaw | None:
        """The one that ran in an episode, or else the learned one. None for the user's own code."""
        with self.frames.understood():
            entry = self.learned if episode is None else self.frames.read(Tag.TICKS, episode)
            controller = controller_from(entry["controller"])
            if controller:
                check_fits(controller, *self.shape, len(self.task.regulated))
        return controller

    def session_of(self, episode: int) -> int:
        """Which start or resumption ran this episode."""
        offsets = self.frames.offsets
        return bisect.bisect(offsets[Tag.SESSION], offsets[Tag.EPISODE][episode]) - 1

    @property
    def ending(self) -> Entry | None:
        """How the last session ended. None if it was killed, or is still going."""
        ends, sessions = self.frames.offsets[Tag.END], self.frames.offsets[Tag.SESSION]
        return self.frames.read(Tag.END, -1) if ends and ends[-1] > sessions[-1] else None

    @functools.cached_property
    def round_trips(self) -> tuple[Array, Array]:
        """Microseconds from a sample to its command, rounded up, and how often each came."""
        counts: collections.Counter[int] = collections.Counter()
        with self.frames.understood():
            for entry in () if self.rig.lockstep else self.frames.each(Tag.EPISODE):
                if trips := entry["round_trips"]:
                    us = (trips["bins"].astype(int) + 1) * trips["bin_us"]
                    counts.update(dict(zip(us.tolist(), trips["counts"].tolist(), strict=True)))
        times, often = np.array(sorted(counts.items()), dtype=float).reshape(-1, 2).T
        return times, often

    def round_trip_us(self, share: float) -> float | None:
        """What this share of all ticks kept within. None if too many were late, or none timed."""
        times_us, counts = self.round_trips
        within = times_us[
            np.cumsum(counts) >= share * (counts.sum() + self.facts["late_ticks"].sum())
        ]
        return float(within[0]) if len(within) else None

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        facts, costs = self.facts, self.costs[np.isfinite(self.costs)].tolist()
        shown, compared = self.shown_episode, self.learned.get("comparison", {})
        transient = dict.fromkeys(Transient._fields)
        if shown is not None:
            transient = Transient.of(
                self.episode(shown), self.task, self.rig.rad_per_count
            )._asdict()
        return {
            "run": str(self.folder),
            "episodes": len(self),
            "unstable_episodes": int(facts["unstable"].sum()),
            "aborted_episodes": int((facts["outcome"] == "aborted").sum()),
            "faults": int(facts["fault"].sum()),
            "ticks": int(facts["ticks"].sum()),
            "late_ticks": int(facts["late_ticks"].sum()),
            "round_trip_median_us": self.round_trip_us(0.5),
            "round_trip_p99_us": self.round_trip_us(0.99),
            "first_cost": costs[0] if costs else None,
            "best_cost": min(costs, default=None),
            "final_cost": costs[-1] if costs else None,
            "converged": bool(self.learned.get("converged")),
            "returned_episode": self.learned.get("episode"),
            "returned_cost": compared.get("cost"),
            "model_design_cost": compared.get("model_design_cost"),
            **transient,
            "aborts": self.aborts,
        }


def _check_format(entry: Entry, path: Path) -> None:
    if (version := entry.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: its format is {version}, not 1 to {FORMAT_VERSION}")


def record_path(folder: Path) -> Path:
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder}: not a run folder, as it has no {FILE_NAME}")
    return folder / FILE_NAME


def columns(episode: Episode) -> dict[str, Any]:
    """Its ticks with their labels. Tick 0 is the throw, so settling has negative numbers."""
    tick = np.arange(len(episode.ticks)) - episode.start
    running = (tick >= 0) & (tick < episode.end - episode.start)
    return {
        "episode": np.full(len(tick), episode.index),
        "tick": tick,
        "running": running,
        "reference_rad": np.where(
            running[:, None], episode.reference_rad.take(tick, 0, mode="clip"), 0.0
        ),
        **vars(episode.ticks),
    }
