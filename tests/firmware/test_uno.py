"""The shipped sketch under simavr, driven by the real host code."""

import math

import pytest

from hil_bridge.backend import RigInfo
from hil_bridge.link import Link
from hil_bridge.messages import State
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import WIDE
from tests.firmware import builds
from tests.firmware.emulators import ENCODER_A, ENCODER_B, STOP, Uno

pytestmark = pytest.mark.firmware


@pytest.fixture(scope="module")
def built(sources_for):
    folder = sources_for("uno")
    return builds.uno_emulator(folder), builds.uno_image(folder)


@pytest.fixture
def uno(built):
    uno = Uno(*built)
    assert uno.duty(20_000) == 0
    assert not uno.enabled
    return uno


@pytest.fixture
def link(uno):
    return Link(uno, "uno")


def hold(link, torque, ticks=3):
    return [link.exchange([torque], -1) for _ in range(ticks)][-1]


def test_it_takes_under_half_of_the_flash_and_of_the_ram_with_its_stack(built, uno, link):
    link.arm(WIDE)
    for _ in range(30):
        uno.turn(7)
        hold(link, 5)
    link.disarm()
    flash, static_ram = builds.uno_sizes(built[1])
    assert flash < 32256 / 2
    assert static_ram < static_ram + uno.stack_bytes(static_ram) < 2048 / 2


def test_it_says_hello_with_the_tasks_numbers(link):
    assert link.info == RigInfo(0.001, (math.tau / 4096,), (1000 / 1024,), (977,), (512,), 20)
    assert link.status().state is State.DISARMED


def test_it_counts_edges_both_ways_and_through_the_wrap(uno, link):
    for edges, total in ((37, 37), (-100, -63), (70_000, 69_937)):
        uno.turn(edges)
        uno.run_us(1100)
        assert link.status().angle_counts == [total]


@pytest.mark.parametrize(("torque", "applied"), [(200, 200), (-100, -100), (9999, 512), (0, 0)])
def test_it_drives_the_pwm_pin(uno, link, torque, applied):
    link.arm(WIDE)
    assert hold(link, torque) == ([0], [applied], False)
    # simavr cuts a pulse short whenever another pin of the port is written, once a tick.
    assert uno.duty(5120) == pytest.approx(abs(applied) / 1024, rel=0.07)
    assert (uno.enabled, uno.forward) == (True, applied > 0)
    link.disarm()
    assert (uno.enabled, uno.duty(2000)) == (False, 0)


def test_it_keeps_up_at_a_kilohertz(link):
    link.arm(WIDE)
    hold(link, -300, ticks=500)
    assert (link.timing.ticks, link.timing.late_ticks) == (500, 0)


def test_it_times_out_and_latches(uno, link):
    link.arm(WIDE)
    hold(link, 512)
    uno.run_us(18_000)
    assert uno.duty(1024) == pytest.approx(0.5, rel=0.07)
    uno.run_us(1100)
    assert (uno.enabled, uno.duty(30_000)) == (False, 0)
    assert link.status().fault is Fault.WATCHDOG


def miss_an_edge(uno):
    uno.drive(ENCODER_A, 1)
    uno.drive(ENCODER_B, 1)


@pytest.mark.parametrize(
    ("mishap", "fault"),
    [
        (lambda uno: uno.drive(STOP, 1), Fault.EMERGENCY_STOP),
        (lambda uno: uno.turn(-978, edge_us=12), Fault.ANGLE_LIMIT),
        (miss_an_edge, Fault.DRIVER),
    ],
)
def test_it_trips(uno, link, mishap, fault):
    link.arm(WIDE)
    hold(link, 512)
    mishap(uno)
    uno.run_us(1200)
    assert (uno.enabled, uno.duty(2000)) == (False, 0)
    assert link.status().fault is fault


def test_the_hardware_watchdog_restarts_a_hung_sketch(uno, link):
    link.arm(WIDE)
    hold(link, 512)
    uno.hang()
    uno.run_us(10_000)
    assert uno.enabled
    uno.run_us(8_000)
    assert not uno.enabled
    with pytest.raises(RigError) as caught:
        hold(link, 512)
    assert caught.value.fault is Fault.REBOOT
