"""A nonlinear Q beside the linear one, on a motor that saturates, for equal episodes.

python examples/nonlinear.py [EPISODES [SEED]]
"""

import sys
import tempfile
from pathlib import Path

import hil

TASK = Path(__file__).with_name("motor.toml")
EPISODES = int(sys.argv[1]) if len(sys.argv) > 1 else 400
SEED = int(sys.argv[2]) if len(sys.argv) > 2 else 0

with tempfile.TemporaryDirectory() as folder:
    print(f"Mean cost on 30 fresh targets, after {EPISODES} episodes of CMA-ES:")
    for form in ("youla", "nonlinear"):
        options = {"parameterization": form, "learner": "cma", "episodes": EPISODES, "seed": SEED}
        learned = hil.learn(TASK, out=f"{folder}/{form}", **options)
        trial = hil.run(learned, episodes=30, seed=1000, out=f"{folder}/{form}-trial")
        clamped = sum(episode.clamped_ticks > 0 for episode in trial.episodes())
        print(f"  {form:10} {trial.costs.mean():.4f}   (the torque saturated in {clamped})")
