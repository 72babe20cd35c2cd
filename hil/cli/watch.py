"""Follow a run from another terminal: a live scope of angle, torque, limits and learning curve.

It only reads, so it cannot disturb the run. Into a pipe, it prints a line for each episode.
"""

import argparse
import contextlib
import os
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("--once", action="store_true", help="print the scope as it is now, and end")


def run(args: argparse.Namespace) -> None:
    from hil.records.watch import watch

    if hasattr(os, "nice"):
        os.nice(10)  # the tick loop comes first, even where it has no real-time priority
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        watch(args.folder, sys.stdout, args.once)
