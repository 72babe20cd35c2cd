"""Small plants, so that whole runs are quick."""

import functools

import hil
from hil.experiments.study.bench import Bench
from hil.runtime.batch import Batch

MOTOR = hil.load_task(
    {
        "name": "motor",
        "period_s": 0.01,
        "model": {
            "kind": "state-space",
            "continuous": True,
            "a": [[0, 1], [-6, -2]],
            "b": [[0], [20]],
            "c": [[1, 0]],
        },
        "task": {"kind": "track", "target_rad": [0.3, 0.35], "duration_s": 2.0},
        "cost": {"miss": 1.0, "effort": 0.02},
        "limits": {"torque_nm": 1.0, "angle_rad": 1.2},
        "uncertainty": {"gain": 0.2, "delay_ticks": 1},
        "simulation": {"angle_noise_rad": 1e-4, "disturbance_nm": 0.01, "disturbance_rad_per_s": 2},
    }
)
IDEAL = hil.load_task(MOTOR, uncertainty=None, task={"reset": "instant"})  # needs no damper
TWO_AXES = hil.load_task(
    MOTOR,
    model={
        "a": [[0, 1, 0, 0], [-30, -1, 10, 0], [0, 0, 0, 1], [10, 0, -50, -1]],
        "b": [[0, 0], [40, 5], [0, 0], [0, 60]],
        "c": [[1, 0, 0, 0], [0, 0, 1, 0]],
    },
    uncertainty=None,
)


@functools.cache
def bench(task_name, form_name):
    return Bench(_batch(task_name), form_name)


@functools.cache
def _batch(task_name):
    return Batch(hil.load_task(task_name))
