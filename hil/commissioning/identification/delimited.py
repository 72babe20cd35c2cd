"""CSV and other delimited text: its layout from the first lines, then the wanted columns."""

import csv
import itertools
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hil.commissioning.identification import numerals
from hil.commissioning.identification.columns import label
from hil.commissioning.identification.numerals import is_numeral
from hil.commissioning.identification.recording import MOST_SAMPLES
from hil.commissioning.identification.spectra import Real
from hil_safety.faults import InputError

HEAD_LINES = 2000  # the header and a fair part of the data must lie within these
SAMPLE_LINES = 100
FOOTER_LINES = 20
LONGEST_LINE = 20_000
SPACES = " "
_COMMENT = re.compile(r"\s*(%|//|#(?!N/A|NV\b|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
_SETTING = re.compile(r"(?!(nan|n/?a|inf|null|none)$)[^\W\d]", re.IGNORECASE)
_SUMMARY = re.compile(r"\s*(grand total|total|sum|mean|average|min|max)\b", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line's number and its cells


class DelimitedText:
    def __init__(self, path: Path, decimal: str | None = None) -> None:
        self._path, self._decimal = path, decimal
        self._line_numbers = array("l")
        head = list(itertools.islice(self._lines(), HEAD_LINES))
        if any("\0" in line for line in head[:5]):
            raise InputError("not UTF-8 text or a .mat file; in Excel, save it as CSV")
        filled = [line for line in head if line.strip()]
        self._delimiter = _delimiter(filled[-SAMPLE_LINES - FOOTER_LINES :])
        rows = list(self._rows(head))
        sample = [cells for _, cells in rows[len(rows) // 2 :][-SAMPLE_LINES:]]
        self._width = Counter(map(len, sample)).most_common(1)[0][0]
        counts = Counter(i for cells in sample for i, cell in enumerate(cells) if is_numeral(cell))
        self._numeric = sorted(i for i, count in counts.items() if count > 0.7 * len(sample))
        self._sample = [cell for cells in sample for cell in cells]
        first = next((i for i, (_, cells) in enumerate(rows) if self._is_data(cells)), None)
        if not self._numeric or first is None:
            raise InputError(f"no table of numbers in the first {HEAD_LINES} lines")
        while first and self._lacks_one_value(rows[first - 1][1]):
            first -= 1  # not a header, so it must not pass unremarked
        self._first_line = rows[first][0]
        self.names = self._names([(number, head[number - 1]) for number, _ in rows[:first]])

    def read(self, columns: Sequence[int], optional: int | None) -> list[Real | None]:
        kept = [*columns, *([] if optional is None else [optional])]
        texts: list[list[str]] = [[] for _ in kept]
        for number, cells in self._body():
            if len(cells) != self._width:
                cells = self._evened(number, cells, columns)
            self._line_numbers.append(number)
            for text, index in zip(texts, kept, strict=True):
                text.append(cells[index])
        if not self._line_numbers:
            raise InputError("it has no rows of numbers")
        wanted = [self._numbers(text, index) for text, index in zip(texts, columns, strict=False)]
        if optional is None:
            return [*wanted, None]
        if ":" in texts[-1][0]:
            return [*wanted, numerals.clock_seconds(texts[-1])]
        return [*wanted, self._numbers(texts[-1], optional) if optional in self._numeric else None]

    def place(self, row: int) -> str:
        return f"line {self._line_numbers[row]}"

    def _lines(self) -> Iterator[str]:
        # Numbers are ASCII in every encoding but UTF-16, so a stray byte can only spoil a name.
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in iter(partial(file.readline, LONGEST_LINE), ""):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"a line is over {LONGEST_LINE:,} characters; use a row a sample"
                    )
                yield line

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Those that are not blank."""
        for number, line in enumerate(lines, 1):
            if line.strip(f'{self._delimiter}" \t\n\x1a'):
                yield number, _cells(line, self._delimiter)

    def _body(self) -> Iterator[Row]:
        """The rows of data, without comments, a footer, or a last line that was cut short."""
        waiting: deque[Row] = deque()
        for number, cells in self._rows(self._lines()):
            if number >= self._first_line and not _COMMENT.match(cells[0]):
                waiting.append((number, cells))
                if len(waiting) > FOOTER_LINES:
                    yield waiting.popleft()
            if len(self._line_numbers) > MOST_SAMPLES:
                raise InputError(f"it has more than {MOST_SAMPLES:,} rows")
        while waiting and not self._is_data(waiting[-1][1]):
            waiting.pop()
        yield from waiting

    def _is_data(self, cells: Sequence[str]) -> bool:
        numeric = all(index < len(cells) and is_numeral(cells[index]) for index in self._numeric)
        return numeric and not _SUMMARY.match(cells[0])

    def _lacks_one_value(self, cells: Sequence[str]) -> bool:
        if len(cells) != self._width or _COMMENT.match(cells[0]):
            return False
        bad = [
            index for index in self._numeric if index >= len(cells) or not is_numeral(cells[index])
        ]
        is_setting = (
            self._width == 2 and bad == [0] and _SETTING.match(cells[0])
        )  # as in "rate,500"
        return len(bad) == 1 < len(self._numeric) and not is_setting

    def _names(self, lines: Sequence[tuple[int, str]]) -> list[list[str]]:
        """From the rows above the data that are as wide as it, the nearest last."""
        used = self._numeric[-1] + 1
        rows = [
            (number, _header_cells(line, self._delimiter, used)) for number, line in lines[-30:]
        ]
        headers = [cells for _, cells in rows if len(cells) >= used and all(cells[1:used])]
        whole = not any("." in cell for cell in self._sample)
        if not headers and rows and len(rows[-1][1]) > 1 and self._delimiter == "," and whole:
            raise InputError(
                f"line {rows[-1][0]} has {len(rows[-1][1])} names but the rows have {used} values, "
                "so the comma may be both delimiter and decimal mark; save it with semicolons"
            )
        # Names come first and units after them; rows further up are titles.
        headers = [*headers[-2:], *headers[:-2]]
        if len(headers) > 1 and not all(len(cell) <= 7 or cell[0] in "([" for cell in headers[1]):
            headers[:2] = headers[1::-1]
        width = max([self._width, *map(len, headers[:1])])
        return [[row[i] for row in headers if i < len(row) and row[i]] for i in range(width)]

    def _evened(self, number: int, cells: list[str], columns: Sequence[int]) -> list[str]:
        """Only empty cells and notes may come and go at the end of a row."""
        too_many = any(map(is_numeral, cells[self._width :]))
        if too_many or len(cells) <= max(*columns, self._numeric[-1]):
            cause = "a stray delimiter or decimal comma" if too_many else "a missing value"
            raise InputError(f"line {number} has {len(cells)} values, not {self._width}: {cause}")
        return cells + [""] * len(self.names)

    def _numbers(self, cells: Sequence[str], index: int) -> Real:
        name = label(self, index)
        mark = self._decimal or numerals.decimal_mark(cells) or numerals.decimal_mark(self._sample)
        if mark is None and (
            doubtful := next((c for c in cells if "," in c and is_numeral(c)), "")
        ):
            raise InputError(
                f"{self.place(cells.index(doubtful))}: {doubtful.strip()} in {name} is ambiguous, "
                "as its comma may mark decimals or thousands; give --decimal comma or point"
            )
        numbers = numerals.values(cells, mark or ".")
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            cell = cells[bad[0]].strip()
            found = f"{cell[:30]!r} is not a number" if cell else "the cell is empty"
            if is_numeral(cell):
                found = f"{cell[:30]!r} is too large, or its decimal mark is not {mark!r}"
            raise InputError(
                f"{self.place(bad[0])}: missing value in {name}, as {found} ({len(bad)} in all); "
                "mend it, or keep a part of the recording that has no gap"
            )
        return numbers


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split() if delimiter == SPACES else line.rstrip("\n").split(delimiter)
    return next(csv.reader([line.strip("\n ")], delimiter=delimiter, skipinitialspace=True))


def _header_cells(line: str, delimiter: str, width: int) -> list[str]:
    line = line.lstrip("#%/ \ufeff")
    cells = _cells(line, delimiter)
    if delimiter == SPACES and len(cells) != width:  # names with spaces in them, or with units
        splits = re.split(r"\s{2,}|\t", line.strip()), re.split(r"\s+(?![(\[\s])", line.strip())
        cells = next((split for split in splits if len(split) == width), [])
    return [cell.strip() for cell in cells]


def _delimiter(lines: Sequence[str]) -> str:
    """A comma or a space may be part of a number, so they are the last to be considered."""

    def share_of_numerals(delimiter: str) -> float:
        rows = [[cell for cell in _cells(line, delimiter) if cell.strip()] for line in lines]
        counts = [(sum(map(is_numeral, row)), len(row)) for row in rows if row]
        shares = [numeric / cells if numeric > 1 else 0.0 for numeric, cells in counts]
        return float(np.median(shares or [0.0]))

    for delimiter in ";|":
        if share_of_numerals(delimiter):
            return delimiter
    # Tabs that only line columns up come in runs of any length.
    aligned = len({line.count("\t") for line in lines[len(lines) // 2 : -FOOTER_LINES]}) > 1
    if share_of_numerals("\t") and not (aligned and share_of_numerals(SPACES) == 1):
        return "\t"
    delimiter = max((SPACES, ","), key=share_of_numerals)
    if not share_of_numerals(delimiter):
        raise InputError("found no table with two or more columns of numbers")
    return delimiter
