"""A driver that blocks, on a stepped clock: the blocked call itself takes the overseer's looks."""

import threading
from dataclasses import replace

import pytest

from hil_bridge import calls
from hil_bridge.driver import DrivenDevice
from hil_bridge.messages import Kind, State, Status
from hil_bridge.overseer import Overseer
from hil_safety.faults import Fault
from tests.bridge.rigs import INFO, Hardware, wait_for
from tests.bridge.test_server import SteppedWorld, boom

RIG = replace(INFO, watchdog_ticks=20)
WATCHDOG_S = RIG.watchdog_ticks * RIG.period_s
ALARM = "MOTOR MAY STILL BE ON"


class Bench:
    """Armed, with a torque of 45 on and another waiting."""

    def __init__(self, info=RIG):
        self.hardware = Hardware(info)
        self.rig = DrivenDevice(self.hardware, info)
        self.device, self.answers = self.rig.device, []
        self.overseer = Overseer(self.rig, lambda: self.answers.append(1), boom)
        self.rig.receive([Kind.ARM, 1, self.device.epoch, info.watchdog_ticks, 900, 90])
        for _ in range(2):
            self.rig.begin_tick()
            self.rig.receive([Kind.COMMAND, self.device.epoch, self.device.tick, -1, 45])

    def block(self, name, meanwhile, outside=None):
        """The next call does `meanwhile` first. Meanwhile, other calls do `outside` first."""
        working = getattr(self.hardware, name)

        def blocked(*arguments):
            setattr(self.hardware, name, working)
            write = self.hardware.write
            if outside:
                self.hardware.write = lambda torque: (outside(), write(torque))
            try:
                meanwhile()
            except BaseException as failure:  # or the rig would take it for the driver's
                raise SystemExit(repr(failure)) from failure
            self.hardware.write = write
            return working(*arguments)

        setattr(self.hardware, name, blocked)

    def let_pass(self, seconds):
        for _ in range(round(seconds / self.overseer.look_s)):
            self.overseer.look()

    def fault(self, kind=Kind.QUERY, *values):
        return Status.parse(self.rig.receive([kind, 1, *values])).fault


@pytest.fixture(autouse=True)
def patient_with_the_zero(monkeypatch):
    monkeypatch.setattr(calls, "ZERO_S", 20.0)


@pytest.mark.parametrize("name", ["read", "write", "emergency_stop"])
def test_zero_is_written_within_the_watchdog_and_the_rig_still_answers(name, caplog):
    def meanwhile():
        bench.let_pass(0.8 * WATCHDOG_S)
        assert (bench.hardware.torque, bench.answers) == ([0], [1])
        assert bench.fault(Kind.STOP) is Fault.DRIVER
        assert bench.fault(Kind.CLEAR, bench.device.epoch) is Fault.DRIVER

    (bench := Bench()).block(name, meanwhile)
    assert Status.parse(bench.rig.begin_tick()).fault is Fault.DRIVER
    assert caplog.messages == [f"the driver's {name}() is blocked; zero torque was written"]
    wait_for(lambda: bench.fault(Kind.CLEAR, bench.device.epoch) is Fault.NONE)


def test_a_write_that_lands_late_is_undone_before_anything_else():
    (bench := Bench()).block("write", lambda: bench.let_pass(WATCHDOG_S))
    at_the_read = []
    bench.hardware.read = lambda: at_the_read.append(bench.hardware.torque) or [0]
    bench.rig.begin_tick()
    assert at_the_read == [[0]]


def test_so_is_one_that_lands_and_never_returns():
    def meanwhile():
        bench.let_pass(WATCHDOG_S)
        bench.hardware.torque = [45]
        wait_for(lambda: bench.hardware.torque == [0])

    (bench := Bench()).block("write", meanwhile)
    bench.rig.begin_tick()


@pytest.mark.parametrize("how", ["raised", "blocks"])
def test_a_zero_that_fails_too_is_an_alarm_until_one_is_written(how, caplog, monkeypatch):
    monkeypatch.setattr(calls, "ZERO_S", 0.0)
    freed = threading.Event()

    def meanwhile():
        bench.let_pass(WATCHDOG_S)
        wait_for(lambda: how in bench.rig.calls.failure)
        assert bench.fault(Kind.STOP) is Fault.NOT_ZEROED
        bench.overseer.hear("SIGTSTP")
        bench.let_pass(0.2)

    monkeypatch.setattr("signal.raise_signal", boom)
    (bench := Bench()).block("read", meanwhile, boom if how == "raised" else lambda: freed.wait(20))
    bench.rig.begin_tick()
    assert [ALARM in line for line in caplog.messages] == [True, True]
    assert "not suspended" in caplog.messages[1]
    freed.set()
    wait_for(lambda: bench.fault() is Fault.DRIVER)
    assert bench.hardware.torque == [0]


def test_the_zero_of_a_disarming_is_held_to_the_watchdog_too():
    def meanwhile():
        bench.let_pass(WATCHDOG_S)
        assert bench.hardware.torque == [0]

    (bench := Bench()).block("write", meanwhile)
    bench.rig.receive([Kind.DISARM, 1, bench.device.epoch])
    assert bench.fault() is Fault.DRIVER


def test_late_ticks_count_towards_the_watchdog():
    bench = Bench()
    for _ in range(10):
        bench.rig.begin_tick()
    bench.block("read", lambda: bench.let_pass(WATCHDOG_S / 2))
    bench.rig.begin_tick()
    assert (bench.hardware.torque, bench.fault()) == ([0], Fault.DRIVER)


@pytest.mark.parametrize(
    ("info", "seconds"),
    [
        (RIG, 0.7 * WATCHDOG_S),
        (replace(RIG, period_s=0.1, watchdog_ticks=1), 0.09),
        (replace(RIG, lockstep=True), 5.0),
    ],
    ids=["slow", "within a period", "lockstep"],
)
def test_no_false_alarm(info, seconds):
    (bench := Bench(info)).block("read", lambda: bench.let_pass(seconds))
    bench.rig.begin_tick()
    assert (bench.hardware.torque, bench.device.state) == ([45], State.ARMED)


def test_many_short_calls_are_not_one_long_one():
    bench = Bench()
    for _ in range(50):
        bench.block("read", bench.overseer.look)
        bench.rig.begin_tick()
        bench.rig.receive([Kind.COMMAND, bench.device.epoch, bench.device.tick, -1, 45])
    assert bench.device.state is State.ARMED


@pytest.mark.parametrize(("seconds", "fault"), [(0.9, Fault.NONE), (1.1, Fault.DRIVER)])
def test_at_zero_torque_a_call_may_take_a_second(seconds, fault):
    bench = Bench()
    bench.rig.receive([Kind.DISARM, 1, bench.device.epoch])
    bench.block("read", lambda: bench.let_pass(seconds))
    bench.rig.begin_tick()
    assert bench.fault() is fault


def test_ctrl_z_waits_for_the_latch_and_never_leaves_a_write_unattended(monkeypatch):
    suspended_at = []
    monkeypatch.setattr("signal.raise_signal", lambda _: suspended_at.append(bench.hardware.torque))
    (bench := Bench()).overseer.hear("SIGTSTP")
    bench.let_pass(0.2)
    assert not bench.overseer.should_stop()
    bench.let_pass(0.2)
    assert (suspended_at, bench.fault()) == ([[0]], Fault.STOPPED)
    (bench := Bench()).overseer.hear("SIGTSTP")
    bench.block("write", lambda: bench.let_pass(0.2))
    bench.rig.begin_tick()
    assert suspended_at == [[0]]


def test_time_lost_while_latched_is_not_held_against_the_next_arming():
    world = SteppedWorld(Hardware(INFO))
    device, stop = world.rig.device, [(0.01, b"host", [Kind.STOP, 1])]

    def should_stop():
        if stop and world.now > 0.01:
            world.inbox.append(stop.pop())
        if device.fault is Fault.STOPPED and device.tick == 3 and world.now < 5.0:
            world.now += 5.0
            world.inbox += [
                (0.0, b"host", [Kind.CLEAR, 1, device.epoch]),
                (0.0, b"host", [Kind.ARM, 1, device.epoch + 1, 9, 900, 90]),
            ]
        return world.now > 7.0

    world.server.run_free(should_stop)
    assert device.state is State.ARMED
