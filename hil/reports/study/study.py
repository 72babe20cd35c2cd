"""`hil.study`: run the paper's comparison, and write its page, picture and tables."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hil.experiments.study.comparison import compare
from hil.records.writer import vacant
from hil.reports.study.page import PAGE_NAME, PICTURE_NAME, draw
from hil.reports.study.tables import TABLES, write_tables
from hil.tasks import TaskSource, load_task
from hil_safety.faults import InputError

MAX_SEEDS = 100
MAX_ITERATIONS = 2000
SUMMARY_NAME = "study.json"


def study(
    task: TaskSource = "paper",
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int = 10,
    iterations: int = 200,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> dict[str, Any]:
    """Compare the four parameterizations in simulation, and return the numbers under each name.

    `out` defaults to a new folder under `runs`. No file that it holds is replaced.
    """
    task = load_task(task)
    for name, count, most in (
        ("seeds", seeds, MAX_SEEDS),
        ("iterations", iterations, MAX_ITERATIONS),
    ):
        if not 1 <= count <= most:
            raise InputError(f"{name} must be from 1 to {most:,}, not {count}")
    folder = vacant(None, f"{task.name}-study") if out is None else Path(out)
    for name in (SUMMARY_NAME, PAGE_NAME, PICTURE_NAME, *TABLES):
        if (folder / name).exists():
            raise InputError(f"{folder / name} already exists; give another --out")
    folder.mkdir(parents=True, exist_ok=True)  # a bad path shows now, not after the work
    with threadpool_limits(1):
        comparison = compare(task, seeds, iterations, on_stage)
    on_stage("page")
    summary = comparison.summary
    write_tables(comparison, folder)
    (folder / SUMMARY_NAME).write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    draw(comparison, folder)
    return summary | {"lqr_cost": comparison.lqr_cost, "page": str(folder / PAGE_NAME)}
