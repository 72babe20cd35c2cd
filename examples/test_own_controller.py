"""Tests for a controller of your own, with no rig.

pytest examples/test_own_controller.py
"""

from pathlib import Path

import control
import numpy as np
import pytest
from hypothesis import given, settings

import hil
from hil import testing

TASK = hil.load_task(Path(__file__).with_name("motor.toml"))


class Pd:
    """A plain object. Its derivative is of the angle, so a new target does not kick the motor."""

    def __init__(self, kp=3.0, kd=0.2):
        self.kp, self.kd_per_tick = kp, kd / TASK.period_s

    def reset(self):
        self.last_rad = np.zeros(1)

    def step(self, reference_rad, angle_rad, applied_nm):
        change_rad, self.last_rad = angle_rad - self.last_rad, angle_rad
        return self.kp * (reference_rad - angle_rad) - self.kd_per_tick * change_rad

    def plant(self):
        """What `step` computes, from [reference, angle]. A rig needs this."""
        kp, kd = self.kp, self.kd_per_tick
        return control.ss([[0]], [[0, 1]], [[kd]], [[kp, -kp - kd]], TASK.period_s)


def test_it_keeps_the_contract():
    testing.check_controller(Pd(), TASK)


def test_it_is_stable_on_every_rig():
    testing.assert_robustly_stable(Pd(), TASK)


@settings(deadline=None, max_examples=30, derandomize=True)
@given(testing.rigs(TASK))
def test_twice_the_gain_is_stable_too(rig):
    testing.assert_stable(Pd(kp=6.0, kd=0.4), rig)


def test_with_no_derivative_a_high_gain_cannot_stand_a_delay():
    testing.assert_stable(Pd(kp=25.0, kd=0.0), TASK)
    with pytest.raises(AssertionError, match="unstable on delay_ticks 1"):
        testing.assert_robustly_stable(Pd(kp=25.0, kd=0.0), TASK)
