import dataclasses
import time

import control
import numpy as np
import pytest
from hypothesis import find, given, settings

import hil
from examples.test_own_controller import Pd
from hil import testing
from hil_bridge.backend import RigInfo, Sample
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import serving
from tests.support.motor import MOTOR, lockstep_rig


def gain(value):
    return control.ss([], [], [], [[value]])


@given(testing.rigs("lab"))
def test_a_drawn_arm_is_within_the_uncertainty(rig):
    changes = rig.variation.changes
    assert 425 <= round(changes["spring_nm_per_rad"], 6) <= 575
    assert 0 <= changes["tip_mass_kg"] <= 0.04
    static = rig.response(np.ones(1))[0, 0, 0].real
    assert static == pytest.approx(1 / changes["spring_nm_per_rad"], 1e-5)
    assert rig.states - 8 == rig.variation.delay_ticks <= 3


def test_a_drawn_rig_shrinks_to_the_one_difference_that_matters():
    rig = find(testing.rigs(MOTOR), lambda rig: rig.variation.gain < 0.9001)
    assert repr(rig) == "<rig: gain -10%>"


@settings(max_examples=30)
@given(testing.plants(stable=False), testing.plants(stable=True, sensors=2, motors=1))
def test_drawn_plants_are_as_asked_and_can_be_controlled(unstable, stable):
    assert stable.radius < 1 < unstable.radius
    assert stable.d.shape == (2, 1)
    for pole in unstable.poles:
        shifted = unstable.a - pole * np.eye(unstable.states)
        for pencil in (np.hstack([shifted, unstable.b]), np.vstack([shifted, unstable.c])):
            assert np.linalg.svd(pencil, compute_uv=False)[-1] > 1e-5


def test_the_assertion_shrinks_to_the_gain_margin():
    task = hil.load_task(MOTOR, uncertainty={"gain": 0.5, "delay_ticks": 0})
    loop = control.c2d(control.tf([20], [1, 6, 0]), 0.005) * control.tf([1], [1, 0], 0.005)
    edge = control.stability_margins(loop, method="frd")[0]
    testing.assert_robustly_stable(gain(edge / 1.51), task)
    with pytest.raises(AssertionError, match=r"unstable on gain \+25%: a pole of radius 1"):
        testing.assert_robustly_stable(gain(edge / 1.25), task)
    with pytest.raises(AssertionError, match="unstable on the model"):
        testing.assert_stable(gain(edge * 1.01), task)


def test_the_assertion_counts_what_is_unmodelled():
    doubt = {"frequency_rad_per_s": [1.0], "additive": [1.0], "inverse": [0.0]}
    with pytest.raises(AssertionError, match="unmodelled"):
        testing.assert_robustly_stable(gain(2.0), hil.load_task(MOTOR, uncertainty=doubt))


class Forgetless(Pd):
    last_rad = np.zeros(1)

    def reset(self):
        pass


class Wide(Pd):
    def step(self, *given):
        return np.tile(super().step(*given), 2)


class Silent(Pd):
    def step(self, *given):
        super().step(*given)


class Slow(Pd):
    def step(self, *given):
        time.sleep(0.0026)
        return super().step(*given)


class Misdescribed(Pd):
    def plant(self):
        return gain(self.kp)


class NoReset:
    step = Pd.step


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Forgetless, "after reset"),
        (Wide, "must give 1 torques"),
        (Silent, "finite torques: None"),
        (Slow, "over half the period"),
        (Misdescribed, "departs from its plant"),
        (NoReset, "needs `reset`"),
    ],
)
def test_a_broken_controller_fails_its_check(broken, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_controller(broken, MOTOR)


class Sound:
    """A backend that keeps the contract, for a rig that never moves."""

    info = RigInfo(0.005, (1e-3,), (1e-3,), (2000,), (1000,), 4, lockstep=True)
    limit, applied = None, 0

    def arm(self, limits):
        self.limit, self.applied = round(limits.torque_nm[0] / 1e-3), 0
        return self.sample()

    def exchange(self, torque_counts, episode_tick):
        if self.limit is None:
            raise RigError(Fault.REFUSED)
        self.applied = max(-self.limit, min(self.limit, torque_counts[0]))
        return self.sample()

    def sample(self):
        return Sample([0], [self.applied], False)

    def disarm(self):
        self.limit = None

    def close(self):
        pass


class Unclamped(Sound):
    def arm(self, limits):
        return super().arm(dataclasses.replace(limits, torque_nm=(1.0,)))


class Lagging(Sound):
    def exchange(self, *given):
        before = self.sample()
        super().exchange(*given)
        return before


class Radians(Sound):
    def sample(self):
        return Sample([0.25], [self.applied], False)


class AlwaysArmed(Sound):
    def disarm(self):
        pass


class KeepsItsTorque(Sound):
    def arm(self, limits):
        self.limit = 1
        return self.sample()


class NoWatchdogDeclared(Sound):
    info = dataclasses.replace(Sound.info, watchdog_ticks=0)


class Unpaced(Sound):
    info = dataclasses.replace(Sound.info, lockstep=False, period_s=1.0)


class NoWatchdog(Sound):
    info = dataclasses.replace(Sound.info, lockstep=False)

    def exchange(self, *given):
        time.sleep(self.info.period_s)
        return super().exchange(*given)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Unclamped, "must clamp"),
        (Lagging, "must be this command"),
        (Radians, "whole count"),
        (AlwaysArmed, "while the rig is disarmed"),
        (KeepsItsTorque, "start at zero torque"),
        (NoWatchdogDeclared, "whole counts"),
        (Unpaced, "wait for the rig's next tick"),
        (NoWatchdog, "Fault.WATCHDOG"),
    ],
)
def test_a_broken_backend_fails_its_check(broken, message):
    task = {"period_s": broken.info.period_s, "limits": {"torque_nm": 1.0, "angle_rad": 1.0}}
    with pytest.raises(AssertionError, match=message):
        testing.check_backend(broken(), task)


def test_sound_backends_pass():
    testing.check_backend(Sound(), MOTOR)
    testing.check_backend("sim", "lab")
    with lockstep_rig(MOTOR) as address:
        testing.check_backend(address, MOTOR)
    patient = hil.load_task(MOTOR, limits={"watchdog_s": 0.4})
    with serving(patient.simulated_rig(0), "tcp://127.0.0.1:0") as address:
        testing.check_backend(address, patient)
