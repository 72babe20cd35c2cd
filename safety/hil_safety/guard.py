"""The guard, which sees every sample and every command and knows nothing of the controller.

It answers in three ways. It *clamps* torque and its rate, and counts that. It *aborts* when a
command would take the arm where it could not be stopped, and from then on obeys only its own
damper. It *trips* on a fault: zero torque, with the first cause latched.
"""

import math
from typing import NamedTuple

from hil_safety.faults import Fault
from hil_safety.jit import kernel
from hil_safety.lanes import Array, Lanes, Value, any_lane, get, put, where, zeros
from hil_safety.linear import System, dot, larger, observe
from hil_safety.lookout import (
    HISTORY_ROWS,
    Lookout,
    LookoutState,
    allowance,
    follow_sensor,
    is_frozen,
    largest,
    reach,
    watch,
)

FAULT, ABORTED, CLAMPED_TICKS, STATUS_ROWS = range(4)
NOT_FINITE = float(Fault.NOT_FINITE)
ANGLE_LIMIT = float(Fault.ANGLE_LIMIT)
SENSOR_JUMP = float(Fault.SENSOR_JUMP)
SENSOR_FROZEN = float(Fault.SENSOR_FROZEN)


class Guard(NamedTuple):
    torque_nm: Array
    torque_step_nm: Array  # the most that a command may change in a tick
    angle_rad: Array
    damper: System  # the base controller's observer
    damper_gain: Array
    lookout: Lookout  # with no states, the guard only clamps and trips
    can_coast: bool  # zero torque keeps the arm bounded


class GuardState(NamedTuple):
    status: Lanes
    command_nm: Lanes
    last_command_nm: Lanes
    damper_work: Lanes
    lookout: LookoutState


def new_state(guard: Guard, packed: bool = False) -> GuardState:
    motors, sensors, rows = len(guard.torque_nm), len(guard.angle_rad), guard.lookout.observer.rows
    own = (STATUS_ROWS, motors, motors, guard.damper.rows)
    lookout = (rows, sensors * rows, sensors * motors, sensors * HISTORY_ROWS)
    status, command, last_command, damper = (zeros(size, packed) for size in own)
    watching = LookoutState(*(zeros(size, packed) for size in lookout))
    return GuardState(status, command, last_command, damper, watching)


@kernel
def check_sample(
    guard: Guard, state: GuardState, angle_rad: Lanes, applied_nm: Lanes, samples: int
) -> None:
    """Judge a sample that follows `samples` others in this arming."""
    for motor in range(len(applied_nm)):
        _trip(state, ~(abs(get(applied_nm, motor)) < math.inf), NOT_FINITE)
    for sensor in range(len(angle_rad)):
        size_rad = abs(get(angle_rad, sensor))
        _trip(state, ~(size_rad < math.inf), NOT_FINITE)
        _trip(state, size_rad > guard.angle_rad[sensor], ANGLE_LIMIT)
    if guard.damper.states:
        observe(guard.damper, state.damper_work, angle_rad, applied_nm)
    if guard.lookout.observer.states:
        for sensor in range(len(angle_rad)):
            angle, limit = get(angle_rad, sensor), guard.angle_rad[sensor]
            jumped = follow_sensor(guard.lookout, state.lookout, sensor, angle, samples)
            _trip(state, jumped, SENSOR_JUMP)
            frozen = is_frozen(guard.lookout, state.lookout, sensor, applied_nm, limit)
            _trip(state, frozen, SENSOR_FROZEN)
        watch(guard.lookout, state.lookout, angle_rad, applied_nm)


@kernel
def check_command(guard: Guard, state: GuardState, requested_nm: Lanes) -> None:
    """Set `state.command_nm`, the only torque that may go to a motor."""
    aborted = get(state.status, ABORTED) > 0.0
    clamped = 0.0
    for motor in range(len(requested_nm)):
        wanted = get(requested_nm, motor)
        _trip(state, ~(abs(wanted) < math.inf), NOT_FINITE)
        if any_lane(aborted):
            wanted = where(aborted, damper_torque(guard, state, motor), wanted)
        put(state.command_nm, motor, _limited(guard, state, motor, wanted))
        clamped = where(get(state.command_nm, motor) == wanted, clamped, 1.0)
    put(state.status, CLAMPED_TICKS, get(state.status, CLAMPED_TICKS) + clamped)
    if guard.lookout.observer.states:
        _look_ahead(guard, state)
    for motor in range(len(requested_nm)):
        _trip(state, ~(abs(get(state.command_nm, motor)) < math.inf), NOT_FINITE)
    for motor in range(len(requested_nm)):
        command = where(get(state.status, FAULT) == 0.0, get(state.command_nm, motor), 0.0)
        put(state.command_nm, motor, command)
        put(state.last_command_nm, motor, command)


@kernel
def damper_torque(guard: Guard, state: GuardState, motor: int) -> Value:
    return dot(guard.damper_gain, motor, state.damper_work, guard.damper.states)


@kernel
def _look_ahead(guard: Guard, state: GuardState) -> None:
    """Refuse a command that the rig could not hold for its watchdog's timeout and then survive."""
    lookout, work = guard.lookout, state.lookout.work
    motors, first = len(state.command_nm), lookout.observer.states
    for motor in range(motors):
        put(work, first + motor, get(state.command_nm, motor))
    needed, allowed = reach(lookout, work), allowance(lookout, state.lookout)
    was_aborted = get(state.status, ABORTED) > 0.0
    # The damper answers to the angle alone: cutting it in and out for speed would pump the arm.
    too_fast = ~was_aborted & ~(largest(lookout, lookout.speeding, work) <= 1.0)
    refused = too_fast | ~(needed <= allowed)
    if not any_lane(refused):
        return
    put(state.status, ABORTED, where(refused | was_aborted, 1.0, 0.0))
    if guard.can_coast:
        # The damper may still act if that is no worse than coasting, or it could never home.
        for motor in range(motors):
            put(work, first + motor, 0.0)
        refused = refused & ~(was_aborted & (needed <= larger(allowed, reach(lookout, work))))
    for motor in range(motors):
        # Zero is the safe output, so no limit on the rate delays it.
        damping = _limited(guard, state, motor, damper_torque(guard, state, motor))
        refuge = 0.0 if guard.can_coast else damping
        put(state.command_nm, motor, where(refused, refuge, get(state.command_nm, motor)))


@kernel
def _limited(guard: Guard, state: GuardState, motor: int, torque_nm: Value) -> Value:
    last, step = get(state.last_command_nm, motor), guard.torque_step_nm[motor]
    gradual = _between(torque_nm, last - step, last + step)
    return _between(gradual, -guard.torque_nm[motor], guard.torque_nm[motor])


@kernel
def _between(value: Value, low: Value, high: Value) -> Value:
    """NaN stays NaN, to be caught as such; `min` and `max` would make it full torque."""
    return where(value < low, low, where(value > high, high, value))


@kernel
def _trip(state: GuardState, condition: Value, fault: float) -> None:
    if any_lane(condition):
        latched = get(state.status, FAULT)
        put(state.status, FAULT, where(condition & (latched == 0.0), fault, latched))
