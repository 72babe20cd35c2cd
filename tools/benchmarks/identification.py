"""`hil identify`: public recordings, a million rows, unseen plants, and learning on its model.

HIL_RECORDINGS names a folder with daisy_robot_arm.dat (DaISy, KU Leuven; W. Favoreel) and
epfl_flexible_link.csv (S. Bumann, EPFL). Without it, those two are left out.
"""

import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import tomli_w
from scipy import signal

import hil
from tests.commissioning.identification import plants
from tests.support import judge, tasks
from tools.benchmarks.figures import Figure
from tools.benchmarks.learning import TROUBLE, served

# The file, how to load it, its period, whether its changes are scored, and the published baseline.
PUBLIC = (
    ("daisy_robot_arm.dat", {}, 1.0, False, 95.1),
    ("epfl_flexible_link.csv", {"delimiter": ",", "skiprows": 1}, 0.005, True, 64.3),
)


def run(quick):
    with tempfile.TemporaryDirectory() as scratch:
        # First, as a child's peak memory counts what its parent held when it started.
        yield from long_recording(Path(scratch), 50_000 if quick else 1_000_000)
        if folder := os.environ.get("HIL_RECORDINGS"):
            for name, *details in PUBLIC[: 1 if quick else None]:
                yield from public(Path(folder, name), Path(scratch), *details)
    lab = hil.load_task("lab")
    if quick:
        return
    yield from identify_then_learn("lab", [lab] * 5)
    yield from identify_then_learn("random arms", [tasks.random_rig(lab, s) for s in range(5)])
    yield from random_plants(60)


def identify_file(path, folder, period_s):
    """The written model's matrices, the seconds taken, and the peak memory in MB."""
    out, start = folder / f"{path.stem}.toml", time.perf_counter()
    options = ["--input", "1", "--output", "2", "--period", str(period_s), "--out", out]
    command = [sys.executable, "-m", "hil", "identify", path, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    seconds, model = time.perf_counter() - start, tomllib.loads(out.read_text())["model"]
    matrices = [np.array(model.get(key, [[0.0]])) for key in "abcd"]
    return matrices, seconds, usage.ru_maxrss / 1024


def public(path, folder, layout, period_s, changes, baseline):
    """Scored as the baselines were: from a zero state, on raw data, over the second half."""
    matrices, seconds, _ = identify_file(path, folder, period_s)
    inputs, outputs = np.loadtxt(path, **layout).T[:2]
    simulated = signal.dlsim((*matrices, period_s), inputs)[1][:, 0]
    measured, simulated = (np.diff(x[len(x) // 2 :], int(changes)) for x in (outputs, simulated))
    fit = 100 * (
        1 - np.linalg.norm(measured - simulated) / np.linalg.norm(measured - measured.mean())
    )
    yield Figure(f"{path.name}: held-out fit{' of changes' * changes}", fit, "%", at_least=baseline)
    yield Figure(f"{path.name}: whole command", seconds, "s", at_most=20)


def long_recording(folder, rows):
    """As a German Excel would save it."""
    case, rng = plants.Case(*plants.ARM, 0.001), np.random.default_rng(0)
    torque = np.repeat(rng.normal(size=rows // 4), 4)
    numerator, denominator = signal.ss2tf(*case.discrete())
    angle = signal.lfilter(numerator[0], denominator, torque) + 2e-4 * rng.normal(size=rows)
    path = folder / "long.csv"
    with path.open("w", encoding="utf-8-sig") as file:
        file.write("Torque;Angle;Time (s)\n")
        for row in range(rows):
            file.write(f"{torque[row]:.6f};{angle[row]:.8f};{row / 1000:.3f}\n".replace(".", ","))
    matrices, seconds, megabytes = identify_file(path, folder, case.period_s)
    frequencies = np.geomspace(1, 200, 200)
    found, true = plants.response(*matrices, frequencies * 0.001), case.response(frequencies)
    yield Figure(f"{rows:,} rows: whole command", seconds, "s", at_most=60)
    yield Figure(f"{rows:,} rows: peak memory", megabytes, "MB", at_most=1000)
    yield Figure(
        f"{rows:,} rows: worst error in gain to 200 rad/s", 100 * abs(found / true - 1).max(), "%"
    )


def identify_then_learn(label, cases):
    """The host of the identified rig knows the maneuver and the limits, and nothing of the arm."""
    ratios, troubles = [], 0
    for seed, task in enumerate(cases):
        physical = hil.load_task(task, simulation=None)
        blind = {k: v for k, v in physical.tables().items() if k not in ("model", "uncertainty")}
        with tempfile.TemporaryDirectory() as scratch, served(task, Path(scratch)) as address:
            folder, link = Path(scratch), {"backend": address, "seed": seed}
            (folder / "blind.toml").write_text(tomli_w.dumps(blind))
            hil.identify(folder / "blind.toml", **link).save(folder / "model.toml")
            identified = hil.load_task(folder / "blind.toml", folder / "model.toml")
            runs = [
                hil.learn(host, out=folder / name, **link)
                for name, host in (("identified", identified), ("physical", physical))
            ]
            costs = [judge.expected_cost(task, judge.matrices_of(r.controller)) for r in runs]
            troubles += sum(runs[0].summary[key] for key in TROUBLE)
        ratios.append(costs[0] / costs[1])
    name = f"{label}, {len(cases)} runs over a link: identified over physical cost"
    yield Figure(f"{name}, median", np.median(ratios), "times", at_most=1.2)
    yield Figure(f"{name}, worst", max(ratios), "times", at_most=1.2)
    yield Figure(f"{label}: unstable episodes, aborts and faults", troubles, "", at_most=0)


def random_plants(count):
    """One to three modes, with a delay, offsets, oversampling and coloured noise at random."""
    shares, refused = [], 0
    for seed in range(count):
        case = plants.random_case(np.random.default_rng(seed))
        inputs, outputs = case.record(seed)
        try:
            model = hil.identify(inputs=inputs, outputs=outputs, period_s=case.period_s)
            shares.append(plants.share_of_bound(model.tables(), case.response))
        except hil.InputError:
            refused += 1
    label = f"{count} random plants"
    yield Figure(f"{label}: refused", refused, "", at_most=0)
    yield Figure(f"{label}: true error over its bound, median", np.median(shares), "")
    yield Figure(f"{label}: true error over its bound, worst", max(shares), "", at_most=1)
