"""Real processes that hang or are suspended, with real signals. No test here measures a time."""

import contextlib
import ctypes
import dataclasses
import logging
import os
import signal
import sys
import threading
import time

import pytest

import hil
from hil.cli import main
from hil.runtime import interrupts
from hil.runtime.interrupts import Interrupts
from hil_bridge import link as links
from hil_bridge import overseer
from hil_bridge.link import connect
from hil_bridge.server import serve
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import PATIENT, WIDE, Hardware, serving, wait_for
from tests.bridge.test_links import fault_of, push, push_until_applied
from tests.support.runs import MOTOR, Rig
from tools.soaking.actors import FORK, Actor

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]
ALARM = "MOTOR MAY STILL BE ON"
SOUND, READ, BUS, GIL, SPIN = range(5)


def block_in_c(library=ctypes.CDLL):
    """A mutex that is locked twice, which no signal ends. PyDLL keeps the GIL meanwhile."""
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        library(None).pthread_mutex_lock(mutex)


class Card:
    """Its output, its ailment and whether it was closed are shared with the test."""

    info = PATIENT

    def __init__(self):
        self.output, self.ailment, self.closed = (FORK.RawValue("i") for _ in range(3))

    def write(self, torque_counts):
        if self.ailment.value == BUS:
            block_in_c()
        self.output.value = torque_counts[0]

    def read(self):
        assert threading.current_thread() is threading.main_thread()
        if self.ailment.value in (READ, GIL):
            block_in_c(ctypes.CDLL if self.ailment.value == READ else ctypes.PyDLL)
        while self.ailment.value == SPIN:
            pass
        return [0]

    def close(self):
        self.closed.value = 1


def rig(pipe, card, listen, log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    logging.root.handlers = [logging.FileHandler(log)]
    overseer._LONGEST_CALL_S = 0.3
    serve(card, listen, on_ready=pipe.send)


class Lab:
    def __init__(self, folder, stack):
        self.card, self.log = Card(), folder / "log"
        self.log.touch()
        self.rig = Actor(rig, self.card, f"ipc://{folder}/rig", self.log)
        stack.callback(self.rig.end, signal.SIGKILL)
        self.address, self.stack = self.rig.answer(), stack

    def drive(self):
        link = self.stack.enter_context(connect(self.address))
        link.arm(WIDE)
        push_until_applied(link)
        return link

    def start(self, work):
        host = Actor(work, self.address)
        self.stack.callback(host.end, signal.SIGKILL)
        return host


@pytest.fixture(autouse=True)
def heeding_ctrl_z():
    before = signal.signal(signal.SIGTSTP, signal.SIG_DFL)  # some shells leave it ignored
    yield
    signal.signal(signal.SIGTSTP, before)


@pytest.fixture
def lab(folder):
    with contextlib.ExitStack() as stack:
        yield Lab(folder, stack)


@pytest.mark.parametrize(("ailment", "ending"), [(READ, signal.SIGINT), (SPIN, signal.SIGTERM)])
def test_a_blocked_rig_zeroes_and_obeys_stop_and_signals(lab, ailment, ending, capsys):
    link = lab.drive()
    lab.card.ailment.value = ailment
    assert (fault_of(push, link), lab.card.output.value) == (Fault.DRIVER, 0)
    assert fault_of(link.clear) is Fault.DRIVER
    assert main(["stop", "--backend", lab.address]) == 0
    assert lab.rig.end(ending)
    assert (lab.rig.process.exitcode, lab.card.closed.value) == (1, 1)
    assert ALARM not in lab.log.read_text() + capsys.readouterr().out


def test_with_no_way_to_zero_both_ends_say_so(lab, capsys):
    link = lab.drive()
    lab.card.ailment.value = BUS
    with pytest.raises(RigError, match=ALARM):
        push(link)
    assert main(["stop", "--backend", lab.address]) == 1
    said = capsys.readouterr()
    assert (ALARM in said.err, said.out) == (True, "")
    assert lab.rig.end(signal.SIGTERM)
    assert [ALARM in line for line in lab.log.read_text().splitlines()] == [True, True]


def test_so_they_do_if_the_whole_process_is_frozen(lab, monkeypatch):
    monkeypatch.setattr(links, "RECOVERY_WINDOW_S", 0.0)
    monkeypatch.setattr(links, "SILENCE_S", 0.1)
    link = lab.drive()
    link._watchdog_s = 0.0
    time.sleep(0.05)  # for the sentinel to hear of the arming
    lab.card.ailment.value = GIL
    for call in (lambda: push(link), link.recover):
        with pytest.raises(RigError, match=ALARM):
            call()
    wait_for(lambda: f"{ALARM}, as the rig's process is frozen" in lab.log.read_text())


def test_a_rig_that_is_killed_with_torque_on_leaves_word(lab):
    push(lab.drive(), 10)
    lab.rig.end(signal.SIGKILL)
    wait_for(lambda: f"{ALARM}, as the rig's process died" in lab.log.read_text())


def test_a_last_zero_that_fails_is_told_at_both_ends(folder, caplog):
    def run():
        hardware = Hardware()
        with serving(hardware, f"ipc://{folder}/rig") as address, connect(address) as link:
            link.arm(WIDE)
            push_until_applied(link)
            hardware.write = lambda torque_counts: 1 / torque_counts[0]

    assert fault_of(run) is Fault.NOT_ZEROED
    assert {"hil_bridge.link", "hil_bridge.driver"} == {
        record.name for record in caplog.records if ALARM in record.getMessage()
    }


def test_ctrl_z_on_the_rig_latches_first(lab):
    link = lab.drive()
    lab.rig.send_signal(signal.SIGTSTP)
    wait_for(lab.rig.is_suspended)
    assert lab.card.output.value == 0
    lab.rig.send_signal(signal.SIGCONT)
    assert fault_of(push, link) is Fault.STOPPED
    assert link.clear() is Fault.STOPPED
    link.arm(WIDE)
    push_until_applied(link)
    assert lab.rig.end()
    assert (lab.rig.process.exitcode, ALARM in lab.log.read_text()) == (0, False)


@pytest.mark.parametrize("where", ["in the link", "in its own code"])
def test_ctrl_z_on_the_host_latches_first(lab, where):
    def host(pipe, address):
        counts = Interrupts()
        try:
            with connect(address) as link, counts.latching(link):
                link.arm(WIDE)
                push_until_applied(link)
                receive = link._transport.receive
                if where == "in the link":
                    link._transport.receive = lambda: (press_once(), receive())[1]
                else:
                    press_once()
                while not counts.count:
                    link.exchange([9], -1)
                if where != "in the link":
                    link.exchange([9], -1)
        except RigError as error:
            pipe.send(str(error))

    presses = [signal.SIGTSTP]

    def press_once():
        if presses:
            signal.raise_signal(presses.pop())

    actor = lab.start(host)
    wait_for(actor.is_suspended)
    assert lab.card.output.value == 0
    actor.send_signal(signal.SIGCONT)
    assert "told to stop: by Ctrl-Z" in actor.answer()
    with connect(lab.address) as link:
        assert link.status().fault is Fault.STOPPED


class Stuck:
    """A weak proportional controller, which does `then` at its twentieth step of an episode."""

    def __init__(self, then):
        self.then, self.is_running = then, False

    def plant(self):
        import control

        return control.ss([], [], [], [[0.1, -0.1]], MOTOR["period_s"])

    def reset(self):
        self.tick = 0

    def step(self, reference_rad, angle_rad, applied_nm):
        self.tick += 1
        if self.is_running and self.tick == 20:
            self.then()
        return 0.1 * (reference_rad - angle_rad)

    def run(self, backend, out, **options):
        start = lambda _: setattr(self, "is_running", True)  # noqa: E731
        hil.run(self, MOTOR, backend=backend, out=out, on_start=start, **options)


def sleep():
    signal.raise_signal(signal.SIGTERM)
    time.sleep(20)


def spin():
    signal.raise_signal(signal.SIGINT)
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        with contextlib.suppress(Exception):
            time.sleep(1)


@pytest.mark.parametrize("hang", [sleep, spin])
def test_one_signal_ends_a_hung_step_with_the_episode_on_record(hang, tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "HUNG_S", 0.05)
    with pytest.raises(RigError, match="its step hung"):
        Stuck(hang).run(backend := Rig(), tmp_path / "run")
    episode = hil.Run(tmp_path / "run").episode(0)
    assert (backend.armed, episode.outcome, len(episode.run)) == (False, "fault", 19)


def test_ctrl_c_ends_a_hung_cost_with_the_episode_on_record(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        Stuck(bool).run(backend := Rig(), tmp_path / "run", cost=lambda _: spin())
    assert (backend.armed, hil.Run(tmp_path / "run").episode(0).outcome) == (False, "finished")


def test_ctrl_z_in_a_run_disarms_first_and_the_episode_is_on_record(tmp_path, monkeypatch):
    backend, armed_when_suspended, press = Rig(), [], signal.raise_signal
    backend.info = dataclasses.replace(backend.info, lockstep=False)
    monkeypatch.setattr(
        signal, "raise_signal", lambda _: armed_when_suspended.append(backend.armed)
    )

    def ctrl_z():
        assert signal.getsignal(signal.SIGTSTP) is not signal.SIG_DFL  # or this would stop pytest
        press(signal.SIGTSTP)

    with pytest.raises(RigError, match="by Ctrl-Z"):
        Stuck(ctrl_z).run(backend, tmp_path / "run")
    assert armed_when_suspended == [False]
    assert len(hil.Run(tmp_path / "run")) == 1
    assert signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL
