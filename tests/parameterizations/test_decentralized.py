import json

import control
import numpy as np
import pytest

import hil
from hil.learners.learner import Problem
from hil.learners.trajectory.learner import Trajectory
from hil.records.export import export
from hil.records.replay import replay
from tests.support.motor import TWO_AXES
from tests.support.tasks import at_home, certificate

Z = np.exp(1j * np.geomspace(1e-3, 3, 40))


def blocks(plant):
    """The peak gain to each motor from [reference 1, reference 2, angle 1, angle 2]."""
    return np.abs(plant.response(Z)).max(axis=0)


def test_the_exported_controller_has_its_zero_blocks_and_beats_its_base(tmp_path):
    run = hil.learn(TWO_AXES, episodes=3, out=tmp_path / "run")
    export(run, tmp_path / "out")
    file = json.loads((tmp_path / "out" / "controller.json").read_text())
    system = control.ss(*(file[key] for key in "abcd"), file["period_s"])
    pulses = np.abs(control.impulse_response(system, T=2.0).outputs).max(axis=2)
    assert (pulses != 0).tolist() == [[True, False, True, False], [True] * 4]
    form = hil.Youla(hil.Design(TWO_AXES))
    base, learned = hil.evaluate(TWO_AXES, [at_home(form), run.controller])
    assert learned < 0.2 * base
    assert run.summary["unstable_episodes"] == 0
    assert replay(run) is None
    assert hil.run(run, out=tmp_path / "again").episode(0).outcome == "finished"


def test_a_black_box_learner_keeps_the_pattern_too(tmp_path):
    run = hil.learn(TWO_AXES, learner="cma", episodes=2, out=tmp_path)
    pulses = run.stored_controller(1).plant().impulse_response(200)
    assert pulses[:, 0].any(axis=0).tolist() == [True, False, True, False]


def in_other_coordinates(a):
    """The same plant, with no zero left in its matrices."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
    _, b, c, _ = TWO_AXES.model.matrices
    model = {"a": turn @ a @ turn.T, "b": turn @ b, "c": c @ turn.T}
    return hil.load_task(TWO_AXES, model, simulation=None)


def test_a_stable_plant_needs_no_zeros_in_its_matrices_but_an_unstable_one_does():
    a = np.array(TWO_AXES.model.a)
    with pytest.raises(hil.InputError, match="zeros in a, b and c"):
        hil.Youla(hil.Design(in_other_coordinates(a + np.diag([0.1, 0, 0, 0]))))
    a[1, 0] = -10.0
    form = hil.Youla(hil.Design(in_other_coordinates(a)))
    parameters = form.project(np.ones(form.initial.size))
    peaks = blocks(form.controller(parameters).plant())
    assert not form.base.gain[:, :4].any()
    assert certificate(form, parameters).is_offset_free
    assert peaks[0, [1, 3]].max() < 1e-8 * peaks[0, [0, 2]].min()


@pytest.mark.parametrize(
    ("sees", "message"),
    [
        ([[1, 0], [0, 1]], "motor 1 moves sensor 2: motor 2 sees that sensor, but not sensor 1"),
        ([[1, 1], [0, 1]], "motor 1 moves sensor 2: motor 2 sees that sensor, but not sensor 1"),
        ([[1, 0]], "a row for each input"),
        ([[1, 0], [2, 1]], "0 or 1"),
    ],
)
def test_a_pattern_that_cannot_be_kept_is_refused(sees, message, tmp_path):
    with pytest.raises(hil.InputError, match=message):
        hil.learn(hil.load_task(TWO_AXES, controller={"sees": sees}), out=tmp_path)


def test_no_other_controller_may_ignore_the_pattern(tmp_path):
    with pytest.raises(hil.InputError, match="works with youla"):
        hil.learn(TWO_AXES, parameterization="nonlinear", out=tmp_path)
    with pytest.raises(hil.InputError, match="motor 1 uses sensor 2"):
        hil.run(control.ss([], [], [], [[0.1, 0.01], [0, 0.01]]), TWO_AXES, out=tmp_path)


def test_the_trajectory_learner_plans_without_the_terms_that_it_may_not_use():
    """Cutting them out afterwards would keep the pattern too, but spoil the plan."""
    design, asked = hil.Design(TWO_AXES), []
    form = hil.Youla(design, rich=True)
    project = form.project
    form.project = lambda parameters: asked.append(parameters) or project(parameters)
    Trajectory(Problem(design, form, 0)).ask()
    assert np.abs(asked[0][~form.is_free]).max() < 1e-5 * np.abs(asked[0]).max()
