"""`hil.learn`: a session on a backend, written to a run folder as it goes."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hil.learning.session import Choices, Session
from hil.records.run import Run
from hil.records.writer import Writer
from hil.runtime.backends import opened
from hil.runtime.episode import Episode
from hil.tasks import TaskSource, load_task
from hil_bridge.backend import Backend
from hil_safety.faults import Fault, InputError

MAX_EPISODES = 1_000_000
RETRIES = 3  # link faults in a row that the host clears by itself
_LINK_FAULTS = (Fault.WATCHDOG, Fault.LINK_LOST)


def learn(
    task: TaskSource = "lab",
    *,
    backend: str | Backend = "sim",
    parameterization: Any = "youla",
    learner: Any = None,
    cost: Any = None,
    episodes: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    keys: Path | None = None,
    on_episode: Callable[[Episode, int], None] | None = None,
) -> Run:
    """Learn a controller, and return the run. `out` defaults to a new folder under `runs`.

    `on_episode` gets each episode and the most that there will be, while the rig is disarmed.
    A fault raises `RigError` and Ctrl-C `KeyboardInterrupt`, with all that ran on record.
    """
    task = load_task(task)
    if episodes is not None and not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}")
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed must be from 0 to 2^63 - 1, not {seed}")
    folder = Writer.vacant(out, task.name)
    # The matrices are small, and BLAS threads would still be spinning when the rig is armed.
    with threadpool_limits(1), opened(backend, task, seed, keys) as rig:
        choices = Choices(parameterization, learner, cost)
        session = Session(task, rig, choices, seed)
        episodes = episodes or getattr(session.learner, "default_episodes", 100)
        with contextlib.closing(Writer(folder)) as writer:
            writer.start(task, session, choices, episodes, backend)
            _teach(session, episodes, writer, on_episode)
    return Run(folder)


def _teach(
    session: Session,
    episodes: int,
    writer: Writer,
    on_episode: Callable[[Episode, int], None] | None,
) -> None:
    faults_in_a_row = 0
    while session.episodes < episodes and not session.converged:
        episode = session.attempt()
        writer.episode(episode, session.form.controller(episode.parameters))
        error, recover = episode.error, getattr(session.backend, "recover", None)
        faults_in_a_row = faults_in_a_row + 1 if error else 0
        if error and recover and error.fault in _LINK_FAULTS and faults_in_a_row <= RETRIES:
            recover()
            error = None
        session.teach(episode)
        writer.learned(session.best, session.form.controller(session.best), session.converged)
        if on_episode:
            on_episode(episode, episodes)
        if error:
            raise error
        if session.runner.interrupted:
            raise KeyboardInterrupt
