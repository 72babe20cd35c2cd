"""What the check plays: rounds of short pulses, one motor at a time, tiny at first."""

from collections.abc import Sequence

import numpy as np

from hil.commissioning.check.step_response import BLOCKS, answer
from hil.commissioning.probe import LOUD_ENOUGH_SHARE, Probe
from hil.design.guard import limited_outputs
from hil.lti.system import StateSpace
from hil_safety.arrays import Array, column
from hil_safety.limits import Limits

# The signs of a round sum to zero, so that it leaves a free mass at rest.
_ROUNDS = ("-+++---+-+-+", "+--++-+-+--+", "--+-+++--+-+", "+-+---++-++-")
_SIGNS = np.array([[1.0 if sign == "+" else -1.0 for sign in signs] for signs in _ROUNDS])
_LEAD_IN = np.array([1.0, 1.0, -1.0, -1.0])
_QUIETER = (4.0**-4, 4.0**-3, 4.0**-2, 4.0**-1)  # the shares of a level that lead up to it
_LOUD_ENOUGH = 0.3  # of the way to the trip: four times as loud would pass it
_MOST_LISTENINGS = 20
MOST_BLOCKS = (_MOST_LISTENINGS + len(_QUIETER) + 2 * len(_ROUNDS)) * BLOCKS  # for each motor

# With no model, the widest pulse. Less is dared on a sensor that has shown no sign of life.
_NARROWEST_TICKS = 8
_WIDEST_TICKS, _WIDEST_S = 1024, 4.0
_BLIND_TICKS, _BLIND_S = 32, 0.25
MOST_SEARCH_TICKS = 32 * _WIDEST_TICKS  # for each motor


def safe_level_nm(rigs: Sequence[StateSpace], torque: Array, limits: Limits) -> Array:
    """For each motor, the multiple of `torque` that takes one of these rigs to a limit."""
    motion = np.array([answer(rig, torque) for rig in rigs])
    used = np.abs(limited_outputs(limits) @ motion).max((0, 1))
    if limits.speed_rad_per_s:
        speed = np.abs(np.diff(motion, axis=1)).max((0, 1)) / rigs[0].period_s
        used = np.vstack([used, speed / column(limits.speed_rad_per_s)])
    levels: Array = 1 / (used.max(axis=0) + 1e-300)
    return levels


def all_rounds(block_ticks: int) -> Array:
    """What `play_rounds` plays at level one, if nothing holds it back."""
    return np.repeat(np.r_[np.outer(_QUIETER, _LEAD_IN).ravel(), _SIGNS.ravel()], block_ticks)


def alone(motor: int, motors: int, torque_nm: Array) -> Array:
    return np.outer(torque_nm, np.arange(motors) == motor)


def hear_out(probe: Probe, ticks: int) -> None:
    """Listen until the whole amplitude of a ringing arm is known."""
    probe.listen(ticks)
    steady = 0
    for _ in range(_MOST_LISTENINGS - 1):
        before_rad = np.ptp(probe.heard_rad, axis=0)
        probe.listen(ticks)
        widening = (np.ptp(probe.heard_rad, axis=0) - before_rad) / probe.trip_rad
        steady = steady + 1 if (widening < 0.03).all() else 0
        if steady >= (6 if (before_rad > probe.trip_rad).any() else 1):  # its modes may beat
            return


def play_rounds(probe: Probe, block_ticks: int, most_nm: Array) -> Array:
    """Get louder up to `most_nm`, or until the angle nears the trip. Gives the levels reached."""
    levels = most_nm.copy()

    def play(motor: int, torque_nm: Array) -> Array:
        return probe.play(alone(motor, len(levels), np.repeat(torque_nm, block_ticks)))

    for motor in range(len(levels)):
        if motor:
            hear_out(probe, BLOCKS * block_ticks)
        for share in _QUIETER:
            if probe.reached(play(motor, share * levels[motor] * _LEAD_IN)) > _LOUD_ENOUGH:
                levels[motor] *= share
                break
        for signs in _SIGNS:
            if probe.tripped:
                levels[motor] /= 4
                probe.listen(BLOCKS * block_ticks)
            play(motor, levels[motor] * signs)
    return levels


def search(probe: Probe) -> tuple[int, Array]:
    """With no model: push and pull, harder and for longer in turn, until the angle answers.

    Gives the width of a pulse in ticks, and each motor's level: zero if nothing stirred.
    """
    info, motors = probe.loop.backend.info, len(probe.cap_nm)
    widths, levels = [], np.zeros(motors)
    for motor in range(motors):
        hear_out(probe, min(8 * _BLIND_TICKS, 8 + round(4 * _BLIND_S / info.period_s)))
        heard_rad = np.ptp(probe.heard_rad, axis=0)
        rings = (heard_rad > LOUD_ENOUGH_SHARE * probe.trip_rad).any()  # then no answer can be seen
        headroom = 1 - np.max(np.abs(probe.heard_rad) / probe.loop.limits.angle_rad)
        cap_nm = probe.cap_nm[motor] * headroom**2  # a push adds to a swing before it shows
        share, width = _QUIETER[0], _NARROWEST_TICKS
        while True:
            doublet = np.repeat([1.0, -1.0, 0.0, 0.0], width) * share * cap_nm
            angles = probe.play(alone(motor, motors, doublet))
            stirs = (np.ptp(angles, axis=0) > 1.5 * heard_rad + info.rad_per_count).any()
            ticks, seconds = (_WIDEST_TICKS, _WIDEST_S) if stirs else (_BLIND_TICKS, _BLIND_S)
            is_widest = width >= ticks or width * info.period_s >= seconds
            is_last = is_widest and share == 1
            if is_last or probe.reached(angles) > LOUD_ENOUGH_SHARE / 2:
                break
            is_turn = share * _NARROWEST_TICKS**2 <= _QUIETER[0] * width**2
            harder = share < 1 and (is_turn or is_widest)
            share, width = (4 * share, width) if harder else (share, 2 * width)
        widths.append(width)
        levels[motor] = share * cap_nm if stirs or rings or not is_last else 0.0
    return max(widths), levels
