"""Compare the paper's four parameterizations in simulation, and draw its figures."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", default="paper", metavar="TASK", help="default: paper")
    add("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    add("--seeds", type=int, default=10, metavar="N", help="for each form (default: 10)")
    add("--iterations", type=int, default=200, metavar="N", help="of two episodes (default: 200)")
    add("--json", action="store_true", help="print the numbers as one JSON object")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from hil.cli._table import print_table
    from hil.experiments.study.comparison import FORMS
    from hil.reports.study.page import HEAD, table
    from hil.reports.study.study import study

    with tqdm(bar_format="Working on {desc}", desc="the design", disable=None, leave=False) as bar:
        sizes = {"seeds": args.seeds, "iterations": args.iterations}
        summary = study(args.task, out=args.out, on_stage=bar.set_description_str, **sizes)
    if args.json:
        print(json.dumps(summary))
    else:
        print_table([HEAD, *table({name: summary[name] for name in FORMS})])
        print(f"Page: {summary['page']}")
