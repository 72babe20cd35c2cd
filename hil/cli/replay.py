"""Recompute every command of a run from its samples, and compare the bits.

The exit status is 0 only if all of them agree.
"""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN")
    add(
        "--parameterization",
        "--controller",
        metavar="MODULE:ATTRIBUTE",
        help="as it was given to `hil learn` or `hil run`, if the controller is your own code",
    )
    add("--json", action="store_true", help="print the result as one JSON object")


def run(args: argparse.Namespace) -> int:
    from hil.experiments.resuming import own_controllers
    from hil.records.replay import left_out, replay
    from hil.records.run import Run

    recorded = Run(args.folder)
    difference = replay(recorded, own_controllers(recorded, args.parameterization))
    counts = {key: recorded.summary[key] for key in ("episodes", "ticks", "late_ticks")}
    if args.json:
        found = difference and {"episode": difference.episode, "tick": difference.tick}
        answer = {
            "agrees": not difference,
            **counts,
            "left_out": left_out(recorded),
            "difference": found,
        }
        print(json.dumps(answer | ({"error": str(difference)} if difference else {})))
    else:
        agreed = "Every bit agrees in all {ticks:,} ticks, {late_ticks:,} of them late."
        print(f"Replay fails: {difference}" if difference else agreed.format_map(counts))
        if skipped := left_out(recorded):
            print(f"Left out: {skipped}.")
    return 1 if difference else 0
