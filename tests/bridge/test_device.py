"""The rig's state machine, against the protocol's page."""

import re
from pathlib import Path

import pytest

from hil_bridge.device import Device
from hil_bridge.frames import Deframer, frame
from hil_bridge.messages import LATE, Kind, State, Status, pack, unpack
from hil_safety.faults import Fault
from tests.bridge.rigs import INFO, armed_device, status_of, tick


def command(device, torque, episode_tick=-1):
    return [Kind.COMMAND, device.epoch, device.tick, episode_tick, torque]


def moving_device():
    device = armed_device()
    device.receive(command(device, 50))
    tick(device)
    return device


def timed_out_device():
    device = moving_device()
    for _ in range(INFO.watchdog_ticks):
        tick(device)
    return device


def test_it_boots_disarmed_silent_and_deaf_to_commands():
    device = Device(INFO, 1)
    assert tick(device, angle=5000) is None
    assert device.receive(command(device, 50)) is None
    assert (device.latch(), device.state) == ([0], State.DISARMED)


def test_a_command_acts_from_the_next_tick_and_is_held_until_the_timeout():
    device = armed_device()
    device.receive(command(device, 50, episode_tick=0), since_sample_us=123)
    assert device.torque == [0]
    assert tick(device, 7) == [Kind.SAMPLE, device.epoch, 1, 123, 7, 50]
    for late in range(2, 6):
        assert device.episode_tick == late - 1
        assert tick(device, 7) == [Kind.SAMPLE, device.epoch, late, LATE, 7, 50]
    assert Status.parse(tick(device)).fault is Fault.WATCHDOG
    assert (device.torque, device.episode_tick) == ([0], -1)
    assert tick(device) is None


def test_only_the_first_command_for_this_arming_and_tick_counts():
    device = moving_device()
    for epoch_off, tick_off in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        device.receive([Kind.COMMAND, device.epoch + epoch_off, device.tick + tick_off, -1, 1])
    device.receive([*command(device, 2), 2])
    device.receive(command(device, 3))
    device.receive(command(device, 4))
    assert device.latch() == [3]


@pytest.mark.parametrize(
    ("asked", "watchdog", "angle", "torque"), [(3, 3, 3, 3), (9999, 5, 1000, 100)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_host_tightens_limits_and_cannot_widen_them(asked, watchdog, angle, torque, sign):
    device = Device(INFO, 1)
    device.receive([Kind.ARM, 1, device.epoch, asked, asked, asked])
    tick(device)
    device.receive(command(device, sign * 10**6))
    for _ in range(watchdog):
        assert tick(device, sign * angle)[-1] == sign * torque
    assert Status.parse(tick(device, sign * angle)).fault is Fault.WATCHDOG
    assert Status.parse(tick(device, sign * (angle + 1))).fault is Fault.ANGLE_LIMIT


@pytest.mark.parametrize("values", [(0, 9, 9), (-1, 9, 9), (9, 0, 9), (9, 9, -9)])
def test_the_watchdog_and_the_limits_cannot_be_switched_off(values):
    device = Device(INFO, 1)
    assert (
        Status.parse(device.receive([Kind.ARM, 1, device.epoch, *values])).state is State.DISARMED
    )


@pytest.mark.parametrize("make", [lambda: Device(INFO, 1), moving_device, timed_out_device])
def test_stops_work_in_every_state_and_the_first_cause_stays(make):
    device = make()
    assert Status.parse(device.receive([Kind.STOP, 1])).fault is Fault.STOPPED
    assert device.torque == [0]
    tick(device, pressed=True)
    assert device.fault is Fault.STOPPED
    device = make()
    assert Status.parse(tick(device, pressed=True)).fault is Fault.EMERGENCY_STOP
    assert device.torque == [0]


def test_a_fault_is_left_only_by_a_clear_that_names_it():
    device = timed_out_device()
    epoch = device.epoch
    device.receive([Kind.ARM, 1, epoch, 9, 9, 9])
    device.receive([Kind.DISARM, 1, epoch])
    device.receive([Kind.CLEAR, 1, epoch - 1])
    assert status_of(device).fault is Fault.WATCHDOG
    assert Status.parse(device.receive([Kind.CLEAR, 1, epoch])).state is State.DISARMED


def test_replayed_messages_move_nothing_before_or_after_a_reboot():
    device, said = Device(INFO, 41), []

    def say(message):
        said.append(message)
        device.receive(message)

    for ending in (Kind.DISARM, Kind.CLEAR, Kind.DISARM):
        say([Kind.ARM, 1, device.epoch, 9, 9, 9])
        for _ in range(5):
            tick(device)
            say(command(device, 5))
        assert device.torque == [5]
        while ending is Kind.CLEAR and not device.fault:
            tick(device)
        say([ending, 1, device.epoch])
    for rig in (device, Device(INFO, 42)):
        for message in said * 2:
            rig.receive(message)
            tick(rig)
            assert (rig.state, rig.torque) == (State.DISARMED, [0])


def test_encoder_wrap_is_invisible():
    device = Device(INFO, 1, encoder_bits=8)
    for angle in (*range(0, 900, 127), *range(900, -900, -128)):
        tick(device, angle % 256)
        assert status_of(device).angle_counts == [angle]


@pytest.mark.parametrize(
    "message",
    [[], [Kind.STOP], [99, 1], [Kind.DESCRIBE, 1, 2], [Kind.DESCRIBE, 1, -1], [Kind.PING] * 7],
)
def test_what_is_malformed_is_ignored(message):
    device = moving_device()
    assert (device.receive(message), device.torque) == (None, [50])


def test_the_protocol_page_has_the_true_numbers_and_bytes():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    for member in (*Kind, *(fault for fault in Fault if fault < Fault.LINK_LOST)):
        assert f"| {member.value} | `{member.name}` |" in page
    examples = re.findall(r"\| `\[([-\d, ]+)\]` \| `([0-9a-f ]+)` \|", page)
    assert len(examples) >= 3
    for values, wire in examples:
        message = list(map(int, values.split(",")))
        assert frame(pack(message)).hex(" ") == wire
        assert unpack(Deframer().take(bytes.fromhex(wire))) == message
