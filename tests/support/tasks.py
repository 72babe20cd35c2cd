"""Tasks and controllers that tests and benchmarks share."""

import numpy as np

import hil
from hil.controllers.basis import Basis
from hil.controllers.cascade import wire
from hil.controllers.law import ControlLaw
from hil.design.certify import certify
from hil.design.uncertainty import RigSet
from hil_safety.linear import no_system

LAB_UNCERTAINTY = {"spring": 0.15, "youngs_modulus": 0.15, "tip_mass_kg": 0.04, "delay_ticks": 3}


def random_rig(task, seed):
    """The task with its simulated rig drawn from within its uncertainty."""
    rigs = RigSet(task)
    changes, _, delay = rigs.variation(np.random.default_rng(seed).random(rigs.dimensions).tolist())
    return hil.load_task(task, simulation={**changes, "delay_ticks": delay})


def scaled_lab(length=1.0, inertia=1.0, pace=1.0, period_s=0.001, beam=1.0):
    """`lab` at another size and speed. `beam` stiffens the beam beside the spring."""
    lab = hil.load_task("lab")
    torque = inertia * pace**2
    model = {
        "length_m": 1.5 * length,
        "density_kg_per_m": 0.1 * inertia / length**3,
        "inertia_kg_m2": inertia,
        "youngs_modulus_pa": 3e9 * torque * length * beam,
        "spring_nm_per_rad": 500 * torque,
        "damper_nms_per_rad": 0.01 * inertia * pace,
    }
    tip = inertia / length**2
    return hil.load_task(
        lab,
        model,
        period_s=period_s,
        task={"ball_distance_m": 100 / pace},
        cost={"effort": 1e-6 * pace / torque**2, "speed": pace**-2, "saturation_nm": 750 * torque},
        limits={"torque_nm": 1000 * torque, "watchdog_s": 0.02 / max(pace, 1)},
        uncertainty={"tip_mass_kg": 0.04 * tip},
        simulation={
            "disturbance_nm": 10 * torque,
            "disturbance_rad_per_s": np.pi * pace,
            "spring_nm_per_rad": 0.92 * model["spring_nm_per_rad"],
            "youngs_modulus_pa": 0.9 * model["youngs_modulus_pa"],
            "tip_mass_kg": 0.03 * tip,
        },
    )


def soft_with_uncertainty():
    return hil.load_task(
        "paper-soft",
        task={"reset": "home"},
        uncertainty=LAB_UNCERTAINTY,
        simulation={
            "spring_nm_per_rad": 0.46,
            "youngs_modulus_pa": 2.7e6,
            "tip_mass_kg": 0.03,
            "delay_ticks": 2,
            "angle_noise_rad": 2e-4,
            "angle_resolution_rad": 2 * np.pi / 2**16,
        },
    )


def hostile(task, random):
    """Feedback of either sign and any strength, half the time tuned near one of the arm's modes."""
    modes = task.model.arm.natural_frequencies_rad_per_s()
    nyquist = np.pi / task.period_s
    near_a_mode = random.choice(modes) * random.uniform(0.65, 1.1)
    anywhere = modes[0] * 10 ** random.uniform(-1, 2)
    frequency = min(random.choice([near_a_mode, anywhere]), 0.9 * nyquist)
    basis = Basis.of([frequency * complex(-(10 ** random.uniform(-3, 0)), 1)], task.period_s)
    wiring = wire(no_system(1, 1), [(np.array([random.choice([0, 0.01, 1]), -1.0]), basis)], False)
    strength = task.limits.torque_nm[0] * 10 ** random.uniform(-2, 3)
    weights = strength * random.normal(size=(1, 3)) * [random.choice([0, 1]), 1, 1]
    return ControlLaw(wiring, weights, task.period_s)


def step_task(name, model, period_s, duration_s, torque_nm, **tables):
    """A step of about 0.3 on a state-space plant."""
    tables = {
        "name": name,
        "period_s": period_s,
        "model": {"kind": "state-space", "continuous": True, **model},
        "task": {"kind": "track", "target_rad": [0.3, 0.35], "duration_s": duration_s},
        "cost": {"miss": 1.0, "effort": 1e-3},
        "limits": {"torque_nm": torque_nm, "angle_rad": 0.8},
    } | tables
    return hil.load_task(tables)


def two_masses():
    """COMPleib's ROC9, with its spring anywhere from 0.5 to 2."""

    def spring(k):
        return {"a": [[0, 1, 0, 0], [-k, 0, k, 0], [0, 0, 0, 1], [k, 0, -k, 0]]}

    model = {**spring(1), "b": [[0], [1], [0], [0]], "c": [[0, 0, 1, 0]]}
    tables = {"uncertainty": {"extremes": [spring(0.5), spring(2)]}, "simulation": spring(0.7)}
    return step_task("two masses", model, 0.02, 20.0, 1.0, **tables)


def doyle():
    """Doyle's 1978 example: unstable, and with next to no margin under LQG."""
    model = {"a": [[1, 1], [0, 1]], "b": [[0], [1]], "c": [[1, 0]]}
    tables = {"uncertainty": {"gain": 0.02}, "simulation": {"b": [[0], [1.01]]}}
    return step_task("doyle", model, 0.005, 5.0, 20.0, **tables)


def two_axes():
    """Two sprung joints, coupled through their inertia."""

    def matrices(stiffness):
        inverse = np.linalg.inv([[1.0, 0.3], [0.3, 0.5]])
        rates = -inverse @ np.hstack([np.diag(stiffness), 0.05 * np.eye(2)])
        a, b = np.vstack([np.eye(2, 4, k=2), rates]), np.vstack([np.zeros((2, 2)), inverse])
        return {"a": a.tolist(), "b": b.tolist(), "c": np.eye(2, 4).tolist()}

    tables = {
        "task": {"kind": "track", "target_rad": [[0.3, 0.35], [-0.2, -0.1]], "duration_s": 2.0},
        "uncertainty": {"extremes": [matrices([16, 12]), matrices([24, 8])], "delay_ticks": 1},
        "simulation": {**matrices([18, 11]), "delay_ticks": 1, "angle_noise_rad": 1e-4},
    }
    return step_task("two axes", matrices([20, 10]), 0.002, 2.0, [30.0, 15.0], **tables)


def servo():
    """An integrating motor, with no uncertainty."""
    return step_task(
        "servo", {"a": [[0, 1], [0, -2]], "b": [[0], [5]], "c": [[1, 0]]}, 0.002, 2.0, 1.0
    )


def certificate(form, parameters):
    return certify(form.controller(parameters), form.design).certificate


def at_home(form):
    """The base controller with no reference, which only holds the rig where it began."""
    law = form.controller(form.initial)
    law.weights[:, law.wiring.observer.states :] = 0.0
    return law
