"""A rig's step response, from any probing: with the arm ringing, drifting or under a damper."""

from typing import NamedTuple

import numpy as np

from hil.lti.system import StateSpace
from hil_safety.arrays import Array

BLOCKS = 12  # in a step response; a block is the mean of several ticks
LAGS = 8  # blocks of the past that predict the next
_FOLDS = 6
_RIDGE = 1e-4  # of each signal's size; without noise, spare lags would make unstable pairs


class StepResponse(NamedTuple):
    """Each has shape (BLOCKS, sensors, motors)."""

    rad_per_nm: Array
    error_rad_per_nm: Array  # one standard error


def blocked(rows: Array, block_ticks: int) -> Array:
    whole = len(rows) // block_ticks
    means: Array = rows[: whole * block_ticks].reshape(whole, block_ticks, *rows.shape[1:]).mean(1)
    return means


def answer(rig: StateSpace, torque_nm: Array) -> Array:
    """The angles, from rest, if each motor alone gets these commands: [tick, sensor, motor]."""
    ticks = len(torque_nm)
    impulse = np.fft.rfft(rig.impulse_response(ticks), 2 * ticks, axis=0)
    pushed = np.fft.rfft(np.r_[0.0, torque_nm[:-1]], 2 * ticks)  # the loop's own tick of delay
    return np.fft.irfft(impulse * pushed[:, None, None], axis=0)[:ticks]


def expected(rig: StateSpace, block_ticks: int) -> Array:
    return blocked(answer(rig, np.ones(BLOCKS * block_ticks)), block_ticks)


def measured(angle_rad: Array, torque_nm: Array, block_ticks: int) -> StepResponse:
    """Predict each block from those before it (ARX), so that free motion needs no model."""
    angle, torque = (blocked(rows, block_ticks) for rows in (angle_rad, torque_nm))
    angle -= angle[0]  # a count that never moves becomes an exact zero
    angle_size, torque_size = (np.where(a.any(0), abs(a).max(0), 1.0) for a in (angle, torque))
    angle, torque = angle / angle_size, torque / torque_size
    rows = range(LAGS, len(angle))
    past = np.array([[*_past(angle, torque, row), 1.0] for row in rows])
    steps = []
    for fold in range(_FOLDS):  # a jackknife, whose spread covers friction as well as noise
        kept = np.arange(len(past)) % _FOLDS != fold
        normal = past[kept].T @ past[kept] + kept.sum() * _RIDGE**2 * np.eye(past.shape[1])
        weights = np.linalg.solve(normal, past[kept].T @ angle[LAGS:][kept])
        steps.append(_steps(weights[:-1], torque.shape[1]) * angle_size[:, None] / torque_size)
    return StepResponse(np.mean(steps, axis=0), np.std(steps, axis=0) * (_FOLDS - 1) ** 0.5)


def _past(angle: Array, torque: Array, row: int) -> Array:
    both = angle[row - LAGS : row], torque[row - LAGS : row + 1]
    return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in both])


def _steps(weights: Array, motors: int) -> Array:
    angle = np.zeros((LAGS + BLOCKS, weights.shape[1], motors))
    torque = np.zeros((LAGS + BLOCKS, motors, motors))
    torque[LAGS:] = np.eye(motors)
    for row in range(LAGS, LAGS + BLOCKS):
        angle[row] = weights.T @ _past(angle, torque, row)
    return angle[LAGS:]
