"""Episodes and coefficients as the plain data that a record holds, and back."""

import dataclasses
import typing
from typing import Any, TypeVar

import numpy as np

from hil.controllers.certificate import Certificate
from hil.runtime.episode import Episode, Ticks
from hil.tasks.goal import Ball
from hil_bridge.backend import RigInfo
from hil_safety.faults import Fault, RigError

Named = TypeVar("Named")
_AS_THEY_ARE = (
    *("index", "start", "end", "outcome", "clamped_ticks"),
    *("cost", "terms", "parameters", "unstable"),
)


def named(value: Any) -> Any:
    """Nested named tuples as dictionaries."""
    is_named = hasattr(value, "_asdict")
    return {key: named(part) for key, part in value._asdict().items()} if is_named else value


def from_named(kind: type[Named], fields: dict[str, Any]) -> Named:
    kinds = typing.get_type_hints(kind)
    parts = (from_named(kinds[k], v) if isinstance(v, dict) else v for k, v in fields.items())
    return kind(**dict(zip(fields, parts, strict=True)))


def episode_entry(episode: Episode, info: RigInfo) -> dict[str, Any]:
    ticks, error, certificate = episode.ticks, episode.error, episode.certificate
    return {key: getattr(episode, key) for key in _AS_THEY_ARE} | {
        "ball": named(episode.ball),
        "fault": error and [int(error.fault), error.detail],
        "certificate": certificate and dataclasses.asdict(certificate),
        "angle_counts": _counts(ticks.angle_rad, info.rad_per_count),
        "requested_nm": ticks.requested_nm,
        "commanded_counts": _counts(ticks.commanded_nm, info.nm_per_count),
        "applied_counts": _counts(ticks.applied_nm, info.nm_per_count),
        "late": ticks.late,
    }


def episode_from(entry: dict[str, Any], info: RigInfo) -> Episode:
    ticks = Ticks(
        entry["angle_counts"] * np.array(info.rad_per_count),
        entry["requested_nm"],
        entry["commanded_counts"] * np.array(info.nm_per_count),
        entry["applied_counts"] * np.array(info.nm_per_count),
        entry["late"],
    )
    ball, fault, certificate = entry["ball"], entry["fault"], entry["certificate"]
    return Episode(
        ball=Ball(tuple(ball["target_rad"]), ball["arrival_tick"]),
        ticks=ticks,
        error=fault and RigError(Fault(fault[0]), fault[1]),
        certificate=certificate and Certificate(**certificate),
        **{key: entry[key] for key in _AS_THEY_ARE},
    )


def _counts(values: Any, scales: tuple[float, ...]) -> Any:
    """32-bit integers, unless a faulty backend gave something else."""
    counts = np.rint(values / scales)
    return counts.astype("<i4") if (np.abs(counts) < 2**31).all() else counts
