"""MATLAB's .mat files: each vector is a column, as is each column of a matrix."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hil.commissioning.identification.columns import label
from hil.commissioning.identification.recording import MOST_SAMPLES
from hil.commissioning.identification.spectra import Real
from hil_safety.faults import InputError

MOST_NUMBERS = 25 * MOST_SAMPLES
MOST_COLUMNS = 1000
DEEPEST_STRUCT = 4


class MatFile:
    def __init__(self, path: Path) -> None:
        found = list(_columns(_load(path), "", 0))
        if not found:
            raise InputError("it has no numeric vectors; save tables and timeseries as arrays")
        self.names = [names for names, _ in found]
        self._columns = [column for _, column in found]

    def read(self, columns: Sequence[int], optional: int | None) -> list[Real | None]:
        lengths = {label(self, index): len(self._columns[index]) for index in columns}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise InputError(f"the lengths differ: {listed} samples")
        wanted = [self._columns[index] for index in columns]
        if optional is None or len(self._columns[optional]) != len(wanted[0]):
            return [*wanted, None]
        return [*wanted, self._columns[optional]]

    def place(self, row: int) -> str:
        return f"sample {row + 1}"


def _load(path: Path) -> Any:
    from scipy.io import loadmat, whosmat

    with path.open("rb") as file:
        try:
            if sum(math.prod(shape) for _, shape, _ in whosmat(file)) <= MOST_NUMBERS:
                return loadmat(file, simplify_cells=True)
        except NotImplementedError:
            raise InputError("version 7.3 is not read; in MATLAB, save it with -v7") from None
        except Exception as error:  # SciPy raises many kinds for a damaged file
            raise InputError(f"not a readable .mat file ({error})") from None
    raise InputError(f"it holds more than {MOST_NUMBERS:,} numbers")


def _columns(value: Any, name: str, depth: int) -> Iterator[tuple[list[str], Real]]:
    if isinstance(value, Mapping | list) and depth <= DEEPEST_STRUCT:
        parts = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        for key, part in parts:
            if not str(key).startswith("__"):
                yield from _columns(part, f"{name}.{key}".lstrip("."), depth + 1)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.size > 1:
        names = [name, name.rpartition(".")[2]]
        if value.ndim == 1:
            yield names, value.astype(float)
        elif value.ndim == 2 and min(value.shape) <= MOST_COLUMNS:
            for number, column in enumerate(value.T if len(value) >= len(value.T) else value, 1):
                yield [f"{each}.{number}" for each in names], column.astype(float)
