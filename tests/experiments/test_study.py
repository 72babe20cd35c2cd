import csv
import json

import numpy as np
import pytest
import tomli_w

import hil
from hil.cli import main
from hil.experiments.session import Choices, Session
from hil.experiments.study.bench import StepSizes
from hil.experiments.study.comparison import FORMS
from hil.experiments.study.landscape import ROUNDING, Landscape
from hil.learners import reinforce
from hil.runtime.batch import as_rows
from hil_sim.backend import Simulator
from tests.support.small_tasks import MOTOR, bench

DEFAULTS = StepSizes(reinforce.RATE, reinforce.PERTURBATION)
SHARES = np.linspace(0, 1, 9)[:, None]


def costs_along(on, start, end):
    """Of one ball, along a line on which the guard stays out of it."""
    weights = on.weights(start + SHARES * (end - start))
    balls = as_rows(on.batch.objective.spread(1) * len(weights))
    results = on.run(weights, balls, [0] * len(weights), signals=True)
    clear = (
        results.finished.all()
        and abs(results.applied_nm).max() < on.batch.design.limits.torque_nm[0]
    )
    return results.cost if clear else None


def rise_over_chord(costs):
    """The most that a point lies above the mean of two on either side, as a share of that."""
    return max((2 * costs[k:-k] / (costs[: -2 * k] + costs[2 * k :])).max() for k in (1, 2, 4)) - 1


@pytest.mark.parametrize("task", ["paper", "paper-soft"])
def test_youlas_cost_is_convex_along_random_lines(task):
    on, random = bench(task, "youla"), np.random.default_rng(0)
    learned = on.learn([(0, DEFAULTS)], 150).best[0, -1]
    sizes = np.linalg.norm(learned) * np.geomspace(0.003, 0.1, 60)
    lines = [costs_along(on, *learned + size * random.normal(size=(2, 24))) for size in sizes]
    lines = [costs for costs in lines if costs is not None]
    assert len(lines) >= 40
    assert max(map(rise_over_chord, lines)) < ROUNDING


def test_the_gain_forms_cost_is_not_convex_along_some_stable_line():
    on, random = bench("paper-soft", "state-feedback"), np.random.default_rng(0)
    rises = [0.0]
    offsets = np.geomspace(0.05, 2, 400)[:, None, None] * random.normal(size=(400, 2, 8))
    offsets *= random.random((400, 1, 8)) < 0.4  # a line that moves every gain is seldom stable
    for start, end in on.form.initial + on.form.reach * offsets:
        costs = costs_along(on, start, end)
        if costs is not None and (on.radius(on.weights(start + SHARES * (end - start))) < 1).all():
            rises.append(rise_over_chord(costs))
    assert max(rises) > 4 * ROUNDING


def test_the_share_of_nonconvex_chords_tells_a_bowl_from_a_ripple():
    axis = np.linspace(-1, 1, 21)
    bowl = 1 + axis**2 + axis[:, None] ** 2
    shares = [
        Landscape((0, 1), np.zeros(2), axis, axis, cost, cost < 0).nonconvex_share
        for cost in (bowl, bowl + 0.5 * np.cos(6 * axis))
    ]
    assert shares[0] == 0
    assert shares[1] > 0.1


@pytest.mark.parametrize("name", FORMS)
def test_a_lane_of_the_study_is_what_learning_alone_gives(name):
    on, task = bench("paper-soft", name), hil.load_task("paper-soft")
    trials = on.learn([(1, StepSizes(5.0, 0.1)), (3, DEFAULTS)], 8)
    session, episodes = (
        Session(task, Simulator(task.simulated_rig(3)), Choices(name, "reinforce"), 3),
        [],
    )
    for _ in range(16):
        episodes.append(session.attempt())
        session.teach(episodes[-1])
    assert trials.cost[1].tolist() == [episode.cost for episode in episodes]
    assert (on.radius(trials.tried[1]) >= 1).tolist() == [episode.unstable for episode in episodes]
    np.testing.assert_array_equal(trials.best[1, -1], session.best)


def test_an_aborted_episode_counts_as_the_ceiling():
    on = bench("paper", "direct")
    assert on.idle_cost == pytest.approx(103.45, abs=0.05)
    assert on.expected(-on.form.reach) == pytest.approx(10 * on.idle_cost)


def test_the_command_writes_the_page_and_its_numbers(tmp_path, capsys):
    task, out = tmp_path / "motor.toml", tmp_path / "study"
    task.write_text(tomli_w.dumps(MOTOR.tables() | {"name": "<b>motor"}))
    command = [
        "study",
        str(task),
        "--out",
        str(out),
        "--seeds",
        "2",
        "--iterations",
        "20",
        "--json",
    ]
    assert main(command) == 0
    summary = json.loads(capsys.readouterr().out)
    episodes, curves = (
        list(csv.DictReader((out / name).read_text().splitlines()))
        for name in ("episodes.csv", "curves.csv")
    )
    for name in FORMS:
        radii = [float(row["pole_radius"]) for row in episodes if row["parameterization"] == name]
        finals = [
            float(r["cost"])
            for r in curves
            if (r["parameterization"], r["iteration"]) == (name, "20")
        ]
        assert len(radii) == 80
        assert summary[name]["unstable_episodes"] == sum(radius >= 1 for radius in radii)
        assert summary[name]["final_cost"] == pytest.approx(np.mean(finals))
    assert summary["youla"]["unstable_episodes"] == summary["lqr-weights"]["unstable_episodes"] == 0
    assert summary["youla"]["final_cost"] < summary["youla"]["first_cost"]
    assert len({summary[name]["simulated_episodes"] for name in FORMS}) == 1  # the same budget
    page = (out / "study.html").read_text()
    assert page.count("<img") == 6
    assert "<b>motor" not in page
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--seeds=0", "--iterations=1000000"])
def test_bad_sizes_are_refused(option, tmp_path, capsys):
    assert main(["study", "paper", "--out", str(tmp_path / "study"), option]) == 2
    assert "must be from 1 to" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
