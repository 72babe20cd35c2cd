"""An episode as the entries that a record holds, and back."""

from typing import Any

import numpy as np

from hil.design.certificate import Certificate
from hil.records.frames import Entry
from hil.records.serialization import from_plain, plain
from hil.runtime.episode import Episode, Ticks
from hil.tasks.objective import Ball
from hil_bridge.backend import RigInfo
from hil_safety.faults import Fault, RigError
from hil_safety.lanes import Array

_AS_THEY_ARE = ("index", "start", "end", "outcome", "clamped_ticks", "unstable")


def episode_entry(episode: Episode) -> Entry:
    error, certificate = episode.error, episode.certificate
    return {key: getattr(episode, key) for key in _AS_THEY_ARE} | {
        "ticks": len(episode.ticks),
        "late_ticks": int(episode.ticks.late.sum()),
        "ball": plain(episode.ball),
        "fault": error and [int(error.fault), error.detail],
        "certificate": certificate and plain(certificate),
    }


def ticks_entry(episode: Episode, rig: RigInfo) -> Entry:
    ticks = episode.ticks
    return {
        "parameters": episode.parameters,
        "angle": _compact(ticks.angle_rad, rig.rad_per_count),
        "requested": ticks.requested_nm,
        "commanded": _compact(ticks.commanded_nm, rig.nm_per_count),
        "applied": _compact(ticks.applied_nm, rig.nm_per_count),
        "late": ticks.late,
    }


def episode_from(entry: Entry, bulk: Entry, cost: Entry | None, rig: RigInfo) -> Episode:
    ticks = Ticks(
        _scaled(bulk["angle"], rig.rad_per_count),
        bulk["requested"],
        _scaled(bulk["commanded"], rig.nm_per_count),
        _scaled(bulk["applied"], rig.nm_per_count),
        bulk["late"],
    )
    certificate = entry["certificate"]
    episode = Episode(
        ball=from_plain(Ball, entry["ball"]),
        ticks=ticks,
        error=error_from(entry),
        certificate=certificate and from_plain(Certificate, certificate),
        parameters=bulk["parameters"],
        **{key: entry[key] for key in _AS_THEY_ARE},
    )
    if cost:
        episode.cost, episode.terms = cost["cost"], cost["terms"]
    return episode


def error_from(entry: Entry) -> RigError | None:
    fault = entry["fault"]
    return RigError(Fault(fault[0]), fault[1]) if fault else None


def _compact(values: Array, scales: tuple[float, ...]) -> Any:
    """32-bit counts, unless a faulty backend gave something else."""
    counts = np.rint(values / scales)
    is_whole = (np.abs(counts) < 2**31).all() and (counts * scales == values).all()
    return counts.astype("<i4") if is_whole else values


def _scaled(values: Any, scales: tuple[float, ...]) -> Array:
    return np.asarray(values * np.array(scales) if values.dtype.kind == "i" else values)
