"""The host's state machine, alone and against the rig's over a bad line."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil_bridge.device import Device
from hil_bridge.frames import Deframer, frame
from hil_bridge.host import Arming
from hil_bridge.messages import INT32_MAX, LATE, Kind, State, Status, pack, unpack
from hil_bridge.timing import Timing
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import INFO, status_of, tick

BOOT, EPOCH = 3, 11


@pytest.fixture
def timing():
    return Timing(INFO.period_s)


@pytest.fixture
def arming(timing):
    return Arming(INFO, Status(BOOT, EPOCH - 1, State.DISARMED, Fault.NONE, 0, [0]), timing)


def sample(tick, angle=0, torque=0, round_trip_us=50, epoch=EPOCH):
    return pack([Kind.SAMPLE, epoch, tick, round_trip_us, angle, torque])


def status(state, fault=Fault.NONE, epoch=EPOCH + 1, boot=BOOT):
    return pack([Kind.STATUS, 0, boot, epoch, state, fault, 0, 0])


def test_lost_samples_are_interpolated_and_late(arming, timing):
    arming.accept(sample(0, angle=10))
    assert arming.accept(sample(3, 40, 7, LATE)) == ([20], [7], True)
    assert list(arming.backlog) == [([30], [7], True), ([40], [7], True)]
    assert (timing.ticks, timing.late_ticks, timing.lost_samples) == (3, 3, 2)
    assert unpack(arming.command([5], 9)) == [Kind.COMMAND, EPOCH, 3, 9, 5]


def test_a_gap_longer_than_the_watchdog_allows_is_not_believed(arming):
    arming.accept(sample(0))
    with pytest.raises(RigError, match="missing"):
        arming.accept(sample(INT32_MAX // 2))


def test_the_tick_wraps(arming, timing):
    arming.accept(sample(INT32_MAX))
    assert arming.accept(sample(0, 5)) == ([5], [0], False)
    assert arming.accept(sample(INT32_MAX)) is None
    assert (timing.ticks, timing.late_ticks) == (1, 0)


@pytest.mark.parametrize(
    "payload",
    [
        *(sample(4), sample(3), sample(5, epoch=EPOCH - 2), sample(5, angle=1.5), sample(5)[:-1]),
        *(b"", pack("abcdef"), pack(bytes([Kind.SAMPLE, EPOCH, 5, 0, 0, 0])), pack([Kind.STATUS])),
        status(State.ARMED, epoch=EPOCH),
        status(State.FAULTED, Fault.WATCHDOG, epoch=EPOCH - 2),
    ],
)
def test_what_is_old_or_damaged_is_ignored(arming, payload):
    arming.accept(sample(4))
    assert arming.accept(payload) is None
    assert arming.accept(sample(5, 1)) == ([1], [0], False)


@pytest.mark.parametrize(
    ("payload", "fault"),
    [
        (status(State.FAULTED, Fault.ANGLE_LIMIT), Fault.ANGLE_LIMIT),
        (status(State.FAULTED, Fault.STOPPED, epoch=EPOCH), Fault.STOPPED),
        (status(State.DISARMED), Fault.REFUSED),
        (status(State.DISARMED, epoch=0, boot=BOOT + 1), Fault.REBOOT),
        (pack([Kind.BUSY, 0]), Fault.LINK_LOST),
    ],
)
def test_the_end_of_an_arming_names_its_cause(arming, payload, fault):
    with pytest.raises(RigError) as caught:
        arming.accept(payload)
    assert caught.value.fault is fault


def test_round_trip_quantiles(arming, timing):
    assert math.isnan(timing.round_trip_s(0.5))
    for number, round_trip_us in enumerate([0, *range(100, 198), 10**6, LATE]):
        arming.accept(sample(number, round_trip_us=round_trip_us))
    quantiles = [timing.round_trip_s(share) for share in (0, 0.5, 0.98, 0.99, 1)]
    assert quantiles == pytest.approx([101e-6, 150e-6, 198e-6, math.inf, math.inf])


class BadLine:
    """A frame's fate is the delay of each copy of it, and a byte to spoil."""

    def __init__(self):
        self._due, self._deframer = [b""] * 9, Deframer()

    def carry(self, payloads, fate):
        delays, damage = fate
        data = bytearray(b"".join(map(frame, payloads)))
        if damage and data:
            data[damage[0] % len(data)] ^= damage[1]
        for delay in delays:
            self._due[delay] += data
        self._due.append(b"")
        return self._deframer.take_all(self._due.pop(0))


DAMAGE = st.tuples(st.integers(0, 30), st.integers(1, 255))
FATES = st.one_of(
    st.just(([0], None)), st.tuples(st.lists(st.integers(0, 8), max_size=3), st.none() | DAMAGE)
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(FATES, FATES), min_size=10, max_size=40))
def test_a_bad_line_never_applies_a_wrong_command(fates):
    """The angle is the tick's number, and the command for angle k is k + 1."""
    device, down, up = Device(INFO, 5), BadLine(), BadLine()
    arming = Arming(INFO, status_of(device), Timing(INFO.period_s))
    device.receive(unpack(arming.request))
    applied, seen = [0], []
    for now, (fate_down, fate_up) in enumerate(fates):
        message = tick(device, angle=now)
        assert device.torque[0] in ((now, applied[-1]) if device.state is State.ARMED else (0,))
        assert device.torque[0] == 0 or now - device.torque[0] < INFO.watchdog_ticks
        applied.append(device.torque[0])
        answers = []
        try:
            for payload in down.carry([pack(message)] if message else [], fate_down):
                if first := arming.accept(payload):
                    seen += [first, *arming.backlog]
                    arming.backlog.clear()
                    answers.append(arming.command([seen[-1].angle_counts[0] + 1], -1))
        except RigError:
            assert device.fault is Fault.WATCHDOG
            break
        for payload in up.carry(answers, fate_up):
            device.receive(unpack(payload))
    # The host saw each tick once, in order, with the torque that was really applied.
    ticks = [each.angle_counts[0] for each in seen]
    assert ticks == list(range(min(ticks, default=0), max(ticks, default=-1) + 1))
    assert [each.applied_counts[0] for each in seen] == [applied[k + 1] for k in ticks]
