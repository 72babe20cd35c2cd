"""Learn a controller, in simulation or on a rig."""

import argparse
import functools
from pathlib import Path

from hil_safety.faults import InputError

_OPTIONS = ("backend", "parameterization", "learner", "cost", "episodes", "seed", "out", "keys")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", metavar="TASK", help="a TOML file or a shipped task (default: lab)")
    add("--backend", help="sim (default), a serial port, ipc://PATH or tcp://HOST:PORT")
    forms = "youla (default), direct, state-feedback, lqr-weights, paper-youla or module:attribute"
    add("--parameterization", metavar="P", help=forms)
    add("--learner", metavar="L", help="trajectory (default), reinforce, cma or module:attribute")
    add("--cost", metavar="MODULE:ATTRIBUTE", help="your own function of an episode")
    add(
        "--model", type=Path, metavar="FILE", help="a model from `hil identify`, for the task's own"
    )
    add("--episodes", type=int, metavar="N", help="at most this many (default: the learner's own)")
    add("--seed", type=int, help="of the balls, the learner and simulated noise (default: 0)")
    add("--out", type=Path, metavar="RUN", help="a new folder (default: one under runs/)")
    add("--resume", type=Path, metavar="RUN", help="carry on; --episodes raises the run's total")
    add("--keys", type=Path, help="the CURVE keys, for a rig on another machine")
    add("--json", action="store_true", help="print the summary as one JSON object")


def run(args: argparse.Namespace) -> int:
    from hil.cli._progress import attend
    from hil.experiments.learn import learn, resume
    from hil.tasks import load_task

    given = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    if args.resume:
        if fixed := [n for n in ("task", "model", "seed", "out") if getattr(args, n) is not None]:
            raise InputError(f"--resume keeps the run's own {fixed[0]}, so leave that out")
        return attend(functools.partial(resume, args.resume, **given), args.json)
    if args.task is None and args.backend not in (None, "sim"):
        raise InputError("a rig needs a TASK, which gives its limits")
    task = load_task(args.task or "lab", args.model)
    return attend(functools.partial(learn, task, **given), args.json)
