"""Write firmware sources for an Arduino and a Cortex-M, configured from a task."""

import argparse
from pathlib import Path

USUAL_COUNTS_PER_TURN = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a task file, or a shipped task's name")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--counts-per-turn",
        type=int,
        metavar="N",
        help="of the joint: four for each line of the encoder, times any gear ratio "
        f"(default: {USUAL_COUNTS_PER_TURN})",
    )
    parser.add_argument(
        "--full-scale-nm",
        type=float,
        metavar="TORQUE",
        help="the joint's torque at full duty (default: the task's torque limit)",
    )
    parser.add_argument("--baud", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--force", action="store_true", help="overwrite files that differ")


def run(args: argparse.Namespace) -> None:
    from hil.tasks import load_task
    from hil_bridge.sources import SKETCH, Settings, write_sources

    task = load_task(args.task)
    counts = USUAL_COUNTS_PER_TURN if args.counts_per_turn is None else args.counts_per_turn
    full_nm = task.limits.torque_nm[0] if args.full_scale_nm is None else args.full_scale_nm
    settings = Settings.make(task.period_s, task.limits, full_nm, counts, args.baud)
    write_sources(args.out, settings, overwrite=args.force)
    print(f"Arduino:  open {args.out / SKETCH}, with {args.out / 'arduino'} as the sketchbook")
    print(f"Cortex-M: make -C {args.out / 'cortex-m'}")
    if args.counts_per_turn is None:
        print(f"ASSUMED {counts} counts a turn. Give --counts-per-turn before you flash.")
    if args.full_scale_nm is None:
        print(f"ASSUMED {full_nm:g} N m at full duty. Give --full-scale-nm before you flash.")
    print("The limits are only as true as these two scales. Wire a stop that cuts the power.")
