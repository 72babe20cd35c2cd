"""The soak's judge must be able to fail."""

import pytest

from hil_bridge.backend import RigInfo
from hil_safety.limits import Limits
from tools.soaking.judge import Hang, Row, judge, judge_hangs

INFO = RigInfo(0.001, (0.001,), (1.0,), (1000,), (100,), watchdog_ticks=3)
LIMITS = Limits((100.0,), (1.0,))
ARMINGS = [{0: 11, 1: 12, 2: 13, 3: 14}, {0: 21, 1: 22}]


def problems(*torques, state="armed", angle_rad=0.0):
    rows = [Row(tick, state, torque, angle_rad) for tick, torque in enumerate(torques)]
    return " ".join(judge(rows, ARMINGS, LIMITS, INFO))


@pytest.mark.parametrize(
    "torques",
    [(0, 0, 11, 12, 13, 14), (0, 0, 11, 11, 11, 14, 14), (0, 0, 11, 12, 0, 0, 21, 22)],
    ids=["in time", "held", "armed again within a tick"],
)
def test_what_is_sound(torques):
    assert not problems(*torques)


@pytest.mark.parametrize(
    "torques",
    [
        (0, 0, 11, 11, 12),
        (0, 0, 11, 22),
        (0, 0, 11, 11, 11, 11, 11, 11),
        (0, 0, 21, 22, 0, 0, 11, 12),
        (0, 0, 11, 12, 0, 0, 11, 12),
    ],
    ids=["a tick late", "of another arming", "held too long", "an old arming", "a replay"],
)
def test_a_stale_command(torques):
    assert "no fresh command explains" in problems(*torques)


def test_a_hung_driver():
    assert not judge_hangs([Hang(3, 1.0)], LIMITS, INFO)
    for hang in (Hang(4, 0.0), Hang(0, 1.01), Hang(0, 0.0, left_stale=True)):
        assert judge_hangs([hang], LIMITS, INFO)


def test_limits_and_torque_while_disarmed():
    assert "angle passed" in problems(0, angle_rad=-1.01)
    assert "torque passed" in problems(0, 0, 101)
    assert "while not armed" in problems(5, state="faulted")
