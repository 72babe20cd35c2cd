"""What the extensions cost in a tick, and whether a switch makes a tick late."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import hil
from hil.parameterizations.nonlinear import Nonlinear
from tools.benchmarks.figures import Figure

WINDOW_TICKS = 250


def run(quick: bool) -> Iterator[Figure]:
    maneuver = {"kind": "track", "target_rad": [0.0, 0.0], "duration_s": 2.0 if quick else 30.0}
    task = hil.load_task("lab", task=maneuver, cost={"speed": None})
    design = hil.Design(task)
    form, network = hil.Youla(design), Nonlinear(design)
    switches = range(WINDOW_TICKS - 1, design.objective.ticks, WINDOW_TICKS)
    schedule = [(tick, number % 2) for number, tick in enumerate(switches)]
    switching = {
        "Switching": hil.Switching.of(form, [form.initial] * 2, schedule),
        "Continuous": hil.Continuous.of(form, WINDOW_TICKS * task.period_s),
    }
    steps_us = _steps_us(network.controller(network.initial), 2000)
    yield Figure("Nonlinear Q, median step", np.median(steps_us), "us")
    for name, controller in switching.items():
        steps_us = _steps_us(controller, design.objective.ticks)
        yield Figure(f"{name}, median step", np.median(steps_us), "us")
        yield Figure(f"{name}, median step that switches", np.median(steps_us[switches]), "us", 100)
        with _free_running_rig() as address, tempfile.TemporaryDirectory() as folder:
            late = hil.run(controller, task, backend=address, out=folder).episode(0).run.late
        at_switches = sum(late[tick] for tick in switches if tick < len(late))
        yield Figure(f"{name} at 1 kHz, late of {len(late)} ticks", late.sum(), "ticks")
        yield Figure(f"{name} at 1 kHz, late of {len(switches)} switches", at_switches, "ticks", 0)


def _steps_us(controller, ticks: int) -> np.ndarray:
    angles, zero = 1e-3 * np.random.default_rng(0).normal(size=(ticks, 1)), np.zeros(1)
    controller.reset()
    ends = [time.perf_counter()]
    for angle in angles:
        controller.step(zero, angle, zero)
        ends.append(time.perf_counter())
    return 1e6 * np.diff(ends)


@contextlib.contextmanager
def _free_running_rig() -> Iterator[str]:
    command = [sys.executable, "-m", "hil", "rig", "lab"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rig:
        try:
            yield rig.stdout.readline().strip()
        finally:
            rig.terminate()
