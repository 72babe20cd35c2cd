import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hil
from hil import testing
from hil.controllers.state_space import law_of
from hil.design.certify import certify
from hil.lti.interconnect import closed_loop
from hil.lti.system import StateSpace
from hil.records.replay import replay
from tests.support.motor import MOTOR, QUICK, after_a_push, lockstep_rig, motor_design

TICKS = 1500
dwells = st.lists(st.integers(1, 60), min_size=1, max_size=8)


def cycling(dwell_ticks, members, ticks=TICKS):
    starts = np.cumsum(np.resize(dwell_ticks, ticks))
    return [(tick, (n + 1) % members) for n, tick in enumerate(starts[starts < ticks].tolist())]


def unshrunk(form, members, schedule):
    controller = hil.Switching.of(form, members, schedule)
    controller.schedule.members[:] = [form.controller(member).weights for member in members]
    return controller


@functools.cache
def unstable_form():
    a, b = np.array([[3.0, 1.0], [0.0, 5.0]]), np.array([[8.0, 2.0], [-3.0, 9.0]])
    plant = StateSpace.from_continuous(a, b, np.eye(2), np.zeros((2, 2)), 0.01)
    return hil.Youla(hil.Design(testing.task_around(plant)))


@functools.cache
def motor_form():
    return hil.Youla(motor_design())


@settings(max_examples=15)
@given(st.data(), dwells)
def test_on_an_unstable_model_any_switching_between_any_qs_dies_away(data, dwell_ticks):
    form = unstable_form()
    members = data.draw(st.lists(testing.q_parameters(form), min_size=2, max_size=3))
    controller = hil.Switching.of(form, members, cycling(dwell_ticks, len(members)))
    sizes = after_a_push(controller, form.design.model, TICKS)
    assert sizes[-100:].max() < 1e-4 * sizes.max()


@settings(max_examples=15)
@given(st.data(), dwells, testing.rigs(MOTOR))
def test_on_any_rig_switching_at_the_edge_of_the_certificate_dies_away(data, dwell_ticks, rig):
    form = motor_form()
    members = data.draw(st.lists(testing.q_parameters(form), min_size=2, max_size=3))
    members = [0.99 * q / (form.small_gain(q, switched=True) or 1.0) for q in members]
    controller = unshrunk(form, members, cycling(dwell_ticks, len(members)))
    assert certify(controller, form.design).is_certified
    sizes = after_a_push(controller, rig, TICKS)
    assert sizes[-100:].max() < 1e-3 * sizes.max()


class NaiveSwitch:
    def __init__(self, gains, schedule):
        self.gains, self.schedule = gains, dict(schedule)

    def reset(self):
        self.tick = self.choice = 0

    def step(self, reference_rad, angle_rad, applied_nm):
        self.choice, self.tick = self.schedule.get(self.tick, self.choice), self.tick + 1
        return self.gains[self.choice] * (reference_rad - angle_rad)


def test_two_stabilising_gains_diverge_when_switched_naively_but_not_here(tmp_path):
    """A spring made stiffer on each way home and softer on each way out gains energy."""
    period_s, gains = 0.002, (0.2, 3.0)
    a, b, c = np.array([[0, 1], [-100, -2.0]]), np.array([[0], [100.0]]), np.array([[1.0, 0]])
    plant = StateSpace.from_continuous(a, b, c, np.zeros((1, 1)), period_s)
    maneuver = {"target_rad": [0.01, 0.01], "duration_s": 8.0, "reset": "instant"}
    task = testing.task_around(plant, task=maneuver)
    empty = np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0))
    laws = [law_of(StateSpace(*empty, np.array([[k]]), period_s), task) for k in gains]
    loops = [closed_loop(plant, law.plant()) for law in laws]
    assert all(loop.radius < 1 for loop in loops)

    # The same two controllers in Youla's form: Q is the response from reference to command.
    rates = [np.log(pole) / period_s for loop in loops for pole in loop.poles if pole.imag > 0]
    poles = [[float(rate.real), float(rate.imag)] for rate in rates] + [[-4000.0, 0.0]]
    task = hil.load_task(task, controller={"basis": "poles", "poles_rad_per_s": poles})
    form = hil.Youla(hil.Design(task), paper_form=True)
    terms = form.basis.plant.impulse_response(5000)[:, :, 0]
    members = [np.linalg.lstsq(terms, loop.impulse_response(5000)[:, 1, 0])[0] for loop in loops]
    z = np.exp(1j * np.geomspace(1e-4, 3, 50))
    for member, gain in zip(members, gains, strict=True):
        assert form.controller(member).plant().response(z)[:, 0, 1] == pytest.approx(-gain, 1e-3)

    schedule = cycling([72, 39], 2, 4000)
    naive = hil.run(NaiveSwitch(gains, schedule), task, out=tmp_path / "naive").episode(0)
    assert naive.outcome == "aborted"
    assert np.abs(naive.run.angle_rad).max() > 0.9
    here = hil.run(hil.Switching.of(form, members, schedule), task, out=tmp_path / "q").episode(0)
    assert here.outcome == "finished"
    early, late = np.abs(here.run.angle_rad).reshape(2, -1).max(axis=1)
    assert late < 1.05 * early < 0.3


def test_the_new_q_starts_from_rest():
    task = hil.load_task("paper")
    form, zero = hil.Youla(hil.Design(task)), np.zeros(1)
    members = np.random.default_rng(0).normal(size=(2, form.initial.size))

    def answers(controller, ticks):
        controller.reset()
        return [controller.step(np.ones(1), zero, zero)[0] for _ in range(ticks)]

    fresh = [answers(form.controller(member), 20) for member in members]
    assert answers(hil.Switching.of(form, members, [(20, 1)]), 40) == fresh[0] + fresh[1]


def test_the_certificate_takes_the_largest_q_against_the_peak_of_the_mismatch(tmp_path):
    form, design = motor_form(), motor_design()
    direct = np.eye(form.initial.size)[np.flatnonzero(form.is_feedback)[0]]
    peak = design.envelope.at(np.geomspace(1e-5, np.pi, 2000)).max()
    controller = unshrunk(form, members := [form.initial, 1.2 / peak * direct], [])
    assert certify(controller, design).certificate.small_gain == pytest.approx(1.2, 1e-3)
    with pytest.raises(hil.InputError, match="was not run"):
        hil.run(controller, MOTOR, out=tmp_path)
    shrunk = hil.Switching.of(form, members, [])
    assert certify(shrunk, design).certificate.small_gain == pytest.approx(0.9, 1e-3)
    for strength in (21, -20):  # it is judged on the task's rigs, and not on those it was made for
        other = hil.Design(hil.load_task(MOTOR, {"b": [[0], [strength]]}))
        edge = unshrunk(form, [0.99 / peak * direct], [])
        assert not certify(edge, other).is_certified


def test_a_supervisors_choices_are_on_record_and_replay_without_it(tmp_path):
    form = hil.Youla(hil.Design(QUICK))
    members = [np.eye(form.initial.size)[0] * push for push in (1.0, 0.1)]
    controller = hil.Switching.of(form, members, lambda tick, angle: int(angle[0] > 0.2))
    with lockstep_rig(QUICK) as address:
        run = hil.run(controller, QUICK, backend=address, episodes=2, out=tmp_path)
    for episode in run.episodes():
        crossings = np.flatnonzero(np.diff(episode.run.angle_rad[:, 0] > 0.2)) + 1
        assert run.stored_controller(episode.index).schedule.ticks == crossings.tolist() != []
    assert replay(run) is None


@pytest.mark.parametrize("schedule", [[(3, 2)], [(3, -1)], [(3, 1), (3, 0)], [(-1, 0)], [(0.5, 1)]])
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(hil.InputError):
        hil.Switching.of(motor_form(), [motor_form().initial] * 2, schedule)


@functools.cache
def shaken():
    task = hil.load_task(
        QUICK,
        task={"target_rad": [0.0, 0.0], "duration_s": 8.0},
        simulation={"disturbance_nm": 0.1, "disturbance_rad_per_s": 2 * np.pi},
    )
    return task, hil.Youla(hil.Design(task))


def test_a_periodic_disturbance_is_rejected_window_by_window_in_one_arming(tmp_path):
    task, form = shaken()
    controller = hil.Continuous.of(form, window_s=1.0)
    with lockstep_rig(task) as address:
        run = hil.run(controller, task, backend=address, out=tmp_path)
    episode = run.episode(0)
    sizes = np.sqrt((episode.run.angle_rad.reshape(8, -1) ** 2).mean(axis=1))
    assert episode.certificate.small_gain < 1
    assert sizes[1] < sizes[0]
    assert sizes[4:].max() < 0.4 * sizes[0]
    assert replay(run) is None


def test_whatever_it_measures_the_learned_q_keeps_its_certified_gain():
    controller = hil.Continuous.of(shaken()[1], window_s=2.0)
    controller.reset()
    rates, z = controller.adaptation.rates, np.exp(1j * np.linspace(0, np.pi, 20001))
    terms, gains = rates / (1 - (1 - rates) / z[:, None]), []
    for tick in range(2400):  # an angle that no torque changes, so it asks for ever more
        controller.step(np.zeros(1), np.sin([0.02 * tick]), np.zeros(1))
        if tick % 400 == 399:
            gains.append(np.abs(terms @ controller._running.states[-7]).max())
    assert 0.85 < max(gains) <= controller.adaptation.gain()


@pytest.mark.parametrize("window_s", [0.01, 100.0, np.nan])
def test_a_window_must_fit_the_rig_and_the_episode(window_s):
    with pytest.raises(hil.InputError, match="a window must last"):
        hil.Continuous.of(shaken()[1], window_s)
