"""The paper's other three forms, judged by python-control where it can."""

import control
import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hil
from hil.design.uncertainty import RigSet
from hil.experiments.session import Choices, Session
from hil.lti.riccati import lqr_gains
from hil.parameterizations.gains import baseline, positive_definite
from hil.parameterizations.named import parameterize
from hil.parameterizations.weighted import step_response
from hil.runtime.batch import true_plant
from hil.runtime.rehearsal import simulation_of
from hil_sim.backend import Simulator
from tests.bridge.rigs import serving
from tests.support.small_tasks import MOTOR, TWO_AXES, bench
from tests.support.tasks import certificate

FORMS = ["direct", "state-feedback", "lqr-weights"]


def loop_radius(plant, controller):
    """The loop with its tick of delay, closed by python-control."""
    rig = control.ss(plant.a, plant.b, plant.c, plant.d, plant.period_s)
    delay = control.ss(0, 1, 1, 0, plant.period_s)
    return abs(control.feedback(rig * delay, controller.to_control()[0, 1], 1).poles()).max()


def vectors(size, largest):
    return arrays(float, size, elements=st.floats(-largest, largest), fill=st.nothing())


def test_batched_lqr_gains_are_python_controls():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(5, 5)), random.normal(size=(5, 2))
    q = positive_definite(np.eye(5), random.normal(size=(6, 15)))
    r = positive_definite(np.eye(2), random.normal(size=(6, 3)))
    expected = [
        -control.dlqr(a, b, (p + p.T) / 2, (s + s.T) / 2)[0] for p, s in zip(q, r, strict=True)
    ]
    np.testing.assert_allclose(lqr_gains(a, b, q, r), expected, rtol=1e-7)


@pytest.mark.parametrize("task", ["paper", "paper-soft"])
def test_both_gain_forms_start_from_the_lqr_and_reach_the_reference(task):
    design = bench(task, "lqr-weights").batch.design
    _, q, r, gain = baseline(design)
    expected = -control.dlqr(design.model.a, design.model.b, (q + q.T) / 2, r)[0]
    np.testing.assert_allclose(gain, expected, rtol=1e-5, atol=1e-7 * abs(expected).max())
    for name in FORMS[1:]:
        form = bench(task, name).form
        controller = form.controller(form.initial)
        np.testing.assert_allclose(controller.weights[:, :-1], gain, atol=1e-7 * abs(gain).max())
        law, rig = controller.to_control(), design.model
        stiffness = 1 / (rig.c @ np.linalg.solve(np.eye(rig.states) - rig.a, rig.b)).item()
        assert law.dcgain().sum() == pytest.approx(stiffness, rel=1e-5)  # so y = r is at rest


def test_direct_is_k_on_the_error_with_the_papers_poles():
    form = bench("paper", "direct").form
    law = form.controller(np.random.default_rng(0).normal(size=24)).plant()
    assert not form.initial.any()
    np.testing.assert_allclose(law.b[:, 0], -law.b[:, 1])
    np.testing.assert_allclose(law.d[:, 0], -law.d[:, 1])
    # The product of the poles is well conditioned where they themselves are not.
    rates = np.logspace(-0.5, 0.5, 15).sum() + 2 * (0.5 + 1.1 + 1.1 + 2.3)
    assert np.linalg.det(law.a[1:, 1:]) == pytest.approx(np.exp(-rates * 0.001), rel=1e-9)


@pytest.mark.parametrize("task", ["paper", "paper-soft"])
@given(logs=vectors(37, 3.0), scale=st.sampled_from([0.1, 1.0, 1e3, 1e100]))
def test_lqr_weights_always_stabilise_the_model(task, logs, scale):
    form = bench(task, "lqr-weights").form
    assert certificate(form, scale * logs).holds
    assert loop_radius(form.design.task.plant(), form.controller(scale * logs)) < 1


@pytest.mark.parametrize("task", ["paper", "paper-soft"])
@pytest.mark.parametrize("name", FORMS[:2])
def test_the_other_two_forms_can_be_unstable(task, name):
    form = bench(task, name).form
    plant = form.design.task.plant()

    def is_unstable(offset):
        return loop_radius(plant, form.controller(form.initial + offset * form.reach)) > 1 + 1e-4

    # Whole tenths, as shrinking floats to the very edge of stability takes long.
    tenths = arrays(int, form.initial.size, elements=st.integers(-10, 10)).map(lambda n: n / 10)
    assert not certificate(form, form.initial + find(tenths, is_unstable) * form.reach).holds


@pytest.mark.parametrize("name", FORMS)
def test_sensitivity_predicts_a_small_change(name):
    form = bench("paper", name).form
    change = 1e-5 * form.reach * np.random.default_rng(1).normal(size=form.initial.size)
    before, after = (
        step_response(form.design, form.controller(form.initial + s * change)) for s in (-1, 1)
    )
    predicted = np.tensordot(change, np.concatenate(form.sensitivity()[:2], axis=2), 1)
    moved = 1.05 * (after - before)[:, :, 0] / 2
    assert (abs(predicted - moved).max(axis=0) < 1e-3 * abs(moved).max(axis=0)).all()


@pytest.fixture(scope="module")
def doubtful():
    return hil.Design(MOTOR)


@pytest.mark.parametrize("name", FORMS)
def test_projection_gives_a_controller_that_is_stable_on_every_corner(doubtful, name):
    form, pulled = parameterize(name, doubtful), 0
    for offset in np.random.default_rng(2).normal(size=(4, form.initial.size)):
        wild = form.initial + 5 * offset * form.reach
        safe = form.project(wild)
        pulled += not np.array_equal(safe, wild)
        assert certificate(form, safe).holds
        np.testing.assert_array_equal(form.project(safe), safe)
        assert all(loop_radius(rig, form.controller(safe)) < 1 for rig in doubtful.rigs.corners)
    assert pulled
    assert not certificate(form, form.initial + np.nan).holds


def test_without_uncertainty_nothing_is_in_the_way():
    form = bench("paper", "direct").form
    unstable = form.reach
    assert not certificate(form, unstable).holds
    np.testing.assert_array_equal(form.project(unstable), unstable)


def test_direct_says_so_if_its_poles_cannot_hold_the_rig():
    falling = hil.load_task(
        MOTOR,
        model={"a": [[0, 1], [20, 0]], "b": [[0], [60]]},
        controller={"basis": "poles", "poles_rad_per_s": [[-0.01, 0.0]]},
    )
    with pytest.raises(hil.InputError, match=r"no K\(s\) on these poles is certified"):
        parameterize("direct", hil.Design(falling))


@pytest.mark.parametrize(
    ("name", "learner"), list(zip(FORMS, ["reinforce", "cma", "reinforce"], strict=True))
)
def test_each_form_learns_on_two_axes(name, learner):
    session = Session(TWO_AXES, Simulator(TWO_AXES.simulated_rig()), Choices(name, learner), 0)
    for _ in range(200):
        session.teach(session.attempt())
    controllers = [session.form.controller(p) for p in (session.form.initial, session.best)]
    first, final = hil.evaluate(TWO_AXES, controllers, workers=1)
    assert final < first


@pytest.mark.parametrize("name", FORMS)
def test_each_form_runs_certified_on_a_link(name, tmp_path):
    with serving(MOTOR.simulated_rig(), "tcp://127.0.0.1:0", lockstep=True) as address:
        run = hil.learn(MOTOR, backend=address, parameterization=name, episodes=3, out=tmp_path)
    assert [episode.certificate.holds for episode in run.episodes()] == [True] * 3
    assert run.summary["faults"] == 0


@pytest.mark.parametrize("task", [MOTOR, hil.load_task("lab", uncertainty={"gain": 0.3})])
def test_a_simulated_corner_is_the_rig_that_was_certified(task):
    rigs, z = RigSet(task), np.exp(1j * np.geomspace(1e-3, 3, 20))
    point = rigs.corner_points()[-1]
    bare = hil.load_task(task, simulation=None)
    truth = hil.load_task(bare, simulation=simulation_of(rigs, point)).truth()
    np.testing.assert_allclose(
        true_plant(truth).response(z), rigs.plant(point).response(z), rtol=1e-6
    )


def test_the_guard_does_not_abort_the_first_lqr_on_a_rig_softer_than_the_model():
    form = parameterize("state-feedback", hil.Design("lab"))
    assert hil.evaluate("lab", [form.controller(form.initial)], workers=1)[0] < 20
