"""The unchanged commands against the Cortex-M image, with the simulated arm behind it."""

import json
import math
import os
import re
import subprocess
import sys
from importlib.resources import files

import pytest

from hil.tasks import load_task
from hil_bridge.link import connect
from hil_bridge.messages import State
from hil_bridge.realtime import fifo_priority
from hil_bridge.sources import Settings
from hil_safety.faults import Fault
from tests.bridge.rigs import wait_for
from tests.firmware import builds
from tests.firmware.emulators import StandIn

pytestmark = pytest.mark.firmware

HIL = [sys.executable, "-c", "import sys, hil.cli; sys.exit(hil.cli.main())"]
COUNTS_PER_TURN, PWM_STEPS = 2**16, 2500


@pytest.fixture(autouse=True)
def able_to_keep_time():
    with fifo_priority(1) as granted:
        if not granted and os.getloadavg()[0] > os.cpu_count():
            pytest.skip("an emulator cannot keep time on an overloaded machine without SCHED_FIFO")


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """`lab` at 500 Hz, as the emulator has to keep time beside other tests."""
    text = (files("hil.tasks") / "lab.toml").read_text()
    path = tmp_path_factory.mktemp("task") / "lab.toml"
    text = text.replace("period_s = 0.001", "period_s = 0.002")
    path.write_text(re.sub(r"delay_ticks = \d", "delay_ticks = 1", text))
    return str(path)


@pytest.fixture(scope="module")
def image(sources_for, task):
    settings = Settings.make(0.002, load_task(task).limits, 1000.0, COUNTS_PER_TURN, 1_000_000)
    return builds.cortex_m_image(sources_for("cortex-m", settings), stand_in=True)


@pytest.fixture
def arm(task):
    return StandIn(load_task(task).simulated_rig(0), math.tau / COUNTS_PER_TURN, 1000 / PWM_STEPS)


def test_it_passes_the_check_and_learns_the_catch(task, image, arm, tmp_path):
    with arm.behind(image) as port:
        builds.call(*HIL, "check", task, "--backend", port)
        learn = ["learn", task, "--backend", port, "--episodes", "3", "--out", tmp_path / "run"]
        done = subprocess.run([*HIL, *learn, "--json"], capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    print(summary)
    assert summary["unstable_episodes"] == 0
    assert summary["best_cost"] < min(summary["first_cost"] / 5, 1.0)  # with no torque it is 104


def is_pushing(arm):
    return arm.rows and abs(arm.rows[-1][1]) > PWM_STEPS / 10


def test_its_own_watchdog_cuts_the_torque_when_the_host_is_killed(task, image, arm, tmp_path):
    with arm.behind(image) as port:
        learn = ["learn", task, "--backend", port, "--out", tmp_path / "run"]
        with subprocess.Popen([*HIL, *learn]) as host:
            try:
                wait_for(lambda: is_pushing(arm) or host.poll() is not None, timeout_s=200)
                assert host.poll() is None
            finally:
                host.kill()
        dead_at = len(arm.rows)
        wait_for(lambda: len(arm.rows) > dead_at + 100)
        with connect(port) as link:
            assert link.status().fault is Fault.WATCHDOG
    assert set(arm.rows[dead_at + 12 :]) == {(State.FAULTED, 0)}
    last = max(tick for tick, (state, _) in enumerate(arm.rows) if state is State.ARMED)
    [(_, held)] = set(arm.rows[last - 9 : last + 1])
    assert held != 0
