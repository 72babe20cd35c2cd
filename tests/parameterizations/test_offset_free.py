"""On any plant, every built-in candidate ends on its reference and rejects a constant load."""

import control
import numpy as np
import pytest
import scipy.linalg
from hypothesis import Phase, assume, event, given, settings
from hypothesis import strategies as st

import hil
from hil.lti.system import StateSpace
from hil.parameterizations.named import BUILT_IN, parameterize
from hil.testing.strategies import plants, task_around
from hil_safety.faults import InputError

GAIN = 1.04  # of the rig over the model
# Each example designs or learns for seconds, so there are few, and none is shrunk.
EXAMPLES = settings(max_examples=settings().max_examples // 12, phases=[Phase.generate])


@st.composite
def tasks(draw, kind):
    """With a motor for each sensor or more, and no zero near z = 1: so the plant allows it."""
    sensors = draw(st.integers(1, 3))
    motors = sensors + draw(st.sampled_from([0, 0, 1]))
    plant = draw(plants(stable=kind != "unstable", sensors=sensors, motors=motors, max_modes=3))
    a, b, c = plant.a, plant.b, plant.c
    count = sensors if kind == "integrating" or len(a) < sensors else 0
    a = scipy.linalg.block_diag(a, np.eye(count) * (1.0 if kind == "integrating" else 0.9))
    b, c = np.vstack([b, 0.05 * np.eye(count, motors)]), np.hstack([c, np.eye(sensors, count)])
    rosenbrock = np.block([[a - np.eye(len(a)), b], [c, 0 * plant.d]])
    assume(np.linalg.svd(rosenbrock, compute_uv=False).min() > 3e-3)
    plant = StateSpace(a, b, c, plant.d, plant.period_s)
    truth = {"b": (GAIN * b).tolist()}
    return task_around(plant, uncertainty={"gain": 0.05}, simulation=truth)


def design_of(task):
    try:
        design = hil.Design(task)
        design.base  # noqa: B018
    except InputError:
        event("no controller stabilises every rig")
        assume(False)
    return design


def can_settle_in_time(design):
    """Not if a zero outside the unit circle is slow, or if letting go would pass the limit."""
    model, target = design.model, design.objective.furthest_rad
    system = control.ss(model.a, model.b, model.c, model.d, 1)
    zeros = system.zeros() if model.inputs == model.outputs else np.zeros(0)
    if ((abs(zeros) > 1) & (abs(zeros) < np.exp(5 / design.objective.ticks))).any():
        return False
    rosenbrock = np.block([[model.a - np.eye(model.states), model.b], [model.c, model.d]])
    rest = np.linalg.pinv(rosenbrock)[: model.states, model.states :] @ target
    coast = control.initial_response(system, np.arange(1000), rest).outputs
    return not design.guard.can_coast or np.abs(coast).max() < 0.7 * min(design.limits.angle_rad)


def final_values(task, controller):
    """From references and from loads to the rig's angles, by python-control."""
    plant, (sensors, motors) = hil.Design(task).model, task.shape
    rig = control.ss(plant.a, GAIN * plant.b, plant.c, plant.d, plant.period_s)
    none, one = np.zeros((motors, motors)), np.eye(motors)
    tick = control.ss(none, one, one, none, plant.period_s)
    law = control.ss(controller.a, controller.b, controller.c, controller.d, plant.period_s)
    inputs = np.eye(2 * sensors + motors)  # references, angles, loads
    loads = control.ss([], [], [], inputs[2 * sensors :], plant.period_s)
    pushed = rig * (tick * law * inputs[: 2 * sensors] + loads)
    loop = control.feedback(pushed, inputs[:, sensors : 2 * sensors], sign=1)
    gains = loop.C @ np.linalg.solve(np.eye(loop.nstates) - loop.A, loop.B)
    return gains[:, :sensors], gains[:, 2 * sensors :]


@pytest.mark.parametrize("kind", ["stable", "integrating", "unstable"])
@EXAMPLES
@given(data=st.data(), seed=st.integers(0, 2**16), log_size=st.integers(-2, 3))
def test_every_candidate_is_offset_free(kind, data, seed, log_size):
    task = data.draw(tasks(kind))
    design = design_of(task)
    for name in BUILT_IN.keys() - {"paper-youla"}:
        try:
            form = parameterize(name, design)
        except InputError:
            assert name in ("direct", "state-feedback", "lqr-weights")
            event(f"{name} has no certified start")
            continue
        step = 10.0**log_size * np.random.default_rng(seed).normal(size=form.initial.size)
        law = form.controller(form.project(form.initial + step))
        reference, load = final_values(task, law.linear_part() if law.network else law.plant())
        assert reference == pytest.approx(np.eye(len(reference)), abs=1e-3), name
        assert np.abs(load).max() < 1e-3, name


@pytest.mark.parametrize("kind", ["stable", "integrating", "unstable"])
@EXAMPLES
@given(data=st.data())
def test_a_learned_step_stays_for_ten_times_its_duration(kind, data, tmp_path_factory):
    task, folder = data.draw(tasks(kind)), tmp_path_factory.mktemp("runs")
    design = design_of(task)
    assume(can_settle_in_time(design))
    ticks = design.objective.ticks
    longer = hil.load_task(task, task={"duration_s": 10 * ticks * task.period_s})
    episode = hil.run(hil.learn(task, out=folder / "a"), longer, out=folder / "b").episode(0)
    assert episode.outcome == "finished"
    assert np.abs(episode.run.angle_rad[ticks:] / episode.ball.target_rad - 1).max() < 0.02
