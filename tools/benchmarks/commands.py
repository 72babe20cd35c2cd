"""Every command and public call as a user starts it, at the usual size and at ten times it.

Times include start-up, with the kernels already compiled. The rig is `lab` made smaller and
faster, which nothing was tuned to. This process stays small, as a child inherits its peak memory.
"""

import contextlib
import copy
import itertools
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import tomli_w

from tools.benchmarks.figures import Figure

ROOT = Path(__file__).resolve().parents[2]
HIL = (sys.executable, "-m", "hil")
FORMS = ("youla", "direct", "state-feedback", "lqr-weights", "nonlinear")
MAKE_TASK = """
import sys, tomli_w
from tests.support import tasks
sys.stdout.write(tomli_w.dumps(tasks.scaled_lab(0.8, 0.4, 1.2, 0.001, 1.5).tables()))
"""
LEARNED = "c = hil.Run('run').controller; "
CALLS = {
    "import hil": "",
    "hil.load_task": "hil.load_task('arm.toml')",
    "hil.Youla, certified": "f = hil.Youla(hil.Design('arm.toml')); f.project(f.initial)",
    "hil.learn": "hil.learn('arm.toml')",
    "hil.Run, as arrays": "hil.Run('run').arrays()",
    "controller.to_control": LEARNED + "c.to_control()",
    "hil.evaluate, 6,400 episodes": LEARNED + "hil.evaluate('arm.toml', [c] * 100)",
    "hil.evaluate, 64,000 episodes": LEARNED + "hil.evaluate('arm.toml', [c] * 1000)",
    "hil.testing.assert_robustly_stable": LEARNED
    + "import hil.testing; hil.testing.assert_robustly_stable(c, 'arm.toml')",
}


def measure(command, **environment):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **quiet) as child:
        complaint = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(map(str, command))}: {complaint}")
    return time.perf_counter() - start, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def timed(label, command, at_most_s=None, at_most_mb=None, **environment):
    seconds, megabytes = measure(command, **environment)
    yield Figure(label, seconds, "s", at_most=at_most_s)
    yield Figure("    peak memory", megabytes, "MB", at_most=at_most_mb)
    return seconds, megabytes


def hil(line, **options):
    return timed(f"hil {line}", [*HIL, *line.split()], **options)


def write_task(name, tables, **changes):
    tables = copy.deepcopy(tables)
    for key, value in changes.items():
        tables[key] = tables[key] | value if isinstance(value, dict) else value
    Path(name).write_text(tomli_w.dumps(tables))


def joints(count):
    """A chain of sprung joints, each with its own motor and sensor."""
    axes, rates = range(count), [[0.0] * count for _ in range(count)]
    for i, j in itertools.product(axes, axes):
        rates[i][j] = {0: -40.0 - 3 * i, 1: 8.0}.get(abs(i - j), 0.0)
    unit, zero = [[float(i == j) for j in axes] for i in axes], [0.0] * count
    a = [zero + row for row in unit] + [
        k + [-0.1 * u for u in row] for k, row in zip(rates, unit, strict=True)
    ]
    model = {"a": a, "b": [zero] * count + unit, "c": [row + zero for row in unit]}
    return {
        "period_s": 0.005,
        "model": {"kind": "state-space", "continuous": True, **model},
        "task": {"kind": "track", "target_rad": [0.2, 0.3], "duration_s": 2.0},
        "cost": {"miss": 1.0, "effort": 1e-4},
        "limits": {"torque_nm": 60.0, "angle_rad": 0.8},
        "uncertainty": {"gain": 0.1, "delay_ticks": 1},
    }


@contextlib.contextmanager
def served(listen):
    command = [*HIL, "rig", "arm.toml", "--lockstep", "--listen", listen]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rig:
        try:
            yield rig.stdout.readline().strip()
        finally:
            rig.terminate()


def run(quick):
    arm = tomllib.loads(
        subprocess.check_output([sys.executable, "-c", MAKE_TASK], cwd=ROOT, text=True)
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_task("arm.toml", arm)
        measure([*HIL, "learn", "arm.toml", "--out", "run"])
        yield from hil("--help", at_most_s=0.3)
        yield from hil("learn", at_most_s=15)
        yield from hil(
            "learn paper --learner reinforce --episodes 400", at_most_s=6, at_most_mb=400
        )
        if not quick:
            first = "hil learn, the very first time"
            yield from timed(first, [*HIL, "learn"], NUMBA_CACHE_DIR=str(Path(scratch, "cache")))
            yield from usual_size()
            yield from ten_times(arm)


def usual_size():
    for line in (
        "init mine.toml",
        "check arm.toml",
        "learn arm.toml",
        "run run --out again",
        "learn --resume run --episodes 8",
        "export run",
        "report run",
        "replay run",
        "identify run --out model.toml",
        "identify arm.toml --backend sim --out live.toml",
        "firmware arm.toml --out firmware",
        "keys keys",
    ):
        yield from hil(line)
    for name, code in CALLS.items():
        yield from timed(name, [sys.executable, "-c", f"import hil; {code}"])
    for form, learner in itertools.product(FORMS, ("reinforce", "cma")):
        yield from hil(
            f"learn arm.toml --parameterization {form} --learner {learner} --episodes 100"
        )
    for listen in ("pty", f"ipc://{Path.cwd()}/rig", "tcp://127.0.0.1:0"):
        with served(listen) as address:
            for line in ("check arm.toml", "learn arm.toml", "run run", "stop", "clear"):
                label = f"hil {line}, lockstep {listen[:3]}"
                yield from timed(label, [*HIL, *line.split(), "--backend", address])


def ten_times(arm):
    write_task("ticks.toml", arm, period_s=arm["period_s"] / 10)
    write_task("modes.toml", arm, model={"modes": 30})
    for name, terms in (("few-terms.toml", 40), ("terms.toml", 400)):
        write_task(name, arm, controller={"terms": terms})
    for name, count in (("axis.toml", 1), ("axes.toml", 8)):
        write_task(name, joints(count))
    growths = [
        (
            f"episodes, {learner}",
            *(f"arm.toml --learner {learner} --episodes {n}" for n in (400, 4000)),
        )
        for learner in ("reinforce", "cma")
    ]
    for learner, episodes in (("trajectory", 4), ("reinforce", 100), ("cma", 100)):
        for what, usual in (
            ("ticks", "arm"),
            ("modes", "arm"),
            ("terms", "few-terms"),
            ("axes", "axis"),
        ):
            options = f".toml --learner {learner} --episodes {episodes}"
            growths.append((f"{what}, {learner}", usual + options, what + options))
    for label, *lines in growths:
        usual, large = (measure([*HIL, "learn", *line.split()]) for line in lines)
        maneuver = 8 if label.startswith("axes") else 10
        for measured, unit, before, after in zip(
            ("time", "memory"), ("s", "MB"), usual, large, strict=True
        ):
            name = f"{maneuver} times the {label}: {measured}, {before:.3g} to {after:.3g} {unit}"
            yield Figure(name, after / before, "times", at_most=maneuver)
