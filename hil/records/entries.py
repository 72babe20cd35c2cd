"""An episode as the entries that a record holds, and back."""

from typing import Any

import numpy as np

from hil.design.certify import Certificate
from hil.records.frames import Entry
from hil.records.serialization import from_plain, plain
from hil.runtime.episode import Episode, Ticks
from hil.tasks.objective import Ball
from hil_bridge.backend import RigInfo
from hil_safety.aborts import Abort
from hil_safety.arrays import Array
from hil_safety.faults import Fault, RigError

_AS_THEY_ARE = ("index", "start", "end", "outcome", "clamped_ticks", "unstable")


def episode_entry(episode: Episode) -> Entry:
    error, certificate = episode.error, episode.certificate
    return {key: getattr(episode, key) for key in _AS_THEY_ARE} | {
        "ticks": len(episode.ticks),
        "late_ticks": int(episode.ticks.late.sum()),
        "ball": plain(episode.ball),
        "fault": error and [int(error.fault), error.detail],
        "abort": episode.abort and int(episode.abort),
        "certificate": certificate and plain(certificate),
    }


def ticks_entry(episode: Episode, rig: RigInfo) -> Entry:
    ticks = episode.ticks
    return {
        "parameters": episode.parameters,
        "reference": episode.reference_rad,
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
    certificate, ball = entry["certificate"], from_plain(Ball, entry["ball"])
    episode = Episode(
        ball=ball,
        reference_rad=bulk.get("reference", ball.reference_rad),
        abort=abort_from(entry),
        ticks=ticks,
        error=error_from(entry),
        certificate=certificate and from_plain(Certificate, certificate),
        parameters=bulk["parameters"],
        **{key: entry[key] for key in _AS_THEY_ARE},
    )
    if cost:
        episode.cost, episode.terms = cost["cost"], cost["terms"]
    return episode


def abort_from(entry: Entry) -> Abort | None:
    return Abort(entry["abort"]) if entry.get("abort") else None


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
