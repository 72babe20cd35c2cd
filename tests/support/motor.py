"""Small tasks, designed once, and ways to run them."""

import functools
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import hil
from tests.bridge.rigs import serving

EXAMPLES = Path(__file__).parents[2] / "examples"
MOTOR = hil.load_task(EXAMPLES / "motor.toml")
# A rig on a spring, which homes in few ticks. Ticks over a link are what make a test slow.
QUICK = hil.load_task(
    MOTOR,
    {"a": [[0, 1], [-400, -30]], "b": [[0], [400]]},
    task={"target_rad": [0.3, 0.4], "duration_s": 0.5},
    limits={"angle_rad": 0.8},
    simulation={"b": [[0], [380]]},
)
TWO_AXES = hil.load_task(EXAMPLES / "two_axes.toml")


@functools.cache
def motor_design():
    return hil.Design(MOTOR)


@contextmanager
def lockstep_rig(task, **options):
    """The address of the task's simulated rig behind a link."""
    with serving(task.simulated_rig(0), "tcp://127.0.0.1:0", lockstep=True, **options) as address:
        yield address


def after_a_push(controller, rig, ticks):
    """The size of the angle at each tick of a loop with no guard, so nothing is clamped."""
    controller.reset()
    state, applied, sizes = rig.b.sum(axis=1), np.zeros(rig.inputs), np.zeros(ticks)
    for tick in range(ticks):
        angle = rig.c @ state + rig.d @ applied
        command = controller.step(np.zeros(rig.outputs), angle, applied)
        state, applied, sizes[tick] = rig.a @ state + rig.b @ applied, command, angle @ angle
    return np.sqrt(sizes)
