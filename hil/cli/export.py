"""Write a run's ticks, episodes and controller as CSV and JSON."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RUN/export")


def run(args: argparse.Namespace) -> None:
    from hil.records.export import export
    from hil.records.run import Run

    out = args.out or args.folder / "export"
    export(Run(args.folder), out)
    print(out)
