"""One suite for the simulator and, in lockstep, for every link."""

import contextlib
import functools
import signal

import numpy as np
import pytest

import hil
from hil.cli import main
from hil.runtime.backends import opened
from hil.runtime.runner import Runner
from hil_safety.faults import Fault
from hil_sim.backend import Simulator
from tests.bridge.rigs import serving
from tests.support.runs import unchecked
from tools.soaking.processes import LINKS, hil_rig, listen_address

LAB = hil.load_task("lab")


def test_one_seed_exports_identical_ticks_on_every_backend(folder):
    def exported(name, backend):
        run = hil.learn("lab", backend=backend, seed=5, episodes=2, out=folder / name)
        assert main(["export", str(run.folder), "--out", str(folder / f"{name}.out")]) == 0
        return (folder / f"{name}.out" / "ticks.csv").read_bytes()

    with contextlib.ExitStack() as stack:
        simulated = exported("sim", "sim")
        assert simulated.count(b",run,") > 3000
        for link in LINKS:
            rig = hil_rig("lab", listen_address(link, folder), "--lockstep", "--seed", 5)
            assert exported(link, stack.enter_context(rig)[1]) == simulated, link


@functools.cache
def design():
    return hil.Design(LAB, LAB.truth().info(), homes=True)


class Bench:
    def __init__(self, rig, backend):
        self.rig, self.backend, self.runner = rig, backend, Runner.of(design(), backend)

    def episode(self, controller, ticks=600):
        return unchecked(self.runner, controller, design().objective.draw(0, 0), ticks)

    @property
    def torque_counts(self):
        return self.rig._torque_counts[0]


@pytest.fixture(params=["sim", *LINKS])
def bench(request, folder):
    rig = LAB.simulated_rig()
    if request.param == "sim":
        yield Bench(rig, Simulator(rig))
        return
    listen = listen_address(request.param, folder)
    with serving(rig, listen, lockstep=True) as address, opened(address, LAB) as link:
        yield Bench(rig, link)


class Pulling:
    """Eases the arm out to 1 rad, as a catch would. At tick 500 it does `then`."""

    def __init__(self, then=lambda: None):
        self.then = then

    def reset(self):
        self.tick = 0

    def step(self, reference_rad, angle_rad, applied_nm):
        self.tick += 1
        instead = self.then() if self.tick == 500 else None
        return instead or 200.0 * (1 - np.cos(np.pi * min(self.tick / 450, 1)))


def press_ctrl_c(times):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)


def test_the_arm_is_home_within_three_seconds_and_then_disarmed(bench):
    episode = bench.episode(Pulling())
    assert episode.outcome == "finished"
    assert episode.run.angle_rad[-1] > 0.8
    assert (len(episode.ticks) - episode.end) * LAB.period_s <= 3
    assert abs(bench.rig.true_angle_rad[0]) < 2e-3
    assert bench.torque_counts == 0


@pytest.mark.parametrize(
    ("then", "fault"), [(lambda: 1 / 0, Fault.CONTROLLER_ERROR), (lambda: np.nan, Fault.NOT_FINITE)]
)
def test_a_failed_controller_lets_go_and_the_ringing_arm_can_be_homed(bench, then, fault):
    episode = bench.episode(Pulling(then))
    assert (episode.outcome, episode.error.fault, bench.torque_counts) == ("fault", fault, 0)
    assert bench.runner.recover(episode.error) is episode.error
    assert bench.rig.true_angle_rad[0] > 0.7
    bench.runner.home()
    assert abs(bench.rig.true_angle_rad[0]) < 2e-3


def test_ctrl_c_homes_first_and_a_second_stops_at_once(bench):
    once = bench.episode(Pulling(lambda: press_ctrl_c(1)))
    assert (once.outcome, len(once.run), bench.runner.interrupted) == ("interrupted", 500, True)
    assert abs(bench.rig.true_angle_rad[0]) < 2e-3
    twice = bench.episode(Pulling(lambda: press_ctrl_c(2)))
    assert len(twice.ticks) == twice.end
    assert bench.rig.true_angle_rad[0] > 0.7
    assert bench.torque_counts == 0
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
