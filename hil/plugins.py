"""The user's own code, named as `module:attribute`."""

import contextlib
import importlib
import operator
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hil_safety.faults import InputError, RigError

_NOT_THE_USERS = (
    f"{Path(__file__).parent}{os.sep}",
    *map(sysconfig.get_path, ("stdlib", "purelib")),
)


def load(name: str) -> Any:
    """Import it, looking in the working folder too, as `python -m` would."""
    module, colon, attribute = name.partition(":")
    if not (module and colon and attribute):
        raise InputError(f"{name}: give your own code as module:attribute")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return operator.attrgetter(attribute)(importlib.import_module(module))
    except Exception as error:
        raise InputError(f"{name}: {type(error).__name__}: {error}") from error


def names_code(text: str) -> bool:
    """Whether this is `module:attribute`, and not, say, a link's address."""
    module, _, attribute = text.partition(":")
    return all(name.isidentifier() for name in (*module.split("."), *attribute.split(".")))


def choose(what: str, choice: Any, built_in: dict[str, str]) -> Any:
    """A built-in by its name, the user's by `module:attribute`, or the object itself."""
    if not isinstance(choice, str):
        return choice
    if choice not in built_in and ":" not in choice:
        raise InputError(f"no {what} {choice!r}; use {', '.join(built_in)} or module:attribute")
    return load(built_in.get(choice, choice))


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn an error in the user's code into one line that says where it was raised."""
    try:
        yield
    except (InputError, RigError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
        place = f" at {Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else ""
        text = " ".join(str(error).split())
        raise InputError(f"{what} raised {type(error).__name__}{place}: {text}") from error
