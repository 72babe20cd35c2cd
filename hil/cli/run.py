"""Run a learned or exported controller without learning: certified, guarded and recorded."""

import argparse
import functools
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "controller",
        metavar="CONTROLLER",
        help="a run folder, a controller.json or module:attribute",
    )
    add(
        "task", nargs="?", metavar="TASK", help="a TOML file or a shipped task (default: the run's)"
    )
    add(
        "--backend",
        default="sim",
        help="sim (default), a serial port, ipc://PATH or tcp://HOST:PORT",
    )
    add("--cost", metavar="MODULE:ATTRIBUTE", help="your own function of an episode")
    add("--episodes", type=int, default=1, metavar="N", help="default: 1")
    add("--seed", type=int, default=0, help="of the balls and simulated noise (default: 0)")
    add("--out", type=Path, metavar="RUN", help="a new folder (default: one under runs/)")
    add("--keys", type=Path, help="the CURVE keys, for a rig on another machine")
    add("--json", action="store_true", help="print the summary as one JSON object")


def run(args: argparse.Namespace) -> int:
    from hil.cli._progress import attend
    from hil.experiments import fixed

    given = {
        name: getattr(args, name) for name in ("backend", "cost", "episodes", "seed", "out", "keys")
    }
    return attend(functools.partial(fixed.run, args.controller, args.task, **given), args.json)
