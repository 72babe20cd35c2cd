"""Learn in simulation over many seeds, settings and rigs, before touching hardware.

To carry on an interrupted sweep, or to widen one, run it again with the same --out.
"""

import argparse
import json
import math
import statistics
import sys
import tomllib
from pathlib import Path
from typing import Any

from hil.cli._table import print_table
from hil_safety.faults import InputError

_HEAD = ("Cases", "Median cost", "Worst cost", "Unstable", "Aborted", "Faults", "Errors")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", metavar="TASK", help="a TOML file or a shipped task")
    add("--out", type=Path, required=True, metavar="DIR", help="keeps each finished case")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values to try, as in learner=cma,reinforce or limits.torque_nm=800,1000; repeatable",
    )
    add("--seeds", type=int, default=1, metavar="N", help="seeds 0 to N-1 (default: 1)")
    add("--rigs", type=int, default=0, metavar="N", help="rigs spread within [uncertainty]")
    add("--corners", action="store_true", help="the rigs at the extremes of [uncertainty]")
    add("--model", type=Path, metavar="FILE", help="a model from `hil identify`")
    add("--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, to run on its cluster instead")
    add("--patience", type=float, default=3600, metavar="S", help="for the next case to finish")
    add("--json", action="store_true", help="print every case in one JSON object")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from hil.experiments.sweep.store import TABLE_NAME
    from hil.experiments.sweep.sweep import sweep
    from hil.tasks import load_task

    settings: dict[str, list[Any]] = {}
    for key, values in map(_setting, args.set):
        settings.setdefault(key, []).extend(values)
    with tqdm(unit=" cases", disable=None, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        rows = sweep(
            load_task(args.task, args.model),
            settings=settings,
            executor=args.scheduler,
            patience_s=args.patience,
            on_case=show,
            **{
                name: getattr(args, name) for name in ("out", "seeds", "rigs", "corners", "workers")
            },
        )
    if args.json:
        print(json.dumps({"table": str(args.out / TABLE_NAME), "cases": rows}))
    else:
        _summarise(rows)
        print(f"Table: {args.out / TABLE_NAME}")
    errors = dict.fromkeys(row["error"] for row in rows if row["error"])
    for error in errors:
        print(f"hil: {error}", file=sys.stderr)
    return 1 if errors else 0


def _setting(text: str) -> tuple[str, list[Any]]:
    """Values are written as in a task file, but a name needs no quotes."""
    key, equals, listed = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text}: write it as KEY=VALUE or KEY=VALUE,VALUE")
    try:
        return key, tomllib.loads(f"values = [{listed}]")["values"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key, [name.strip() for name in listed.split(",")]


def _summarise(rows: list[dict[str, Any]]) -> None:
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        label = " ".join(f"{key}={value}" for key, value in row["settings"].items())
        groups.setdefault(label or "defaults", []).append(row)
    print_table([("Settings", *_HEAD), *((label, *_cells(own)) for label, own in groups.items())])


def _cells(rows: list[dict[str, Any]]) -> list[str]:
    ends = [row["last_cost"] if row["final_cost"] is None else row["final_cost"] for row in rows]
    costs = [cost for cost in ends if cost is not None] or [math.nan]
    counts = [
        sum(row[key] or 0 for row in rows) for key in ("unstable_episodes", "aborted_episodes")
    ]
    counts += [sum(bool(row[key]) for row in rows) for key in ("fault", "error")]
    figures = (f"{cost:.4g}" for cost in (statistics.median(costs), max(costs)))
    return [f"{len(rows):,}", *figures, *(f"{count:,}" for count in counts)]
