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
    # Give way before the slow imports: the kernel passes serial bytes on at ordinary priority.
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and not args.once:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        elif hasattr(os, "nice"):
            os.nice(10)
    from hil.reports.watch import watch

    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        watch(args.folder, sys.stdout, args.once)
