"""A host and a server over each real transport."""

import csv
import math
import time
from dataclasses import replace

import pytest

from hil_bridge import link as links
from hil_bridge.backend import MAX_AXES, RigInfo
from hil_bridge.link import connect, stop
from hil_bridge.messages import INT32_MAX, State
from hil_bridge.speed import check_speed
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.limits import Limits
from tests.bridge.rigs import HASTY, WIDE, Hardware, Integrator, serving, wait_for


def fault_of(call, *arguments):
    with pytest.raises(RigError) as caught:
        call(*arguments)
    return caught.value.fault


def push(link, ticks=10_000):
    for _ in range(ticks):
        link.exchange([9], -1)


def push_until_applied(link):
    while link.exchange([9], -1).applied_counts != [9]:
        pass


def test_lockstep_moves_once_for_each_command(listen, tmp_path):
    plant, trace = Integrator(), tmp_path / "trace.csv"
    with serving(plant, listen, lockstep=True, trace=trace) as address, connect(address) as link:
        assert link.info == replace(plant.info, lockstep=True)
        assert link.arm(WIDE) == ([0], [0], False)
        assert link.exchange([3], -1) == ([0], [3], False)
        assert link.exchange([500], 0) == ([3], [100], False)
        assert link.exchange([-7], 1) == ([103], [-7], False)
        link.disarm()
        assert link.arm(Limits((0.55,), (1.0,))) == ([103], [0], False)
        assert link.exchange([-500], -1) == ([103], [-5], False)
        assert (link.timing.ticks, link.timing.late_ticks) == (4, 0)
        assert link.timing.round_trip_s(0.5) > 0
    assert plant.episode_ticks == [-1, 0, 1, -1]
    rows = list(csv.DictReader(trace.open()))
    assert [row["tick"] for row in rows] == list("01234")
    assert [float(row["torque_nm"]) for row in rows] == pytest.approx([0, 0.3, 10, 0, 0])
    assert [float(row["angle_rad"]) for row in rows] == pytest.approx([0, 0, 0.003, 0.103, 0.103])
    assert [row["state"] for row in rows] == ["armed"] * 4 + ["disarmed"]


def test_the_largest_rig_crosses_exactly(listen, tmp_path):
    scales = tuple(math.pi / 3**axis for axis in range(MAX_AXES))
    most = (INT32_MAX,) * MAX_AXES
    info = RigInfo(1 / 3, scales, scales[::-1], most, most, 3, lockstep=True)
    plant, trace = Integrator(info), tmp_path / "trace.csv"
    plant.angles = [-INT32_MAX] * MAX_AXES
    with serving(plant, listen, lockstep=True, trace=trace) as address, connect(address) as link:
        assert link.info == info
        link.arm(Limits((1e300,) * MAX_AXES, (1e300,) * MAX_AXES))
        assert link.exchange(most, INT32_MAX) == (plant.angles, list(most), False)
        with pytest.raises(InputError, match="8 sensor"):
            link.arm(WIDE)
    assert trace.read_text().startswith("tick,state,torque_nm_1,torque_nm_2,")


def test_a_late_host_gets_every_tick_in_order(listen):
    class Counter(Hardware):
        def read(self):
            self.angles = [self.angles[0] + 1]
            return self.angles

    counter = Counter(replace(Hardware().info, angle_limit_counts=(10**6,)))
    with serving(counter, listen) as address, connect(address) as link:
        first = link.arm(WIDE).angle_counts[0]
        wait_for(lambda: counter.angles[0] > first + 6)
        samples = [link.exchange([9], -1) for _ in range(12)]
    assert [sample.angle_counts[0] - first for sample in samples] == list(range(1, 13))
    assert all(sample.late and sample.applied_counts == [0] for sample in samples[:5])
    assert link.timing.late_ticks == sum(sample.late for sample in samples)


def test_the_same_host_recovers_from_a_timeout(listen):
    hardware = Hardware()
    with serving(hardware, listen) as address, connect(address) as link:
        link.arm(HASTY)
        push_until_applied(link)
        wait_for(lambda: hardware.torque == [0])
        assert fault_of(push, link) is Fault.WATCHDOG
        assert fault_of(link.arm, WIDE) is Fault.WATCHDOG
        link.recover()
        assert link.status().state is State.DISARMED
        assert fault_of(push, link) is Fault.REFUSED
        link.arm(WIDE)
        push_until_applied(link)


def test_a_long_gap_and_a_new_host_wait_for_the_operator(ipc, monkeypatch):
    with serving(Hardware(), ipc) as address:
        with connect(address) as link:
            link.arm(HASTY)
            wait_for(lambda: (status := link.status()).fault and status.tick > 4)
            with monkeypatch.context() as patch:
                patch.setattr(links, "RECOVERY_WINDOW_S", 0.01)
                with pytest.raises(RigError, match="s ago"):
                    link.recover()
        with connect(address) as link:
            assert fault_of(link.arm, WIDE) is Fault.WATCHDOG
            with pytest.raises(RigError, match="an earlier host"):
                link.recover()
            assert link.clear() is Fault.WATCHDOG
            assert link.clear() is Fault.NONE
            link.arm(WIDE)


def test_a_second_host_is_refused_but_may_stop_the_rig(listen, monkeypatch):
    monkeypatch.setattr("hil_bridge.requests._BUSY_S", 0.1)
    hardware = Hardware()
    with serving(hardware, listen) as address, connect(address) as link:
        with pytest.raises(RigError, match="busy"):
            connect(address)
        link.arm(WIDE)
        push_until_applied(link)
        assert stop(address).fault is Fault.STOPPED
        assert hardware.torque == [0]
        assert fault_of(push, link) is Fault.STOPPED
        assert fault_of(link.recover) is Fault.STOPPED


def test_a_host_that_vanished_while_armed_does_not_keep_the_rig(listen):
    for lockstep, left in ((True, Fault.NONE), (False, Fault.WATCHDOG)):
        with serving(Integrator(), listen, lockstep=lockstep) as address:
            vanished = connect(address)
            vanished.arm(HASTY)
            vanished._transport.close()
            with connect(address) as link:
                assert link.clear() is left
                assert link.arm(WIDE).applied_counts == [0]


def test_an_idle_owner_keeps_the_rig_past_the_heartbeat(ipc):
    with serving(Hardware(), ipc) as address, connect(address) as link:
        with pytest.raises(RigError, match="busy"):
            connect(address)  # it tries for longer than a dead owner would last
        assert link.arm(WIDE) == ([0], [0], False)


def test_a_pressed_stop_cannot_be_cleared(ipc):
    hardware = Hardware()
    with serving(hardware, ipc) as address, connect(address) as link:
        link.arm(WIDE)
        hardware.pressed = True
        assert fault_of(push, link) is Fault.EMERGENCY_STOP
        assert fault_of(link.clear) is Fault.EMERGENCY_STOP
        hardware.pressed = False
        assert link.clear() is Fault.EMERGENCY_STOP
        link.stop()
        assert link.status().fault is Fault.STOPPED


def test_arming_outside_the_limit_trips(ipc):
    plant = Integrator()
    plant.angles = [501]
    with serving(plant, ipc, lockstep=True) as address, connect(address) as link:
        assert fault_of(link.arm, Limits((1.0,), (0.5,))) is Fault.ANGLE_LIMIT
        link.clear()
        assert link.arm(Limits((1.0,), (0.5015,))).angle_counts == [501]


def test_a_restarted_rig_is_noticed_and_does_not_move(ipc):
    with serving(Hardware(), ipc) as address:
        link = connect(address)
        link.arm(WIDE)
        push_until_applied(link)
    with serving(hardware := Hardware(), ipc), link:
        assert fault_of(push, link) is Fault.REBOOT
        assert fault_of(link.recover) is Fault.REBOOT
        assert fault_of(link.arm, WIDE) is Fault.REBOOT
        assert hardware.torque == [0]


def test_a_rig_that_exits_writes_zero_and_is_missed(listen, monkeypatch):
    monkeypatch.setattr(links, "RECOVERY_WINDOW_S", 0.0)
    hardware = Hardware()
    with serving(hardware, listen) as address:
        link = connect(address)
        link.arm(HASTY)
        push_until_applied(link)
    assert hardware.closed_at == [0]
    monkeypatch.setattr(links, "SILENCE_S", 0.1)
    link._watchdog_s = 0.0
    start = time.monotonic()
    with link:
        assert fault_of(push, link) is Fault.LINK_LOST
        assert fault_of(link.recover) is Fault.LINK_LOST
    assert time.monotonic() - start < 20


def test_a_quick_link_passes_the_speed_check(listen):
    hardware = Hardware(replace(Hardware().info, period_s=0.1))
    with serving(hardware, listen) as address, connect(address) as link:
        speed = check_speed(link)
    assert 0 < speed.median_s <= speed.worst_s
