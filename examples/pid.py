"""Learn the gains of your own PID. Each candidate is certified before it runs.

python examples/pid.py
hil learn examples/motor.toml --parameterization examples.pid:gains --episodes 70
"""

import tempfile
from pathlib import Path

import control

import hil

TASK = Path(__file__).with_name("motor.toml")
s = control.tf("s")


def pid(kp, ki, kd):
    """From the error to the torque."""
    return kp + ki / s + kd * s / (0.02 * s + 1)


gains = hil.Tunable(pid, start=[1.0, 0.2, 0.05])

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = hil.learn(TASK, parameterization=gains, episodes=70, out=f"{folder}/run")
        for name, values in (("start", gains.start), ("learned", run.parameters)):
            trial = hil.run(pid(*values), TASK, episodes=10, seed=1, out=f"{folder}/{name}")
            print(f"{name:8} kp, ki, kd = {values.round(3)}: mean cost {trial.costs.mean():.4f}")
