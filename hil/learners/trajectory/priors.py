"""What S and d may be before any episode has run. See `mismatch` for what they are."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from hil.controllers.basis import comb
from hil.design.design import Design
from hil.lti.convolution import Convolution
from hil.lti.frequency import gain
from hil_safety.arrays import Array, Complex, column

PRINCIPAL_SHAPES = 24
MOST_COSINES = 200
UNFORESEEN_SHARE = 0.1  # of the command: how far the rig may be from any in the set
COUPLING = 0.3  # of a sensor's main motor: what any other may do to it, whatever the model says
DISTURBANCE_SHARE = 0.02  # of the torque limit
QUIETEST_SHARE = 1e-4  # of the angle limit: the least noise that is believed


class Prior(NamedTuple):
    """For one sensor's row of S and of d. Each shape is of one standard deviation."""

    mean: Complex  # (motors, frequencies)
    shapes: Complex  # (count, motors, frequencies)
    disturbances: Complex  # (count, frequencies)
    quietest_rad: float


def priors(design: Design, convolution: Convolution, terms: int) -> list[Prior]:
    """`terms` is how many Qr has, which bounds the frequencies that it can excite.

    What is unforeseen is taken to be a load: a filter of the command for S, and slow cosines for
    d. The nth shape is the same load for every sensor, so that a common draw is a possible rig.
    """
    base, ticks, limits = design.base, design.objective.ticks, design.limits
    loops = (base.around(rig)["innovation", "added"] for rig in design.rigs.samples[::2])
    sampled = np.array([loop.impulse_response(convolution.ticks) for loop in loops])
    shares = np.moveaxis(sampled / column(limits.angle_rad), 1, -1)
    mean, principal = (convolution.of(part) for part in _principal(shares))
    loop, on_circle = base.around(design.model), np.exp(1j * convolution.frequencies)
    felt, command = (
        np.moveaxis(loop[names].response(convolution.z), 0, -1)
        for names in (("innovation", "load"), ("command", "added"))
    )
    level = np.full(len(on_circle), UNFORESEEN_SHARE)
    if design.rigs.uncertainty.frequency_rad_per_s:
        whole = gain(np.einsum("smf,mnf->fsn", felt, command)) + 1e-300
        level += (design.envelope.at(convolution.frequencies) / 2 / whole).clip(0, 1)
    generic = comb(ticks * design.model.period_s, min(terms + 8, ticks // 2), design.model.period_s)
    # Each term covers a band of frequencies, and shares that band's variance with its neighbours.
    power = np.abs(generic.response(on_circle)) ** 2
    scales = np.sqrt((level**2 / power.sum(axis=1)) @ power / power.sum(axis=0))
    filters = (generic.response(convolution.z) * scales).T
    cosines = np.arange(min(ticks, 2 * terms + 40, MOST_COSINES))
    slow = DISTURBANCE_SHARE * np.sqrt(ticks / 10) / (1 + cosines / 10) ** 1.5
    loads = convolution.of(scipy.fft.idct(np.diag(slow), n=ticks, norm="ortho"))
    found = []
    for sensor, limit_rad in enumerate(limits.angle_rad):
        by_motor = felt[sensor] * column(limits.torque_nm)
        sizes = np.abs(by_motor).max(axis=1, keepdims=True)
        most = by_motor[sizes.argmax()]
        paths = np.where(sizes < COUPLING * sizes.max(), COUPLING * most, by_motor)
        others = np.einsum("tf,mf,mnf->tmnf", filters, paths / column(limits.torque_nm), command)
        shapes = np.concatenate([limit_rad * principal[:, sensor], *others])
        found.append(
            Prior(limit_rad * mean[sensor], shapes, loads * most, QUIETEST_SHARE * limit_rad)
        )
    return found


def _principal(responses: Array) -> tuple[Array, Array]:
    """The mean of these impulse responses, and the shapes along which they vary most."""
    mean = responses.mean(axis=0)
    spread = (responses - mean).reshape(len(responses), -1)
    mixes = np.linalg.eigh(spread @ spread.T)[1][:, -PRINCIPAL_SHAPES:]
    return mean, (mixes.T @ spread).reshape(-1, *mean.shape) / np.sqrt(len(responses))
