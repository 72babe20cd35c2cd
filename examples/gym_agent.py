"""The rig as a Gymnasium environment. Give `backend="/dev/ttyACM0"` to `make` for a real one."""

from pathlib import Path

import gymnasium
import numpy as np

TASK = Path(__file__).with_name("motor.toml")


def proportional(observation):
    target, angle = observation[:2]
    return np.clip([6 * (target - angle)], -1, 1)


def full_torque(observation):
    return np.ones(1)


with gymnasium.make("hil.gym:hil/Rig-v0", task=TASK, ticks_per_step=2) as env:
    for agent in (proportional, full_torque):
        observation, info = env.reset(seed=0)
        total, terminated = 0.0, False
        while not terminated:
            observation, reward, terminated, _, info = env.step(agent(observation))
            total += reward
        print(f"{agent.__name__:13} {info['outcome']}, with a return of {total:.3f}")
