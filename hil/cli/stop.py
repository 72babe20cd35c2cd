"""Latch a rig at zero torque, even while another host drives it."""

import argparse

from hil.cli.clear import add_arguments as add_arguments
from hil_safety.faults import InputError


def run(args: argparse.Namespace) -> None:
    from hil_bridge.link import stop

    if args.backend == "sim":
        raise InputError("`sim` lives inside the command that uses it: give a rig's address")
    fault = stop(args.backend, args.keys).fault
    print(f"The rig is at zero torque, and latched: {fault.cause}. {fault.remedy}")
