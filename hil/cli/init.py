"""Write a commented task file to start from."""

import argparse
import shlex
from pathlib import Path

from hil_safety.faults import InputError

TEMPLATE = Path(__file__).with_name("init.toml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        default=Path("task.toml"),
        metavar="FILE",
        help="a new file (default: task.toml)",
    )


def run(args: argparse.Namespace) -> None:
    path: Path = args.file
    if not path.suffix and not path.is_dir():  # a bare `lab` would later mean the shipped task
        path = path.with_suffix(".toml")
    try:
        with path.open("xb") as file:
            file.write(TEMPLATE.read_bytes())
    except FileExistsError:
        raise InputError(f"{path} already exists; give another FILE") from None
    print(f"Wrote {path}. It runs in simulation as it is: hil learn {shlex.quote(str(path))}")
    print("Before you use it on a rig, set [limits], [model] and [uncertainty] to that rig's.")
