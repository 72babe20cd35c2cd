"""Small tasks, rigs and helpers for the record's tests."""

import dataclasses
import hashlib
import json

import numpy as np

from hil import cli, load_task
from hil.records.export import export
from hil.records.frames import FILE_NAME, MAGIC, Frames, framed
from hil.records.run import SIGNALS, Run
from hil.runtime.runner import advance
from hil_bridge.backend import Sample
from hil_safety.faults import RigError
from hil_sim.backend import Simulator

MOTOR = {
    "name": "motor",
    "period_s": 0.005,
    "model": {
        "kind": "state-space",
        "continuous": True,
        "a": [[0, 1], [0, -2]],
        "b": [[0], [10]],
        "c": [[1, 0]],
    },
    "task": {"kind": "track", "target_rad": [0.2, 0.3], "duration_s": 0.8},
    "cost": {"miss": 1.0, "effort": 1e-3},
    "limits": {"torque_nm": 2.0, "angle_rad": 1.5},
    "uncertainty": {"gain": 0.2},
    "simulation": {
        "b": [[0], [9]],
        "angle_noise_rad": 1e-4,
        "disturbance_nm": 0.02,
        "disturbance_rad_per_s": 5.0,
        "disturbance_phase": "random",
    },
}

TWO_SENSORS = MOTOR | {
    "model": MOTOR["model"]
    | {
        "a": [[0, 1, 0, 0], [-20, -2, 10, 0], [0, 0, 0, 1], [10, 0, -40, -1]],
        "b": [[0], [40], [0], [5]],
        "c": [[1, 0, 0, 0], [0, 0, 1, 0]],
    },
    "task": {"kind": "track", "target_rad": [[0.2, 0.3], [0.05, 0.1]], "duration_s": 0.8},
    "simulation": {"angle_noise_rad": 1e-4},
}


class Rig:
    """The simulator as a host would meet a rig: tick by tick, and late where it is told to be.

    `on_tick` gets the tick of the episode, and may raise.
    """

    def __init__(self, task=MOTOR, late_every=0, on_tick=None):
        self._simulator = Simulator(load_task(task).simulated_rig())
        self.info = self._simulator.info
        self._late_every, self._on_tick = late_every, on_tick
        self.armed, self.throws = False, 0

    def arm(self, limits):
        self.armed, sample = True, self._simulator.arm(limits)
        self._held = sample.applied_counts
        return sample

    def exchange(self, torque_counts, episode_tick):
        self.throws += episode_tick == 0
        if self._on_tick:
            self._on_tick(episode_tick)
        late = bool(self._late_every) and episode_tick > 0 and episode_tick % self._late_every == 0
        sample = self._simulator.exchange(self._held if late else torque_counts, episode_tick)
        self._held = sample.applied_counts
        return Sample(sample.angle_counts, sample.applied_counts, late)

    def disarm(self):
        self.armed = False
        self._simulator.disarm()

    close = disarm

    def declaring(self, **changes):
        self.info = dataclasses.replace(self.info, **changes)
        return self


def failing(fault, throw, detail=""):
    """A rig that faults in the middle of that throw, counted from 1."""

    def on_tick(tick):
        if rig.throws == throw and tick == 50:
            raise RigError(fault, detail)

    rig = Rig(on_tick=on_tick)
    return rig


def exported(folder):
    return {path.name: path.read_bytes() for path in export(Run(folder), folder / "export")}


def copy_cut(run, folder, size=None):
    """The record as a kill would have left it: it only ever grows at its end."""
    folder.mkdir()
    (folder / FILE_NAME).write_bytes((run.folder / FILE_NAME).read_bytes()[:size])
    return folder


def rewritten(run, folder, change):
    """A copy with sound checksums, after `change(kind, index, entry)` has seen each entry."""
    frames = Frames(run.folder / FILE_NAME)
    places = [(at, kind, n) for kind, all_ in frames.offsets.items() for n, at in enumerate(all_)]
    content = MAGIC
    for _, kind, index in sorted(places):
        entry = frames.read(kind, index)
        change(kind, index, entry)
        content += framed(kind, entry)
    folder.mkdir()
    (folder / FILE_NAME).write_bytes(content)
    return folder


def fingerprint(run):
    """What a record says, in few enough bytes to keep beside it."""
    arrays = run.arrays()
    numbers = {n: arrays[n].astype("<f8") for n in ("episode", "tick", "late", "cost", *SIGNALS)}
    numbers["weights"] = run.controller.weights.astype("<f8")
    digests = {name: hashlib.sha256(v.tobytes()).hexdigest() for name, v in numbers.items()}
    return digests | {"outcome": arrays["outcome"].tolist()}


def command(capsys, *words):
    """The exit status, the JSON object or the text, and standard error."""
    status = cli.main([str(word) for word in words])
    out, err = capsys.readouterr()
    return status, json.loads(out) if "--json" in words else out, err


class Wander:
    """A user's learner, with a generator of its own."""

    def __init__(self, problem):
        self._random, self.best, self._cost = problem.generator(), problem.form.initial, np.inf

    def ask(self):
        return self.best + 0.01 * self._random.standard_normal(len(self.best))

    def tell(self, episode):
        if episode.cost < self._cost:
            self.best, self._cost = episode.parameters, episode.cost


class Spring:
    """A user's controller, which a record cannot hold."""

    def reset(self):
        pass

    def step(self, reference_rad, angle_rad, applied_nm):
        return 0.2 * np.cbrt(reference_rad - angle_rad)


def final_error(episode):
    return abs(episode.run.angle_rad[-1, 0] - episode.ball.target_rad[0])


def unchecked(runner, controller, ball, ticks):
    """An episode with no certificate, as an agent's is: these tests are of what lies beneath."""
    play = runner.play(controller, ball, ticks)
    return advance(play, None) or advance(play, ticks)
