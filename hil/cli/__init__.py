"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import contextlib
import importlib
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hil_safety.faults import InputError, RigError

COMMANDS = (
    "learn",
    "export",
    "rig",
    "stop",
    "clear",
    "keys",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 the rig or the run failed, 2 bad input."""
    argv = sys.argv[1:] if argv is None else argv
    # The matrices are small, so BLAS threads only cost start-up time and disturb the tick.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        args = _parser().parse_args(argv)
        return args.run(args) or 0
    except InputError as error:
        status, message = 2, str(error)
    except RigError as error:
        status, message = 1, str(error)
    except OSError as error:
        is_bad_path = isinstance(error, _BAD_PATHS)
        status = 2 if is_bad_path else 1
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except KeyboardInterrupt:
        status, message = 1, "interrupted"
    print(f"hil: {message}", file=sys.stderr)
    if "--json" in argv:
        with contextlib.suppress(OSError):
            print(json.dumps({"error": message}))
    return status


_BAD_PATHS = (
    FileNotFoundError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hil", description="Learn a feedback controller without breaking the rig."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"hil.cli.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            name, help=text.partition("\n")[0], description=text, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
