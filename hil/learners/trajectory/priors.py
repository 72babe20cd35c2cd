"""What S and d may be before any episode has run. See `mismatch` for what they are."""

from typing import NamedTuple

import numpy as np

from hil.controllers.basis import comb
from hil.design.design import Design
from hil.lti.convolution import Convolution
from hil.lti.system import Complex
from hil_safety.lanes import Array

PRINCIPAL_SHAPES = 24
MOST_COSINES = 200
UNFORESEEN_SHARE = 0.1  # of the rig's response: how far S may be from any rig in the set
DISTURBANCE_SHARE = 0.02  # of the torque limit
QUIETEST_SHARE = 1e-4  # of the angle limit: the least noise that is believed


class Prior(NamedTuple):
    """For one sensor's row of S and of d."""

    mean: Complex  # (motors, frequencies)
    shapes: Complex  # (count, motors, frequencies), each of one standard deviation
    disturbance_rad: Array  # the standard deviation of each of d's slowest cosines
    quietest_rad: float


def priors(design: Design, convolution: Convolution, terms: int) -> list[Prior]:
    """`terms` is how many Qr has, which bounds the frequencies that it can excite."""
    base, ticks, (sensors, motors) = design.base, convolution.ticks, design.task.shape
    loops = (
        base.around(rig).part(slice(-sensors, None), slice(motors))
        for rig in design.rigs.samples[::2]
    )
    sampled = np.array([loop.impulse_response(ticks) for loop in loops])
    # An error in the model reaches the innovation much as a torque disturbance does.
    on_circle = np.exp(1j * convolution.frequencies)
    pushed = np.abs(base.around(design.model).response(on_circle)[:, -sensors:, motors:-sensors])
    level = UNFORESEEN_SHARE * np.maximum(pushed, 0.3 * pushed.max(axis=2, keepdims=True))
    if design.rigs.uncertainty.frequency_rad_per_s:
        level += (design.envelope.at(convolution.frequencies) / 2).clip(0, pushed.max())[
            :, None, None
        ]
    generic = comb(ticks * design.model.period_s, min(terms + 8, ticks // 2), design.model.period_s)
    filters, power = generic.response(convolution.z).T, np.abs(generic.response(on_circle)) ** 2
    # Each term covers a band of frequencies, and shares that band's variance with its neighbours.
    variance = level**2 / power.sum(axis=1)[:, None, None]
    scales = np.sqrt(np.tensordot(power / power.sum(axis=0), variance, (0, 0)))
    cosines = np.arange(min(ticks, 2 * terms + 40, MOST_COSINES))
    slow = DISTURBANCE_SHARE * np.sqrt(ticks / 10) / (1 + cosines / 10) ** 1.5
    found = []
    for sensor, limit_rad in enumerate(design.limits.angle_rad):
        mean, principal = _principal(sampled[:, :, sensor].swapaxes(1, 2))
        others = np.einsum("tm,mn,tf->tmnf", scales[:, sensor], np.eye(motors), filters)
        shapes = np.concatenate([convolution.of(principal), others.reshape(-1, *others.shape[2:])])
        felt_rad = pushed[:, sensor] @ design.limits.torque_nm
        disturbance = slow * np.interp(np.pi * cosines / ticks, convolution.frequencies, felt_rad)
        found.append(Prior(convolution.of(mean), shapes, disturbance, QUIETEST_SHARE * limit_rad))
    return found


def _principal(responses: Array) -> tuple[Array, Array]:
    """The mean of these impulse responses, and the shapes along which they vary most."""
    mean = responses.mean(axis=0)
    spread = (responses - mean).reshape(len(responses), -1)
    mixes = np.linalg.eigh(spread @ spread.T)[1][:, -PRINCIPAL_SHAPES:]
    return mean, (mixes.T @ spread).reshape(-1, *mean.shape) / np.sqrt(len(responses))
