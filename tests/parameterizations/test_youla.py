import control
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import hil
from hil import testing
from hil.controllers import basis
from hil.lti.convert import to_control
from hil.lti.interconnect import closed_loop
from hil.runtime.batch import Batch
from tests.support import tasks

POLES = st.lists(
    st.builds(complex, st.floats(-50, -1), st.just(0.0) | st.floats(1, 200)), min_size=1, max_size=4
)
Z = np.exp(1j * np.geomspace(1e-3, 3, 25))


def youla(plant, poles, **changes):
    table = {"basis": "poles", "poles_rad_per_s": [[pole.real, pole.imag] for pole in poles]}
    return hil.Youla(hil.Design(testing.task_around(plant, controller=table, **changes)))


def test_the_papers_basis_is_orthonormal_and_has_the_papers_poles():
    terms = basis.Basis.of(basis.PAPER_POLES_RAD_PER_S, 0.001).plant
    assert terms.states == 23
    gram = scipy.linalg.solve_discrete_lyapunov(terms.a, terms.b @ terms.b.T)
    np.testing.assert_allclose(gram, np.eye(23), atol=1e-8)
    found = (
        np.log(
            np.concatenate(
                [np.linalg.eigvals(terms.a[i : i + 2, i : i + 2]) for i in range(0, 23, 2)]
            )
        )
        / 0.001
    )
    for pole in basis.PAPER_POLES_RAD_PER_S:
        assert np.abs(found - pole).min() < 1e-4


@given(testing.plants(stable=True), POLES, st.data())
def test_any_stable_q_on_any_stable_plant_is_stable(plant, poles, data):
    form = youla(plant, poles, task={"reset": "instant"})
    assert form.paper_form
    testing.assert_stable(form.controller(data.draw(testing.q_parameters(form, 10.0))), plant)


@settings(max_examples=25)
@given(testing.plants(stable=False), POLES, st.data())
def test_any_stable_q_stabilises_an_unstable_plant_of_several_axes(plant, poles, data):
    form = youla(plant, poles)
    testing.assert_stable(form.controller(data.draw(testing.q_parameters(form, 10.0))), plant)


@given(testing.plants(stable=True, sensors=1, motors=1), POLES, st.data())
def test_equations_3_and_4_invert_each_other(plant, poles, data):
    form = youla(plant, poles, task={"reset": "instant"})
    parameters = data.draw(testing.q_parameters(form, 10.0))
    q = -form.basis.response(Z) @ parameters  # the paper's feedback is positive
    p = to_control(plant)(Z) / Z  # with the loop's tick of delay
    k = form.controller(parameters).to_control()(Z)[0, 1]
    np.testing.assert_allclose(k, q / (1 + q * p), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(k / (1 - k * p), q, rtol=1e-6, atol=1e-9)


@pytest.fixture(scope="module")
def paper():
    batch = Batch(hil.load_task("paper"))
    return batch, hil.Youla(batch.design)


@given(data=st.data(), share=st.floats(-1, 2))
def test_the_response_is_affine_in_q(paper, data, share):
    batch, form = paper
    first, second = (data.draw(testing.q_parameters(form, 2.0)) for _ in range(2))
    weights = np.array([first, second, share * first + (1 - share) * second])
    results = batch.run(form.wiring, weights, batch.objective.spread(1) * 3, signals=True)
    assert results.finished.all()
    angles = results.angle_rad
    # What is left is the rounding of torque to counts.
    np.testing.assert_allclose(angles[2], share * angles[0] + (1 - share) * angles[1], atol=3e-3)


@pytest.mark.parametrize("make_task", [lambda: hil.load_task("paper"), tasks.two_axes])
def test_the_running_controller_is_its_python_control_system(make_task):
    task, random = make_task(), np.random.default_rng(0)
    form, (sensors, motors) = hil.Youla(hil.Design(task)), task.shape
    controller = form.controller(random.normal(size=form.initial.size))
    given = random.normal(size=(2 * sensors, 300))
    commands = [np.zeros(motors)]
    for reference, angle in given.T.reshape(-1, 2, sensors):
        commands.append(controller.step(reference, angle, commands[-1]))
    expected = control.forced_response(controller.to_control(), inputs=given, squeeze=False).outputs
    np.testing.assert_allclose(np.array(commands[1:]).T, expected, rtol=1e-7, atol=1e-9)


def test_the_internal_model_follows_the_applied_torque_through_a_clamp():
    task = hil.load_task("paper", limits={"torque_nm": 100.0}, simulation={"disturbance_nm": 0.0})
    batch = Batch(task)
    form = hil.Youla(batch.design)
    weights = 300.0 * np.eye(1, form.initial.size)
    results = batch.run(form.wiring, weights, batch.objective.spread(1), signals=True)
    assert (results.applied_nm == 100.0).all()
    controller, rest = form.controller(weights[0]), np.zeros((1, 1))
    samples = zip(results.angle_rad[0], np.vstack([rest, results.applied_nm[0]]), strict=False)
    requested = [controller.step([1.0], angle, applied) for angle, applied in samples]
    np.testing.assert_allclose(requested, 300.0, atol=1e-3)  # no innovation, so nothing winds up


@pytest.mark.parametrize(
    ("table", "terms"),
    [
        ({"basis": "paper"}, 24),
        ({"basis": "laguerre", "terms": 7, "poles_rad_per_s": [[-10, 0]]}, 8),
        ({"basis": "kautz", "terms": 6, "poles_rad_per_s": [[-5, 20]]}, 7),
        ({"basis": "poles", "poles_rad_per_s": [[-5, 20], [-3, 0]]}, 4),
    ],
)
def test_the_task_chooses_the_basis(table, terms):
    form = hil.Youla(hil.Design(hil.load_task("paper", controller=table)))
    assert form.basis.terms == terms
    assert closed_loop(form.design.model, form.controller(form.initial + 1).plant()).radius < 1
