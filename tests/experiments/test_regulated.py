"""Measured, regulated and limited outputs are separate things, and the reference is a signal."""

import io
from concurrent.futures import ThreadPoolExecutor

import control
import numpy as np
import pytest
from hypothesis import find

import hil
from hil import testing
from hil.design.certify import certify
from hil.records.replay import replay
from hil.reports.watch import watch
from hil.tasks.objective import Ball
from hil_sim.backend import Simulator
from tests.support.motor import MOTOR, TWO_AXES
from tests.support.runs import Rig, command

TARGET = {"regulated": [[1, 1]], "target_rad": [0.3, 0.35]}
TIP = hil.load_task("quanser-link", task=TARGET, cost={"miss": 1.0}, limits={"regulated_rad": 0.5})
BALL = {"kind": "catch", "ball_speed_m_per_s": [4.0, 5.0], "ball_distance_m": 4.0}


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    return hil.learn(TIP, episodes=2, out=tmp_path_factory.mktemp("tip") / "run")


def true_tip(controller, ticks):
    """After a step to 0.325 rad, by python-control alone, with both ticks of delay."""
    truth, period_s = TIP.tables()["simulation"], TIP.period_s
    rig = control.c2d(control.ss(truth["a"], truth["b"], np.eye(2, 4), 0), period_s)
    delay = control.ss(control.tf(1, [1, 0, 0], period_s))
    loop = control.feedback(rig * delay * controller.to_control(), np.eye(3, 2, -1), sign=1)
    reference = np.outer([0.325, 0, 0], np.ones(ticks))
    return np.asarray(control.forced_response(loop, U=reference).outputs).sum(axis=0)


def test_the_tip_steps_and_stays(step):
    error = true_tip(step.controller, 10_000) / 0.325 - 1
    assert step.costs[1] < 0.6 * step.costs[0]
    assert np.abs(error[1000:]).max() < 0.02
    assert abs(error[-1]) < 1e-6


def test_the_tip_catches_and_stays(tmp_path):
    room = {"regulated_rad": 0.6}  # with less, the look-ahead keeps it from the earliest balls
    task = hil.load_task(TIP, task=TARGET | BALL, cost={"speed": 0.01}, limits=room)
    tip = true_tip(hil.learn(task, episodes=3, out=tmp_path / "run").controller, 10_000)
    arrivals = tip[400:501]
    assert np.abs(arrivals - 0.325).max() < 2e-3
    assert np.abs(np.diff(arrivals)).max() / task.period_s < 0.05
    assert tip[-1] == pytest.approx(0.325)


def test_the_cost_is_on_the_sum(step):
    episode = step.episode(1)
    error = episode.run.angle_rad.sum(axis=1) - episode.ball.target_rad[0]
    assert episode.terms["miss"] == pytest.approx(TIP.period_s * error @ error)


class Push:
    def reset(self):
        pass

    def step(self, reference_rad, angle_rad, applied_nm):
        return np.array([0.15])


def test_the_limit_on_the_sum_aborts_while_each_sensor_is_inside_its_own(tmp_path):
    unlimited = hil.load_task(TIP, limits={"regulated_rad": None})
    free = hil.run(Push(), unlimited, out=tmp_path / "free").episode(0)
    held = hil.run(Push(), TIP, out=tmp_path / "held").episode(0)
    assert (free.outcome, held.outcome) == ("finished", "aborted")
    assert 0.4 < held.ticks.angle_rad.sum(axis=1).max() < 0.5 < free.run.angle_rad.sum(axis=1).max()


def test_its_record_serves_every_command(step, tmp_path, capsys):
    assert replay(step) is None
    assert command(capsys, "report", step.folder)[0] == 0
    assert command(capsys, "export", step.folder, "--out", tmp_path, "--mat")[0] == 0
    names = (tmp_path / "ticks.csv").read_text().partition("\n")[0].split(",")
    assert names[3:6] == ["reference_rad", "angle_rad_1", "angle_rad_2"]
    exported = hil.run(tmp_path / "controller.json", TIP, out=tmp_path / "exported")
    again = hil.run(step, out=tmp_path / "again")
    assert exported.costs == pytest.approx(again.costs, rel=0.01)
    assert hil.evaluate(TIP, [step.controller]) == pytest.approx(step.costs[1], rel=0.2)
    watch(step.folder, screen := io.StringIO(), once=True)
    assert f"limit 0.5, target {step.episode(-1).ball.target_rad[0]:.4g}" in screen.getvalue()
    with pytest.raises(hil.InputError, match="other outputs"):
        hil.run(step, "quanser-link", out=tmp_path / "other")


def test_it_resumes_and_sweeps(tmp_path):
    hil.learn(TIP, learner="reinforce", episodes=1, out=tmp_path / "run")
    assert np.isfinite(hil.resume(tmp_path / "run", episodes=2).costs).tolist() == [True, True]
    with ThreadPoolExecutor(1) as pool:
        settings = {"learner": ["cma"], "episodes": [2]}
        (row,) = hil.sweep(TIP, out=tmp_path / "sweep", settings=settings, executor=pool)
    assert (row["error"], row["aborted_episodes"]) == (None, 0)


@pytest.mark.parametrize("name", ["direct", "state-feedback", "lqr-weights", "nonlinear"])
def test_each_parameterization_holds_more_outputs_than_there_are_sensors(name, tmp_path):
    rows = {"regulated": [[1], [-2]], "target_rad": [[0.3, 0.3], [-0.6, -0.6]]}
    task = hil.load_task(MOTOR, task=rows)
    run = hil.learn(task, parameterization=name, episodes=2, out=tmp_path / "run")
    assert all(e.outcome == "finished" and e.certificate.is_offset_free for e in run.episodes())


def test_a_sum_is_held_by_the_one_motor_that_sees_all_of_it():
    design = hil.Design(hil.load_task(TWO_AXES, task=TARGET))
    form = hil.Youla(design)
    assert certify(form.controller(form.initial), design).certificate.is_offset_free


def test_a_controller_of_the_error_is_tested_on_the_tasks_rigs():
    rig = find(testing.rigs(TIP), lambda rig: True)
    testing.assert_stable(control.tf(0.5, 1), rig)
    with pytest.raises(AssertionError, match="unstable"):
        testing.assert_stable(control.tf(50, 1), rig)


def test_probing_with_no_model_stays_well_inside_a_tight_limit_on_a_sum():
    task = hil.load_task(MOTOR, task={"target_rad": [0.0, 0.0]}, limits={"regulated_rad": 0.04})
    blind = {key: task.tables()[key] for key in ("period_s", "limits")}
    assert hil.check(blind, backend=Simulator(task.simulated_rig())).motion_rad[0] < 0.01


def test_an_identified_rig_is_homed_whatever_is_regulated(caplog):
    rows = {"regulated": [[1], [2]], "target_rad": [0.0, 0.0]}
    hil.identify(hil.load_task(MOTOR, task=rows, limits={"regulated_rad": [1.0, 3.0]}))
    assert not caplog.records


def test_a_flat_list_is_one_row():
    assert hil.load_task(TIP, task={"regulated": [1, 1]}) == TIP


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("task.regulated", [[1]], r"a weight for each output \(2\)"),
        ("task.regulated", [[1, 1], [1]], "differ in length"),
        ("task.regulated", [[1, 1], [0, 0]], "none all zero"),
        ("task.regulated", [[1, np.nan]], "finite"),
        ("task.regulated", [["hub", "link"]], "number"),
        ("task.target_rad", [0.4, 0.5], "inside .* limits.regulated_rad"),
        ("cost.miss", [1.0, 1.0], r"each row of task.regulated \(1\)"),
        ("limits.regulated_rad", [0.5, 0.5], r"each row of task.regulated \(1\)"),
        ("limits.regulated_rad", 0.0, "greater than 0"),
    ],
)
def test_a_bad_value_is_named(key, value, problem):
    table, name = key.split(".")
    with pytest.raises(hil.InputError, match=f"{key}: .*{problem}"):
        hil.load_task(TIP, **{table: {name: value}})


def test_a_reference_that_varies_is_followed_recorded_and_replayed(step, tmp_path, monkeypatch):
    path = np.r_[np.linspace(0, 0.2, 100), np.full(900, 0.2), np.linspace(0.2, -0.1, 100)][:, None]
    whole = path.take(range(2200), 0, mode="clip")  # its last row holds
    task = hil.load_task(TIP, task={"duration_s": 4.4})
    with monkeypatch.context() as patch:  # no task file gives a path
        patch.setattr(Ball, "reference_rad", path)
        run = hil.run(step, task, out=tmp_path / "compiled")
        ticked = hil.run(step, task, backend=Rig(task), out=tmp_path / "ticked")
    for each in (run, ticked):
        arrays, error = each.arrays(), each.episode(0).run.angle_rad.sum(axis=1) - whole[:, 0]
        assert np.abs(error[[999, -1]]).max() < 2e-3
        assert each.costs[0] == pytest.approx(task.period_s * error @ error, rel=0.02)
        np.testing.assert_array_equal(arrays["reference_rad"][arrays["running"]], whole)
        assert replay(each) is None
