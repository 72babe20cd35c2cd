"""The user's own code, named as `module:attribute`."""

import importlib
import operator
import os
import sys
from typing import Any

from hil_safety.faults import InputError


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
