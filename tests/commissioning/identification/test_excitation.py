import dataclasses
import json

import numpy as np
import pytest

import hil
from hil.cli import main
from hil.commissioning.identification.files import read_recording
from hil_safety.faults import Fault
from hil_sim.backend import Simulator
from tests.commissioning.identification.plants import MOTOR, Case, share_of_bound
from tests.support import judge

PENDULUM = Case([[0, 1], [30, -0.2]], [[0], [8]], [[1, 0]], 0.005)
SERVO = Case(*MOTOR, 0.005, delay=2)


def task_of(case, torque_nm):
    matrices = {key: getattr(case, key) for key in "abc"}
    return hil.load_task(
        {
            "period_s": case.period_s,
            "model": {"kind": "state-space", "continuous": True, **matrices},
            "task": {"kind": "track", "target_rad": [0.3, 0.35], "duration_s": 2.0},
            "cost": {"miss": 1.0, "effort": 1e-3},
            "limits": {"torque_nm": torque_nm, "angle_rad": 0.8},
            "simulation": {"angle_noise_rad": 2e-5, "delay_ticks": case.delay},
        }
    )


def blind(task):
    return hil.load_task({"period_s": task.period_s, "limits": task.tables()["limits"]})


class Watched(Simulator):
    """Keeps what the rig did. Its watchdog trips at the ticks in `stalls`."""

    def __init__(self, task, stalls=()):
        super().__init__(task.simulated_rig(0))
        self.stalls, self.angle_rad, self.torque_nm = stalls, [], []

    def exchange(self, torque_counts, episode_tick):
        sample = super().exchange(torque_counts, episode_tick)
        self.angle_rad.append(sample.angle_counts[0] * self.info.rad_per_count[0])
        self.torque_nm.append(sample.applied_counts[0] * self.info.nm_per_count[0])
        if len(self.angle_rad) in self.stalls:
            raise hil.RigError(Fault.WATCHDOG)
        return sample

    @property
    def capabilities(self):
        return dataclasses.replace(super().capabilities, recover=lambda: None)


class Holder:
    def reset(self):
        self.last_rad = 0.0

    def step(self, reference_rad, angle_rad, applied_nm):
        change, self.last_rad = angle_rad[0] - self.last_rad, angle_rad[0]
        return -10 * angle_rad[0] - 1.5 * change / PENDULUM.period_s


def test_from_limits_alone_to_a_catch_as_good_as_the_physical_models(tmp_path):
    lab = hil.load_task("lab")
    rig = Watched(lab)
    hil.identify(blind(lab), backend=rig).save(tmp_path / "model.toml")
    torque_nm, angle_rad = np.abs(rig.torque_nm), np.abs(rig.angle_rad)
    assert torque_nm[:3000].max() < 1 < torque_nm.max() < 200.1
    assert angle_rad[-100:].max() < 0.003 < angle_rad.max() < 0.33
    tasks = hil.load_task(lab, tmp_path / "model.toml"), lab
    runs = [hil.learn(task, out=tmp_path / str(i)) for i, task in enumerate(tasks)]
    identified, physical = (judge.expected_cost(lab, judge.matrices_of(r.controller)) for r in runs)
    assert identified < 1.2 * physical
    assert not runs[0].summary["aborted_episodes"]


def test_an_unstable_rig_is_identified_under_a_controller_and_refused_without():
    task = task_of(PENDULUM, 10.0)
    model = hil.identify(blind(task), backend=Watched(task), controller=Holder)
    assert sorted(np.log(model.poles).real / task.period_s) == pytest.approx(
        [-5.58, 5.38], abs=0.05
    )
    assert share_of_bound(model.tables(), PENDULUM.response) < 1
    with pytest.raises(hil.RigError):
        hil.identify(blind(task), backend=Watched(task))


def test_probing_carries_on_after_a_stalled_link_but_not_for_ever():
    task = task_of(SERVO, 1.0)
    model = hil.identify(blind(task), backend=Watched(task, stalls=(500, 4000)))
    assert share_of_bound(model.tables(), SERVO.response) < 1
    with pytest.raises(hil.RigError, match="in a row"):
        hil.identify(blind(task), backend=Watched(task, stalls=range(0, 10**6, 300)))


def test_a_run_gives_the_plant(tmp_path):
    hil.learn(task_of(SERVO, 1.0), episodes=3, out=tmp_path / "run")
    model = hil.identify(tmp_path / "run")
    assert model.summary()["integrators"] == 1
    assert share_of_bound(model.tables(), SERVO.response) < 1


def test_the_command_keeps_what_the_rig_did(tmp_path, capsys):
    command = ["identify", "paper", "--seconds", "3", "--out", str(tmp_path / "m.toml"), "--json"]
    assert main(command) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["modes"][0]["frequency_rad_per_s"] == pytest.approx(22.33, abs=0.01)
    assert summary["recordings"] == [str(tmp_path / "m.csv")]
    kept = read_recording(tmp_path / "m.csv", ["torque_nm"], ["angle_rad"])
    assert (kept.period_s, len(kept.stretches[0])) == (0.001, 2999)
