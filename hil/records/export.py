"""A run as files that other programs read."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydantic_core

from hil.records.frames import Tag
from hil.records.run import Run, columns
from hil_safety.faults import InputError

LEDGER_NAME = "exported.sha256"  # in the run's folder: the files that an export may replace
_CSV_SIGNALS = ("reference_rad", "angle_rad", "requested_nm", "applied_nm")
_MOST_MAT_TICKS = 2**31 // 8 - 1000  # times axes; a variable of a MAT 5 file is under 2 GB


def export(run: Run, out: Path, mat: bool = False) -> list[Path]:
    """Write the files whole or not at all. Only an earlier export of this run is replaced."""
    writers: dict[str, Callable[[Run, BinaryIO], None]] = {
        "ticks.csv": _ticks,
        "episodes.csv": _episodes,
    }
    if _matrices(run):
        writers["controller.json"] = _controller
    if mat:
        if run.summary["ticks"] * max(run.task.shape) > _MOST_MAT_TICKS:
            raise InputError(f"{run.folder} is too long for a .mat file; export it without --mat")
        writers["run.mat"] = _mat
    out.mkdir(parents=True, exist_ok=True)
    ledger = run.folder / LEDGER_NAME
    ours = set(ledger.read_bytes().split()) if ledger.exists() else set()
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out) as scratch:
        for name, write in writers.items():
            with Path(scratch, name).open("wb") as file:
                write(run, file)
            ours.add(_digest(Path(scratch, name)))
            if (old := out / name).exists() and not (old.is_file() and _digest(old) in ours):
                raise InputError(
                    f"{old} exists, and is not an export of this run; move it or give another --out"
                )
        with contextlib.suppress(OSError):  # a run that is read-only cannot grow either
            ledger.write_bytes(b"\n".join(sorted(ours)) + b"\n")
        return [Path(scratch, name).replace(out / name) for name in writers]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _ticks(run: Run, file: BinaryIO) -> None:
    sensors, motors = run.task.shape
    names = ["episode", "phase", "tick"]
    for name, axes in zip(
        _CSV_SIGNALS, (len(run.task.regulated), sensors, motors, motors), strict=True
    ):
        names += [name] if axes == 1 else [f"{name}_{axis + 1}" for axis in range(axes)]
    file.write(",".join(names).encode() + b"\n")
    for episode in run.episodes():
        table = columns(episode)
        signals = np.hstack([table[name] for name in _CSV_SIGNALS]).T.tolist()
        rows = list(zip(table["tick"].tolist(), *signals, strict=True))
        start, end = episode.start, episode.end
        for phase, part in (
            (b"home", rows[:start]),
            (b"run", rows[start:end]),
            (b"home", rows[end:]),
        ):
            if part:
                # JSON has the shortest digits that round-trip, and far sooner than `repr` does.
                text = pydantic_core.to_json(part, inf_nan_mode="constants")
                lead = b"%d,%s," % (episode.index, phase)
                file.writelines([lead, text[2:-2].replace(b"],[", b"\n" + lead), b"\n"])


def _episodes(run: Run, file: BinaryIO) -> None:
    file.write(b"episode,cost,outcome\n")
    costs = run.frames.each(Tag.COST)
    for index, outcome in enumerate(run.facts["outcome"].tolist()):
        cost = float(next(costs, {"cost": np.nan})["cost"])
        file.write(f"{index},{cost!r},{outcome}\n".encode())


def _matrices(run: Run) -> dict[str, Any]:
    """The learned controller as one linear system, if it is one."""
    law = run.stored_controller()
    plant = law.plant() if law and law.is_linear and run.has_controller else None
    return {key: getattr(plant, key) for key in ("period_s", *"abcd")} if plant else {}


def _controller(run: Run, file: BinaryIO) -> None:
    file.write(json.dumps(_matrices(run), default=np.ndarray.tolist).encode() + b"\n")


def _mat(run: Run, file: BinaryIO) -> None:
    import scipy.io

    variables: dict[str, Any] = run.arrays() | {"period_s": run.task.period_s}
    variables["outcome"] = variables["outcome"].astype(object)  # a cell array
    for name in ("episode", "tick"):  # MATLAB rounds whatever meets an integer
        variables[name] = variables[name].astype(float)
    if matrices := _matrices(run):
        variables["controller"] = matrices
    scipy.io.savemat(file, variables, oned_as="column")
