"""How well each learner learns. Costs are judged outside the product, in tests/support/judge.py.

The full run also redraws docs/images/learners.png.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tomli_w
from matplotlib.figure import Figure as Plot
from threadpoolctl import threadpool_limits

import hil
from hil.experiments.session import Choices, Session
from hil.lti.interconnect import closed_loop
from hil.runtime.batch import true_plant
from hil_sim.backend import Simulator
from tests.support import judge, tasks
from tools.benchmarks.figures import Figure

IMAGE = Path(__file__).resolve().parents[2] / "docs" / "images" / "learners.png"
TROUBLE = ("unstable_episodes", "aborted_episodes", "faults")


def run(quick):
    threadpool_limits(1)
    lab = hil.load_task("lab")
    controllers, seconds, _ = history(lab, "trajectory", 3 if quick else 30)
    optimum = judge.paper_class_optimum(lab)
    yield Figure("lab: the paper-class optimum", optimum, "")
    yield Figure(
        "lab: cost after 3 episodes", judged(lab, controllers[3]), "", at_most=0.5 * optimum
    )
    yield Figure("trajectory: longest work between episodes", max(seconds), "s", at_most=0.5)
    yield from holding()
    if quick:
        return
    growth = np.median(seconds[20:]) / np.median(seconds[10:20])
    yield Figure("trajectory: work in episodes 21-30 over 11-20", growth, "times", at_most=1.15)
    yield from reinforce()
    with ProcessPoolExecutor() as pool:
        yield from over_a_link(pool, "lab", [lab])
        for counts in (2048, 4096, 8192, 65536):
            encoder = hil.load_task(lab, simulation={"angle_resolution_rad": 2 * np.pi / counts})
            rigs = [tasks.random_rig(encoder, seed) for seed in range(20)]
            yield from over_a_link(pool, f"20 random rigs, {counts} counts", rigs)
        yield from over_a_link(pool, "other arms", other_arms())
        truths = {
            "stiction": {"coulomb_nm": 5.0, "stiction_nm": 8.0},
            "random phase": {"disturbance_phase": "random"},
        }
        for figures in pool.map(long_run, truths, truths.values()):
            yield from figures
    yield from compare_learners(lab, optimum)


def holding():
    task = hil.load_task(Path(hil.__file__).with_name("cli") / "init.toml")
    with tempfile.TemporaryDirectory() as out:
        controller = hil.learn(task, out=out).controller
    loop = closed_loop(true_plant(task.truth()), controller.plant())
    moved_rad = np.abs(0.1 * loop["angle", "load"].impulse_response(3000).cumsum()).max()
    yield Figure("hil init's motor: cost", hil.evaluate(task, [controller])[0], "")
    yield Figure("hil init's motor: moved by a load of 10%", moved_rad, "rad", at_most=0.02)


def judged(task, controller):
    return judge.expected_cost(task, judge.matrices_of(controller))


def history(task, learner, episodes, seed=0):
    """The best controller before and after each episode, the learner's time, and the troubles."""
    session = Session(task, Simulator(task.simulated_rig(seed)), Choices(learner=learner), seed)
    controllers, seconds, troubles = [session.form.controller(session.best)], [], 0
    for _ in range(episodes):
        episode = session.attempt()
        troubles += episode.unstable or episode.outcome != "finished" or bool(episode.error)
        start = time.perf_counter()
        session.teach(episode)
        seconds.append(time.perf_counter() - start)
        controllers.append(session.form.controller(session.best))
    return controllers, seconds, troubles


def reinforce():
    for name in ("paper", "paper-soft"):
        task = hil.load_task(name)
        runs = [history(task, "reinforce", 400, seed) for seed in range(10)]
        costs = [judged(task, controllers[-1]) for controllers, _, _ in runs]
        label = f"{name}, REINFORCE, 400 episodes, 10 seeds"
        yield Figure(f"{label}: median cost", np.median(costs), "", at_most=0.5)
        yield Figure(f"{label}: worst cost", max(costs), "")
        yield Figure(f"{label}: unstable or aborted", sum(run[2] for run in runs), "", at_most=0)


def other_arms():
    shapes = [(0.3, 0.01, 2, 0.001, 3), (2, 20, 0.4, 0.005, 0.5), (0.7, 0.2, 1.5, 0.0005, 1)]
    return [tasks.soft_with_uncertainty(), *(tasks.scaled_lab(*shape) for shape in shapes)]


@contextlib.contextmanager
def served(task, folder):
    (folder / "rig.toml").write_text(tomli_w.dumps(task.tables()))
    command = [sys.executable, "-m", "hil", "rig", folder / "rig.toml", "--lockstep"]
    with subprocess.Popen([*command, "--listen", "pty"], stdout=subprocess.PIPE, text=True) as rig:
        try:
            yield rig.stdout.readline().strip()
        finally:
            rig.terminate()


def learn_over_a_link(tables):
    """Costs after five and ten episodes in optima; the last with the real sensor; the troubles."""
    task, costs = hil.load_task(tables), []
    with tempfile.TemporaryDirectory() as scratch, served(task, Path(scratch)) as address:
        host_task, out = hil.load_task(task, simulation=None), Path(scratch, "run")
        costs.append(
            judged(task, hil.learn(host_task, backend=address, episodes=5, out=out).controller)
        )
        result = hil.resume(out, episodes=10)
        costs.append(judged(task, result.controller))
        troubles = sum(result.summary[key] for key in TROUBLE)
    sensed = np.mean([hil.evaluate(task, [result.controller], seed=s, workers=1) for s in range(8)])
    return *(np.array(costs) / judge.paper_class_optimum(task)), sensed, troubles


def over_a_link(pool, label, cases):
    five, ten, sensed, troubles = np.transpose(
        list(pool.map(learn_over_a_link, [t.tables() for t in cases]))
    )
    yield Figure(f"{label}: median after 5 episodes", np.median(five), "optima", at_most=0.5)
    yield Figure(f"{label}: median after 10", np.median(ten), "optima", at_most=0.6)
    yield Figure(f"{label}: worst after 10", ten.max(), "optima", at_most=0.9)
    yield Figure(f"{label}: median cost with noise and counts", np.median(sensed), "")
    yield Figure(f"{label}: worst cost with noise and counts", sensed.max(), "")
    yield Figure(f"{label}: unstable episodes, aborts and faults", troubles.sum(), "", at_most=0)


def long_run(label, truth):
    task = hil.load_task("lab", simulation=truth)
    costs = hil.evaluate(task, history(task, "trajectory", 100)[0], workers=1)
    ideal = hil.load_task(task, simulation=None)
    # With no look-ahead, which would abort that design on this rig.
    lenient = hil.load_task(task, task={"reset": "instant"}, uncertainty=None)
    on_the_model = hil.evaluate(lenient, history(ideal, "trajectory", 6)[0][-1:], workers=1)[0]
    return [
        Figure(f"{label}: design on the model alone", on_the_model, ""),
        Figure(f"{label}: after 10 episodes", costs[10], "", at_most=on_the_model),
        Figure(f"{label}: after 100", costs[100], "", at_most=1.05 * costs[10]),
        Figure(f"{label}: worst between them", costs[10:].max(), ""),
    ]


def compare_learners(task, optimum):
    plot = Plot(figsize=(7, 3.8), layout="constrained")
    axes = plot.subplots()
    for learner, episodes in (("trajectory", 10), ("reinforce", 400), ("cma", 400)):
        counts = np.unique(np.geomspace(1, episodes, 40).round().astype(int))
        runs = [history(task, learner, episodes, seed) for seed in range(5)]
        costs = np.array([hil.evaluate(task, [run[0][n] for n in counts]) for run in runs])
        axes.loglog(counts, np.median(costs, axis=0), label=learner)
        axes.fill_between(counts, costs.min(axis=0), costs.max(axis=0), alpha=0.2)
        label = f"lab, {learner}, {episodes} episodes, 5 seeds"
        yield Figure(f"{label}: median cost", np.median(costs[:, -1]), "")
        yield Figure(f"{label}: unstable or aborted", sum(run[2] for run in runs), "")
    axes.axhline(optimum, color="0.4", linestyle="--", label="best of the paper's class")
    axes.set(xlabel="episodes", ylabel="expected cost", title="lab: median and range of five seeds")
    axes.set_ylim(optimum / 6, 10)  # a controller that some ball aborts is off the scale
    axes.legend(frameon=False, loc="upper right")
    plot.savefig(IMAGE, dpi=110)
