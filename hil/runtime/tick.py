"""The tick: sample, guard, controller, guard, backend. Every path runs these same kernels."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers import cascade
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil_bridge.backend import RigInfo
from hil_safety import guard as guarding
from hil_safety.arrays import Array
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
from hil_safety.lanes import Lanes, any_lane, get, put, rint, where, zeros
from hil_sim.physics import Physics, PhysicsState, advance_tick, latch, read

# The counters. FADE_TICKS is negative while the controller runs, and not while homing.
TICKS, FADE_TICKS, FADED_TICKS, REFERENCE_READ, REFERENCE_END, COUNTERS = range(6)


class Row(NamedTuple):
    """Where each signal lies in a tick's row. All but the last are counts."""

    late: slice
    angle: slice
    applied: slice
    command: slice
    requested: slice

    @classmethod
    def of(cls, sensors: int, motors: int) -> "Row":
        ends = itertools.accumulate((0, 1, sensors, motors, motors, motors))
        return cls(*itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def width(self) -> int:
        return int(self.requested.stop)


class Tick(NamedTuple):
    """All that a tick reads and writes."""

    guard: Guard
    guarded: GuardState
    wiring: Wiring
    cascade: CascadeState
    rad_per_count: Array
    nm_per_count: Array
    counts_per_nm: Array
    reference: Lanes  # its rows for each tick of the run, end to end
    reference_rad: Lanes
    angle_rad: Lanes
    applied_nm: Lanes
    handover_nm: Lanes  # the torque beyond the damper's when homing began
    table: Lanes  # the rows of all ticks so far, end to end
    row: Lanes  # this tick's, of which the next four are views
    angle_counts: Lanes
    applied_counts: Lanes
    command_counts: Lanes
    requested_nm: Lanes
    counters: NDArray[np.int64]


def new_tick(
    guard: Guard,
    wiring: Wiring,
    info: RigInfo,
    ticks: int,
    reference_shape: tuple[int, ...],
    packed: bool = False,
) -> Tick:
    """With room in its table for `ticks`. The kernels do not check that; their callers must."""
    sensors, motors = len(info.rad_per_count), len(info.nm_per_count)
    layout, (rows, references) = Row.of(sensors, motors), reference_shape
    sizes = rows * references, references, sensors, motors, motors, (ticks + 1) * layout.width
    reference, reference_rad, angle, applied, handover, table = (zeros(n, packed) for n in sizes)
    row, nm_per_count = zeros(layout.width, packed), np.array(info.nm_per_count, dtype=float)
    return Tick(
        *(guard, guarding.new_state(guard, packed), wiring, cascade.new_state(wiring, packed)),
        *(np.array(info.rad_per_count, dtype=float), nm_per_count, 1 / nm_per_count),
        *(reference, reference_rad, angle, applied, handover, table, row),
        *(row[layout.angle], row[layout.applied], row[layout.command], row[layout.requested]),
        np.zeros(COUNTERS, dtype=np.int64),
    )


def rewind(tick: Tick, reference: Lanes) -> None:
    """Forget everything but the weights, and take this reference, with its rows end to end."""
    *guarded, predictor, sensors = tick.guarded
    for state in (*guarded, *predictor, *sensors, *tick.cascade[1:], tick.row, tick.counters):
        state.fill(0)
    tick.reference[: len(reference)] = reference
    tick.counters[REFERENCE_END] = len(reference)


@kernel
def _sense(tick: Tick) -> None:
    for sensor in range(len(tick.angle_rad)):
        put(tick.angle_rad, sensor, tick.rad_per_count[sensor] * get(tick.angle_counts, sensor))
    for motor in range(len(tick.applied_nm)):
        put(tick.applied_nm, motor, tick.nm_per_count[motor] * get(tick.applied_counts, motor))
    check_sample(tick.guard, tick.guarded, tick.angle_rad, tick.applied_nm, tick.counters[TICKS])
    done = tick.counters[REFERENCE_READ]
    if tick.counters[FADE_TICKS] < 0 and done < tick.counters[REFERENCE_END]:  # its last row holds
        for axis in range(len(tick.reference_rad)):
            put(tick.reference_rad, axis, get(tick.reference, done + axis))
        tick.counters[REFERENCE_READ] += len(tick.reference_rad)


@kernel
def _control(tick: Tick) -> None:
    if tick.counters[FADE_TICKS] < 0:
        reference, angle, applied = tick.reference_rad, tick.angle_rad, tick.applied_nm
        cascade_step(tick.wiring, tick.cascade, reference, angle, applied, tick.requested_nm)
    else:
        _home(tick, tick.requested_nm)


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
    check_command(tick.guard, tick.guarded, tick.requested_nm)
    for motor in range(motors):
        counts = rint(tick.counts_per_nm[motor] * get(tick.guarded.command_nm, motor))
        put(tick.command_counts, motor, counts + 0.0)  # -0 becomes 0, as on a link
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
        command_counts[motor] = tick.command_counts[motor]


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
    for _ in range(ticks):
        going = _tick(tick)
        stopped = get(tick.guarded.status, FAULT) + get(tick.guarded.status, ABORTED) > 0.0
        put(ended_tick, 0, get(ended_tick, 0) + where(stopped, 0.0, 1.0))
        for motor in range(len(tick.applied_counts)):
            put(tick.applied_counts, motor, get(tick.command_counts, motor))
        advance_tick(physics, rig, in_episode)
        latch(physics, rig, tick.applied_counts)
        read(physics, rig, tick.angle_counts)
        if not going:
            return False
    return True
