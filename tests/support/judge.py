"""Costs worked out apart from the product's kernels, with SciPy and plain loops."""

import numpy as np
import scipy.optimize
import scipy.signal

from hil.controllers.basis import PAPER_POLES_RAD_PER_S, Basis
from hil.tasks.models import changed


def true_rig(task):
    """From the torque at the hub to the tip's angle, by LAPACK rather than the simulator's way."""
    return changed(task.model, task.simulation.model_extra).plant(task.period_s)


def arrivals(task, count=400):
    speeds = np.interp((np.arange(count) + 0.5) / count, [0, 1], task.maneuver.ball_speed_m_per_s)
    return np.rint(task.maneuver.ball_distance_m / speeds / task.period_s).astype(int)


def disturbance_nm(task, ticks):
    truth = task.simulation
    phases = truth.disturbance_rad_per_s * task.period_s * np.arange(ticks)
    return truth.disturbance_nm[0] * np.sin(phases)


def targets(task):
    """Gauss's points, which average a quadratic over the range exactly."""
    return np.interp((1 + np.array([-1, 1]) / 3**0.5) / 2, [0, 1], task.maneuver.target_rad[0])


def simulate(task, matrices, target_rad, ticks):
    """The angle and the command of an exported controller, with no noise, counts or clamp."""
    rig, (a, b, c, d) = true_rig(task), (np.array(matrices[key]) for key in "abcd")
    state, memory = np.zeros(rig.states), np.zeros(len(a))
    commands, angles = [0.0] * (1 + task.simulation.delay_ticks), []
    for tick, push in enumerate(disturbance_nm(task, ticks)):
        given = np.array([target_rad, rig.c[0] @ state])
        angles.append(given[1])
        commands.append(c[0] @ memory + d[0] @ given)
        memory = a @ memory + b @ given
        state = rig.a @ state + rig.b[:, 0] * (commands[tick] + push)
    return np.array(angles), np.array(commands[-ticks:])


def mean_cost(task, target_rad, angle, torque):
    """Eq. 10 over the arrival ticks."""
    at, w = arrivals(task), task.cost
    speed = scipy.signal.savgol_filter(angle, 21, 3, deriv=1, delta=task.period_s)
    saturation = np.maximum.accumulate((torque / w.saturation_nm[0]) ** 2)[at - 1] - 1
    crash = np.maximum.accumulate((angle / w.crash_rad[0]) ** 2)[at] - 1
    return np.mean(
        w.effort[0] * task.period_s * np.cumsum(torque**2)[at - 1]
        + w.miss[0] * (angle[at] - target_rad) ** 2
        + w.speed[0] * speed[at] ** 2
        + w.saturation * saturation.clip(0)
        + w.crash * crash.clip(0)
    )


def expected_cost(task, matrices):
    ticks = arrivals(task).max() + 30
    return np.mean([mean_cost(task, r, *simulate(task, matrices, r, ticks)) for r in targets(task)])


def matrices_of(controller):
    return {key: getattr(controller.plant(), key) for key in "abcd"}


def paper_class_optimum(task):
    """The least cost on the paper's poles, knowing the true rig, with a norm of 2 saturation_nm."""
    ticks, w, at = arrivals(task).max() + 30, task.cost, arrivals(task)

    def filtered(response, signal):
        return scipy.signal.fftconvolve(response, signal[:, None], axes=0)[:ticks]

    rig = true_rig(task)
    pushed = filtered(rig.impulse_response(ticks)[:, 0], disturbance_nm(task, ticks))[:, 0]
    moved = rig.delayed(1 + task.simulation.delay_ticks).impulse_response(ticks)[:, 0, 0]
    terms = Basis.of(PAPER_POLES_RAD_PER_S, task.period_s).plant.impulse_response(ticks)[:, :, 0]
    effort = np.sqrt(w.effort[0] * task.period_s * (np.arange(ticks)[:, None] < at).mean(axis=1))
    miss, speed = np.sqrt(np.r_[w.miss, w.speed] / len(at))
    cases, blocks = [], []
    for target in targets(task):
        torque = np.pad(filtered(terms, target - pushed), ((0, 0), (0, 1)))  # the last is constant
        angle = filtered(torque, moved)
        angle[:, -1] = pushed
        rate = scipy.signal.savgol_filter(angle, 21, 3, deriv=1, delta=task.period_s, axis=0)
        error = angle[at] - target * np.eye(angle.shape[1])[-1]
        blocks += [effort[:, None] * torque, miss * error, speed * rate[at]]
        cases.append((target, angle, torque))
    rows, bound = np.vstack(blocks) / 2**0.5, 2 * w.saturation_nm[0]
    curvature = rows[:, :-1].T @ rows[:, :-1] + 1e-4 * np.eye(terms.shape[1]) / bound**2
    whiten = np.linalg.inv(np.linalg.cholesky(curvature)).T
    lift = np.block([[whiten, np.zeros((len(whiten), 1))], [np.zeros(len(whiten)), 1.0]])
    sizes = [np.vstack([y / w.crash_rad[0], u / w.saturation_nm[0]])[::8] for _, y, u in cases]
    rows, sizes = rows @ lift, np.vstack([*sizes, *(-size for size in sizes)]) @ lift
    room = {"fun": lambda z: 1 - sizes @ np.r_[z, 1], "jac": lambda z: -sizes[:, :-1]}
    norm = {"fun": lambda z: 1 - np.sum((whiten @ z / bound) ** 2)}
    found = scipy.optimize.minimize(
        lambda z: (np.sum((rows @ np.r_[z, 1]) ** 2), 2 * rows[:, :-1].T @ (rows @ np.r_[z, 1])),
        np.zeros(len(whiten)),
        jac=True,
        method="SLSQP",
        constraints=[{"type": "ineq", **constraint} for constraint in (room, norm)],
        options={"maxiter": 500, "ftol": 1e-9},
    )
    weights = lift @ np.r_[found.x, 1]
    return np.mean([mean_cost(task, r, y @ weights, u @ weights) for r, y, u in cases])
