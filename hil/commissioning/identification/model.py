"""From a recording to a model that has been checked on held-out data."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from hil.commissioning.identification.bound import Bound, error_bound
from hil.commissioning.identification.fitting import Fit
from hil.commissioning.identification.recording import Recording
from hil.commissioning.identification.search import NO_GROWTH, best_fit
from hil.commissioning.identification.spectra import Real
from hil.commissioning.identification.validation import agreement, split, traces
from hil_safety.faults import InputError

if TYPE_CHECKING:
    import control

LEAST_FIT_PERCENT = 50.0


@dataclass(frozen=True)
class Validation:
    """Free simulation of one output on the held-out data, in per cent."""

    output: str
    fit_percent: float
    # Of its changes from sample to sample: the fair test of an output that drifts.
    change_fit_percent: float | None
    forced_fit_percent: float  # the fit that is owed to the input, not to the initial state

    @property
    def best_percent(self) -> float:
        return max(self.fit_percent, self.change_fit_percent or -np.inf)


@dataclass(frozen=True)
class Identified:
    """A discrete model, x[k+1] = a x[k] + b u[k] and y[k] = c x[k] + d u[k], and its errors."""

    period_s: float
    a: Real
    b: Real
    c: Real
    d: Real
    poles: tuple[complex, ...]  # in z, without those of the delays
    delay_ticks: tuple[int, ...]
    bound: Bound
    scores: tuple[Validation, ...]
    held_out: str
    measured: Real
    simulated: Real

    def system(self) -> "control.StateSpace":
        import control

        return control.ss(self.a, self.b, self.c, self.d, self.period_s)

    def summary(self) -> dict[str, Any]:
        rates = [np.log(z) / self.period_s for z in self.poles if z.imag > 0]
        return {
            "period_s": self.period_s,
            "order": len(self.poles),
            "states": len(self.a),
            "delay_ticks": list(self.delay_ticks),
            "integrators": sum(abs(z - 1) < NO_GROWTH for z in self.poles),
            "unstable_poles": sum(abs(z) > 1 + NO_GROWTH for z in self.poles),
            "modes": [
                {"frequency_rad_per_s": float(abs(s)), "damping_ratio": float(-s.real / abs(s))}
                for s in sorted(rates, key=abs)
            ],
            "held_out": self.held_out,
            "fit_percent": min(score.best_percent for score in self.scores),
            "outputs": [vars(score) for score in self.scores],
        }

    def tables(self) -> dict[str, Any]:
        """`period_s`, [model] and [uncertainty], as a task has them."""
        matrices = {name: getattr(self, name) for name in ("abcd" if self.d.any() else "abc")}
        bound = {
            "frequency_rad_per_s": self.bound.rad_per_tick / self.period_s,
            "additive": self.bound.additive,
            "inverse": self.bound.inverse,
        }
        return {
            "period_s": self.period_s,
            "model": {"kind": "state-space", "continuous": False}
            | {name: matrix.tolist() for name, matrix in matrices.items()},
            "uncertainty": {name: values.tolist() for name, values in bound.items()},
        }

    def toml(self) -> str:
        return (
            f"# From `hil identify`: {self.summary()['fit_percent']:.1f}% fit on held-out data.\n"
            "# At each frequency, the rig obeys |y - P u| <= additive |u| + inverse |y|.\n"
        ) + tomli_w.dumps(self.tables())

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the file that `hil learn --model` takes."""
        check_writable(Path(path), overwrite)
        Path(path).write_text(self.toml(), encoding="utf-8")

    def plot(self, path: str | Path, overwrite: bool = False) -> None:
        from hil.commissioning.identification.plot import draw

        check_writable(Path(path), overwrite)
        draw(self).savefig(path, dpi=110)


class PoorFitError(InputError):
    """No linear model explains the recording. `best` is kept only so that it can be plotted."""

    def __init__(self, message: str, best: Identified) -> None:
        super().__init__(message)
        self.best = best


def check_writable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if not overwrite and path.exists() and path.stat().st_size:
        raise InputError(f"{path} exists: name another file, or replace it with --force")


def fit_recording(recording: Recording, least_fit_percent: float = LEAST_FIT_PERCENT) -> Identified:
    check_least_fit(least_fit_percent)
    # The problems are small: more threads only get in each other's way, and change the rounding.
    with threadpool_limits(1):
        model = _fitted(recording)
    for score in model.scores:
        if not score.best_percent >= least_fit_percent:
            cause = f"the best model fits {score.best_percent:.0f}% of {score.output}"
            cause += f" on held-out data, under {least_fit_percent:g}%"
        elif not score.forced_fit_percent >= least_fit_percent / 2:
            cause = f"the input explains only {score.forced_fit_percent:.0f}% of {score.output}"
        else:
            continue
        advice = "check the columns, and record a larger or richer input within the linear range"
        raise PoorFitError(f"poor fit: {cause}; {advice}", model)
    return model


def check_least_fit(percent: float) -> None:
    if not 0 < percent <= 100:
        raise InputError(f"the least fit must be above 0 and at most 100%, not {percent}")


def _fitted(recording: Recording) -> Identified:
    (input_mean, input_unit), (output_mean, output_unit) = (
        (x.mean(axis=1, keepdims=True), x.std(axis=1, keepdims=True)) for x in recording.joined()
    )
    parts = split(
        [
            replace(
                x,
                inputs=(x.inputs - input_mean) / input_unit,
                outputs=(x.outputs - output_mean) / output_unit,
            )
            for x in recording.stretches
        ]
    )
    fit = best_fit(parts.fitted, recording.feedthrough)
    in_time = parts.held_out[0].part == "all"
    plain = agreement(fit, parts.held_out)
    changes = agreement(fit, [x.changes() for x in parts.held_out]) if in_time else plain
    forced = np.maximum(plain.forced_fit, changes.forced_fit)
    scores = tuple(
        Validation(
            name, float(plain.fit[i]), float(changes.fit[i]) if in_time else None, float(forced[i])
        )
        for i, name in enumerate(recording.output_names)
    )
    everything = [*parts.fitted, *parts.held_out] if in_time else parts.fitted
    measured, simulated = (x * output_unit + output_mean for x in traces(fit, parts.held_out[0]))
    a, b, c, d = _realised(fit, input_unit[:, 0], output_unit[:, 0])
    return Identified(
        period_s=float(recording.period_s),
        a=a,
        b=b,
        c=c,
        d=d,
        poles=tuple((1 + fit.shape.poles[fit.shape.driven]).tolist()),
        delay_ticks=fit.shape.delays,
        bound=error_bound(fit, everything, input_unit[:, 0], output_unit[:, 0]),
        scores=scores,
        held_out=parts.description,
        measured=measured,
        simulated=simulated,
    )


def _realised(fit: Fit, input_unit: Real, output_unit: Real) -> tuple[Real, Real, Real, Real]:
    """In the user's units, with states of like size, and a chain of states for each delay."""
    blocks = []
    for section, span in fit.shape.spans():
        if section.driven:
            rate = max(np.abs(section.poles).max(), 1 / fit.spectra[0].samples)
            scale = rate ** np.arange(section.order)
            b, c = (
                fit.b[span] / input_unit / scale[:, None],
                section.c * output_unit[:, None] * scale,
            )
            size = np.sqrt((np.linalg.norm(b) / rate + 1e-100) / np.linalg.norm(c))
            blocks.append((section.a * scale / scale[:, None], b / size, c * size))
    a = block_diag(*(np.eye(len(block[0])) + block[0] for block in blocks))
    b, c = np.vstack([block[1] for block in blocks]), np.hstack([block[2] for block in blocks])
    d = fit.d * output_unit[:, None] / input_unit

    delays = fit.shape.delays
    shift = block_diag(*(np.eye(n, k=-1) for n in delays))
    enter = block_diag(*(np.eye(n, 1) for n in delays))
    leave = block_diag(*(np.eye(1, n, n - 1) for n in delays))
    at_once = np.diag([float(n == 0) for n in delays])
    return (
        np.block([[a, b @ leave], [np.zeros((len(shift), len(a))), shift]]),
        np.vstack([b @ at_once, enter]),
        np.hstack([c, d @ leave]),
        d @ at_once,
    )
