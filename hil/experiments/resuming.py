"""Bringing a new session to where a recorded run stopped.

A learner's answers depend only on what it was told, so telling it the recorded episodes rebuilds
it, whoever wrote it.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.adapter import adopt
from hil.controllers.law import ControlLaw, Controller
from hil.design.design import Design
from hil.experiments.recorder import Recorder, SessionPlan
from hil.experiments.session import Choices, Session
from hil.learners import learner as learners
from hil.parameterizations import named
from hil.records.frames import FORMAT_VERSION, Tag
from hil.records.run import Run
from hil.records.serialization import code_name
from hil.runtime.episode import Episode
from hil_bridge.backend import Backend
from hil_safety.arrays import Array
from hil_safety.faults import InputError


def choices(run: Run, parameterization: Any, learner: Any, cost: Any) -> Choices:
    if not run.header["learns"]:
        raise InputError(f"{run.folder} was made by `hil run`, so it has no learning to resume")
    return Choices(
        chosen_again(run, "parameterization", parameterization, named.BUILT_IN),
        chosen_again(run, "learner", learner, learners.BUILT_IN),
        chosen_again(run, "cost", cost, ()),
    )


def chosen_again(run: Run, what: str, given: Any, built_in: Container[str]) -> Any:
    """The run's own choice. If that is the user's code, it must be the user who names it."""
    recorded = run.header[what]
    is_code = isinstance(given, str) and given != recorded and plugins.names_code(given)
    if given is not None and code_name(plugins.load(given) if is_code else given) != recorded:
        used = recorded or "the task's own"
        raise InputError(f"{run.folder}: its {what} is {used}, not {code_name(given)}")
    if given is None and recorded is not None and recorded not in built_in:
        raise _unnamed(run, what, recorded)
    return recorded if given is None else given


def plan(
    run: Run, backend: str | Backend | None, keys: str | None, episodes: int | None
) -> SessionPlan:
    last = SessionPlan(*(run.session[field] for field in SessionPlan._fields))
    if backend is None and plugins.names_code(last.backend.replace("<locals>.", "")):
        raise _unnamed(run, "backend", last.backend)
    if episodes is not None and episodes < len(run):
        raise InputError(
            f"{run.folder} has {len(run)} episodes already; --episodes is the total, so give more"
        )
    goes_beyond = episodes is not None and _has_stopped(run)
    return SessionPlan(
        last.backend if backend is None else code_name(backend),
        keys or (last.keys if backend in (None, last.backend) else None),
        episodes or last.episodes,
        last.until_converged and not goes_beyond,
    )


def is_complete(run: Run, plan: SessionPlan) -> bool:
    taught_all = run.learned["episodes"] == len(run)
    stops = len(run) >= plan.episodes or (plan.until_converged and _has_stopped(run))
    return bool(taught_all and stops and run.ending and run.ending["reason"] == "done")


def _has_stopped(run: Run) -> bool:
    """Whether its learner ended it, even if it had only got worse."""
    return bool(run.learned.get("stopped", run.learned["converged"]))


def check_same_rig(run: Run, session: Session) -> None:
    if session.can.simulated != run.session["simulated"]:
        where = "in simulation" if run.session["simulated"] else "on a rig"
        raise InputError(f"{run.folder} was learned {where}, and can only carry on there")
    for name, value in dataclasses.asdict(session.backend.info).items():
        if name != "lockstep" and value != (recorded := getattr(run.rig, name)):
            raise InputError(f"not the rig of {run.folder}: its {name} is {value}, not {recorded}")


def catch_up(run: Run, session: Session, recorder: Recorder) -> None:
    agrees, foreign = True, 0
    for episode in run.episodes():
        if episode.index >= run.frames.count(Tag.COST):
            recorder.cost(session.score(episode))
        if _is_foreign(run, episode, session):
            session.pass_over(episode)
            foreign += 1
            continue
        asked = session.candidate()
        if asked.shape != episode.parameters.shape:
            raise InputError(f"{run.folder}: its parameters do not fit this parameterization")
        if agrees and np.abs(asked - episode.parameters).max() > 1e-6 * np.abs(asked).max():
            agrees = False
            logging.getLogger("hil").warning(
                "The learner now asks for other parameters than ran in episode %d, as its code, "
                "libraries or CPU differ. It is told what really ran, but may lose ground.",
                episode.index,
            )
        session.teach(episode)
    if foreign:
        logging.getLogger("hil").warning(
            "The parameters in %d of its episodes are of an earlier format, and mean another "
            "controller now. The search starts again; only `trajectory` learns from their ticks. "
            "The run keeps the controller that it has until a new one is about as good.",
            foreign,
        )
    if run.learned["episodes"] != len(run):
        recorder.learned()
    if len(run) and session.can.restore:
        with run.frames.understood():
            session.can.restore(run.frames.read(Tag.EPISODE, -1)["simulator"])


def _is_foreign(run: Run, episode: Episode, session: Session) -> bool:
    """Whether it is from an earlier format, in which its parameters meant another controller."""
    opening = run.frames.read(Tag.SESSION, run.session_of(episode.index))
    if opening["format_version"] == FORMAT_VERSION:
        return False
    if episode.parameters.shape != session.form.initial.shape:
        return True
    ran, now = run.stored_controller(episode.index), session.form.controller(episode.parameters)
    if not (ran and isinstance(now, ControlLaw)):
        return False
    return ran.weights.shape != now.weights.shape or not np.allclose(ran.weights, now.weights)


def own_controllers(run: Run, given: Any) -> Callable[[Array], Controller]:
    """For replay: from parameters to a controller that is the user's code, loaded on first use.

    `given` is the run's parameterization or, if it did not learn, its controller.
    """

    @functools.cache
    def maker() -> Callable[[Array], Controller]:
        if run.header["learns"]:
            choice = chosen_again(run, "parameterization", given, named.BUILT_IN)
            design = Design(run.task, run.rig, homes=not run.session["simulated"])
            return named.parameterize(choice, design, run.header["rich"]).controller
        if given is None:
            raise _unnamed(run, "controller", run.learned["controller"]["data"]["name"])
        controller = adopt(plugins.choose("controller", given, {}), run.task)
        return lambda parameters: controller

    return lambda parameters: maker()(parameters)


def _unnamed(run: Run, what: str, name: str) -> InputError:
    return InputError(
        f"{run.folder}: its {what} is your own code, {name!r}, which a record may not load; "
        f"give it again with --{what}"
    )
