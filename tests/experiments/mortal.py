"""A learner whose process dies in the middle of one case."""

import os
import signal
from pathlib import Path

from hil.learners.reinforce import Reinforce


class Mortal(Reinforce):
    def __init__(self, problem, fuse):
        """It is `Reinforce`, but seed 1 kills its own process, once, if the file `fuse` exists."""
        super().__init__(problem)
        self.fuse = Path(fuse) if problem.seed == 1 else None

    def tell(self, episode):
        if self.fuse and self.fuse.exists() and episode.index == 3:
            self.fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        super().tell(episode)
