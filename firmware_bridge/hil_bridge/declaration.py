"""Checking and tightening what a rig declares."""

import math
from dataclasses import replace

from hil_bridge.backend import MAX_AXES, RigInfo
from hil_bridge.messages import INT32_MAX, limit_counts
from hil_safety.faults import InputError
from hil_safety.limits import Limits


def validate(info: RigInfo) -> None:
    """Raise InputError unless the protocol can carry this declaration."""
    for name, scales, limits in (
        ("sensors", info.rad_per_count, info.angle_limit_counts),
        ("motors", info.nm_per_count, info.torque_limit_counts),
    ):
        if not 1 <= len(scales) == len(limits) <= MAX_AXES:
            raise InputError(f"a rig has 1 to {MAX_AXES} {name}, each with a scale and a limit")
    for value in (info.period_s, *info.rad_per_count, *info.nm_per_count):
        if not 0 < value < math.inf:
            raise InputError(f"a rig's period and scales must be positive and finite, not {value}")
    for count in (info.watchdog_ticks, *info.angle_limit_counts, *info.torque_limit_counts):
        if type(count) is not int or not 1 <= count <= INT32_MAX:
            raise InputError(
                f"a rig's limits and watchdog must be whole counts, 1 to {INT32_MAX}, not {count!r}"
            )


def tighten(info: RigInfo, limits: Limits) -> RigInfo:
    """The rig under the tighter of these limits and its own."""
    rig = len(info.rad_per_count), len(info.nm_per_count)
    task = len(limits.angle_rad), len(limits.torque_nm)
    if rig != task:
        raise InputError(
            f"the rig has {rig[0]} sensor(s) and {rig[1]} motor(s), "
            f"but the task has limits for {task[0]} and {task[1]}"
        )
    angles = map(limit_counts, limits.angle_rad, info.rad_per_count)
    torques = map(limit_counts, limits.torque_nm, info.nm_per_count)
    tightened = replace(
        info,
        angle_limit_counts=tuple(map(min, angles, info.angle_limit_counts)),
        torque_limit_counts=tuple(map(min, torques, info.torque_limit_counts)),
        watchdog_ticks=min(limits.watchdog_ticks(info.period_s), info.watchdog_ticks),
    )
    if 0 in tightened.angle_limit_counts + tightened.torque_limit_counts:
        raise InputError("a limit is less than one count of the rig's sensor or motor")
    return tightened
