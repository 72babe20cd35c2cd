"""Your own learner and cost: a random search for a step that arrives soon and stays.

python examples/own_learner.py
"""

import tempfile
from pathlib import Path

import control
import numpy as np

import hil

s = control.tf("s")
gains = hil.Tunable(lambda kp, kd: kp + kd * s / (0.02 * s + 1), start=[1.0, 0.05])


def settling_s(episode):
    """When the angle was last more than 5% from its target, plus what is left at the end."""
    error = np.abs(episode.run.angle_rad[:, 0] / episode.ball.target_rad[0] - 1)
    return 0.005 * np.flatnonzero(error > 0.05).max(initial=0) + error[-1]


class RandomSearch:
    def __init__(self, problem):
        self.random = problem.generator()
        self.best, self.least = problem.form.initial, np.inf

    def ask(self):
        spread = 0.3 if self.least < np.inf else 0.0  # first try the start itself
        return self.best * self.random.lognormal(0.0, spread, len(self.best))

    def tell(self, episode):
        if episode.cost < self.least:
            self.best, self.least = episode.parameters, episode.cost


if __name__ == "__main__":
    motor = Path(__file__).with_name("motor.toml")
    task = hil.load_task(motor, cost=None, task={"target_rad": [0.4, 0.4]})
    with tempfile.TemporaryDirectory() as folder:
        run = hil.learn(
            task,
            parameterization=gains,
            learner=RandomSearch,
            cost=settling_s,
            episodes=25,
            out=folder,
        )
        print(
            f"Settling time: {run.costs[0]:.2f} s at first, {np.nanmin(run.costs):.2f} s at best."
        )
