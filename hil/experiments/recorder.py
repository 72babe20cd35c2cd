"""What a session puts on record, and when."""

import contextlib
import functools
import importlib.metadata
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hil.experiments.session import Session
from hil.records.entries import episode_entry, ticks_entry
from hil.records.frames import FORMAT_VERSION, Entry, Kind
from hil.records.live import Window
from hil.records.run import Run
from hil.records.serialization import plain, stored
from hil.records.writer import Writer, created
from hil.runtime.episode import Episode
from hil_safety.lanes import Array
from hil_sim.backend import Simulator


class SessionPlan(NamedTuple):
    """What one session sets out to do. A run has a session for its start and each resumption."""

    backend: str
    keys: str | None
    episodes: int  # in the whole run
    until_converged: bool = True


class Recorder:
    def __init__(self, writer: Writer, session: Session) -> None:
        self.writer, self._session = writer, session
        self._timing = getattr(session.backend, "timing", None)

    def before_episode(self) -> None:
        self.writer.check_room()
        self._round_trips_before = self._round_trips()
        self._began_s = time.perf_counter()

    def episode(self, episode: Episode) -> None:
        """Straight after it ran, before any code that could fail or take long."""
        session, backend = self._session, self._session.backend
        entry = episode_entry(episode) | {
            "time_s": time.time(),
            "duration_s": time.perf_counter() - self._began_s,
            "round_trips": self._timing and self._round_trips_since(),
            "simulator": backend.snapshot() if isinstance(backend, Simulator) else None,
        }
        controller = stored(session.last_controller)
        ticks = ticks_entry(episode, backend.info) | {"controller": controller}
        self.writer.append((Kind.TICKS, ticks), (Kind.EPISODE, entry))

    def cost(self, episode: Episode) -> None:
        entry = {"index": episode.index, "cost": episode.cost, "terms": episode.terms}
        self.writer.append((Kind.COST, entry))

    def learned(self) -> None:
        self.writer.append(_learned(self._session, self._session.best))

    def sync(self) -> None:
        if not self._session.simulated:  # a simulation can be run again
            self.writer.sync()

    def _round_trips(self) -> Any:
        return np.array(self._timing.histogram if self._timing else ())

    def _round_trips_since(self) -> Entry:
        counts = self._round_trips() - self._round_trips_before
        bins = np.flatnonzero(counts)
        return {
            "bin_us": getattr(self._timing, "bin_us", 0),
            "bins": bins.astype("<i4"),
            "counts": counts[bins].astype("<i4"),
        }


@contextlib.contextmanager
def recording(
    session: Session, plan: SessionPlan, to: Run | tuple[Path, Entry]
) -> Iterator[Recorder]:
    """One session: of a run whose lock the caller holds, or of a new folder with this header."""
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(Window()))
        if not session.simulated:  # a simulated episode is over before anyone could look
            session.runner.loop.place_table(window.share)
        opening = Kind.SESSION, _opening(session, plan) | {"live": window.address}
        if isinstance(to, Run):
            writer = stack.enter_context(contextlib.closing(Writer(to.folder, to.frames.end)))
            writer.append(opening)
        else:
            folder, header = to
            start = {"format_version": FORMAT_VERSION, "rig": plain(session.backend.info), **header}
            untaught = _learned(session, session.form.initial)
            end = stack.enter_context(created(folder, (Kind.START, start), opening, untaught))
            writer = stack.enter_context(contextlib.closing(Writer(folder, end)))
        ending: Entry = {"reason": "done", "message": ""}
        try:
            yield Recorder(writer, session)
        except KeyboardInterrupt:
            ending = {"reason": "interrupted", "message": ""}
            raise
        except BaseException as error:
            ending = {"reason": "failed", "message": _encodable(str(error) or repr(error))}
            raise
        finally:
            with contextlib.suppress(OSError):  # the disk may be why it ended
                writer.append((Kind.END, ending | {"time_s": time.time()}))


def _opening(session: Session, plan: SessionPlan) -> Entry:
    homing = session.runner.homing
    return plain(plan) | {
        "time_s": time.time(),
        "versions": _versions(),
        "simulated": session.simulated,
        "limits": plain(session.design.limits),
        "guard": plain(session.runner.loop.guard),
        "homing": homing and plain(homing),
    }


def _learned(session: Session, best: Array) -> tuple[Kind, Entry]:
    return Kind.LEARNED, {
        "episodes": session.episodes,
        "parameters": best,
        "controller": stored(session.form.controller(best)),
        "converged": session.converged,
    }


@functools.cache
def _versions() -> dict[str, str]:
    packages = ("hil", "numpy", "scipy", "numba", "cma")
    return {name: importlib.metadata.version(name) for name in packages} | {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
    }


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
