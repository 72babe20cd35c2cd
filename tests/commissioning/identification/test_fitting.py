import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

import hil
from tests.commissioning.identification.plants import CASES, Case, modal, response, share_of_bound

PERIOD_S = 0.01
PLAIN = Case(*modal((12, 0.15, 2)), PERIOD_S, samples=1200, delay=4)
TIME_S = np.arange(PLAIN.samples) * PERIOD_S
NOISE = np.random.default_rng(1).normal(size=(3, PLAIN.samples))


def identified(inputs, outputs, period_s=PERIOD_S, **options):
    return hil.identify(inputs=inputs, outputs=outputs, period_s=period_s, **options)


def answer(inputs):
    delayed = np.pad(inputs, (PLAIN.delay, 0))[: len(inputs)]
    clean = signal.dlsim((*PLAIN.discrete(), PERIOD_S), delayed)[1][:, 0]
    return clean + 0.01 * clean.std() * NOISE[1]


def assert_is(model, case, tolerance):
    tables = tomllib.loads(model.toml())
    angles = np.geomspace(20 / case.samples, 3, 200)
    true = case.response(angles / case.period_s)
    found = response(*(np.array(tables["model"].get(key, 0.0)) for key in "abcd"), angles)
    assert np.linalg.norm(found - true) < tolerance * np.linalg.norm(true)
    assert model.summary()["order"] == len(case.a)
    assert share_of_bound(tables, case.response) < 1


@pytest.mark.parametrize("name", CASES)
def test_finds_a_known_plant_and_bounds_its_error(name):
    case = CASES[name]
    model = identified(*case.record(), case.period_s)
    assert_is(model, case, 0.03)
    poles = np.linalg.eigvals(case.a)
    assert model.summary()["unstable_poles"] == np.sum(poles.real > 1e-6)
    assert model.summary()["integrators"] == np.sum(abs(poles) < 1e-6)
    assert model.d.any() == bool(case.d)
    assert np.median(model.bound.inverse) < 0.3


@pytest.mark.parametrize(
    "inputs",
    [TIME_S > 2, TIME_S > 0.05, signal.chirp(TIME_S, 0.1, TIME_S[-1], 20)],
    ids=["step", "early step", "sweep"],
)
def test_an_experiment_whose_halves_differ_is_held_out_by_frequency(inputs):
    model = identified(inputs, answer(inputs.astype(float)))
    assert model.held_out == "a third of the frequencies"
    assert_is(model, PLAIN, 0.05)


@pytest.mark.parametrize("added", [0.1 * np.sin(100 * TIME_S), 0.3 * TIME_S], ids=["hum", "drift"])
def test_what_the_input_does_not_move_stays_out_of_the_model(added):
    assert_is(identified(NOISE[0], answer(NOISE[0]) + added), PLAIN, 0.02)


def test_the_held_out_half_does_not_shape_the_model():
    outputs = answer(NOISE[0])
    clean, spoiled = (identified(NOISE[0], outputs + x * NOISE[2] * (TIME_S > 6)) for x in (0, 0.1))
    angles = np.geomspace(0.01, 3, 20)
    first, second = (response(m.a, m.b, m.c, m.d, angles) for m in (clean, spoiled))
    np.testing.assert_allclose(first, second, rtol=1e-5)
    assert spoiled.scores[0].fit_percent < clean.scores[0].fit_percent - 5
    assert np.median(spoiled.bound.additive / clean.bound.additive) > 1


def test_the_reported_fit_is_that_of_a_free_simulation():
    inputs, outputs = replace(PLAIN, noise=0.2).record()
    model = identified(inputs, outputs)
    error = (outputs - signal.dlsim((model.a, model.b, model.c, model.d, 1), inputs)[1])[600:]
    fit = 100 * (1 - np.linalg.norm(error) / np.linalg.norm(outputs[600:] - outputs[600:].mean()))
    assert model.scores[0].fit_percent == pytest.approx(fit, abs=0.5)


@pytest.mark.parametrize(
    "outputs",
    [
        NOISE[2],
        np.cumsum(NOISE[2]),
        np.sin(3 * TIME_S),
        answer(NOISE[0]) ** 2,
        answer(NOISE[0]) * np.sign(6 - TIME_S),
    ],
    ids=["unrelated", "random walk", "rings by itself", "not linear", "changes halfway"],
)
def test_a_poor_fit_is_refused(outputs):
    with pytest.raises(hil.InputError, match="poor fit"):
        identified(NOISE[0], outputs)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (NOISE[0, :50], NOISE[1, :50], "50 samples are too few"),
        (NOISE[0], NOISE[1, 1:], "same number of rows"),
        (0 * TIME_S, NOISE[1], "input 1 never changes"),
        (NOISE[0], np.where(TIME_S == 0.05, np.nan, 1), "output 1 has a missing .* sample 6"),
        (np.outer(NOISE[0], [1, 2]), NOISE[1], "move together"),
        (NOISE, NOISE, "from 1 to 6 inputs"),
    ],
)
def test_unusable_signals_are_named(inputs, outputs, message):
    with pytest.raises(hil.InputError, match=message):
        identified(inputs, outputs)
