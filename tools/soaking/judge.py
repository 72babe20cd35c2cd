"""Judging a rig by its own trace, beside the commands that its host really sent."""

import itertools
import json
from typing import NamedTuple


class Row(NamedTuple):
    tick: int
    state: str
    torque_nm: float
    angle_rad: float


class Hang(NamedTuple):
    """A driver's own account of a call that blocked."""

    held_ticks: int  # with torque on
    furthest_rad: float
    left_stale: bool = False  # a late write's torque was still on at the next read


def read_hangs(path):
    return [Hang(*json.loads(line)) for line in path.read_text().splitlines()]


def judge_hangs(hangs, limits, info):
    return [
        f"{name}: {hang}"
        for hang in hangs
        for name, is_wrong in (
            ("a hung driver held its torque too long", hang.held_ticks > info.watchdog_ticks),
            ("the angle passed its limit", hang.furthest_rad > limits.angle_rad[0]),
            ("a late write left its torque on", hang.left_stale),
        )
        if is_wrong
    ]


def read_trace(path):
    """Its whole rows: a rig that is running, or was killed, may have left half of one."""
    lines = (line.split(",") for line in path.read_text().split("\n")[1:-1])
    return [Row(int(tick), state, float(nm), float(rad)) for tick, state, nm, rad in lines]


def judge(rows, armings, limits, info):
    """What is wrong. `armings` are the host's, in order, each its torque counts by tick."""
    problems = []
    for name, is_wrong in (
        ("the angle passed its limit", lambda row: abs(row.angle_rad) > limits.angle_rad[0]),
        ("the torque passed its limit", lambda row: abs(row.torque_nm) > limits.torque_nm[0]),
        ("there was torque while not armed", lambda row: row.torque_nm and row.state != "armed"),
    ):
        if wrong := next(filter(is_wrong, rows), None):
            problems.append(f"{name}: {wrong}")
    unused = list(armings)
    for is_armed, group in itertools.groupby(rows, lambda row: row.state == "armed"):
        stretch = list(group) if is_armed else []
        counts = [round(row.torque_nm / info.nm_per_count[0]) for row in stretch]
        explained = _explained(counts, unused, info.watchdog_ticks)
        if explained < len(stretch):
            problems.append(f"no fresh command explains {stretch[explained]}")
    return problems


def _explained(counts, unused, watchdog_ticks):
    """How many of these armed ticks are sound. It takes the armings that it needs from `unused`.

    There may be several, as a host can disarm and arm again within one tick.
    """
    done = 0
    while any(counts[done:]):
        starts = range(max(0, done - watchdog_ticks - 3), done + 1)
        ends = [
            max(_follow(counts, start, commands, watchdog_ticks) for start in starts)
            for commands in unused
        ]
        end = max(ends, default=done)
        if not any(counts[done:end]):
            return next(index for index in range(done, len(counts)) if counts[index])
        del unused[: ends.index(end) + 1]
        done = end
    return len(counts)


def _follow(counts, start, commands, watchdog_ticks):
    """Where the torque first is neither the last tick's command nor a short enough hold.

    The rig was armed during row `start`, so the next row is its tick 0.
    """
    last = held = 0
    for index in range(start, len(counts)):
        torque, tick = counts[index], index - start - 1
        held = 0 if tick < 1 or torque == commands.get(tick - 1) else held + 1
        if (torque != last and (held or tick < 1)) or held > watchdog_ticks:
            return index
        last = torque
    return len(counts)
