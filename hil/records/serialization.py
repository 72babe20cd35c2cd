"""Controllers and other structures as plain data, and back.

A record is data: it picks a class from `KINDS` by its key, and can name no other code.
"""

import dataclasses
import functools
import importlib
import types
import typing
from typing import Any, TypeVar

from hil.controllers.linear import Controller

# To store another kind, add it here. It is a dataclass or a named tuple whose annotated fields
# are numbers, arrays, more such structures, `Controller`s, or tuples of these.
# If a kernel runs it, `shapes.py` must know its sizes.
KINDS = {
    "linear": "hil.controllers.linear:LinearController",
    "state-space": "hil.controllers.state_space:StateSpaceController",
    "switching": "hil.parameterizations.switching:Switching",
    "continuous": "hil.parameterizations.continuous:Continuous",
    "network": "hil.parameterizations.nonlinear:NetworkController",
}
OWN = "own"  # the user's code, of which a record holds only the name

Structure = TypeVar("Structure")


class OwnCode(Exception):
    """This controller, or a part of it, is not data."""


def code_name(choice: Any) -> str:
    """A name as it was given, or `module:attribute` of a function, a class or an object's class."""
    if isinstance(choice, str):
        return choice
    owner = choice if hasattr(choice, "__qualname__") else type(choice)
    return f"{owner.__module__}:{owner.__qualname__}"


def stored(controller: Controller) -> dict[str, Any]:
    try:
        data: dict[str, Any] = _plain(Controller, controller)
    except OwnCode:
        data = {"kind": OWN, "data": {"name": code_name(controller)}}
    return data


def controller_from(data: dict[str, Any]) -> Controller | None:
    """None for the user's own code."""
    if data["kind"] == OWN:
        return None
    module, name = KINDS[data["kind"]].split(":")
    controller: Controller = from_plain(
        getattr(importlib.import_module(module), name), data["data"]
    )
    return controller


def plain(structure: Any) -> dict[str, Any]:
    fields = _fields(type(structure))  # type: ignore[arg-type]
    return {name: _plain(hint, getattr(structure, name)) for name, hint in fields.items()}


def from_plain(kind: type[Structure], data: dict[str, Any]) -> Structure:
    fields = _fields(kind)  # type: ignore[arg-type]
    return kind(**{name: _from_plain(fields[name], value) for name, value in data.items()})


def _plain(hint: Any, value: Any) -> Any:
    hint = _unless_none(hint)
    if value is None:
        return None
    if hint is Controller:
        kind = next((kind for kind, name in KINDS.items() if name == code_name(value)), None)
        if kind is None:
            raise OwnCode
        return {"kind": kind, "data": plain(value)}
    if typing.get_origin(hint) in (tuple, list):
        return [_plain(typing.get_args(hint)[0], part) for part in value]
    return plain(value) if _is_structure(hint) else value


def _from_plain(hint: Any, value: Any) -> Any:
    hint = _unless_none(hint)
    if value is None:
        return None
    if hint is Controller:
        return controller_from(value)
    if (sequence := typing.get_origin(hint)) in (tuple, list):
        return sequence(_from_plain(typing.get_args(hint)[0], part) for part in value)
    return from_plain(hint, value) if _is_structure(hint) else value


def _unless_none(hint: Any) -> Any:
    """X, of `X | None`."""
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    return typing.get_args(hint)[0] if is_union else hint


def _is_structure(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    names = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind) if f.init]
    return {name: hints[name] for name in names}
