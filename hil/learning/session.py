"""The learning loop: ask, certify, run, score, tell. It does no I/O but through the backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.design import Design
from hil.controllers.forms import make_form
from hil.controllers.interconnect import closed_loop
from hil.controllers.linear import Controller, LinearController
from hil.learning.learner import BUILT_IN, Learner, Problem
from hil.runtime.episode import Episode
from hil.runtime.runner import Runner
from hil.tasks import Task
from hil.tasks.goal import LARGEST_COST
from hil_bridge.backend import Backend
from hil_safety.faults import InputError
from hil_safety.lanes import Array
from hil_sim.backend import Simulator

Cost = Callable[[Episode], float]


@dataclass(frozen=True)
class Choices:
    """Each is a built-in's name, `module:attribute`, or the object itself."""

    parameterization: Any = "youla"
    learner: Any = None  # the trajectory learner if it applies, else CMA-ES
    cost: Any = None  # the task's [cost]


class Session:
    def __init__(self, task: Task, backend: Backend, choices: Choices, seed: int) -> None:
        """Designs everything, and raises for what is wrong, before anything moves."""
        self.seed, self.backend = seed, backend
        self.simulated = isinstance(backend, Simulator)
        if not self.simulated and task.uncertainty is None:
            raise InputError(
                f"{task.name}: [uncertainty] is missing, and a rig is not armed without it; "
                "say how far the rig may be from [model], or let `hil identify` measure that"
            )
        self.design = Design(task, backend.info, homes=not self.simulated)
        self.goal = self.design.goal
        self._cost: Cost | None = plugins.choose("cost", choices.cost, {})
        known_form = self._cost is None and choices.parameterization == "youla"
        self.learner_choice = choices.learner or ("trajectory" if known_form else "cma")
        if self.learner_choice == "trajectory" and self._cost:
            raise InputError("the trajectory learner needs the task's own [cost]; use cma")
        make_learner = plugins.choose("learner", self.learner_choice, BUILT_IN)
        rich = getattr(make_learner, "rich", False)
        self.form = make_form(choices.parameterization, self.design, rich)
        self.learner: Learner = make_learner(Problem(self.design, self.form, seed))
        self.runner = Runner.of(self.design, backend)
        self.episodes = self._taught = 0
        self._candidate: Array | None = None

    @property
    def converged(self) -> bool:
        return bool(getattr(self.learner, "converged", False))

    @property
    def best(self) -> Array:
        return self.form.project(np.asarray(self.learner.best, dtype=float))

    def attempt(self) -> Episode:
        """Run the learner's next candidate and score it. The arm is home again on return."""
        return self.score(self.run_candidate())

    def run_candidate(self) -> Episode:
        """Apart from `score`, so that an episode can be on record before a user's cost runs."""
        parameters = self.candidate()
        controller, certificate = self.form.controller(parameters), self.form.certify(parameters)
        if not certificate.holds and not (self.simulated and self.design.task.uncertainty is None):
            raise InputError(f"the controller is not certified, so it was not run: {certificate}")
        per_ball = getattr(self.learner, "episodes_per_ball", 1)
        ball = self.goal.draw(self.seed, self._taught // per_ball)
        episode = self.runner.episode(controller, ball, self.goal.ticks)
        episode.index, episode.parameters, episode.certificate = (
            self.episodes,
            parameters,
            certificate,
        )
        episode.unstable = not certificate.nominal_radius < 1 or self._is_truly_unstable(controller)
        return episode

    def score(self, episode: Episode) -> Episode:
        if episode.outcome == "aborted":
            episode.cost = float(self.goal.aborted_cost(len(episode.run)))
        elif episode.outcome == "finished":
            episode.cost = min(self._score(episode), LARGEST_COST)
        return episode

    def candidate(self) -> Array:
        if self._candidate is None:
            asked = np.array(self.learner.ask(), dtype=float)
            if asked.shape != self.form.initial.shape or not np.isfinite(asked).all():
                raise InputError(
                    f"the learner must ask for {self.form.initial.size} finite numbers"
                )
            self._candidate = self.form.project(asked)
        return self._candidate

    def teach(self, episode: Episode) -> None:
        """An episode that a fault or Ctrl-C cut short counts, but teaches nothing."""
        self.episodes += 1
        if episode.outcome in ("finished", "aborted"):
            self.learner.tell(episode)
            self._taught, self._candidate = self._taught + 1, None

    def _score(self, episode: Episode) -> float:
        if self._cost is None:
            episode.terms = self.goal.terms(
                episode.ball, episode.run.angle_rad, episode.run.applied_nm
            )
            return sum(episode.terms.values())
        cost = float(self._cost(episode))
        if not np.isfinite(cost):
            raise InputError(f"the cost must be a finite number, not {cost}")
        return cost

    def _is_truly_unstable(self, controller: Controller) -> bool:
        """For the summary alone. Only a simulated rig's poles are known."""
        if not (isinstance(self.backend, Simulator) and isinstance(controller, LinearController)):
            return False
        loop = closed_loop(
            self.backend.rig.truth.linear_plant, controller.plant(feedback_only=True)
        )
        return not loop.radius < 1
