"""What real ports and boards do to a host. Time is stepped, except where a port is opened."""

import errno
import os
import random
from dataclasses import replace
from itertools import cycle

import pytest
import serial

from hil_bridge.device import Device
from hil_bridge.frames import Deframer, frame
from hil_bridge.link import Link, connect
from hil_bridge.messages import Kind, State, pack, unpack
from hil_bridge.speed import check_speed
from hil_bridge.transports import WAIT_S
from hil_bridge.transports.serial_port import SerialTransport, parse_address
from hil_safety.faults import Fault, InputError, RigError
from tests.bridge.rigs import INFO, WIDE, Integrator, serving

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a pty")


class Board:
    """A transport to a free-running device, which is also the clock."""

    boot_s = SerialTransport.boot_s

    def __init__(self, baud=1_000_000, true_baud=None, latency_s=0.0, deaf_s=0.0, info=INFO):
        self.baud, self._byte_s = baud, 10 / (true_baud or baud or 10**9)
        self._latency_s, self._deaf_s = latency_s, deaf_s
        self.device, self.now, self._next_tick = Device(info, 1), 0.0, 0.0
        self._to_board, self._to_host = Deframer(), Deframer()
        self._arrivals = [(deaf_s, random.Random(0).randbytes(200) + b"ready")] if deaf_s else []
        self._to_board.held = b"junk" if deaf_s else b""
        self.loses = lambda message: False
        self.alter = lambda reply: reply

    def resynchronise(self):
        if self.now >= self._deaf_s:
            self._to_board.take_all(b"\0")

    def send(self, payload):
        if self.now >= self._deaf_s and not self.loses(unpack(payload)):
            for heard in self._to_board.take_all(data := frame(payload)):
                self._reply(self.device.receive(unpack(heard)), len(data))

    def _reply(self, message, request_bytes=0):
        if message and not self.loses(message):
            data = frame(pack(self.alter(message)))
            wire_s = (request_bytes + len(data)) * self._byte_s
            self._arrivals.append((self.now + wire_s + self._latency_s, data))

    def receive(self):
        give_up = self.now + WAIT_S
        while 0 not in self._to_host.held and self.now < give_up:
            due = self._arrivals[0][0] if self._arrivals else give_up
            self.now = max(self.now, min(due, self._next_tick, give_up))
            if self._arrivals and due <= self.now:
                self._to_host.held += self._arrivals.pop(0)[1]
            elif self._next_tick <= self.now:
                self._next_tick += self.device.info.period_s
                self.device.latch()
                self._reply(self.device.sample([0]))
        return self._to_host.take(b"")

    def sleep(self, duration_s):
        self.now += duration_s

    def close(self):
        pass


@pytest.fixture
def link_to(monkeypatch):
    def make(board):
        for clock in (
            "requests.monotonic",
            "speed.monotonic",
            "link.monotonic",
            "link.perf_counter",
        ):
            monkeypatch.setattr(f"hil_bridge.{clock}", lambda: board.now)
        monkeypatch.setattr("hil_bridge.link.sleep", board.sleep)
        monkeypatch.setattr("hil_bridge.link.dial", lambda *_: board)
        return Link(board, "board")

    return make


def test_a_board_that_is_deaf_for_three_seconds_and_then_noisy_connects(link_to):
    board = Board(deaf_s=3.0)
    assert link_to(board).arm(WIDE) == ([0], [0], False)
    assert board.now < 3.2


def test_a_board_that_never_answers_is_given_up(link_to):
    with pytest.raises(RigError, match="no reply in 6 s"):
        link_to(Board(deaf_s=99.0))


@pytest.mark.parametrize(
    ("board", "cause"),
    [
        (Board(latency_s=0.016), r"takes 16\.\d+ ms.*latency timer"),
        (Board(baud=115_200), "at 115200 baud a tick's 39 bytes take 3.39 ms"),
        (Board(true_baud=115_200), "only about 115000 baud"),
        (Board(baud=None, latency_s=0.003), "wired network"),
    ],
)
def test_a_slow_link_is_refused_with_the_cause(link_to, board, cause):
    with pytest.raises(RigError, match=cause):
        check_speed(link_to(board))


def test_a_port_that_outruns_its_nominal_rate_is_measured(link_to):
    fast = replace(INFO, period_s=0.0002)
    assert check_speed(link_to(Board(true_baud=12_000_000, info=fast))).median_s < 0.0001
    with pytest.raises(RigError, match="at 1000000 baud"):
        check_speed(link_to(Board(info=fast)))


def test_a_busy_machine_is_not_blamed_on_the_adapter(link_to):
    link, times = link_to(Board()), cycle([0.0005, 0.004, 0.006])
    link.round_trip_s = lambda padded: next(times)
    with pytest.raises(RigError, match="other work"):
        check_speed(link)


def test_a_link_is_judged_against_its_own_period(link_to):
    assert check_speed(link_to(Board())).median_s == pytest.approx(0.00042)
    assert check_speed(link_to(Board(baud=115_200, info=replace(INFO, period_s=0.005))))


@pytest.mark.parametrize(
    ("kind", "place", "value", "cause"),
    [
        (Kind.INFO, 2, 2, "speaks protocol 2"),
        (Kind.INFO, 7, 10**9, "makes no sense"),
        (Kind.INFO, 5, 0, "makes no sense"),
        (Kind.AXIS, 2, -1, "makes no sense"),
        (Kind.STATUS, 4, 77, "makes no sense"),
    ],
)
def test_foreign_firmware_is_refused(link_to, kind, place, value, cause):
    board = Board()
    board.alter = lambda m: [*m[:place], value, *m[place + 1 :]] if m[0] == kind else m
    with pytest.raises(RigError, match=cause):
        link_to(board)


def test_a_lost_arming_and_a_lost_sample_are_ridden_out(link_to):
    link = link_to(board := Board())
    board.loses = lambda m: (
        (m[0] == Kind.ARM and board.now < 0.03) or m[::2][:2] == [Kind.SAMPLE, 2]
    )
    link.arm(WIDE)
    samples = [link.exchange([torque], -1) for torque in (1, 2, 3, 4, 5)]
    assert [(s.applied_counts[0], s.late) for s in samples] == [
        *((1, False), (2, True), (2, True), (4, False), (5, False))
    ]


@pytest.mark.parametrize(("cut_s", "outcome"), [(1.5, None), (2.4, "s ago"), (9.0, "no reply")])
def test_only_a_short_cut_is_recovered_from(link_to, cut_s, outcome):
    link = link_to(board := Board())
    link.arm(WIDE)
    link.exchange([9], -1)
    mended_at = board.now + cut_s
    board.loses = lambda _: board.now < mended_at
    with pytest.raises(RigError, match="no sample"):
        link.exchange([9], -1)
    assert (board.device.fault, board.device.torque) == (Fault.WATCHDOG, [0])
    if outcome:
        with pytest.raises(RigError, match=outcome):
            link.recover()
    else:
        link.recover()
    assert board.device.state is (State.FAULTED if outcome else State.DISARMED)


def test_a_missing_port_and_a_plain_file_get_one_line(tmp_path):
    with pytest.raises(RigError, match=r"there is no port \S+/ttyNone\b"):
        connect(f"{tmp_path}/ttyNone")
    (path := tmp_path / "notes").write_text("keep")
    with pytest.raises(RigError, match="does not open as a serial port"):
        connect(str(path))
    assert path.read_text() == "keep"


def test_a_forbidden_port_gets_one_line(monkeypatch, tmp_path):
    def forbid(*_, **__):  # root may open anything, so this stands in for the system
        raise serial.SerialException(errno.EACCES, "could not open port")

    monkeypatch.setattr(serial, "Serial", forbid)
    with pytest.raises(RigError, match=r"permission .* dialout"):
        connect(f"{tmp_path}/port")


def test_addresses():
    assert parse_address("ttyNone9") == ("/dev/ttyNone9", 1_000_000)
    assert parse_address("/dev/a@b/c@115200") == ("/dev/a@b/c", 115_200)
    for bad in ("port@fast", "port@0", "port@"):
        with pytest.raises(InputError, match="baud rate"):
            parse_address(bad)


def test_the_portable_path_and_a_named_baud_rate_work(monkeypatch):
    monkeypatch.setattr("hil_bridge.transports.serial_port._USE_DESCRIPTOR", False)
    with serving(Integrator(), "pty", lockstep=True) as port, connect(f"{port}@115200") as link:
        link.arm(WIDE)
        assert (link.exchange([3], -1), link.baud) == (([0], [3], False), 115_200)
