"""The learning curve and the final episode, as one picture."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hil.records.run import Run


def draw(run: Run) -> Path:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    curve, catch = figure.subplots(1, 2)
    curve.semilogy(np.arange(len(run.costs)) + 1, run.costs, ".-", linewidth=0.6)
    curve.set(title="Learning curve", xlabel="episode", ylabel="cost")
    last = None
    for episode in run.episodes():
        last = episode if episode.outcome == "finished" else last
    if last:
        period_s = run.task.period_s
        catch.plot(np.arange(len(last.run)) * period_s, last.run.angle_rad)
        for target in last.ball.target_rad:
            catch.plot(last.ball.arrival_tick * period_s, target, "o", color="C3")
    catch.set(title="Final episode", xlabel="time (s)", ylabel="angle (rad)")
    path = run.folder / "learning.png"
    figure.savefig(path, dpi=110)
    return path
