"""Real time on each link, beside a plain python-control and pyserial loop, and cyclictest."""

import math
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
import tomli_w

import hil
from hil.design.certify import certify
from hil.runtime.loop import Loop
from hil.runtime.runner import Runner
from hil_bridge.frames import frame
from hil_bridge.link import connect
from hil_bridge.messages import Kind, pack
from hil_bridge.realtime import RIG_PRIORITY, realtime
from hil_bridge.timing import Timing
from hil_safety.faults import Fault
from hil_sim.backend import Simulator
from tools.benchmarks import bare_zeromq, plain_loop
from tools.benchmarks.figures import Figure
from tools.soaking.processes import LINKS, hil_rig, listen_address

LATE_PERCENT = {1000: 0.1, 5000: 0.5}  # by rate


def run(quick: bool) -> Iterator[Figure]:
    with realtime() as granted:
        yield Figure("SCHED_FIFO is allowed", granted, "", at_least=1)
    seconds = 1.0 if quick else 30.0
    for rate_hz in (1000,) if quick else LATE_PERCENT:
        task, label = hil.load_task("lab", period_s=1 / rate_hz), f"{rate_hz / 1000:g} kHz"
        design = hil.Design(task, task.truth().info(), homes=True)
        form = hil.Youla(design, rich=True)  # as large as the default learner's
        controller = form.controller(form.initial)
        if rate_hz == 1000:
            yield from _host_work(task, design, controller)
        for link in ("pty",) if quick else LINKS:
            with _rig(task, link) as address:
                yield from _free_running(f"{link}, {label}", address, design, controller, seconds)
                if link == "pty" and not quick:
                    timing = plain_loop.drive(address, task, controller, seconds)
                    yield from _timing(f"pty, {label}, python-control and pyserial", timing)
        if not quick:
            with tempfile.TemporaryDirectory() as folder:
                bare_us = 1e6 * bare_zeromq.round_trips_s(f"ipc://{folder}/bare", rate_hz, 10)
            yield Figure(f"bare ZeroMQ, ipc, {label}: round trip, median", np.median(bare_us), "us")
            yield Figure(f"bare ZeroMQ, ipc, {label}: p99", np.quantile(bare_us, 0.99), "us")
        yield from _cyclictest(label, rate_hz, seconds)


@contextmanager
def _rig(task, link, *options):
    with tempfile.TemporaryDirectory() as folder:
        with open(file := f"{folder}/task.toml", "wb") as stream:
            tomli_w.dump(task.tables(), stream)
        with hil_rig(file, listen_address(link, folder), *options) as (_, address):
            yield address


def _free_running(label, address, design, controller, seconds):
    """Whole episodes, so that the changes between settling, running and homing count too."""
    period_s, homing_s, faults = design.task.period_s, 0.0, 0
    with connect(address) as link:
        runner, ball = Runner.of(design, link), design.objective.draw(0, 0)
        clearance = certify(controller, design)
        while link.timing.ticks * period_s < seconds:
            episode = runner.episode(clearance, ball, design.objective.ticks)
            homing_s = max(homing_s, (len(episode.ticks) - episode.end) * period_s)
            faults += episode.error is not None
            if error := runner.recover(episode.error):
                if error.fault is not Fault.WATCHDOG:
                    raise error
                link.clear()  # a link that cannot keep up is a result too
    rate_hz = round(1 / period_s)
    yield from _timing(label, link.timing, LATE_PERCENT[rate_hz], 200 if rate_hz == 1000 else None)
    yield Figure(f"{label}: watchdog trips", faults, "")
    if label == "pty, 1 kHz":
        yield Figure(f"{label}: homing after a catch, at most", homing_s, "s", at_most=3)


def _timing(label, timing: Timing, late_percent=None, p99_us=None):
    yield Figure(f"{label}: late", 100 * timing.late_ticks / timing.ticks, "%", late_percent)
    yield Figure(f"{label}: round trip, median", 1e6 * timing.round_trip_s(0.5), "us")
    yield Figure(f"{label}: round trip, p99", 1e6 * timing.round_trip_s(0.99), "us", p99_us)


def _host_work(task, design, controller):
    """A catch's frames, back to back through the real link, with only the system calls left out."""
    ticks, best_s = design.objective.ticks, math.inf
    reference_rad = np.array([design.objective.draw(0, 0).target_rad])
    simulated = Loop(Simulator(task.simulated_rig()), design.guard, design.limits)
    with simulated.armed(controller, ticks + 1, reference_rad):
        simulated.run(ticks + 1)
    catch, info = simulated.recorded(), simulated.backend.info
    counts = np.c_[
        catch.angle_rad[1:] / info.rad_per_count, catch.applied_nm[:-1] / info.nm_per_count
    ]
    with _rig(task, "pty", "--lockstep") as address, connect(address) as link:
        loop, port = Loop(link, design.guard, design.limits), link._transport
        for _ in range(40):
            with loop.armed(controller, ticks, reference_rad):
                rows = enumerate(counts.round().astype(int).tolist(), 1)
                frames = [frame(pack([Kind.SAMPLE, link._epoch, n, 50, *row])) for n, row in rows]
                with mock.patch.multiple(port, _read=iter(frames).__next__, _write=len), realtime():
                    start = time.perf_counter()
                    loop.run(ticks)
                    best_s = min(best_s, time.perf_counter() - start)
            if not np.array_equal(loop.recorded().commanded_nm, catch.commanded_nm[:-1]):
                raise AssertionError("the timed ticks were not those of the catch")
    name = "the host's tick: decode, guard, control, record, encode"
    yield Figure(name, 1e6 * best_s / ticks, "us", at_most=5)
    yield Figure("python-control's step alone", 1e6 * plain_loop.step_s(controller), "us")


def _cyclictest(label, rate_hz, seconds):
    if not shutil.which("cyclictest"):
        return
    options = f"-q -m -p{RIG_PRIORITY} -i{10**6 // rate_hz} -l{round(seconds * rate_hz)} -h20000"
    done = subprocess.run(["cyclictest", *options.split()], capture_output=True, text=True)
    rows = re.findall(r"^(\d+)\s+(\d+)$", done.stdout, re.MULTILINE)
    if rows:
        delay_us, count = np.array(rows, dtype=int).T
        p99_us = delay_us[np.searchsorted(np.cumsum(count), 0.99 * count.sum())]
        missed = count[delay_us >= 10**6 / rate_hz].sum() / count.sum()
        yield Figure(f"cyclictest, {label}: wake-up, p99", p99_us, "us")
        yield Figure(f"cyclictest, {label}: wake-ups more than a period late", 100 * missed, "%")
