"""Finding a file's columns by name or number, whatever its format."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Protocol

from hil.commissioning.identification.spectra import Real
from hil_safety.faults import InputError

Column = str | int
# A unit at the end of a name: "time (ms)", "time [ms]" or "time / ms".
UNIT = re.compile(r"\s*(?:[(\[]([^()\[\]]*)[)\]]|/\s*(\S+))\s*$")


class Sheet(Protocol):
    # For each column, what it is called; a header of several rows gives several names.
    names: list[list[str]]

    def read(self, columns: Sequence[int], optional: int | None) -> list[Real | None]:
        """These columns, then the optional one, which is None unless it holds only numbers."""

    def place(self, row: int) -> str:
        """Where the user will find a row of what was read."""


def find(table: Sheet, column: Column) -> int:
    """The closest kind of match decides: exact, then in any case, then without units."""
    wanted = str(column).strip()
    spellings: list[Callable[[str], str]] = [str.strip, _folded, _words, _without_unit]
    for spelling in spellings if isinstance(column, str) and not wanted.isdecimal() else []:
        asked = _words(wanted) if spelling is _without_unit else spelling(wanted)
        found = [i for i, names in enumerate(table.names) if asked in map(spelling, names)]
        if asked and len(found) == 1:
            return found[0]
        if asked and found:
            numbers = " and ".join(str(index + 1) for index in found)
            raise InputError(f"columns {numbers} are all called {wanted!r}: give a number")
    if wanted.isdecimal() and len(wanted) < 9 and 1 <= int(wanted) <= len(table.names):
        return int(wanted) - 1
    known = ", ".join(names[0][:40] for names in table.names[:20] if names)
    choices = f"{known}, or " if known else "it has no header, so give "
    raise InputError(f"no column {wanted!r}; {choices}a number from 1 to {len(table.names)}")


def label(table: Sheet, index: int) -> str:
    names = table.names[index]
    printable = "".join(filter(str.isprintable, names[0][:60])) if names else ""
    return printable or f"column {index + 1}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _words(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", _folded(name)))


def _without_unit(name: str) -> str:
    return _words(UNIT.sub("", name))
