"""The Cortex-M image under QEMU, through its UART."""

import math
import re
from dataclasses import replace

import pytest

from hil_bridge.backend import RigInfo
from hil_bridge.link import connect
from hil_safety.faults import Fault, RigError
from tests.bridge.rigs import HASTY, INFO, Integrator, wait_for
from tests.firmware import builds
from tests.firmware.emulators import StandIn, qemu

pytestmark = pytest.mark.firmware

PATIENT = builds.SETTINGS._replace(watchdog_us=500_000)  # an emulator shares its machine


def hold_until_applied(link, torque, applied):
    while link.exchange([torque], -1).applied_counts != [applied]:
        pass


def test_the_image_as_flashed_drives_its_pwm_and_times_out(sources_for, tmp_path):
    image, log = builds.cortex_m_image(sources_for("cortex-m", PATIENT)), tmp_path / "log"
    # QEMU has no PWM unit, but logs what is written to it.
    with qemu(image, "-d", "unimp", "-D", log) as port, connect(port) as link:
        assert link.info == RigInfo(0.001, (math.tau / 4096,), (0.4,), (977,), (1250,), 500)
        link.arm(HASTY)
        hold_until_applied(link, -9999, -1250)
        wait_for(lambda: link.status().fault is Fault.WATCHDOG)
    writes = re.findall(r"PWM: .* write .*offset 0x0(\w\w), value 0x(\w{8})", log.read_text())
    enables = "".join(value[-1] for offset, value in writes if offset == "08")
    assert re.fullmatch("0+1{300,}0+", enables)
    assert {int(value, 16) for offset, value in writes if offset == "58"} == {2499 - 1250}


def test_the_hardware_watchdog_restarts_a_hung_image(sources_for):
    slow = PATIENT._replace(period_us=100_000)  # which makes that watchdog patient too
    image = builds.cortex_m_image(sources_for("cortex-m", slow), stand_in=True)
    axis = StandIn(Integrator(replace(INFO, rad_per_count=(1.0,), nm_per_count=(1.0,))), 1.0, 1.0)
    with axis.behind(image, hardware_watchdog=True) as port, connect(port) as link:
        boot = link.status().boot
        axis.stalled = True
        with pytest.raises(RigError) as caught:
            wait_for(lambda: link.status().boot != boot)
    assert caught.value.fault is Fault.REBOOT
