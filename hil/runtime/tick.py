"""The tick: sample, guard, controller, guard, backend. Every path runs these same kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers import cascade
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil_bridge.backend import RigInfo
from hil_safety import guard as guarding
from hil_safety.guard import (
    ABORTED,
    FAULT,
    Guard,
    GuardState,
    check_command,
    check_sample,
    damper_torque,
)
from hil_safety.jit import entry, kernel
from hil_safety.lanes import Array, Lanes, any_lane, get, put, rint, where, zeros
from hil_sim.physics import Physics, PhysicsState, advance_tick, latch, read

# The counters. FADE_TICKS is negative while the controller runs, and not while homing.
TICKS, FADE_TICKS, FADED_TICKS, COUNTERS = range(4)


class Tick(NamedTuple):
    """All that a tick reads and writes."""

    guard: Guard
    guarded: GuardState
    wiring: Wiring
    cascade: CascadeState
    rad_per_count: Array
    nm_per_count: Array
    counts_per_nm: Array
    reference_rad: Lanes
    angle_rad: Lanes
    applied_nm: Lanes
    handover_nm: Lanes  # the torque beyond the damper's when homing began
    row: Lanes  # late, then angle counts, applied counts, command counts and requested torque
    table: Lanes  # the rows of all ticks so far, end to end
    counters: NDArray[np.int64]


def row_width(sensors: int, motors: int) -> int:
    return 1 + sensors + 3 * motors


def new_tick(guard: Guard, wiring: Wiring, info: RigInfo, ticks: int, packed: bool = False) -> Tick:
    """With room in its table for `ticks`. The kernels do not check that; their callers must."""
    sensors, motors = len(info.rad_per_count), len(info.nm_per_count)
    width = row_width(sensors, motors)
    sizes = (sensors, sensors, motors, motors, width, (ticks + 1) * width)
    reference, angle, applied, handover, row, table = (zeros(size, packed) for size in sizes)
    return Tick(
        guard,
        guarding.new_state(guard, packed),
        wiring,
        cascade.new_state(wiring, packed),
        np.array(info.rad_per_count, dtype=float),
        np.array(info.nm_per_count, dtype=float),
        1 / np.array(info.nm_per_count, dtype=float),
        reference,
        angle,
        applied,
        handover,
        row,
        table,
        np.zeros(COUNTERS, dtype=np.int64),
    )


def rewind(tick: Tick) -> None:
    """Forget everything but the weights and the reference."""
    guarded, controller = tick.guarded, tick.cascade
    for state in (*guarded[:-1], *guarded.lookout, *controller[1:], tick.row, tick.counters):
        state.fill(0)


@kernel
def _sense(tick: Tick) -> None:
    sensors = len(tick.angle_rad)
    for sensor in range(sensors):
        put(tick.angle_rad, sensor, tick.rad_per_count[sensor] * get(tick.row, 1 + sensor))
    for motor in range(len(tick.applied_nm)):
        put(tick.applied_nm, motor, tick.nm_per_count[motor] * get(tick.row, 1 + sensors + motor))
    check_sample(tick.guard, tick.guarded, tick.angle_rad, tick.applied_nm, tick.counters[TICKS])


@kernel
def _control(tick: Tick) -> None:
    requested = tick.row[len(tick.row) - len(tick.applied_nm) :]
    if tick.counters[FADE_TICKS] < 0:
        cascade_step(
            tick.wiring,
            tick.cascade,
            tick.reference_rad,
            tick.angle_rad,
            tick.applied_nm,
            requested,
        )
    else:
        _home(tick, requested)


@kernel
def _home(tick: Tick, requested_nm: Lanes) -> None:
    """The damper, with the last torque let go of smoothly: a step would ring the higher modes."""
    faded, fade = tick.counters[FADED_TICKS], tick.counters[FADE_TICKS]
    left = max(fade - faded, 0) / max(fade, 1)
    share = left * left * left * (10.0 - left * (15.0 - 6.0 * left))
    for motor in range(len(requested_nm)):
        damping_nm = damper_torque(tick.guard, tick.guarded, motor)
        if faded == 0:
            put(tick.handover_nm, motor, get(tick.guarded.last_command_nm, motor) - damping_nm)
        put(requested_nm, motor, damping_nm + share * get(tick.handover_nm, motor))
    tick.counters[FADED_TICKS] += 1


@kernel
def _act(tick: Tick) -> bool:
    """Guard the request and record the tick. False once no lane may go on as it is."""
    width, motors, status = len(tick.row), len(tick.applied_nm), tick.guarded.status
    check_command(tick.guard, tick.guarded, tick.row[width - motors :])
    for motor in range(motors):
        counts = rint(tick.counts_per_nm[motor] * get(tick.guarded.command_nm, motor))
        put(tick.row, width - 2 * motors + motor, counts + 0.0)  # -0 becomes 0, as on a link
    for column in range(width):
        put(tick.table, tick.counters[TICKS] * width + column, get(tick.row, column))
    tick.counters[TICKS] += 1
    aborted = get(status, ABORTED) if tick.counters[FADE_TICKS] < 0 else 0.0
    return any_lane(get(status, FAULT) + aborted == 0.0)


@kernel
def _tick(tick: Tick) -> bool:
    _sense(tick)
    _control(tick)
    return _act(tick)


@kernel
def _hand_out(tick: Tick, command_counts: NDArray[np.int64]) -> None:
    for motor in range(len(command_counts)):
        command_counts[motor] = tick.row[len(tick.row) - 2 * len(command_counts) + motor]


@kernel
def run_tick(tick: Tick, command_counts: NDArray[np.int64]) -> bool:
    going = _tick(tick)
    _hand_out(tick, command_counts)
    return going


@entry
def start_tick(tick: Tick) -> None:
    """What comes before a controller that is a Python object."""
    _sense(tick)


@entry
def finish_tick(tick: Tick, command_counts: NDArray[np.int64]) -> bool:
    going = _act(tick)
    _hand_out(tick, command_counts)
    return going


@entry
def run_simulated(
    tick: Tick, physics: Physics, rig: PhysicsState, ended_tick: Lanes, in_episode: bool, ticks: int
) -> bool:
    """Many ticks against the simulator, without returning to Python.

    `ended_tick` counts, for each lane, the ticks before its guard aborted or tripped.
    """
    sensors, motors, row = len(tick.angle_rad), len(tick.applied_nm), tick.row
    applied = row[1 + sensors : 1 + sensors + motors]
    for _ in range(ticks):
        going = _tick(tick)
        stopped = get(tick.guarded.status, FAULT) + get(tick.guarded.status, ABORTED) > 0.0
        put(ended_tick, 0, get(ended_tick, 0) + where(stopped, 0.0, 1.0))
        for motor in range(motors):
            put(applied, motor, get(row, 1 + sensors + motors + motor))
        advance_tick(physics, rig, in_episode)
        latch(physics, rig, applied)
        read(physics, rig, row[1 : 1 + sensors])
        if not going:
            return False
    return True
