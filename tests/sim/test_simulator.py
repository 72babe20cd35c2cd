import control
import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import hil
from hil.controllers.cascade import wire
from hil.tasks.models import changed
from hil_safety.linear import no_system
from hil_sim.backend import Simulator
from tests.support import judge, tasks

QUIET = {"angle_noise_rad": 0.0, "angle_resolution_rad": None}


def open_loop(task, torque_nm, seed=0, in_episode=True):
    """The angles at each tick, and the torque that was applied."""
    rig = Simulator(task.simulated_rig(seed))
    counts = np.rint(np.asarray(torque_nm) / rig.info.nm_per_count[0]).astype(int)
    samples = [rig.arm(task.limits)]
    samples += [rig.exchange([c], k if in_episode else -1) for k, c in enumerate(counts[:-1])]
    angles = np.array([sample.angle_counts[0] for sample in samples]) * rig.info.rad_per_count[0]
    return angles, counts * rig.info.nm_per_count[0]


@pytest.mark.parametrize(
    ("name", "frequencies", "no_torque_cost"),
    [
        ("paper", [22.3300, 151.138, 894.134, 2500.17], 103.45),
        ("paper-soft", [0.7061, 4.7794, 28.275, 79.063], 75.05),
        ("lab", [20.683, 110.272, 703.39, 2088.66], 103.96),
    ],
)
def test_reference_values(name, frequencies, no_torque_cost):
    task = hil.load_task(name)
    arm = changed(task.model, task.simulation.model_extra).arm
    assert arm.natural_frequencies_rad_per_s() == pytest.approx(frequencies, rel=6e-5)
    nothing = hil.LinearController(
        wire(no_system(1, 1), [], False), np.zeros((1, 0)), task.period_s
    )
    assert hil.evaluate(task, [nothing], balls=2048)[0] == pytest.approx(no_torque_cost, rel=3e-4)


def test_modes_approach_the_exact_hub_and_beam():
    arm = changed(hil.load_task("paper").model, {"modes": 20, "modal_damping": 0.0}).arm
    rigidity, density, length = arm.youngs_modulus_pa * arm.area_moment_m4, 0.1, 1.5
    hub = arm.inertia_kg_m2 - density * length**3 / 3

    def torque_balance(frequency):
        beta = (frequency**2 * density / rigidity) ** 0.25
        z = beta * length
        beam = rigidity * beta * (np.sin(z) * np.cosh(z) - np.cos(z) * np.sinh(z))
        return (arm.spring_nm_per_rad - hub * frequency**2) * (1 + np.cos(z) * np.cosh(z)) - beam

    for frequency in arm.natural_frequencies_rad_per_s()[:3]:
        exact = scipy.optimize.brentq(torque_balance, 0.99 * frequency, 1.01 * frequency)
        assert frequency == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize(
    "changes",
    [{}, {"spring_nm_per_rad": 0.0}, {"damper_nms_per_rad": 100.0}, {"modes": 0}, {"modes": 12}],
    ids=["lab", "no spring", "overdamped", "rigid", "twelve modes"],
)
def test_trajectories_match_python_control(changes):
    task = hil.load_task("lab", simulation=QUIET | changes)
    angles, torque = open_loop(task, np.random.default_rng(0).normal(0, 100, 500))
    a, b, c = changed(task.model, task.simulation.model_extra).arm.mechanics().continuous()
    rig = control.ss(a, b, c[:1], 0).sample(task.period_s)
    pushed = np.r_[np.zeros(3), torque[:-3]] + judge.disturbance_nm(task, len(torque))
    expected = control.forced_response(rig, inputs=pushed).outputs
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(angles, expected, atol=1e-7)


def test_noise_is_normal_white_and_seeded():
    task = hil.load_task("lab", simulation={"angle_resolution_rad": None})
    noise, same, other = (open_loop(task, np.zeros(5000), s, False)[0] for s in (1, 1, 2))
    assert scipy.stats.kstest(noise / 2e-4, "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.05
    assert abs(np.corrcoef(noise, other)[0, 1]) < 0.05
    assert (noise == same).all()


def test_stiction_holds_the_hub_and_friction_takes_a_fixed_bite_from_each_swing():
    rubbing = QUIET | {"coulomb_nm": 5.0, "stiction_nm": 8.0, "modes": 0, "tip_mass_kg": 0.0}
    task = hil.load_task("lab", simulation=rubbing)
    assert np.abs(open_loop(task, np.full(300, 7.5), in_episode=False)[0]).max() < 1e-5
    angles, _ = open_loop(task, np.full(700, 100.0), in_episode=False)
    first, second = angles[:290].max(), angles[290:590].max()
    assert first == pytest.approx(2 * 95 / 460, rel=5e-3)
    assert first - second == pytest.approx(4 * 5 / 460, rel=0.03)


def test_a_random_phase_is_uniform_over_episodes():
    truth = hil.load_task("lab", simulation={"disturbance_phase": "random"}).truth()
    phases = [np.arctan2(*truth.phase(0, episode)) for episode in range(300)]
    assert scipy.stats.kstest(phases, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


def test_the_cost_matches_an_independent_one():
    task = tasks.random_rig(hil.load_task("lab", simulation=QUIET), seed=1)
    form = hil.Youla(hil.Design(task))
    controller = form.controller(np.where(form.is_feedback, 20.0, 3.0))
    expected = judge.expected_cost(task, judge.matrices_of(controller))
    assert hil.evaluate(task, [controller], balls=1024)[0] == pytest.approx(expected, rel=2e-3)
