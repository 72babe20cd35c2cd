"""Following a run from another process. It takes no lock and sends nothing to the writer."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from hil.records.frames import FILE_NAME, Tag
from hil.records.live import Glimpse, glimpse, is_gone
from hil.records.run import Run
from hil.records.writer import is_vacant
from hil.reports import analysis
from hil.reports.scope import CYAN, GREEN, RED, YELLOW, Panel
from hil.reports.verdict import verdict

FRAME_S = 0.05
START_WAIT_S = 15.0  # for a run that was started a moment before its watcher
SPAN_EPISODES = 2  # the scope is as wide as this many of the task's episodes
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def watch(folder: Path, out: TextIO, once: bool = False) -> None:
    """Until the run ends, or its process is gone."""
    if not once and is_vacant(folder):
        print(f"Waiting {START_WAIT_S:g} s for a run in {folder}.", file=sys.stderr)
        deadline = time.monotonic() + START_WAIT_S
        while not (folder / FILE_NAME).exists() and time.monotonic() < deadline:
            time.sleep(FRAME_S)
    watcher = Watcher(Run(folder, quiet=True))
    coloured = out.isatty() and not os.environ.get("NO_COLOR")
    braille = (out.encoding or "utf").lower().startswith("utf")

    def frame() -> list[str]:
        columns, rows = shutil.get_terminal_size()
        return watcher.screen(columns, rows - 1, coloured, braille)

    if once:
        print(*frame(), sep="\n", file=out)
        return
    if out.isatty():
        out.write(_ENTER)
        try:
            for _ in watcher.follow():
                out.write("\x1b[H" + "\x1b[K\n".join(frame()) + "\x1b[J")
                out.flush()
        finally:
            out.write(_LEAVE)
        print(*frame(), sep="\n", file=out)
    else:
        shown = 0
        for _ in watcher.follow():
            for index in range(shown, shown := len(watcher.costs)):
                print(watcher.describe(index), file=out, flush=True)
    print(_printable(verdict(Run(folder)).headline), file=out)


class Watcher:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.costs: list[float] = []  # NaN for an episode that did not finish
        self.late_ticks = self.faults = self._live_ticks = 0
        maneuver, period_s = run.task.maneuver, run.task.period_s
        self._span = SPAN_EPISODES * round(maneuver.span_s[1] / period_s if maneuver else 1000)
        self.catch_up()

    def catch_up(self) -> None:
        """Read only what is new, so that a long run is no more work than a short one."""
        frames, known = self.run.frames, len(self.costs)
        frames.scan()
        self.session = frames.read(Tag.SESSION, -1)
        pairs = zip(frames.each(Tag.COST, known), frames.each(Tag.EPISODE, known), strict=False)
        for cost, entry in pairs:
            self.costs.append(cost["cost"] if entry["outcome"] == "finished" else np.nan)
            self.late_ticks += entry["late_ticks"]
            self.faults += bool(entry["fault"])

    def follow(self) -> Iterator[None]:
        while True:
            alive = self.is_alive
            self.catch_up()
            yield
            if not alive:
                return
            time.sleep(FRAME_S)

    @property
    def is_alive(self) -> bool:
        """Where the writer's process cannot be seen, a run with no end on record is taken to be."""
        return not (self.run.ending or is_gone(self.session["live"]))

    def describe(self, index: int) -> str:
        entry, cost = self.run.frames.read(Tag.EPISODE, index), self.costs[index]
        result = f"cost {cost:.6g}" if np.isfinite(cost) else _printable(entry["outcome"])
        return f"episode {index}: {result}, {entry['late_ticks']} of {entry['ticks']} ticks late"

    def latest(self) -> tuple[str, Glimpse | None]:
        """What the rig is doing, and its last ticks: from the loop itself, or else the record."""
        live = glimpse(self.session["live"], self.run.rig, len(self.run.task.regulated), self._span)
        if live and live.ticks:
            moving, self._live_ticks = live.ticks != self._live_ticks, live.ticks
            return (
                f"live, {('running' if live.running else 'homing') if moving else 'waiting'}",
                live,
            )
        if not len(self.run):
            return "starting", None
        episode = self.run.episode(-1)
        ticks = episode.ticks[episode.start : episode.start + self._span]
        target = np.array(episode.ball.target_rad)
        seen = Glimpse(len(ticks), False, target, ticks.angle_rad, ticks.applied_nm)
        return f"episode {episode.index}", seen

    def screen(self, columns: int, rows: int, coloured: bool, braille: bool) -> list[str]:
        (state, seen), limits, task = self.latest(), self.session["limits"], self.run.task
        name = _printable(task.name if braille else ascii(task.name)[1:-1])[:40]
        lines = [
            f"{name}: {len(self.costs)} of {self.session['episodes']} episodes, {self.faults} "
            f"faults, {self.late_ticks} late ticks [{state}]"
        ]
        nothing, angles = np.zeros((0, task.shape[0])), analysis.angles(task, limits["angle_rad"])
        panels = [
            (name, "rad", (seen.angle_rad if seen else nothing) @ weights, limit, target, CYAN)
            for name, weights, limit, target in angles
        ]
        for motor, limit in enumerate(limits["torque_nm"]):
            name = f"torque {motor + 1}" if task.shape[1] > 1 else "torque"
            values = seen.applied_nm[:, motor] if seen else np.zeros(0)
            panels.append((name, "N m", values, limit, None, YELLOW))
        height = max(2, (rows - 1) // (len(panels) + 1) - 1)
        for title, unit, values, limit, target, colour in panels:
            panel = Panel(columns, height, -limit, limit)
            panel.level(-limit, RED)
            panel.level(limit, RED)
            if len(values):
                title += f" {values[-1]:+.4g} {unit}, peak {np.abs(values).max():.4g}"
            title += f", limit {limit:.4g}"
            if seen and target is not None:
                panel.level(seen.reference_rad[target], GREEN)
                title += f", target {seen.reference_rad[target]:.4g}"
            panel.trace(values, self._span, colour)
            lines.append(f"{title}; {self._span * task.period_s:.3g} s across")
            lines += panel.lines((-limit, limit), coloured, braille)
        return lines + self._curve(columns, height, coloured, braille)

    def _curve(self, columns: int, height: int, coloured: bool, braille: bool) -> list[str]:
        costs = np.array(self.costs)
        finished = costs[np.isfinite(costs)]
        if not len(finished):
            return ["cost: no episode has finished"]
        ends, is_log = (finished.min(), finished.max()), finished.min() > 0
        scaled = np.log(costs) if is_log else costs
        panel = Panel(columns, height, np.nanmin(scaled), np.nanmax(scaled))
        panel.trace(scaled, max(self.session["episodes"], len(costs)), GREEN)
        scale = ", log scale" if is_log else ""
        title = f"cost {finished[-1]:.4g}, best {ends[0]:.4g}; by episode{scale}"
        return [title, *panel.lines(ends, coloured, braille)]


def _printable(text: str) -> str:
    """A record's text cannot send the terminal commands."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
