"""Simulated rigs with the mistakes that people make, and plants of every kind."""

import dataclasses

import numpy as np

import hil
from hil_bridge.backend import Sample
from hil_sim.backend import Simulator


class Miswired:
    """The encoders read `sensor` times the angle, and the motors give `motor` times the torque."""

    def __init__(self, task, sensor=1.0, motor=1.0, seed=0):
        self.simulator = Simulator(task.simulated_rig(seed))
        info = self.simulator.info
        self.sensor = np.broadcast_to(sensor, len(info.rad_per_count))
        self.motor = np.broadcast_to(motor, len(info.nm_per_count))
        scales = np.where(self.sensor, abs(self.sensor), 1) * info.rad_per_count
        limits = np.array(task.limits.angle_rad) // scales
        self.info = dataclasses.replace(
            info,
            rad_per_count=tuple(scales.tolist()),
            angle_limit_counts=tuple(map(int, limits)),
        )
        self.true_angles, self.commands = [], []

    def push(self, torque_share, ticks):
        """Before the host comes: a torque, and then none."""
        rig = self.simulator.rig
        for _ in range(ticks):
            rig.write([round(torque_share * limit) for limit in self.info.torque_limit_counts])
            rig.advance(-1)
        self.simulator.disarm()

    def arm(self, limits):
        return self._seen(self.simulator.arm(limits), [0] * len(self.motor))

    def exchange(self, torque_counts, episode_tick):
        self.commands.append(torque_counts)
        given = (self.motor * torque_counts).round().tolist()
        return self._seen(self.simulator.exchange(given, episode_tick), torque_counts)

    def disarm(self):
        self.simulator.disarm()

    close = disarm

    def _seen(self, sample, applied):
        self.true_angles.append(self.simulator.rig.true_angle_rad)
        return Sample((np.sign(self.sensor) * sample.angle_counts).tolist(), applied, False)


def plant_task(a, b, c, period_s, torque_nm, angle_rad, **tables):
    return hil.load_task(
        {
            "period_s": period_s,
            "model": {"kind": "state-space", "continuous": True, "a": a, "b": b, "c": c},
            "limits": {"torque_nm": torque_nm, "angle_rad": angle_rad},
            "uncertainty": {"gain": 0.1, "delay_ticks": 1},
            "simulation": {"angle_noise_rad": 1e-4, "angle_resolution_rad": 1e-4},
        },
        **tables,
    )


PLANTS = {
    "motor": ([[0, 1], [0, -2]], [[0], [5]], [[1, 0]], 0.002, 1.0, 0.8),
    "free mass": ([[0, 1], [0, 0]], [[0], [20]], [[1, 0]], 0.002, 2.0, 1.0),
    "pendulum": ([[0, 1], [30, -0.1]], [[0], [20]], [[1, 0]], 0.002, 5.0, 0.6),
    "two axes": (
        [[0, 0, 1, 0], [0, 0, 0, 1], [-90, 30, -0.5, 0], [30, -160, 0, -0.5]],
        [[0, 0], [0, 0], [20, 4], [4, 30]],
        [[1, 0, 0, 0], [0, 1, 0, 0]],
        0.002,
        8.0,
        1.0,
    ),
}


def gentle_task(**tables):
    """A damped spring with room to spare, so that even a long watchdog is safe on it."""
    maneuver = {"kind": "track", "target_rad": [0.2, 0.3], "duration_s": 0.5}
    usual = {"task": maneuver, "cost": {"miss": 1.0, "effort": 1e-3}, "limits": {"watchdog_s": 0.3}}
    spring = [[0, 1], [-400, -30]], [[0], [400]], [[1, 0]]
    return hil.load_task(plant_task(*spring, 0.005, 1.0, 4.0, **usual), **tables)
