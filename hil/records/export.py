"""A run as files that other programs read."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np

from hil.records.run import Run
from hil_safety.faults import InputError

FILES = ("ticks.csv", "episodes.csv", "controller.json")


def export(run: Run, out: Path) -> None:
    if taken := [name for name in FILES if (out / name).exists()]:
        raise InputError(f"{out / taken[0]} already exists; give another --out")
    plant, (sensors, motors) = run.controller.plant(), run.task.shape
    out.mkdir(parents=True, exist_ok=True)
    matrices = {key: getattr(plant, key).tolist() for key in "abcd"}
    (out / "controller.json").write_text(json.dumps({"period_s": plant.period_s, **matrices}))
    signals = {
        "reference_rad": sensors,
        "angle_rad": sensors,
        "requested_nm": motors,
        "applied_nm": motors,
    }
    with (
        (out / "ticks.csv").open("w", newline="") as ticks,
        (out / "episodes.csv").open("w", newline="") as episodes,
    ):
        tick_rows, episode_rows = csv.writer(ticks), csv.writer(episodes)
        names = [
            name if axes == 1 else f"{name}_{n + 1}"
            for name, axes in signals.items()
            for n in range(axes)
        ]
        tick_rows.writerow(["episode", "phase", "tick", *names])
        episode_rows.writerow(["episode", "cost", "outcome"])
        for episode in run.episodes():
            episode_rows.writerow([episode.index, episode.cost, episode.outcome])
            # Tick 0 is the throw, so the settling before it has negative numbers.
            numbers = np.arange(len(episode.ticks)) - episode.start
            running = (numbers >= 0) & (numbers < len(episode.run))
            reference = np.where(running[:, None], episode.ball.target_rad, 0.0)
            values = episode.ticks.angle_rad, episode.ticks.requested_nm, episode.ticks.applied_nm
            columns = (
                np.where(running, "run", "home").tolist(),
                numbers.tolist(),
                *np.hstack([reference, *values]).T.tolist(),
            )
            tick_rows.writerows(zip(itertools.repeat(episode.index), *columns))
