"""`hil study` beside python-control, and how a sweep scales with cores."""

import json
import subprocess
import sys
import tempfile
import time

import hil
from hil.experiments.study.comparison import FORMS
from hil.parameterizations.named import parameterize
from tools.benchmarks.episodes import python_control_episode, rate
from tools.benchmarks.figures import Figure


def timed(command):
    """The seconds that a whole `hil` command takes, start-up included, and its answer."""
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "hil", *command.split(), "--out", out, "--json"]
        start = time.perf_counter()
        answer = subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout
        return time.perf_counter() - start, json.loads(answer)


def python_control_s(summary, seconds):
    """For the episodes of tuning, learning and judging, from each form's time for one."""
    task = hil.load_task("paper")
    design, total = hil.Design(task), 0.0
    for name in FORMS:
        form, (ball,) = parameterize(name, design), design.objective.spread(1)
        one = python_control_episode(
            task, form.controller(form.initial), ball, design.objective.ticks
        )
        total += summary[name]["simulated_episodes"] / rate(one, 1, seconds)
    return total


def run(quick):
    if quick:
        ours, _ = timed("study paper --seeds 2 --iterations 10")
        yield Figure("hil study paper, 2 seeds of 10 iterations", ours, "s")
        return
    timed("study paper --seeds 1 --iterations 1")  # compiles the kernels, if need be
    ours, summary = timed("study paper")
    episodes = sum(summary[name]["simulated_episodes"] for name in FORMS)
    yield Figure("hil study paper", ours, "s", at_most=60)
    yield Figure("its episodes, landscapes aside", episodes, "episodes")
    yield Figure("python-control on those, extrapolated", python_control_s(summary, 0.5), "s")
    sweep = "sweep lab --set learner=reinforce --rigs 4 --seeds 6 --workers"
    (one, first), (two, second) = timed(f"{sweep} 1"), timed(f"{sweep} 2")
    assert first["cases"] == second["cases"]
    yield Figure("sweep of 24 runs of 400 episodes on lab, one core", one, "s")
    yield Figure("the same on two cores", two, "s")
    yield Figure("two cores over one", one / two, "times", at_least=1.7)
