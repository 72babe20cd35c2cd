"""Learn from an operator, who watches each episode and types how good it was.

    python examples/rating.py [EPISODES]
    hil learn TASK --backend PORT --cost examples.rating:rating --episodes 30

The rig is home and disarmed while the question waits, so there is no hurry. A person cannot rate
hundreds of episodes, so the search is over two gains.
"""

import sys
from pathlib import Path

import control

import hil

s = control.tf("s")
gains = hil.Tunable(lambda kp, kd: kp + kd * s / (0.02 * s + 1), start=[1.0, 0.05])


def rating(episode):
    """A cost is lower when it is better, so it is 10 less the rating."""
    target, angle = episode.ball.target_rad[0], episode.run.angle_rad[:, 0]
    print(f"\nTarget {target:.2f} rad; it peaked at {angle.max():.2f}, ended at {angle[-1]:.2f}.")
    while True:
        try:
            answer = input("Your rating, from 0 (bad) to 10 (perfect): ")
        except EOFError:
            raise KeyboardInterrupt from None  # Ctrl-D stops the run, as Ctrl-C does
        try:
            if 0 <= (value := float(answer.replace(",", "."))) <= 10:
                return 10 - value
        except ValueError:
            pass
        print("That is not a number from 0 to 10.")


if __name__ == "__main__":
    task = hil.load_task(Path(__file__).with_name("motor.toml"), cost=None)
    episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 24
    try:
        run = hil.learn(task, parameterization=gains, cost=rating, episodes=episodes)
    except KeyboardInterrupt:
        sys.exit("\nStopped. The ratings so far are in the newest folder under runs/.")
    print(f"\nkp, kd = {run.parameters.round(3)}, on record in {run.folder}")
