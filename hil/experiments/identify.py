"""`hil.identify`: the one way in, whatever the data come from."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hil.commissioning.identification.files import read_recording
from hil.commissioning.identification.model import (
    LEAST_FIT_PERCENT,
    Identified,
    check_least_fit,
    fit_recording,
)
from hil.commissioning.identification.recording import Recording
from hil.commissioning.identification.spectra import Real, Stretch
from hil_safety.faults import InputError

MOST_EPISODES = 8  # of a run, spread over all of it


def identify(
    source: Any = None,
    *,
    inputs: Any = None,
    outputs: Any = None,
    period_s: float | None = None,
    time: str | int | None = None,
    decimal: str | None = None,
    backend: Any = None,
    controller: Any = None,
    seconds: float | None = None,
    seed: int = 0,
    keys: Path | None = None,
    min_fit_percent: float = LEAST_FIT_PERCENT,
    on_probed: Callable[[Recording], None] | None = None,
) -> Identified:
    """Fit a model and its uncertainty. A poor fit raises `InputError`.

    `source` is a recording's file, with `inputs` and `outputs` its columns by name or by number
    from 1; or None, with those two as arrays, a row a sample; or a run or its folder; or a task,
    whose rig at `backend` is probed for `seconds`, under a stabilising `controller` if given.
    `on_probed` gets what the rig did, while it is disarmed and before anything is fitted.
    """
    check_least_fit(min_fit_percent)
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")
    of_files = {"input": inputs, "output": outputs, "period": period_s, "time": time}
    of_rigs = {"backend": backend, "controller": controller, "seconds": seconds, "keys": keys}
    kind = _kind(source)
    unused = (of_rigs if kind != "task" else {}) | (of_files if kind != "recording" else {})
    if given := [name for name, value in unused.items() if value is not None]:
        raise InputError(f"--{given[0]} does not apply to a {kind}")

    if kind == "task":
        return _probed(source, backend, controller, seconds, seed, keys, min_fit_percent, on_probed)
    if kind == "run":
        recording = _from_run(source)
    elif source is None:
        recording = _from_arrays(inputs, outputs, period_s)
    else:
        columns = ([x] if isinstance(x, str | int) else list(x or []) for x in (inputs, outputs))
        recording = read_recording(
            Path(source), next(columns), next(columns), period_s, time, decimal
        )
    return fit_recording(recording, min_fit_percent)


def _kind(source: Any) -> str:
    if source is None:
        return "recording"
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping) or hasattr(source, "limits"):
            return "task"
        if hasattr(source, "episodes"):
            return "run"
        raise InputError(f"cannot identify from a {type(source).__name__}; arrays go in `inputs`")
    path = Path(source)
    if not path.suffix and not path.is_file():
        from hil.tasks import SHIPPED

        if source in SHIPPED:
            return "task"
    return "run" if path.is_dir() else "task" if path.suffix.lower() == ".toml" else "recording"


def _probed(
    source: Any,
    backend: Any,
    controller: Any,
    seconds: float | None,
    seed: int,
    keys: Path | None,
    min_fit_percent: float,
    on_probed: Callable[[Recording], None] | None,
) -> Identified:
    from threadpoolctl import threadpool_limits

    from hil import plugins
    from hil.commissioning.identification.excitation import bring_to_rest, probe_recording
    from hil.controllers.adapter import adopt
    from hil.runtime.backends import opened
    from hil.tasks import load_task

    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")
    task = load_task(source)
    if isinstance(controller, str) and not controller.endswith(".json"):
        controller = plugins.load(controller)
    controller = None if controller is None else adopt(controller, task)
    with threadpool_limits(1), opened(backend or "sim", task, seed, keys) as rig:
        recording = probe_recording(task, rig, controller, seconds, seed)
        if on_probed:
            on_probed(recording)
        model = fit_recording(recording, min_fit_percent)
        if controller is None:
            bring_to_rest(task, rig, model)
    return model


def _from_run(source: Any) -> Recording:
    from hil.commissioning.identification.excitation import episodes_recording
    from hil.records.run import Run

    run = source if isinstance(source, Run) else Run(source)
    finished = np.flatnonzero(run.facts["outcome"] == "finished")
    if not len(finished):
        raise InputError(f"{run.folder}: it has no finished episode")
    chosen = np.unique(finished[np.linspace(0, len(finished) - 1, MOST_EPISODES).astype(int)])
    return episodes_recording([run.episode(int(i)).run for i in chosen], run.rig.period_s)


def _from_arrays(inputs: Any, outputs: Any, period_s: float | None) -> Recording:
    if inputs is None or outputs is None or period_s is None:
        raise InputError("give a source, or arrays as `inputs` and `outputs` with `period_s`")
    stretch = Stretch(_signals(inputs), _signals(outputs))
    if stretch.outputs.shape[1] != len(stretch):
        raise InputError("the inputs and the outputs need the same number of rows")
    return Recording(
        [stretch],
        period_s,
        [f"input {index + 1}" for index in range(len(stretch.inputs))],
        [f"output {index + 1}" for index in range(len(stretch.outputs))],
    )


def _signals(rows: Any) -> Real:
    try:
        array = np.asarray(rows, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"a signal must be an array of numbers: {error}") from None
    if array.ndim not in (1, 2):
        raise InputError("a signal needs a row for each sample, and a column for each axis")
    return np.atleast_2d(array.T)
