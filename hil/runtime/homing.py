"""Bringing the arm home under the guard's damper, until it has verifiably settled."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from hil.design.damper import longest_homing_ticks
from hil.design.design import Design
from hil.runtime.loop import Loop
from hil.tasks.fields import per_axis
from hil_safety.arrays import Array
from hil_safety.faults import Fault, RigError
from hil_safety.jit import bind, entry

SETTLED_SHARE = 3e-4  # of the angle limit: the default for limits.settled_rad
OFFSET_PER_SETTLED = 60  # friction may hold a still arm this many times as far from home
GROWTH = 2.0
LOOKS_PER_WINDOW = 4


class Homing(NamedTuple):
    window_ticks: int  # over which motion is measured
    peak_looks: int  # in a row, which are sure to see a peak of any oscillation
    fade_ticks: int
    timeout_ticks: int
    settled_rad: Array  # the r.m.s. motion, noise aside, of an arm that is still
    home_rad: Array

    @classmethod
    def of(cls, design: Design) -> "Homing":
        given, window = design.task.limits_table.settled_rad, design.response_ticks
        default = SETTLED_SHARE * np.array(design.limits.angle_rad)
        settled = np.array(per_axis(given, len(default))) if given else default
        poles = np.concatenate([design.damper.around(rig).poles for rig in design.rigs.corners])
        slowest, rates = np.abs(poles).max(), np.log(poles + 1e-300j)
        half_period = max([window, *np.pi / rates.imag[rates.imag > -rates.real]])
        longest = longest_homing_ticks(design.model.period_s)
        decay_ticks = min(10 / (1 - slowest), 2 * longest)
        count = design.rad_per_count
        _compiled_measure()  # before any rig is armed
        limits = design.limits
        # The fade's steepest slope is 1.9 times its mean, and the arm may overshoot that.
        spans = zip(limits.angle_rad, limits.speed_rad_per_s, strict=False)
        ramps = zip(limits.torque_nm, limits.torque_rate_nm_per_s, strict=False)
        fade_s = max((2.5 * size / rate for size, rate in (*spans, *ramps)), default=0.0)
        return cls(
            window,
            1 + round(LOOKS_PER_WINDOW * min(half_period, longest) / window),
            max(2 * window, round(min(fade_s / design.model.period_s, longest))),
            (30 + round(decay_ticks / window)) * window,
            settled + count / 2,
            OFFSET_PER_SETTLED * settled + count,
        )

    @property
    def most_ticks(self) -> int:
        return self.fade_ticks + self.timeout_ticks

    def settle(self, loop: Loop, fade: bool = False) -> bool:
        """True once settled, and False on a second Ctrl-C. Growth or the timeout raises."""
        sizes: deque[float] = deque(maxlen=self.peak_looks)
        least, measure = math.inf, _compiled_measure()
        scales = loop.rad_per_count, self.home_rad, self.settled_rad
        fade_ticks = self.fade_ticks if fade else 0
        for ticks, ends_window in self._looks(fade_ticks):
            if not loop.home(ticks, fade_ticks):
                return False
            sizes.append(measure(loop.last_angle_counts(ticks), *scales)[0])
            if sizes[-1] > max(1, GROWTH * least):
                raise RigError(Fault.GROWING_MOTION)
            if len(sizes) == sizes.maxlen:
                least = min(least, max(sizes))
            if (
                ends_window
                and max(measure(loop.last_angle_counts(self.window_ticks), *scales)) <= 1
            ):
                return True
        seconds = self.timeout_ticks * loop.backend.info.period_s
        raise RigError(Fault.NOT_SETTLED, f"waited {seconds:.3g} s")

    def _looks(self, fade_ticks: int) -> Iterator[tuple[int, bool]]:
        """The ticks between looks for growth, and whether each ends a window after the fade."""
        windows = repeat(self.window_ticks, self.timeout_ticks // self.window_ticks)
        for place, span in enumerate(chain([fade_ticks], windows)):
            looks = LOOKS_PER_WINDOW * span // self.window_ticks
            for look in range(looks):
                ticks = span * (look + 1) // looks - span * look // looks
                yield ticks, place > 0 and look == looks - 1


@functools.cache
def _compiled_measure() -> Callable[..., tuple[float, float]]:
    """It runs between two ticks, where NumPy's few calls, all cold, took most of a 5 kHz period."""
    each = np.zeros(1)
    return bind(_measure, later=(np.zeros((2, 2))[:, :1], each, each, each))


@entry
def _measure(
    counts: Array, rad_per_count: Array, home: Array, settled: Array
) -> tuple[float, float]:
    """The distance from home and the motion, each as a multiple of what is allowed."""
    ticks, size, motion = len(counts), 0.0, 0.0
    for sensor in range(len(rad_per_count)):
        mean = power = smooth = last = 0.0
        for tick in range(ticks):
            mean += counts[tick, sensor]
        mean *= rad_per_count[sensor] / ticks
        for tick in range(ticks):
            away = counts[tick, sensor] * rad_per_count[sensor] - mean
            power += away * away
            # Noise is unrelated from tick to tick, so it drops out of this product; motion stays.
            smooth += away * last
            last = away
        power, smooth = power / ticks, smooth / (ticks - 1)
        luck = 2 * (power - smooth) / math.sqrt(ticks)
        size = max(size, math.sqrt(mean * mean + max(smooth, 0.0)) / home[sensor])
        motion = max(motion, smooth / (settled[sensor] * settled[sensor] + luck))
        motion = max(motion, power / (home[sensor] * home[sensor]))
    return size, motion
