"""The learning loop: ask, run, tell. Learning, sweeps and the study differ only in how they run."""

from collections.abc import Callable, Iterator, Sequence

from hil.learners.learner import Learner, Problem
from hil.runtime.episode import Episode
from hil.tasks.objective import Ball
from hil_safety.arrays import Array


class Course:
    """One learner's progress."""

    def __init__(self, problem: Problem, learner: Learner) -> None:
        self.problem, self.learner = problem, learner
        self.episodes = self._taught = 0
        self._candidate: Array | None = None

    def candidate(self) -> Array:
        if self._candidate is None:
            self._candidate = self.learner.ask()
        return self._candidate

    def ball(self) -> Ball:
        index = self._taught // self.learner.episodes_per_ball
        return self.problem.design.objective.draw(self.problem.seed, index)

    def teach(self, episode: Episode) -> None:
        """An episode that a fault or Ctrl-C cut short counts, but teaches nothing."""
        self.episodes += 1
        if episode.outcome in ("finished", "aborted"):
            self.learner.tell(episode)
            self._taught, self._candidate = self._taught + 1, None


def learning_loop(
    courses: Sequence[Course],
    attempt: Callable[[], Sequence[Episode]],
    most_episodes: int,
    until_converged: bool = True,
) -> Iterator[Sequence[Episode]]:
    """`attempt` runs and scores each course's candidate. Gives each round once it is taught."""
    while courses[0].episodes < most_episodes:
        if until_converged and all(course.learner.converged for course in courses):
            return
        episodes = attempt()
        for course, episode in zip(courses, episodes, strict=True):
            course.teach(episode)
        yield episodes
