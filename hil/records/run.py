"""A run folder, read back."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hil.controllers.cascade import Wiring
from hil.controllers.linear import LinearController
from hil.records.entries import episode_from, from_named
from hil.records.frames import FILE_NAME, FORMAT_VERSION, entries
from hil.runtime.episode import Episode
from hil.tasks import load_task
from hil_bridge.backend import RigInfo
from hil_safety.faults import InputError
from hil_safety.lanes import Array


class Run:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._path = self.folder / FILE_NAME
        if not self._path.is_file():
            raise InputError(f"{self.folder}: not a run folder, as it has no {FILE_NAME}")
        self.header = next(entries(self._path), {})
        if self.header.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{self._path}: not a record of format {FORMAT_VERSION}")
        self.task = load_task(self.header["task"])
        self.rig = RigInfo(**self.header["rig"])

    def episodes(self) -> Iterator[Episode]:
        return (episode_from(e, self.rig) for e in entries(self._path) if e["kind"] == "episode")

    @functools.cached_property
    def costs(self) -> Array:
        """One for each episode; NaN if it was aborted or discarded."""
        return np.array([e.cost if e.outcome == "finished" else np.nan for e in self.episodes()])

    @functools.cached_property
    def controller(self) -> LinearController:
        """The learned controller."""
        weights = None
        for entry in entries(self._path):
            weights = entry["weights"] if entry["kind"] == "learned" else weights
        if weights is None:
            raise InputError(f"{self.folder}: the run has no linear controller")
        return LinearController(
            from_named(Wiring, self.header["wiring"]), weights, self.task.period_s
        )

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        names = (
            "episodes",
            "unstable_episodes",
            "aborted_episodes",
            "faults",
            "ticks",
            "late_ticks",
        )
        totals = np.zeros(len(names), dtype=int)
        for e in self.episodes():
            totals += (
                1,
                e.unstable,
                e.outcome == "aborted",
                bool(e.error),
                len(e.ticks),
                e.ticks.late.sum(),
            )
        costs = self.costs[np.isfinite(self.costs)].tolist() or [None]
        counts = dict(zip(names, totals.tolist(), strict=True))
        return {"run": str(self.folder), **counts, "first_cost": costs[0], "final_cost": costs[-1]}
