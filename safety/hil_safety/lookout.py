"""What the guard can tell from a model: where the arm is bound, and whether its sensor lives."""

from typing import NamedTuple

import numpy as np

from hil_safety.jit import kernel
from hil_safety.lanes import Array, Lanes, Value, any_lane, get, put, sqrt, where
from hil_safety.linear import System, advance, dot, innovation, larger, observe, output

# The rows of a sensor's history.
LAST_RAD, STEP_RAD, STILL_TICKS, MISSED_RAD, DOUBT_RAD, HISTORY_ROWS = range(6)
STOPPING_TICKS = 10  # a fast arm whose count stands for this long has lost its sensor
LISTENING_TICKS = 8  # before the noise is known well enough to tell a jump
JUMP_DOUBTS = 6.0
FROZEN_HEADROOM = 0.3  # the share of the way to the limit that the arm may go unseen


class Lookout(NamedTuple):
    """Each row maps [state, command] to a future signal, as a fraction of what is allowed."""

    observer: System
    driven: Array  # while the command is held, and under the damper if the rig cannot coast
    coasting: Array  # for each sensor, `coasting_rows` rows: the damped part of the coast
    ringing: Array  # for each sensor, two rows a mode: the amplitude that it is left with
    coasting_rows: int
    ringing_modes: int
    doubt_per_rad: Array  # for each sensor: allowance lost to a radian of recent innovation
    doubt_decay: float
    jump_rad: Array  # for each sensor: the largest change of step that the arm can make
    fast_rad: Array  # for each sensor: a step from which the arm cannot stop at once
    speeding: Array  # each sensor's speed in the next few ticks, if it has a limit


class LookoutState(NamedTuple):
    work: Lanes
    blind_work: Lanes  # the model's answer to each change of torque since a count last moved
    blind_torque_nm: Lanes
    history: Lanes


@kernel
def watch(lookout: Lookout, state: LookoutState, angle_rad: Lanes, applied_nm: Lanes) -> None:
    observe(lookout.observer, state.work, angle_rad, applied_nm)
    for sensor in range(len(angle_rad)):
        row = sensor * HISTORY_ROWS + DOUBT_RAD
        surprise = abs(innovation(lookout.observer, state.work, sensor))
        put(state.history, row, larger(lookout.doubt_decay * get(state.history, row), surprise))


@kernel
def allowance(lookout: Lookout, state: LookoutState) -> Value:
    """How far `reach` may go: 1, less a margin that grows while the model predicts badly."""
    left = 1.0
    for sensor in range(len(lookout.doubt_per_rad)):
        doubt_rad = get(state.history, sensor * HISTORY_ROWS + DOUBT_RAD)
        left -= lookout.doubt_per_rad[sensor] * doubt_rad
    return left


@kernel
def largest(lookout: Lookout, rows: Array, work: Lanes) -> Value:
    count = lookout.observer.states + lookout.observer.inputs
    size: Value = np.float64(0.0)  # with the JIT off, `~` would not negate a plain bool
    for row in range(len(rows)):
        size = larger(size, abs(dot(rows, row, work, count)))
    return size


@kernel
def reach(lookout: Lookout, work: Lanes) -> Value:
    """How far the arm would go if the host died now. `work` starts with [state, command]."""
    count = lookout.observer.states + lookout.observer.inputs
    furthest = largest(lookout, lookout.driven, work)
    for sensor in range(len(lookout.doubt_per_rad)):
        swing = 0.0
        for step in range(lookout.coasting_rows):
            row = sensor * lookout.coasting_rows + step
            swing = larger(swing, abs(dot(lookout.coasting, row, work, count)))
        for mode in range(lookout.ringing_modes):
            row = 2 * (sensor * lookout.ringing_modes + mode)
            cosine = dot(lookout.ringing, row, work, count)
            sine = dot(lookout.ringing, row + 1, work, count)
            swing += sqrt(cosine * cosine + sine * sine)
        furthest = larger(furthest, swing)
    return furthest


@kernel
def follow_sensor(
    lookout: Lookout, state: LookoutState, sensor: int, angle_rad: Value, samples: int
) -> Value:
    """Note this sample, after `samples` earlier ones, and say whether it jumped."""
    history, base = state.history, sensor * HISTORY_ROWS
    last_step = get(history, base + STEP_RAD)
    step = (angle_rad - get(history, base + LAST_RAD)) * (1.0 if samples else 0.0)
    still = step == 0.0
    still_ticks = where(still, get(history, base + STILL_TICKS) + 1.0, 0.0)
    missed = where(still_ticks == 1.0, last_step, get(history, base + MISSED_RAD))
    put(history, base + LAST_RAD, angle_rad)
    put(history, base + STEP_RAD, step)
    put(history, base + STILL_TICKS, still_ticks)
    put(history, base + MISSED_RAD, missed)
    # A noisy sensor keeps the doubt up, so its noise is not taken for a jump.
    possible_rad = lookout.jump_rad[sensor] + JUMP_DOUBTS * get(history, base + DOUBT_RAD)
    return (abs(step - last_step) > possible_rad) & (samples >= LISTENING_TICKS)


@kernel
def is_frozen(
    lookout: Lookout, state: LookoutState, sensor: int, applied_nm: Lanes, limit_rad: float
) -> Value:
    """Whether a count that stands still should have moved, by momentum or by torque."""
    model, base = lookout.observer, sensor * HISTORY_ROWS
    rows = len(state.work)
    work = state.blind_work[sensor * rows : (sensor + 1) * rows]
    still_ticks = get(state.history, base + STILL_TICKS)
    still = still_ticks > 0.0
    for motor in range(model.inputs):
        row, torque_nm = sensor * model.inputs + motor, get(applied_nm, motor)
        put(state.blind_torque_nm, row, where(still, get(state.blind_torque_nm, row), torque_nm))
        put(work, model.states + motor, torque_nm - get(state.blind_torque_nm, row))
    if not any_lane(still):
        return still
    for row in range(model.states):
        put(work, row, where(still_ticks > 1.0, get(work, row), 0.0))
    advance(model, work)
    headroom_rad = limit_rad - abs(get(state.history, base + LAST_RAD))
    pushed = abs(output(model, work, sensor)) > FROZEN_HEADROOM * headroom_rad
    was_fast = abs(get(state.history, base + MISSED_RAD)) > lookout.fast_rad[sensor]
    return still & (pushed | (was_fast & (still_ticks >= float(STOPPING_TICKS))))
