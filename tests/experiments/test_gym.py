import signal
import time

import numpy as np
import pytest

import hil
from hil_safety.faults import Fault
from tests.bridge.rigs import serving
from tests.support.motor import MOTOR, QUICK, lockstep_rig
from tests.support.runs import Rig

gymnasium = pytest.importorskip("gymnasium")
check_env = pytest.importorskip("gymnasium.utils.env_checker").check_env
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make(task=MOTOR, **options):
    return gymnasium.make("hil.gym:hil/Rig-v0", task=task, **options)


def play(env, agent, seed=0):
    observations, total, is_over = [env.reset(seed=seed)[0]], 0.0, False
    while not is_over:
        observation, reward, is_over, _, info = env.step(agent(observations[-1]))
        observations.append(observation)
        total += reward
    return np.array(observations), total, info


def proportional(observation):
    return np.clip([4 * (observation[0] - observation[1])], -1, 1)


@pytest.mark.parametrize("task", ["lab", "paper"])
def test_gymnasiums_checker_passes_in_simulation(task):
    with make(task) as env:
        check_env(env.unwrapped)


def test_gymnasiums_checker_passes_over_a_link():
    with lockstep_rig(QUICK) as address:
        env = make(QUICK, backend=address)
        check_env(env.unwrapped, skip_close_check=True)  # it would be a second host
        env.close()


def test_the_return_is_minus_the_tasks_cost():
    with make() as env:
        seen, total, info = play(env, proportional)
    error_rad, torque_nm = 2 * (seen[:-1, 0] - seen[:-1, 1]), seen[1:, 2]
    assert info["outcome"] == "finished"
    assert -total == pytest.approx(
        0.005 * (error_rad @ error_rad + 1e-3 * torque_nm @ torque_nm), 1e-4
    )


def test_a_reckless_agent_is_aborted_inside_the_limits_and_the_rig_is_homed(tmp_path):
    trace = tmp_path / "trace.csv"
    with lockstep_rig(QUICK, trace=trace) as address, make(QUICK, backend=address) as env:
        _, reckless, info = play(env, lambda observation: np.array([5.0]))
        seen, idle, _ = play(env, lambda observation: np.zeros(1))
    torque, angle = np.loadtxt(trace, delimiter=",", skiprows=1, usecols=(2, 3)).T
    assert info["outcome"] == "aborted"
    assert np.abs(torque).max() == 1.0
    assert 0.3 < np.abs(angle).max() < 0.8
    assert abs(seen[0, 1]) < 0.02
    assert reckless < idle


def test_a_bad_action_ends_the_episode_and_the_agent_keeps_its_own_signals():
    with make() as env:
        env.reset(seed=0)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with pytest.raises(hil.InputError, match="1 finite numbers"):
            env.unwrapped.step(np.array([np.nan]))
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.unwrapped.step(np.zeros(1))


def test_a_rig_needs_an_uncertainty():
    with lockstep_rig(MOTOR) as address, pytest.raises(hil.InputError, match="uncertainty"):
        make(hil.load_task(MOTOR, uncertainty=None), backend=address)


def test_a_slow_agent_is_late_and_a_stalled_one_trips_the_watchdog():
    task = hil.load_task(QUICK, limits={"watchdog_s": 0.5})
    with (
        serving(task.simulated_rig(0), "tcp://127.0.0.1:0") as address,
        make(task, backend=address, ticks_per_step=20) as env,
    ):
        env.reset()
        time.sleep(0.05)
        assert env.step(np.zeros(1))[4]["late_ticks"] > 0
        time.sleep(0.7)
        with pytest.raises(hil.RigError) as caught:
            [env.step(np.zeros(1)) for _ in range(10)]
        assert caught.value.fault is Fault.WATCHDOG


def test_a_miswired_rig_is_refused_as_in_learning():
    reversed_motor = hil.load_task(QUICK, simulation={"b": [[0], [-380]]})
    with pytest.raises(hil.RigError, match="reversed"):
        make(reversed_motor)


@pytest.mark.parametrize("in_step", [True, False])
def test_ctrl_c_brings_the_rig_home(in_step):
    def press(tick):
        if tick == 50 and in_step:
            signal.raise_signal(signal.SIGINT)
        seen.append(tick)

    def agent(observation):
        if seen[-1] == 50:
            signal.raise_signal(signal.SIGINT)
        return np.array([0.3])

    seen, rig = [], Rig(QUICK, on_tick=press)
    with pytest.raises(KeyboardInterrupt), make(QUICK, backend=rig) as env:
        play(env, agent)
    assert (max(seen), rig.armed) == (50, False)
    assert len(seen) - seen.index(50) > 20
    assert abs(env.unwrapped._runner.loop.latest()[0][0]) < 0.02


def test_targets_and_rewards_are_of_the_regulated_outputs():
    task = hil.load_task(MOTOR, task={"regulated": [[1], [2]], "target_rad": [0.5, 0.5]})
    with make(task) as env:
        seen, total, _ = play(env, lambda observation: np.zeros(1))
    assert seen[0] == pytest.approx([0.25, 0.125, 0, 0, 0], abs=1e-3)
    assert -total == pytest.approx(1.5 * 2 * 0.5**2, rel=0.01)
