"""The classic figures of a step response, from measured angles with their noise and rounding."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage

from hil.runtime.episode import Episode
from hil.tasks import Task

BAND = 0.02  # of the target
SMOOTHING = 0.02  # of the episode: noise is averaged over this long
LAST_PART = 0.1  # of the episode, in which ringing is measured


class Transient(NamedTuple):
    """Each is the worst over the regulated outputs."""

    settling_time_s: float | None  # into the band for good; None if it ends outside
    overshoot: float  # as a share of the target
    ringing_rad: float  # the r.m.s. motion at the end, noise aside
    settling_band: float  # as a share of the target: BAND, unless the sensor cannot show that

    @classmethod
    def of(cls, episode: Episode, task: Task, rad_per_count: tuple[float, ...]) -> "Transient":
        target = np.array(episode.ball.target_rad)
        error = episode.run.angle_rad @ task.regulated.T - target
        size = np.where(target, np.abs(target), np.abs(target).max() or 0.1 * task.regulated_rad)
        last, window = (
            error[-max(8, round(LAST_PART * len(error))) :],
            1 + int(SMOOTHING * len(error)),
        )
        # A second difference of white noise has six times its variance, and little of any motion's.
        noise = np.mean(np.diff(last, 2, axis=0) ** 2, axis=0) / 6
        is_noisy = np.sqrt(noise) > BAND * size / 10
        error = np.where(is_noisy, scipy.ndimage.uniform_filter1d(error, window, axis=0), error)
        unclear = 4 * np.sqrt(noise / np.where(is_noisy, window, 1))
        band = np.maximum(BAND * size, unclear + np.abs(task.regulated) @ rad_per_count)
        settled = int(np.flatnonzero(np.r_[True, (np.abs(error) > band).any(axis=1)])[-1])
        return cls(
            settled * task.period_s if settled < len(error) else None,
            0.0 + float(np.max((np.sign(target) * error - unclear * is_noisy) / size, initial=0.0)),
            float(np.sqrt(np.max(last.var(axis=0) - noise, initial=0.0))),
            float(np.max(band / size)),
        )
