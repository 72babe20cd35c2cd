"""Which controller a run returns: one that ran, and that none beat on equal targets."""

from hil.learners.learner import Learner
from hil.learners.scores import Score

LEVEL = 0.02  # scores this close are a tie, which goes to the learner's own choice
CLEARLY = 0.2  # a learner whose choice is this much worse has not converged
REMEMBERED = 1024  # trials, among which the learner's choice is looked for


class Standings:
    def __init__(self) -> None:
        self.first: Score | None = None
        self._leader: Score | None = None
        self._recent: dict[bytes, Score] = {}

    def add(self, score: Score) -> None:
        self.first = self.first or score
        if not self._leader or score.share < self._leader.share:
            self._leader = score
        self._remember(score)
        if len(self._recent) > REMEMBERED:
            del self._recent[next(iter(self._recent))]

    def winner(self, learner: Learner) -> Score | None:
        """The learner's choice, unless it never finished an episode or did worse than another."""
        score = self._recent.get(learner.best.tobytes())
        if not (score and self._leader) or score.is_worse_than(
            self._leader, LEVEL + learner.scatter
        ):
            return self._leader
        self._remember(score)
        return score

    def got_worse(self, learner: Learner) -> bool:
        score = self._recent.get(learner.best.tobytes())
        return not (score and self._leader) or score.is_worse_than(
            self._leader, CLEARLY + learner.scatter
        )

    def _remember(self, score: Score) -> None:
        self._recent.pop(key := score.parameters.tobytes(), None)
        self._recent[key] = score
