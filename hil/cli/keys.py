"""Make the CURVE keys that a rig on a network needs."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to write the four files")


def run(args: argparse.Namespace) -> None:
    from hil_bridge.transports.keys import make_keys

    make_keys(args.folder)
    print(f"Wrote keys in {args.folder}. Give both ends --keys DIR.")
    print("The rig needs rig.key_secret and host.key; the host needs host.key_secret and rig.key.")
