"""Bringing the arm home under the guard's damper, until it has verifiably settled."""

from typing import NamedTuple

import numpy as np

from hil.controllers.base import LONGEST_HOMING_S
from hil.controllers.design import Design
from hil.runtime.loop import Loop
from hil.tasks.fields import per_axis
from hil_safety.faults import Fault, RigError
from hil_safety.lanes import Array

SETTLED_SHARE = 3e-4  # of the angle limit: the default for limits.settled_rad
OFFSET_PER_SETTLED = 60  # friction may hold a still arm this many times as far from home
GROWTH = 2.0


class Homing(NamedTuple):
    window_ticks: int  # over which motion is measured
    fade_ticks: int
    timeout_ticks: int
    settled_rad: Array  # the r.m.s. motion, noise aside, of an arm that is still
    home_rad: Array

    @classmethod
    def of(cls, design: Design) -> "Homing":
        given, window = design.task.limits_table.settled_rad, design.swing_ticks
        default = SETTLED_SHARE * np.array(design.limits.angle_rad)
        settled = np.array(per_axis(given, len(default))) if given else default
        slowest = max(design.base.around(rig).radius for rig in design.rigs.corners)
        decay_ticks = min(10 / (1 - slowest), 2 * LONGEST_HOMING_S / design.model.period_s)
        count = design.rad_per_count
        limits = design.limits
        # The fade's steepest slope is 1.9 times its mean, and the arm may overshoot that.
        spans = zip(limits.angle_rad, limits.speed_rad_per_s, strict=False)
        ramps = zip(limits.torque_nm, limits.torque_rate_nm_per_s, strict=False)
        fade_s = max((2.5 * size / rate for size, rate in (*spans, *ramps)), default=0.0)
        return cls(
            window,
            max(2 * window, round(min(fade_s, LONGEST_HOMING_S) / design.model.period_s)),
            (30 + round(decay_ticks / window)) * window,
            settled + count / 2,
            OFFSET_PER_SETTLED * settled + count,
        )

    @property
    def most_ticks(self) -> int:
        return self.fade_ticks + self.timeout_ticks

    def settle(self, loop: Loop, fade: bool = False) -> bool:
        """True once settled, and False on a second Ctrl-C. Growth or the timeout raises."""
        if fade and not loop.home(self.fade_ticks, self.fade_ticks):
            return False
        least = last = np.inf
        for _ in range(self.timeout_ticks // self.window_ticks):
            if not loop.home(self.window_ticks):
                return False
            size, motion = self._measure(loop.last_angles_rad(self.window_ticks))
            if size <= 1 and motion <= 1:
                return True
            if size > max(1, GROWTH * least):
                raise RigError(Fault.GROWING_MOTION)
            # One window may catch only the quiet part of a swing; two in a row cannot.
            least, last = min(least, max(last, size)), size
        seconds = self.timeout_ticks * loop.backend.info.period_s
        raise RigError(Fault.NOT_SETTLED, f"waited {seconds:.3g} s")

    def _measure(self, angles_rad: Array) -> tuple[float, float]:
        """The distance from home and the motion, each as a multiple of what is allowed."""
        size = motion = 0.0
        for angle, home, settled in zip(angles_rad.T, self.home_rad, self.settled_rad, strict=True):
            mean = float(angle.sum()) / len(angle)
            swing = angle - mean
            power = float(swing @ swing) / len(angle)
            # Noise is unrelated from tick to tick, so it drops out of this product; motion stays.
            smooth = float(swing[1:] @ swing[:-1]) / (len(angle) - 1)
            luck = 2 * (power - smooth) / len(angle) ** 0.5
            size = max(size, (mean * mean + max(smooth, 0.0)) ** 0.5 / home)
            motion = max(motion, smooth / (settled * settled + luck), power / (home * home))
        return size, motion
