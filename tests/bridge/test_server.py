"""The server on a stepped clock, and drivers that misbehave."""

import math
import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from examples.driver import ArmDriver
from hil_bridge.driver import DrivenDevice
from hil_bridge.link import connect
from hil_bridge.messages import LATE, Kind, State, pack, unpack
from hil_bridge.server import Server, serve
from hil_bridge.trace import Trace
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.limits import Limits
from tests.bridge.rigs import INFO, WIDE, Hardware, Integrator, serving, wait_for


class SteppedWorld:
    """A listener and a clock, with a host that arms and then answers each sample in 0.2 ms."""

    def __init__(self, driver, stalls_s=()):
        self.rig, self.now, self.samples = DrivenDevice(driver, INFO), 0.0, []
        self.inbox = [(0.0, b"host", [Kind.ARM, 1, self.rig.device.epoch, 9, 900, 90])]
        self.stalls_s, self.answers, self.refused = dict(stalls_s), True, 0
        self.server = Server(self.rig, self, lambda: self.now)

    def run(self, until_s):
        self.server.run_free(lambda: self.now >= until_s)

    def receive(self, timeout_s):
        self.now += self.stalls_s.pop(len(self.samples), 0.0) + 1e-7
        if self.inbox and self.inbox[0][0] <= self.now + timeout_s:
            at, peer, message = self.inbox.pop(0)
            self.now = max(self.now, at)
            return peer, pack(message)
        self.now += timeout_s
        return None

    def send(self, peer, payload):
        kind, *values = unpack(payload)
        self.refused += kind == Kind.BUSY
        if kind == Kind.SAMPLE:
            self.samples.append((self.now, values[2]))
            if self.answers:
                self.inbox.append((self.now + 2e-4, peer, [Kind.COMMAND, *values[:2], -1, 1]))

    def is_connected(self, peer):
        return False


def test_ticks_keep_absolute_deadlines():
    world = SteppedWorld(Hardware(INFO), {5: 0.00105})
    world.run(0.1)
    assert world.samples[-1][0] == pytest.approx(len(world.samples) * 0.001, abs=2e-6)
    assert world.samples[-1][1] == pytest.approx(200, abs=1)


@pytest.mark.parametrize("stall_s", [0.0019, 0.05])
def test_a_stall_of_the_server_makes_no_burst_late_tick_or_timeout(stall_s):
    world = SteppedWorld(Hardware(INFO), {5: stall_s})
    world.run(0.1)
    times, round_trips_us = zip(*world.samples, strict=True)
    assert min(after - before for before, after in pairwise(times)) > 0.00079
    assert LATE not in round_trips_us
    assert world.rig.device.state is State.ARMED


def test_a_stranger_cannot_take_over_an_arming_or_hold_off_its_timeout():
    hardware = Hardware(INFO)
    world = SteppedWorld(hardware)
    world.run(0.01)
    device, world.answers = world.rig.device, False
    world.inbox += [
        (
            world.now + k * 2e-4,
            b"stranger",
            [Kind.COMMAND, device.epoch, device.tick + k // 5, 0, 9],
        )
        for k in range(2, 25)
    ]
    world.run(world.now + 0.0059)
    assert (device.fault, hardware.torque, world.refused) == (Fault.WATCHDOG, [0], 23)


@pytest.mark.parametrize(("kind", "fault"), [(Hardware, Fault.DRIVER), (Integrator, Fault.NONE)])
def test_real_hardware_faults_if_it_cannot_keep_the_period(kind, fault, caplog):
    class Slow(kind):
        def read(self):
            world.now += 0.0015
            return [0]

    world = SteppedWorld(Slow(INFO))
    world.run(2.0)
    assert world.rig.device.fault is fault
    assert ("not 1 ms" in caplog.text) == bool(fault)


def boom(*_):
    raise OSError("unplugged")


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("read", boom),
        ("read", lambda: [math.nan]),
        ("read", lambda: [1, 2]),
        ("read", lambda: None),
        ("emergency_stop", boom),
        ("advance", boom),
    ],
)
def test_a_failing_driver_gives_the_safe_output_and_one_line(name, broken, caplog):
    driver = Integrator(INFO)
    working = getattr(driver, name)
    setattr(driver, name, lambda *args: broken(*args) if world.now > 0.01 else working(*args))
    driver.write([0])
    world = SteppedWorld(driver)
    world.run(0.009)
    assert driver.torque == [1]
    world.run(0.05)
    assert (driver.torque, world.rig.device.fault) == ([0], Fault.DRIVER)
    assert len(caplog.records) == 1


def test_a_motor_that_cannot_be_zeroed_is_announced(caplog):
    world = SteppedWorld(hardware := Hardware(INFO))
    world.run(0.01)
    hardware.write = boom
    world.rig.receive([Kind.STOP, 1])
    world.run(0.02)
    assert caplog.text.count("MAY STILL BE ON") == 1


def test_even_an_exit_inside_the_driver_writes_zero(ipc):
    class Quitter(Hardware):
        def read(self):
            self.torque = [7]
            raise SystemExit

    with pytest.raises(SystemExit):
        serve(quitter := Quitter(), ipc)
    assert quitter.closed_at == [0]


def with_info(**changes):
    return Hardware(replace(INFO, **changes))


@pytest.mark.parametrize(
    ("driver", "options", "cause"),
    [
        (object(), {}, "a driver needs"),
        (Hardware(), {"lockstep": True}, "never runs in lockstep"),
        (with_info(watchdog_ticks=0), {}, "whole counts"),
        (with_info(torque_limit_counts=(1.5,)), {}, "whole counts"),
        (with_info(period_s=math.nan), {}, "positive and finite"),
        (with_info(rad_per_count=(1.0, 1.0)), {}, "each with a scale and a limit"),
        (Hardware(), {"limits": Limits((0.01,), (1.0,))}, "less than one count"),
        (Hardware(), {"trace": Path("/no/such/folder/trace.csv")}, "cannot write the trace"),
    ],
)
def test_a_bad_set_up_gets_one_line(ipc, driver, options, cause):
    with pytest.raises(InputError, match=cause), serving(driver, ipc, **options):
        pass


def test_the_example_driver_runs_under_the_tasks_limits(ipc):
    driver = ArmDriver()
    driver.card.counter = 2**16 - 5
    with serving(driver, ipc, limits=Limits((500.0,), (9.0,))) as address, connect(address) as link:
        assert (link.info.torque_limit_counts, link.info.angle_limit_counts) == ((16383,), (16384,))
        assert link.status().angle_counts == [-5]
        driver.card.stop_circuit_closed = False
        wait_for(lambda: link.status().fault is Fault.EMERGENCY_STOP)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_stops_the_trace_and_not_the_rig(ipc):
    def run():
        rig = serving(Integrator(), ipc, lockstep=True, trace=Path("/dev/full"))
        with rig as address, connect(address) as link:
            link.arm(WIDE)
            for _ in range(200):
                link.exchange([1], -1)

    with pytest.raises(RigError, match="cut short: No space"):
        run()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_stalled_disk_costs_bounded_memory_and_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("hil_bridge.trace._FLUSH_S", 0.0)
    os.mkfifo(path := tmp_path / "stalled")
    never_read = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    trace = Trace(path, 1, 1)
    for _ in range(20_000):
        trace.add(State.ARMED, [1.0], [2.0])
    assert trace._chunks.qsize() <= 1500
    with pytest.raises(RigError, match="too slow"):
        trace.close()
    os.close(never_read)
