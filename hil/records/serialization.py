"""Controllers and other structures as plain data, and back. A record can name no code."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

from hil.controllers.law import ControlLaw, Controller

Structure = TypeVar("Structure")


def code_name(choice: Any) -> str:
    """A name as it was given, or `module:attribute` of a function, a class or an object's class."""
    if isinstance(choice, str):
        return choice
    owner = choice if hasattr(choice, "__qualname__") else type(choice)
    return f"{owner.__module__}:{owner.__qualname__}"


def stored(controller: Controller) -> dict[str, Any]:
    """Of the user's own code, only the name."""
    if isinstance(controller, ControlLaw):
        return {"kind": "law", "data": plain(controller)}
    return {"kind": "own", "data": {"name": code_name(controller)}}


def controller_from(data: dict[str, Any]) -> ControlLaw | None:
    if data["kind"] not in ("law", "own"):
        raise ValueError(f"no controller is of the kind {data['kind']!r}")
    return from_plain(ControlLaw, data["data"]) if data["kind"] == "law" else None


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
    if typing.get_origin(hint) in (tuple, list):
        return [_plain(typing.get_args(hint)[0], part) for part in value]
    return plain(value) if _is_structure(hint) else value


def _from_plain(hint: Any, value: Any) -> Any:
    hint = _unless_none(hint)
    if value is None:
        return None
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
