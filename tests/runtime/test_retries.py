import contextlib

import numpy as np
import pytest

import hil
from hil_bridge.backend import Capabilities, Sample
from hil_bridge.link import connect, stop
from hil_safety.faults import Fault
from tests.bridge.rigs import serving
from tests.commissioning.miswired import Miswired, gentle_task

TASK = gentle_task()


class Flaky(Miswired):
    """Each episode meets the next of `faults`, if it is not None, in mid-swing."""

    def __init__(self, *faults, refusal=None):
        super().__init__(TASK)
        self.faults, self.refusal, self.recoveries = list(faults), refusal, 0

    def exchange(self, torque_counts, episode_tick):
        if episode_tick == 50 and self.faults and (fault := self.faults.pop(0)):
            raise hil.RigError(fault)
        return super().exchange(torque_counts, episode_tick)

    @property
    def capabilities(self):
        return Capabilities(recover=self.recover)

    def recover(self):
        self.recoveries += 1
        if self.refusal:
            raise hil.RigError(self.refusal)


def learned(rig, folder, episodes, fault=None, **options):
    with pytest.raises(hil.RigError) if fault else contextlib.nullcontext() as caught:
        hil.learn(TASK, backend=rig, episodes=episodes, out=folder / "run", **options)
    assert not fault or caught.value.fault is fault
    return hil.Run(folder / "run")


def test_a_link_fault_discards_the_episode_and_the_same_candidate_runs_again(folder):
    run = learned(Flaky(None, Fault.WATCHDOG, Fault.LINK_LOST), folder, 4, learner="cma")
    assert run.facts["outcome"].tolist() == ["finished", "fault", "fault", "finished"]
    assert np.array_equal(run.episode(1).parameters, run.episode(3).parameters)
    assert not np.array_equal(run.episode(0).parameters, run.episode(3).parameters)
    assert run.summary["faults"] == 2


def test_the_arm_is_brought_home_even_if_the_last_episode_is_cut(folder):
    rig = Flaky(Fault.WATCHDOG)
    assert abs(learned(rig, folder, 1).episode(0).ticks.angle_rad[-1]) > 0.05
    assert abs(rig.true_angles[-1][0]) < 0.005


def test_a_fourth_link_fault_in_a_row_waits_for_the_operator(folder):
    rig = Flaky(*[Fault.WATCHDOG] * 3, None, *[Fault.WATCHDOG] * 9)
    assert len(learned(rig, folder, 20, Fault.WATCHDOG, learner="cma")) == 8
    assert rig.recoveries == 6


@pytest.mark.parametrize("fault", [Fault.REBOOT, Fault.ANGLE_LIMIT, Fault.EMERGENCY_STOP])
def test_other_faults_are_never_retried(folder, fault):
    rig = Flaky(fault)
    assert len(learned(rig, folder, 3, fault)) == 1
    assert rig.recoveries == 0


def test_a_refused_recovery_gives_its_own_cause_and_keeps_the_episode(folder):
    assert len(learned(Flaky(Fault.LINK_LOST, refusal=Fault.REBOOT), folder, 3, Fault.REBOOT)) == 1


def test_a_rig_that_is_found_latched_costs_no_episode(folder):
    with serving(TASK.simulated_rig(), "tcp://127.0.0.1:0", lockstep=True) as address:
        run = learned(address, folder, 2, Fault.STOPPED, on_episode=lambda *_: stop(address))
        assert len(run) == 1
        with connect(address) as link:
            link.clear()
        assert hil.resume(run.folder).facts["outcome"].tolist() == ["finished"] * 2


def test_a_sensor_fault_latches_the_rig_for_the_operator(folder, monkeypatch):
    with serving(TASK.simulated_rig(), "tcp://127.0.0.1:0", lockstep=True) as address:  # noqa: SIM117
        with connect(address) as link:
            exchange = link.exchange

            def slipping(torque_counts, episode_tick):
                (angle,), *rest = exchange(torque_counts, episode_tick)
                return Sample([angle + 35_000 * (episode_tick == 50)], *rest)

            monkeypatch.setattr(link, "exchange", slipping)
            learned(link, folder, 2, Fault.SENSOR_JUMP)
            assert link.status().fault is Fault.STOPPED
