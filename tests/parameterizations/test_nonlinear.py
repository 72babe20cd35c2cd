import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hil
from hil import testing
from hil.design.certify import certify
from hil.parameterizations.nonlinear import CONTRACTION, Nonlinear
from hil.records.export import export
from hil.records.replay import replay
from tests.support.motor import MOTOR, QUICK, after_a_push, lockstep_rig, motor_design
from tests.support.tasks import certificate


@functools.cache
def form():
    return Nonlinear(motor_design())


any_finite = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-3, 3)
parameters = st.deferred(lambda: arrays(float, form().initial.size, elements=any_finite))
seeds = st.integers(0, 2**32)


def next_units(network, units, shaped, reference):
    drive = network.recurrent @ units + network.from_innovation @ shaped
    drive += network.from_reference @ reference
    return units + network.rates * (drive / (1 + np.abs(drive)) - units)


@given(parameters, seeds, st.sampled_from([1e-3, 1.0, 100.0]))
def test_any_parameters_contract(values, seed, size):
    network, random = form().controller(values).network, np.random.default_rng(seed)
    first, second = size * random.normal(size=(2, len(network.rates)))
    shrinks = 1 - network.rates.min() * (1 - CONTRACTION**2)
    for given_now in size * random.normal(size=(20, 2, 1)):
        before = ((first - second) ** 2 / network.rates).sum()
        first, second = (next_units(network, units, *given_now) for units in (first, second))
        assert ((first - second) ** 2 / network.rates).sum() <= shrinks * before + 1e-25


@given(parameters, st.sampled_from([0.0, 0.01, 0.3, np.pi]), st.sampled_from([1e-4, 1.0, 50.0]))
def test_any_parameters_keep_the_gain_bound_and_the_certificate(values, frequency, size):
    network = form().controller(values).network
    shaped = size * np.cos(frequency * np.arange(400))[:, None]
    units, energy = np.zeros(len(network.rates)), 0.0
    for sample in shaped:
        units = next_units(network, units, sample, np.zeros(1))
        energy += ((network.to_torque @ units) ** 2).sum()
    assert np.sqrt(energy) <= network.gain() * np.linalg.norm(shaped) * (1 + 1e-9) + 1e-150
    assert network.gain() < 1
    values[: form().sensitivity().reach.size - 3] /= 1e9  # Qr's weights must not overflow
    assert certificate(form(), values).holds


@settings(max_examples=10)
@given(parameters, testing.rigs(MOTOR))
def test_any_parameters_are_stable_on_any_rig(values, rig):
    values[: form().sensitivity().reach.size - 3] = (
        0.0  # Qr has no part in this, and could overflow
    )
    sizes = after_a_push(form().controller(values), rig, 3000)
    assert sizes[-100:].max() < 0.3 * sizes.max()


def test_the_step_computes_that_network():
    random = np.random.default_rng(0)
    controller = form().controller(random.normal(size=form().initial.size))
    linear, shaper, model = (
        dataclasses.replace(controller, network=None),
        controller.prefilter,
        motor_design().base.model,
    )
    remembered = 0.0
    controller.reset()
    state, lags, units = np.zeros(model.states), np.zeros(shaper.lags), np.zeros(3)
    for reference, angle, applied in random.normal(size=(100, 3, 1)):
        error = angle - model.c @ state
        state = model.a @ state + model.b @ applied + motor_design().base.correction @ error
        passing = shaper.nm_per_rad * error[0]
        for lag in range(shaper.lags):
            passing = lags[lag] = lags[lag] + shaper.rate * (passing - lags[lag])
        units = next_units(controller.network, units, lags[-1:], reference - remembered)
        remembered += controller.network.forgetting * (reference - remembered)
        expected = linear.step(reference, angle, applied) + controller.network.to_torque @ units
        assert controller.step(reference, angle, applied) == pytest.approx(expected, abs=1e-9)


def test_it_learns_over_a_link_and_replays_and_runs_again(tmp_path):
    task = hil.load_task(QUICK, task={"target_rad": [0.3, 0.3]})
    with lockstep_rig(task) as address:
        run = hil.learn(
            task, backend=address, parameterization="nonlinear", episodes=2, out=tmp_path / "link"
        )
    assert replay(run) is None
    assert [file.name for file in export(run, tmp_path / "out")] == ["ticks.csv", "episodes.csv"]
    run = hil.learn(task, parameterization="nonlinear", episodes=100, out=tmp_path / "sim")
    again = hil.run(run, out=tmp_path / "again")
    assert again.costs[0] < 0.7 * 0.3**2 * 0.5  # of standing still
    assert run.summary["unstable_episodes"] == 0


def test_a_network_is_not_certified_for_a_wider_uncertainty_than_it_was_made_for():
    values = np.full(form().initial.size, 100.0)
    assert certify(form().controller(values), motor_design()).is_certified
    wider = hil.Design(hil.load_task(MOTOR, uncertainty={"gain": 0.5}))
    assert not certify(form().controller(values), wider).is_certified


@pytest.mark.parametrize("part", ["gain", "feedback", "chain"])
def test_an_unstable_linear_part_is_not_certified_for_its_network(part):
    law = form().controller(form().initial)
    weights, wiring = law.weights.copy(), law.wiring
    if part == "gain":
        weights[:, : wiring.observer.states] *= -1
    elif part == "feedback":
        weights[:, -11] = 1e5
    else:
        wiring = wiring._replace(rotations=1.1 * wiring.rotations)
    assert certify(law, motor_design()).is_certified
    broken = dataclasses.replace(law, weights=weights, wiring=wiring)
    assert not certify(broken, motor_design()).is_certified
