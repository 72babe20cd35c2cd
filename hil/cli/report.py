"""Write a run's report.html, one page that needs nothing else, and its learning.png."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")


def run(args: argparse.Namespace) -> None:
    from hil.records.run import Run
    from hil.reports.picture import draw
    from hil.reports.report import report

    recorded = Run(args.folder)
    recorded.frames.verify()
    files = {"report": str(report(recorded)), "picture": str(draw(recorded))}
    print(json.dumps(recorded.summary | files) if args.json else files["report"])
