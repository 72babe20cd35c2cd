"""A sweep's folder: a file for each finished case, and a table of them all."""

import csv
import json
import os
from pathlib import Path
from typing import Any

from hil.experiments.sweep.cases import Case
from hil_safety.faults import InputError

CASES_NAME, TABLE_NAME = "cases", "results.csv"


class Store:
    def __init__(self, folder: Path) -> None:
        self._cases, self.table = folder / CASES_NAME, folder / TABLE_NAME
        if self.table.exists() and not self._cases.is_dir():
            raise InputError(f"{self.table} exists, and is not a sweep's; give another --out")
        self._cases.mkdir(parents=True, exist_ok=True)

    def result(self, case: Case) -> dict[str, Any] | None:
        """None if the case has still to run, as it has if a power cut tore its file."""
        try:
            return dict(json.loads(self._path(case).read_bytes())["result"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def keep(self, case: Case, result: dict[str, Any]) -> None:
        draft = self._path(case).with_suffix(".new")
        draft.write_text(json.dumps(case._asdict() | {"result": result}), encoding="utf-8")
        draft.replace(self._path(case))

    def tabulate(self, settings: list[str], columns: list[str], rows: list[dict[str, Any]]) -> None:
        draft = self.table.with_name(f".{TABLE_NAME}.{os.getpid()}")
        with draft.open("w", newline="", encoding="utf-8", errors="replace") as file:
            writer = csv.writer(file)
            # `episodes` is both a setting, the most that may run, and a count of those that did.
            names = ["most_episodes" if key == "episodes" else key for key in settings]
            writer.writerow(map(_inert, names + columns))
            for row in rows:
                cells = [row["settings"][key] for key in settings] + [row[key] for key in columns]
                writer.writerow(map(_inert, cells))
        draft.replace(self.table)

    def _path(self, case: Case) -> Path:
        return self._cases / f"{case.key}.json"


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value
