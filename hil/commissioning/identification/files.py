"""A recording from a file, with its time column, if it has one, checked for even sampling."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hil.commissioning.identification.columns import Column, Sheet, find, label
from hil.commissioning.identification.delimited import DelimitedText
from hil.commissioning.identification.matlab import MatFile
from hil.commissioning.identification.recording import Recording, check_period
from hil.commissioning.identification.spectra import Real, Stretch
from hil_safety.faults import InputError

LARGEST_FILE_BYTES = 2_000_000_000
NO_TIME = "none"
JITTER = 0.25  # of the period, for one step
DRIFT = 0.02  # of the period, for the mean step in a tenth of the recording
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "millis": 1e-3, "min": 60.0}
_SECONDS |= {"us": 1e-6, "\xb5s": 1e-6, "\u03bcs": 1e-6, "micros": 1e-6, "ns": 1e-9, "h": 3600.0}
_UNITS = "|".join(_SECONDS)
_TIME = re.compile(
    rf"(t|tout|(date.?)?time(.?stamp)?|elapsed|zeit|millis|micros)([\W_]*({_UNITS})\W*)?"
)


def read_recording(
    path: Path,
    inputs: Sequence[Column],
    outputs: Sequence[Column],
    period_s: float | None = None,
    time: Column | None = None,
    decimal: str | None = None,
) -> Recording:
    if period_s is not None:
        check_period(period_s)
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES or not path.is_file():
            raise InputError(f"a recording is a regular file of up to {LARGEST_FILE_BYTES:,} bytes")
        table = MatFile(path) if path.suffix.lower() == ".mat" else DelimitedText(path, decimal)
        return _recording(table, inputs, outputs, period_s, time)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _recording(
    table: Sheet,
    inputs: Sequence[Column],
    outputs: Sequence[Column],
    period_s: float | None,
    time: Column | None,
) -> Recording:
    if not (inputs and outputs):
        known = ", ".join(label(table, index) for index in range(len(table.names))[:20])
        raise InputError(f"say which columns are the --input and the --output; it has {known}")
    columns = [find(table, column) for column in (*inputs, *outputs)]
    names = [label(table, index) for index in columns]
    if len(set(columns)) < len(columns):
        raise InputError(f"{names[columns.index(max(columns, key=columns.count))]} is given twice")
    clock, is_named = _time_column(table, columns, time)
    *signals, times = table.read(columns, clock)
    # A first column with another name, or none, is taken for the time only if it runs like one.
    if times is not None and clock is not None and (is_named or _rises(times)):
        step = _even_step(table, label(table, clock), times)
        period_s = _period(table.names[clock], step, period_s, is_named)
    elif time is not None and clock is not None:
        raise InputError(f"{label(table, clock)} holds neither numbers nor times of day")
    if period_s is None:
        raise InputError("it has no time column, so give --period SECONDS")
    stretch = Stretch(np.array(signals[: len(inputs)]), np.array(signals[len(inputs) :]))
    return Recording([stretch], period_s, names[: len(inputs)], names[len(inputs) :])


def _time_column(table: Sheet, used: Sequence[int], time: Column | None) -> tuple[int | None, bool]:
    if time is not None:
        return None if time == NO_TIME else find(table, time), True
    for index, names in enumerate(table.names):
        # A capital T alone is more often a temperature or a torque.
        if index not in used and any(n != "T" and _TIME.fullmatch(n.casefold()) for n in names):
            return index, True
    return None if 0 in used else 0, False


def _rises(times: Real) -> bool:
    return len(times) > 1 and bool(np.mean(np.diff(times) > 0) > 0.99)


def _even_step(table: Sheet, name: str, times: Real) -> float:
    if len(times) < 11:
        raise InputError(f"{len(times)} samples are too few")
    steps = np.diff(times)
    usual = float(np.mean(np.clip(steps, *np.nanpercentile(steps, [1, 99]))))
    advice = f"resample it evenly, or give --time {NO_TIME} if only the time stamps are rough"
    if len(bad := np.flatnonzero(~(np.abs(steps - usual) < JITTER * usual))):
        worst = bad[np.argmax(np.abs(steps[bad] - np.nanmedian(steps)))]
        raise InputError(
            f"uneven sampling: at {table.place(worst + 1)}, {name} steps by {steps[worst]:.4g}, "
            f"not {np.nanmedian(steps):.4g}; {advice}"
        )
    tenths = np.array([part.mean() for part in np.array_split(steps, 10)])
    if np.abs(tenths - usual).max() > (DRIFT + 2.5 / len(steps)) * usual:
        span = f"from {tenths.min():.4g} to {tenths.max():.4g}"
        raise InputError(f"uneven sampling: the step of {name} wanders {span}; {advice}")
    return float(steps.mean())


def _period(
    names: Sequence[str], step: float, given_s: float | None, is_named: bool
) -> float | None:
    words = [word for name in names for word in re.findall(r"[^\W_]+", name.casefold())]
    unit = next((_SECONDS[word] for word in words if word in _SECONDS), None)
    if not is_named:
        return given_s  # it may only count the samples
    if given_s is None:
        if unit is None and step >= 0.5:
            raise InputError(
                f"the time steps by {step:.4g} of an unknown unit: give --period SECONDS"
            )
        return float(f"{step * (unit or 1.0):.6g}")
    readings = [step * each for each in ([unit] if unit else _SECONDS.values())]
    counts_samples = unit is None and step == 1
    if not counts_samples and not any(abs(x / given_s - 1) < DRIFT for x in readings):
        raise InputError(
            f"the time column steps by {readings[0]:.6g}, but the period given is {given_s:g} s; "
            f"correct --period, or give --time {NO_TIME}"
        )
    return given_s
