"""The cases of a sweep, as plain data that any worker can be sent."""

import hashlib
import importlib.metadata
import inspect
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hil import plugins
from hil.design.uncertainty import RigSet
from hil.experiments.learn import MAX_EPISODES
from hil.learners import learner
from hil.parameterizations import named
from hil.runtime.rehearsal import simulation_of
from hil.tasks import Task, load_task
from hil.tasks.models import Simulation
from hil.tasks.objective import even_steps
from hil_safety.faults import InputError

MAX_CASES = 100_000
_NAMED = {"parameterization": named.BUILT_IN, "learner": learner.BUILT_IN, "cost": {}}


class Case(NamedTuple):
    settings: dict[str, Any]
    rig: str  # `task`, `corner N` or `sample N`
    seed: int
    tables: dict[str, Any]  # the task, with those settings and that rig in it

    @property
    def key(self) -> str:
        """Changes with anything of ours that could change the result."""
        content = json.dumps([_VERSION, *self], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:24]


_VERSION = importlib.metadata.version("hil")


def is_option(key: str) -> bool:
    """Whether a setting is about the learning. Any other is a key of the task."""
    return key in (*_NAMED, "episodes") or key.startswith("learner.")


def learner_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k.removeprefix("learner."): v for k, v in settings.items() if k.startswith("learner.")}


def plan(
    task: Task, settings: Mapping[str, Any], seeds: Sequence[int], rigs: int, corners: bool
) -> list[Case]:
    """Every combination, checked so that a typing error shows before any work starts."""
    axes = {key: _values(key, values) for key, values in settings.items()}
    combinations = math.prod(map(len, axes.values()))
    _check_size(combinations * len(seeds[: MAX_CASES + 1]) * max(rigs, 1))
    if rigs < 0 or not seeds or not all(type(seed) is int and 0 <= seed < 2**63 for seed in seeds):
        raise InputError("a sweep needs seeds from 0 to 2^63 - 1, and 0 or more rigs")
    cases: list[Case] = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        _check_options(chosen)
        simulated = _rigs(_changed(task, chosen), rigs, corners)
        _check_size(combinations * len(seeds) * len(simulated))
        for rig, tables in simulated.items():
            cases += [Case(chosen, rig, seed, tables) for seed in seeds]
    return list({case.key: case for case in cases}.values())


def _check_size(cases: int) -> None:
    if cases > MAX_CASES:
        raise InputError(f"a sweep has at most {MAX_CASES:,} cases; this one has more")


def _values(key: str, given: Any) -> list[Any]:
    """A value that is not a list stands for a list of one."""
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    listed = list(itertools.islice(given, MAX_CASES + 1)) if several else [given]
    try:
        text = json.dumps(listed, default=lambda value: value.tolist(), allow_nan=False)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{key}: a setting is a finite number, a name or a list of them; "
            "name your own code as module:attribute"
        ) from None
    if not listed:
        raise InputError(f"{key}: give at least one value")
    return list(json.loads(text))


def _check_options(chosen: dict[str, Any]) -> None:
    found = {}
    for what in _NAMED.keys() & chosen.keys():
        if not isinstance(chosen[what], str):
            raise InputError(f"{what}: give a name, not {chosen[what]!r}")
        found[what] = plugins.choose(what, chosen[what], _NAMED[what])
    episodes = chosen.get("episodes", 1)
    if type(episodes) is not int or not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes!r}")
    if arguments := learner_arguments(chosen):
        if "learner" not in found:
            raise InputError(f"learner.{next(iter(arguments))}: name the learner too")
        try:
            inspect.signature(found["learner"]).bind(None, **arguments)
        except TypeError as error:
            raise InputError(f"learner {chosen['learner']}: {error}") from None


def _changed(task: Task, chosen: dict[str, Any]) -> Task:
    changes: dict[str, Any] = {}
    for key, value in chosen.items():
        table, dot, name = key.partition(".")
        if is_option(key):
            continue
        if dot:
            changes.setdefault(table, {})[name] = value
        elif key == "period_s":
            changes[key] = value
        else:
            options = ", ".join([*_NAMED, "episodes", "learner.NAME", "period_s"])
            raise InputError(f"no setting {key!r}; use {options} or TABLE.KEY of the task")
    if "source" in changes:
        raise InputError(f"{task.name}: a task has no table [source]")
    return load_task(task, **changes)


def _rigs(task: Task, count: int, corners: bool) -> dict[str, dict[str, Any]]:
    """The task for each rig. A sampled rig keeps [simulation]'s noise, friction and disturbance."""
    tables, stated = task.tables(), RigSet(task)
    if not (count or corners):
        return {"task": tables}
    if not stated.dimensions:
        raise InputError(f"{task.name}: [uncertainty] gives no range to draw rigs from")
    inner = (0.5 + np.outer(np.arange(count) + 1, even_steps(stated.dimensions))) % 1
    points = {f"corner {n}": point for n, point in enumerate(stated.corner_points()) if corners}
    points |= {f"sample {n}": point for n, point in enumerate(inner.tolist())}
    kept = {k: v for k, v in tables.get("simulation", {}).items() if k in Simulation.model_fields}
    return {
        name: tables | {"simulation": kept | simulation_of(stated, point)}
        for name, point in points.items()
    }
