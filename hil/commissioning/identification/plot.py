"""The held-out fit, and the model's gain with its error bound."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hil.commissioning.identification.model import Identified, Validation
from hil.commissioning.identification.spectra import Real

MOST_POINTS = 20_000
CLOSE_UP_SAMPLES = 300


def draw(model: Identified) -> Figure:
    rows = len(model.scores) + 1
    figure = Figure(figsize=(12, 3 * rows + 0.5), layout="constrained")
    figure.suptitle(f"Free simulation. Held out of the fit: {model.held_out}")
    axes = figure.subplots(rows, 2, width_ratios=(3, 2))
    for row, score, measured, simulated in zip(
        axes, model.scores, model.measured, model.simulated, strict=False
    ):
        _compare(row[0], row[1], score, measured, simulated, model.period_s)
    _bound(axes[-1, 0], axes[-1, 1], model)
    return figure


def _compare(
    whole: Axes, close: Axes, score: Validation, measured: Real, simulated: Real, period_s: float
) -> None:
    time_s = np.arange(len(measured), dtype=float) * period_s
    shown = slice(None, None, len(measured) // MOST_POINTS + 1)
    _pair(whole, time_s[shown], measured[shown], simulated[shown])
    whole.set_title(f"Fit {score.fit_percent:.1f}%")
    whole.set_ylabel(score.output, parse_math=False)
    whole.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    shown = slice(len(measured) // 2, len(measured) // 2 + CLOSE_UP_SAMPLES)
    if score.best_percent > score.fit_percent + 1:
        measured, simulated = (np.diff(x, prepend=x[0]) for x in (measured, simulated))
        close.set_title(f"Changes from sample to sample, close up: fit {score.best_percent:.1f}%")
    else:
        close.set_title("Close up")
    _pair(close, time_s[shown], measured[shown], simulated[shown])


def _pair(axes: Axes, time_s: Real, measured: Real, simulated: Real) -> None:
    axes.plot(time_s, measured, color="0.6", linewidth=1.8, label="measured")
    axes.plot(time_s, simulated, color="C0", linewidth=0.8, label="model")
    axes.set_xlabel("time (s)")


def _bound(gain: Axes, relative: Axes, model: Identified) -> None:
    bound = model.bound
    shown = bound.rad_per_tick * model.measured.shape[1] > 1
    frequency = bound.rad_per_tick[shown] / model.period_s
    gain.loglog(frequency, np.linalg.norm(bound.response[shown], 2, axis=(1, 2)), label="model")
    gain.loglog(frequency, bound.additive[shown], color="C1", label="additive bound")
    gain.set(title="Gain", ylabel="output / input")
    gain.legend()
    relative.loglog(frequency, bound.inverse[shown], color="C1")
    relative.set(title="Inverse bound", ylabel="fraction of the output")
    for axes in (gain, relative):
        axes.set_xlabel("frequency (rad/s)")
        axes.grid(alpha=0.3)
