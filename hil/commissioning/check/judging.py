"""Judging a measured step response against those of the rigs that the task allows."""

from typing import NamedTuple

import numpy as np

from hil.commissioning.check import causes
from hil.commissioning.check.causes import named
from hil.commissioning.check.step_response import StepResponse
from hil.design.design import Design
from hil_safety.arrays import Array
from hil_safety.faults import RigError

GAIN_TOLERANCE = 1.45  # beyond [uncertainty]; with it, a factor of two is still an error
MISFIT_TOLERANCE = 0.5  # of the response's size
SAME_SHAPE = 0.3  # a misfit under which only the scale can be wrong
GROSS_GAIN = 4.0  # a scale error whatever the shape
CLEAR = 4.0  # standard errors


class Finding(NamedTuple):
    """How one sensor answered, beside the rig that it is most like."""

    gain: float
    misfit: float
    problem: RigError | None
    is_clear: bool = True  # false if the answer was lost in noise


def judge(
    response: StepResponse, rigs: Array, level_nm: Array, design: Design, slack: float
) -> list[Finding]:
    """`rigs` stacks their expected responses, and `slack` is the share that no model explains."""
    limit_rad = np.array(design.limits.angle_rad)[:, None]
    seen, error, allowed = (part * level_nm / limit_rad for part in (*response, rigs))
    noise = np.linalg.norm(error, axis=0) + design.rad_per_count[:, None] / limit_rad
    strength = np.linalg.norm(allowed[0], axis=0)
    # On coupled axes, a sensor's fault scales a row of the response and a motor's a column.
    by_sensor, by_motor = (_left_by_gains(seen, allowed[0], axes) for axes in ((0, 2), (0, 1)))

    def finding(sensor: int, motor: int, part: tuple[slice, slice]) -> Finding:
        encoder, drive = named("encoder", sensor, len(noise)), named("motor", motor, len(level_nm))
        culprit = f"{encoder} or {drive}"
        if min(by_sensor, by_motor) < 0.5 * max(by_sensor, by_motor):
            culprit = encoder if by_sensor < by_motor else drive
        names = _Names(encoder, drive, culprit, float(level_nm[motor]))
        size = float(np.linalg.norm(noise[part]))
        return _judge(seen[:, *part].ravel(), allowed[:, :, *part], size, slack, names)

    every = slice(None)
    rows = [finding(s, m, (slice(s, s + 1), every)) for s, m in enumerate(strength.argmax(1))]
    if by_motor < 0.5 * by_sensor and any(row.problem for row in rows):
        for motor, sensor in enumerate(strength.argmax(0)):
            if (column := finding(sensor, motor, (every, slice(motor, motor + 1)))).problem:
                return [column if row.problem else row for row in rows]
    return rows


def all_dead(sensors: int, level_nm: Array) -> RigError:
    encoder = "the encoder" if sensors == 1 else "each encoder"
    motor = "the motor" if len(level_nm) == 1 else "each motor"
    return causes.dead(encoder, motor, f"{encoder} or {motor}", level_nm.max())


def judge_alone(response: StepResponse, level_nm: Array, count_rad: Array) -> list[RigError]:
    """With no model: whether each part lives, and each angle follows its own motor's torque."""
    seen, error = (part * level_nm for part in response)
    moves = (
        np.linalg.norm(seen, axis=0) > CLEAR * np.linalg.norm(error, axis=0) + count_rad[:, None]
    )
    sensors, motors = moves.shape
    if not moves.any():
        return [causes.unclear("the encoder" if sensors == 1 else "each encoder")]
    problems = [
        causes.dead(name := named("encoder", int(axis), sensors), "a motor", name, level_nm.max())
        for axis in np.flatnonzero(~moves.any(axis=1))
    ]
    problems += [
        causes.dead("each encoder", name := named("motor", int(axis), motors), name, level_nm[axis])
        for axis in np.flatnonzero(~moves.any(axis=0))
    ]
    if sensors == motors:
        against = moves.diagonal() & (seen.sum(axis=0).diagonal() < 0)
        problems += [
            causes.reversed_sign(f"{named('encoder', int(axis), sensors)} or its motor", False)
            for axis in np.flatnonzero(against)
        ]
    return problems


class _Names(NamedTuple):
    sensor: str
    motor: str
    culprit: str
    torque_nm: float


def _left_by_gains(seen: Array, model: Array, axes: tuple[int, int]) -> float:
    power = (model * model).sum(axes, keepdims=True) + 1e-300
    left = seen - model * (seen * model).sum(axes, keepdims=True) / power
    return float(np.linalg.norm(left) + 0.01 * np.linalg.norm(seen))


def _judge(seen: Array, rigs: Array, noise: float, slack: float, names: _Names) -> Finding:
    rigs = rigs.reshape(len(rigs), -1)
    size, sizes = float(np.linalg.norm(seen)), np.linalg.norm(rigs, axis=1) + 1e-300
    if size < CLEAR * noise:
        if sizes.min() < 2 * CLEAR * noise:
            return Finding(np.nan, np.nan, None, is_clear=False)
        return Finding(
            0.0, 0.0, causes.dead(names.sensor, names.motor, names.culprit, names.torque_nm)
        )
    likeness = rigs @ seen / sizes / size
    gains, misfits = np.sign(likeness) * size / sizes, np.sqrt(np.maximum(1 - likeness**2, 0))
    leeway = slack + 2 * noise / size
    scaled = np.abs(np.log(np.abs(gains) + 1e-300)) / np.log(GAIN_TOLERANCE * (1 + leeway))
    distance = np.hypot(scaled, misfits / (MISFIT_TOLERANCE + leeway))
    nearest = int(np.where(gains > 0, distance, np.inf).argmin())
    if gains[nearest] > 0 and distance[nearest] <= 1:
        return Finding(float(gains[0]), float(misfits[nearest]), None)
    best = int(misfits.argmin())
    gain, misfit, alike = (
        float(gains[best]),
        float(misfits[best]),
        gains[misfits < misfits[best] + 0.1],
    )
    if (gains < 0).all() and misfit < 0.8:
        problem = causes.reversed_sign(names.culprit)
    elif gain > 0 and (misfit < SAME_SHAPE or not 1 / GROSS_GAIN < gain < GROSS_GAIN):
        problem = causes.scale_error(names.culprit, alike.min(), gain, alike.max())
    else:
        problem = causes.not_the_model(names.sensor, misfit)
    return Finding(float(gains[0]), misfit, problem)
