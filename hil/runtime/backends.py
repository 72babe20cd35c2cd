"""Opening a backend by its address, and making sure that it is the rig that the task means."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hil import plugins
from hil.tasks import Task
from hil_bridge.backend import Backend
from hil_bridge.declaration import validate
from hil_safety.faults import InputError
from hil_sim.backend import Simulator


@contextlib.contextmanager
def opened(
    choice: str | Backend, task: Task, seed: int = 0, keys: Path | None = None
) -> Iterator[Backend]:
    """`sim`, a link's address or `module:attribute`; an object stays the caller's to close."""
    with contextlib.ExitStack() as stack:
        if isinstance(choice, str):
            choice = stack.enter_context(contextlib.closing(_open(choice, task, seed, keys)))
        _check_matches(_as_backend(choice), task)
        yield choice


def _open(address: str, task: Task, seed: int, keys: Path | None) -> Backend:
    if address == "sim":
        return Simulator(task.simulated_rig(seed))
    if plugins.names_code(address):
        found = plugins.load(address)
        with plugins.blaming(address):
            return _as_backend(found() if callable(found) else found)
    from hil_bridge.link import connect

    return connect(address, keys)


def _as_backend(given: Any) -> Backend:
    for member in ("info", "arm", "exchange", "disarm", "close"):
        if not hasattr(given, member):
            raise InputError(f"a backend needs `{member}`, which {type(given).__name__} lacks")
    backend: Backend = given
    validate(backend.info)
    return backend


def _check_matches(backend: Backend, task: Task) -> None:
    info = backend.info
    if not math.isclose(info.period_s, task.period_s, rel_tol=1e-6):
        raise InputError(
            f"{task.name}: period_s: {task.period_s}, but the rig's is {info.period_s}"
        )
    shape = len(info.rad_per_count), len(info.nm_per_count)
    if shape != task.shape:
        counts = "{} sensors and {} motors"
        raise InputError(
            f"{task.name}: it has {counts.format(*task.shape)}, the rig {counts.format(*shape)}"
        )
