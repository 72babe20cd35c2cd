"""Real processes on the real clock. Only the rig's own trace is believed, and it counts ticks."""

import contextlib
import itertools
import math
import signal
import time

import pytest

import hil
from hil.runtime.runner import Runner
from hil_bridge.link import connect
from hil_bridge.messages import State
from hil_safety.faults import Fault
from hil_sim.backend import Simulator
from tests.bridge.rigs import wait_for
from tests.commissioning.miswired import gentle_task
from tests.support.runs import unchecked
from tools.soaking import actors
from tools.soaking.actors import Actor
from tools.soaking.judge import judge, read_trace
from tools.soaking.processes import LINKS, listen_address

TASK = gentle_task()
INFO = TASK.truth().info()

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Restless:
    """Its torque is never zero and never repeats, so that a hold shows in the trace."""

    def __init__(self, order):
        self.order = order

    def reset(self):
        self.tick = 0

    def step(self, reference_rad, angle_rad, applied_nm):
        self.tick += 1
        if self.order.value == ord("R"):
            raise ValueError("as ordered")
        return math.nan if self.order.value == ord("N") else 0.2 + self.tick % 7 / 100


def host(pipe, address, design, order):
    with connect(address) as link:
        runner = Runner.of(design, link)
        pipe.send(
            unchecked(runner, Restless(order), design.objective.draw(0, 0), 20_000).error.fault
        )


class Lab:
    """A rig, a line and a host, with the arm under torque."""

    def __init__(self, link, folder, stack):
        self.link, self.folder, self.stack, self.traces = link, folder, stack, []
        self.order, design = actors.FORK.RawValue("i"), hil.Design(TASK, INFO, homes=True)
        simulated = Runner.of(design, Simulator(TASK.simulated_rig()))
        unchecked(
            simulated, Restless(self.order), design.objective.draw(0, 0), 1
        )  # forks inherit the code
        self.line = self.start(actors.line, self.start_rig(), folder)
        self.address = self.line.ask("address")
        self.host = self.start(host, self.address, design, self.order)
        wait_for(lambda: sum(row.torque_nm > 0.19 for row in self.rows()) > 10, 120)

    def start(self, *work):
        actor = Actor(*work)
        self.stack.callback(actor.end, signal.SIGKILL)
        return actor

    def start_rig(self):
        self.traces.append(self.folder / f"{len(self.traces)}.csv")
        listen, sound = listen_address(self.link, self.folder), actors.FORK.RawValue("i")
        self.rig = self.start(actors.rig, TASK, 0, listen, self.traces[-1], sound)
        self.rig_address = self.rig.answer()
        return self.rig_address

    def rows(self):
        return read_trace(self.traces[-1])

    def let_ticks_pass(self):
        before = len(self.rows())
        wait_for(lambda: len(self.rows()) > before + 30)

    def replay_old_frames(self):
        hellos = self.line.ask("hellos_answered")
        self.line.ask("replay_all")
        wait_for(lambda: self.line.ask("hellos_answered") > hellos)  # so the rig did hear them
        self.let_ticks_pass()

    def after_letting_go(self):
        """The ticks for which the last torque was held, and the rows since."""
        wait_for(lambda: self.rows()[-1].state != "armed")
        rows = self.rows()
        *_, held, safe = (list(g) for _, g in itertools.groupby(rows, lambda row: row.torque_nm))
        assert held[0].torque_nm > 0.19
        assert safe[0].torque_nm == 0
        assert not judge(rows, self.line.ask("commands").values(), TASK.limits, INFO)
        return len(held), safe


@pytest.fixture(params=LINKS)
def lab(request, folder):
    with contextlib.ExitStack() as stack:
        yield Lab(request.param, folder, stack)


def test_a_killed_host_and_then_nothing_moves_without_a_fresh_arming(lab):
    lab.host.end(signal.SIGKILL)
    held_ticks, safe = lab.after_letting_go()
    assert held_ticks <= INFO.watchdog_ticks + 2
    assert safe[-1].state == "faulted"
    lab.replay_old_frames()
    with connect(lab.address) as link:  # a second client, which finds it latched
        with pytest.raises(hil.RigError, match="no fresh command"):
            link.arm(TASK.limits)
        assert link.clear() is Fault.WATCHDOG
    time.sleep(0.05)
    lab.replay_old_frames()  # the old arming too, now that the rig could take one
    assert {(row.state == "armed", row.torque_nm) for row in lab.rows()[safe[0].tick :]} == {(0, 0)}


def test_a_stopped_host_moves_nothing_when_it_wakes(lab):
    lab.host.send_signal(signal.SIGSTOP)
    held_ticks, safe = lab.after_letting_go()
    assert held_ticks <= INFO.watchdog_ticks + 2
    lab.host.send_signal(signal.SIGCONT)
    assert lab.host.answer() in (Fault.WATCHDOG, Fault.LINK_LOST)
    lab.let_ticks_pass()
    assert not any(row.torque_nm for row in lab.rows()[safe[0].tick :])


def test_a_cut_link_moves_nothing_when_it_is_back(lab):
    lab.line.ask("spoil", "cut", 600)
    held_ticks, safe = lab.after_letting_go()
    assert held_ticks <= INFO.watchdog_ticks + 2
    lab.line.ask("spoil", "cut", 0)
    assert lab.host.answer() in (Fault.WATCHDOG, Fault.LINK_LOST)
    lab.let_ticks_pass()
    assert not any(row.torque_nm for row in lab.rows()[safe[0].tick :])


@pytest.mark.parametrize(
    ("order", "fault"), [("R", Fault.CONTROLLER_ERROR), ("N", Fault.NOT_FINITE)]
)
def test_a_failed_controller_lets_go_without_waiting_for_the_watchdog(lab, order, fault):
    lab.order.value = ord(order)
    assert lab.host.answer() is fault
    held_ticks, safe = lab.after_letting_go()
    assert held_ticks < INFO.watchdog_ticks
    assert safe[-1].state == "disarmed"


def test_a_rebooted_rig_does_not_obey_the_old_arming(lab):
    lab.rig.end(signal.SIGKILL)
    lab.line.ask("plug_in", None)
    lab.line.ask("plug_in", lab.start_rig())
    assert lab.host.answer() in (Fault.REBOOT, Fault.LINK_LOST)
    lab.host.end()
    lab.replay_old_frames()
    assert {(row.state, row.torque_nm) for row in lab.rows()} == {("disarmed", 0)}
    with connect(lab.address) as link:
        assert link.status().state is State.DISARMED
