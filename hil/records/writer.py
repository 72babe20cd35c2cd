"""Writing a run as it goes. Nothing here is called while a rig is armed."""

import dataclasses
import importlib.metadata
import itertools
import os
import re
import time
from pathlib import Path
from typing import Any

from hil.controllers.linear import Controller, LinearController
from hil.learning.session import Choices, Session
from hil.records.entries import episode_entry, named
from hil.records.frames import FILE_NAME, FORMAT_VERSION, MAGIC, framed
from hil.runtime.episode import Episode
from hil.tasks import Task
from hil_safety.faults import InputError
from hil_safety.lanes import Array


class Writer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / FILE_NAME).open("xb")
        self._file.write(MAGIC)

    @staticmethod
    def vacant(out: str | os.PathLike[str] | None, task_name: str) -> Path:
        """A folder that holds nothing yet."""
        if out is None:
            stem = re.sub(r"[^\w-]+", "_", task_name)[:60] + time.strftime("-%Y%m%d-%H%M%S")
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            return next(path for name in names if not (path := Path("runs", name)).exists())
        folder = Path(out)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists; give another --out, or --resume it")
        return folder

    def start(
        self, task: Task, session: Session, choices: Choices, episodes: int, backend: Any
    ) -> None:
        self._info = session.backend.info
        controller = session.form.controller(session.form.initial)
        self._append(
            kind="start",
            format_version=FORMAT_VERSION,
            versions={"hil": importlib.metadata.version("hil")},
            task=task.tables(),
            backend=_name(backend),
            parameterization=_name(choices.parameterization),
            learner=_name(session.learner_choice),
            cost=choices.cost and _name(choices.cost),
            episodes=episodes,
            seed=session.seed,
            rig=dataclasses.asdict(self._info),
            guard=named(session.runner.loop.guard),
            homing=named(session.runner.homing),
            wiring=named(controller.wiring) if isinstance(controller, LinearController) else None,
        )

    def episode(self, episode: Episode, controller: Controller) -> None:
        self._append(
            kind="episode", weights=_weights(controller), **episode_entry(episode, self._info)
        )

    def learned(self, parameters: Array, controller: Controller, converged: bool) -> None:
        self._append(
            kind="learned", parameters=parameters, weights=_weights(controller), converged=converged
        )

    def close(self) -> None:
        self._file.close()

    def _append(self, **entry: Any) -> None:
        self._file.write(framed(entry))
        self._file.flush()


def _weights(controller: Controller) -> Array | None:
    return controller.weights if isinstance(controller, LinearController) else None


def _name(choice: Any) -> str:
    if isinstance(choice, str):
        return choice
    owner = choice if hasattr(choice, "__qualname__") else type(choice)
    return f"{owner.__module__}:{owner.__qualname__}"
