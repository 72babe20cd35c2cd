import numpy as np
import pytest

import hil
from hil.commissioning.probe import Probe
from hil_bridge.link import connect
from hil_safety.faults import Fault
from tests.bridge.rigs import serving
from tests.commissioning.miswired import Miswired


def test_the_torque_is_capped_and_nan_trips():
    task = hil.load_task("lab")
    probe = Probe(Miswired(task), task.limits)
    with probe.armed(20):
        probe.listen(5)
        probe.play(np.full((5, 1), 1e9))
        with pytest.raises(hil.RigError) as caught:
            probe.play(np.full((5, 1), np.nan))
    assert caught.value.fault is Fault.NOT_FINITE
    assert probe.recorded()[0].applied_nm.max() == pytest.approx(200, abs=0.1)


def test_the_trip_cuts_the_torque_within_the_tick_and_latches_nothing():
    task = hil.load_task("lab")
    at_resonance = 30 * np.sin(20.7e-3 * np.arange(3000))[:, None]
    with serving(task.simulated_rig(), "tcp://127.0.0.1:0", lockstep=True) as address:  # noqa: SIM117
        with connect(address) as link:
            probe = Probe(link, task.limits)
            with probe.armed(3010):
                probe.listen(10)
                assert len(probe.play(at_resonance)) < 1000
            assert probe.tripped
            assert link.status().fault is Fault.NONE
    ticks, added_nm = probe.recorded()
    first = np.argmax(np.abs(ticks.angle_rad) > 0.301)
    assert ticks.applied_nm[first - 5].any()
    assert not ticks.applied_nm[first:].any()
    assert not added_nm[first:].any()
