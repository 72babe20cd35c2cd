"""Numbers as spreadsheets and loggers spell them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from hil.commissioning.identification.spectra import Real

_PLAIN = str.maketrans({"\u2212": "-", "d": "e", "D": "e"} | dict.fromkeys("'\u2019\xa0\u202f"))
_NUMERAL = re.compile(r"[-+]?(?:\d{1,3}(?:[., ]\d{3})+|\d*)(?:[.,]\d*)?(?<![-+])(?:[eE][-+]?\d+)?")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, group in (".,", ",.")
}
_CLOCK = re.compile(r"(\S+[T ])?(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)Z?")


def is_numeral(cell: str) -> bool:
    plain = cell.strip().translate(_PLAIN)
    return bool(_NUMERAL.fullmatch(plain) and re.match(r"[-+]?[.,]?\d", plain))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """From the first cell that can be read in one way only. 1,234 can be read in two."""
    for cell in cells:
        if ("." in cell or "," in cell) and is_numeral(cell):
            plain = cell.strip().translate(_PLAIN)
            marks = [mark for mark in ".," if not np.isnan(_value(plain, mark))]
            if len(marks) == 1:
                return marks[0]
    return None


def values(cells: Sequence[str], mark: str) -> Real:
    """NaN where a cell is not a number."""
    try:
        if mark == ".":
            return np.array(cells, dtype=float)
        if not any("." in cell for cell in cells):
            return np.array([cell.replace(",", ".") for cell in cells], dtype=float)
    except ValueError:
        pass
    return np.array([_value(cell.strip().translate(_PLAIN), mark) for cell in cells])


def clock_seconds(cells: Sequence[str]) -> Real | None:
    """Times of day, with or without a date, as seconds from the first."""
    seconds = np.empty(len(cells))
    for row, cell in enumerate(cells):
        if not (match := _CLOCK.fullmatch(cell.strip())):
            return None
        seconds[row] = 3600 * int(match[2]) + 60 * int(match[3]) + float(match[4].replace(",", "."))
    return np.asarray(np.unwrap(seconds - seconds[0], period=86_400))


def _value(cell: str, mark: str) -> float:
    group = "," if mark == "." else "."
    if _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(group, "").replace(" ", "")
    try:
        return np.nan if group in cell else float(cell.replace(mark, "."))
    except ValueError:
        return np.nan
