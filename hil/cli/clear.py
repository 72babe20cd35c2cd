"""Clear a rig's latched fault, once the rig is safe. It stays disarmed."""

import argparse
from pathlib import Path

from hil_safety.faults import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", required=True, help="a serial port, ipc://PATH or tcp://HOST:PORT"
    )
    parser.add_argument("--keys", type=Path, metavar="DIR", help="CURVE keys from `hil keys`")


def run(args: argparse.Namespace) -> None:
    from hil_bridge.link import connect

    if args.backend == "sim":
        raise InputError("`sim` starts afresh with each command: give a rig's address")
    with connect(args.backend, args.keys) as link:
        fault = link.clear()
        angles = zip(link.status().angle_counts, link.info.rad_per_count, strict=True)
    where = ", ".join(f"{count * scale:.4f}" for count, scale in angles)
    news = f"Cleared: {fault.cause}." if fault else "There was no fault."
    print(f"{news} The rig is disarmed, at {where} rad.")
