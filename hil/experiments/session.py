"""The learning loop: ask, certify, run, score, tell. It does no I/O but through the backend."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.linear import Controller
from hil.design.certificate import Certificate
from hil.design.certify import linear_law
from hil.design.design import Design
from hil.learners.learner import BUILT_IN, Learner, Problem
from hil.lti.interconnect import closed_loop
from hil.parameterizations.named import parameterize
from hil.runtime.episode import Episode
from hil.runtime.runner import Runner
from hil.tasks import Task, load_task
from hil.tasks.objective import LARGEST_COST
from hil.tasks.task import linear_plant
from hil_bridge.backend import Backend
from hil_safety.faults import InputError
from hil_safety.lanes import Array
from hil_sim.backend import Simulator

Cost = Callable[[Episode], float]

_NOTHING_TO_CERTIFY = (
    "the controller has no plant() to certify, so it runs only in simulation; give it one that "
    "returns the linear system that its step() computes"
)


@dataclass(frozen=True)
class Choices:
    """Each is a built-in's name, `module:attribute`, or the object itself."""

    parameterization: Any = "youla"
    learner: Any = None  # chosen to suit the other two
    cost: Any = None  # the task's [cost]


class Session:
    def __init__(self, task: Task, backend: Backend, choices: Choices, seed: int) -> None:
        """Designs everything, and raises for what is wrong, before anything moves."""
        self.seed, self.backend = seed, backend
        self.simulated = isinstance(backend, Simulator)
        self._cost: Cost | None = plugins.choose("cost", choices.cost, {})
        if self._cost is not None:
            if not callable(self._cost):
                raise InputError("a cost must be a function of an episode")
            task = task if task.cost else _with_stand_in_cost(task)
        self.design = design_for(task, backend)
        self.objective = self.design.objective
        self.learner_choice = choices.learner or _default_learner(choices)
        if self.learner_choice == "trajectory" and self._cost:
            raise InputError("the trajectory learner needs the task's own [cost]; use cma")
        make_learner = plugins.choose("learner", self.learner_choice, BUILT_IN)
        rich = getattr(make_learner, "rich", False)
        self.form = parameterize(choices.parameterization, self.design, rich)
        with self._blaming_learner():
            is_made = hasattr(make_learner, "ask") and not isinstance(make_learner, type)
            problem = Problem(self.design, self.form, seed)
            self.learner: Learner = make_learner if is_made else make_learner(problem)
        if missing := [name for name in ("ask", "tell", "best") if name not in dir(self.learner)]:
            raise InputError(f"a learner has ask, tell and best, but this one lacks {missing[0]}")
        self.runner = Runner.of(self.design, backend)
        self.episodes = self._taught = 0
        self._candidate: Array | None = None
        if not self.simulated and self.form.certify(self.form.initial) is None:
            raise InputError(_NOTHING_TO_CERTIFY)

    @property
    def converged(self) -> bool:
        return bool(getattr(self.learner, "converged", False))

    @property
    def best(self) -> Array:
        with self._blaming_learner():
            best = np.array(self.learner.best, dtype=float)
        return self._projected(best, "give as its best")

    def attempt(self) -> Episode:
        """Run the learner's next candidate and score it. The arm is home again on return."""
        return self.score(self.run_candidate())

    def run_candidate(self) -> Episode:
        """Apart from `score`, so that an episode can be on record before a user's cost runs."""
        parameters = self.candidate()
        controller, certificate = self.form.controller(parameters), self.form.certify(parameters)
        self._admit(certificate)
        self.last_controller = controller  # the very one, as running may change it
        per_ball = getattr(self.learner, "episodes_per_ball", 1)
        ball = self.objective.draw(self.seed, self._taught // per_ball)
        on_the_model = certificate is not None and not certificate.nominal_radius < 1
        unstable = on_the_model or self._is_truly_unstable(controller)
        episode = self.runner.episode(controller, ball, self.objective.ticks)
        episode.index, episode.parameters = self.episodes, parameters
        episode.certificate, episode.unstable = certificate, unstable
        return episode

    def score(self, episode: Episode) -> Episode:
        if episode.outcome == "aborted":
            episode.cost = float(self.objective.aborted_cost(len(episode.run)))
        elif episode.outcome == "finished":
            episode.cost = min(self._score(episode), LARGEST_COST)
        return episode

    def candidate(self) -> Array:
        if self._candidate is None:
            with self._blaming_learner():
                asked = np.array(self.learner.ask(), dtype=float)
            self._candidate = self._projected(asked, "ask for")
        return self._candidate

    def teach(self, episode: Episode) -> None:
        """An episode that a fault or Ctrl-C cut short counts, but teaches nothing."""
        self.episodes += 1
        if episode.outcome in ("finished", "aborted"):
            with self._blaming_learner():
                self.learner.tell(episode)
            self._taught, self._candidate = self._taught + 1, None

    def _projected(self, parameters: Array, verb: str) -> Array:
        if parameters.shape != self.form.initial.shape or not np.isfinite(parameters).all():
            raise InputError(f"the learner must {verb} {self.form.initial.size} finite numbers")
        return self.form.project(parameters)

    def _admit(self, certificate: Certificate | None) -> None:
        if certificate is None:
            if not self.simulated:
                raise InputError(_NOTHING_TO_CERTIFY)
        elif not (certificate.holds or (self.simulated and self.design.task.uncertainty is None)):
            raise InputError(f"the controller is not certified, so it was not run: {certificate}")

    def _blaming_learner(self) -> contextlib.AbstractContextManager[None]:
        is_ours = isinstance(self.learner_choice, str) and self.learner_choice in BUILT_IN
        return contextlib.nullcontext() if is_ours else plugins.blaming("the learner")

    def _score(self, episode: Episode) -> float:
        if self._cost is None:
            episode.terms = self.objective.terms(
                episode.ball, episode.run.angle_rad, episode.run.applied_nm
            )
            return sum(episode.terms.values())
        with plugins.blaming("the cost"):
            given = self._cost(episode)
        try:
            cost = float(np.asarray(given).item())
        except (TypeError, ValueError):
            raise InputError(f"the cost must be one number, not {type(given).__name__}") from None
        if not np.isfinite(cost):
            raise InputError(f"the cost must be a finite number, not {cost}")
        return cost

    def _is_truly_unstable(self, controller: Controller) -> bool:
        """For the summary alone. Only a simulated rig's poles are known."""
        if not isinstance(self.backend, Simulator):
            return False
        law = linear_law(controller, self.design.task)
        return bool(law and not closed_loop(linear_plant(self.backend.rig.truth), law).radius < 1)


def _default_learner(choices: Choices) -> str:
    if choices.cost is None and choices.parameterization == "youla":
        return "trajectory"
    # These forms start near their best, where CMA-ES would only chase each generation's ball.
    is_gain_form = choices.parameterization in ("state-feedback", "lqr-weights")
    return "reinforce" if choices.cost is None and is_gain_form else "cma"


def design_for(task: Task, backend: Backend) -> Design:
    is_real = not isinstance(backend, Simulator)
    if is_real and task.uncertainty is None:
        raise InputError(
            f"{task.name}: [uncertainty] is missing, and a rig is not armed without it; "
            "say how far the rig may be from [model], or let `hil identify` measure that"
        )
    return Design(task, backend.info, homes=is_real)


def _with_stand_in_cost(task: Task) -> Task:
    """It scores nothing. It only tells a learner how large a first step may be."""
    angle, torque = np.array(task.limits.angle_rad), np.array(task.limits.torque_nm)
    return load_task(task, cost={"miss": angle**-2, "effort": 0.01 * torque**-2})
