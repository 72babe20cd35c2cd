"""Write a run's ticks, episodes and controller as CSV and JSON, or for MATLAB too."""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RUN/export")
    parser.add_argument("--mat", action="store_true", help="also write all of it as run.mat")
    parser.add_argument("--json", action="store_true", help="print the files as one JSON object")


def run(args: argparse.Namespace) -> None:
    from hil.records.export import export
    from hil.records.run import Run

    paths = export(Run(args.folder), args.out or args.folder / "export", args.mat)
    if not any(path.name == "controller.json" for path in paths):
        print("No controller.json: the controller is not one linear system.", file=sys.stderr)
    files = [str(path) for path in paths]
    print(json.dumps({"files": files}) if args.json else "\n".join(files))
