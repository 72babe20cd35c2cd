"""What an episode is for: the balls that are thrown, and the cost of the paper's Eq. 10."""

import functools
from typing import NamedTuple

import numpy as np

from hil.tasks.fields import per_axis
from hil.tasks.task import Catch, Task
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.jit import entry, kernel
from hil_safety.lanes import Lanes, Value, any_lane, get, put, where
from hil_safety.linear import larger

TERMS = ("effort", "miss", "speed", "saturation", "crash")
ABORTED_COST = 1e12  # the least that an aborted episode scores, and more than any finished one
LARGEST_COST = ABORTED_COST / 2  # of a finished episode
FIT_TICKS = 10  # the tip's speed is the slope of a cubic through this many angles on each side

_OFFSETS = np.arange(-FIT_TICKS, FIT_TICKS + 1)
_S2, _S4, _S6 = (int(np.sum(_OFFSETS**power)) for power in (2, 4, 6))
# The least-squares slope weighs the angle at offset k by (_LINEAR - _CUBIC k^2) k.
_LINEAR, _CUBIC = _S6 / (_S2 * _S6 - _S4 * _S4), _S4 / (_S2 * _S6 - _S4 * _S4)


class Ball(NamedTuple):
    """One episode's draw. For a `track` task, the arrival is the episode's end."""

    target_rad: tuple[float, ...]
    arrival_tick: int

    @property
    def reference_rad(self) -> Array:
        """A reference has a row for each tick from the throw, and its last row holds."""
        return np.array([self.target_rad], dtype=float)


class Prices(NamedTuple):
    """The [cost] table, with an entry for each motor or regulated output."""

    period_s: float
    tracking: bool  # the miss is integrated, instead of taken at the arrival
    regulated: Array
    effort: Array
    miss: Array
    speed: Array
    saturation: float
    crash: float
    saturation_nm: Array
    crash_rad: Array


class Columns(NamedTuple):
    """Where a signal lies in a flat table: at `first + axis + tick * stride`, times `scale`."""

    first: int
    stride: int
    scale: Array


class Objective:
    def __init__(self, task: Task) -> None:
        if task.maneuver is None or task.cost is None:
            raise InputError(f"{task.name}: [{'cost' if task.maneuver else 'task'}] is missing")
        motors, outputs, weights = task.shape[1], len(task.regulated), task.cost
        self.maneuver, self.period_s = task.maneuver, task.period_s
        self.target_range_rad = np.array(per_axis(task.maneuver.target_rad, outputs))
        self.prices = Prices(
            task.period_s,
            not isinstance(task.maneuver, Catch),
            task.regulated,
            np.array(per_axis(weights.effort, motors)),
            np.array(per_axis(weights.miss, outputs)),
            np.array(per_axis(weights.speed, outputs)),
            weights.saturation,
            weights.crash,
            np.array(per_axis(weights.saturation_nm or list(task.limits.torque_nm), motors)),
            np.array(per_axis(weights.crash_rad or task.regulated_rad.tolist(), outputs)),
        )
        self.last_arrival_tick = round(task.maneuver.span_s[1] / task.period_s)
        # Every episode is this long, so the controller cannot tell when the ball arrives.
        self.ticks = self.last_arrival_tick + (0 if self.prices.tracking else FIT_TICKS + 1)
        self.draw = functools.lru_cache(maxsize=256)(self._draw)  # a study's learners share balls
        self.furthest_rad: Array = np.abs(self.target_range_rad).max(axis=1)

    def ball_at(self, quantiles: Array) -> Ball:
        """The ball at these places, from 0 to 1, in the ranges of speed and of each target."""
        low, high = self.target_range_rad.T
        targets = tuple((low + (high - low) * quantiles[1:]).tolist())
        if not isinstance(self.maneuver, Catch):
            return Ball(targets, self.last_arrival_tick)
        slow, fast = self.maneuver.ball_speed_m_per_s
        speed = slow + (fast - slow) * float(quantiles[0])
        return Ball(targets, round(self.maneuver.ball_distance_m / speed / self.period_s))

    def _draw(self, seed: int, index: int) -> Ball:
        return self.ball_at(np.random.default_rng([seed, index]).random(self._dimensions))

    def spread(self, count: int) -> list[Ball]:
        """Balls that cover the ranges evenly, for an expected cost with no sampling noise."""
        quantiles = (0.5 + np.outer(np.arange(count), even_steps(self._dimensions))) % 1
        strata = (quantiles.argsort(axis=0).argsort(axis=0) + 0.5) / count
        return [self.ball_at(row) for row in strata]

    @property
    def _dimensions(self) -> int:
        return 1 + len(self.target_range_rad)

    def terms(self, ball: Ball, angle_rad: Array, applied_nm: Array) -> dict[str, float]:
        """The cost of a finished episode by term, from arrays of shape (ticks, axes)."""
        sensors, motors = angle_rad.shape[1], applied_nm.shape[1]
        if not len(angle_rad) == len(applied_nm) >= self.ticks:
            raise InputError(f"a finished episode has {self.ticks} ticks, not {len(angle_rad)}")
        angle = Columns(0, sensors + motors, np.ones(sensors))
        applied = Columns(sensors, sensors + motors, np.ones(motors))
        table, terms = np.hstack([angle_rad, applied_nm]).ravel(), np.zeros(len(TERMS))
        arrival, reference = np.full(1, float(ball.arrival_tick)), ball.reference_rad.ravel()
        cost_terms(self.prices, self.ticks, table, angle, applied, arrival, reference, terms)
        return dict(zip(TERMS, terms.tolist(), strict=True))

    def aborted_cost(self, ticks: Value) -> Value:
        """Worse than any finished episode, and the worse the sooner it ended."""
        return ABORTED_COST * (2 - ticks / (self.ticks + 1))


def even_steps(dimensions: int) -> Array:
    """Steps whose multiples, modulo 1, fill a cube evenly: powers of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return np.asarray(ratio ** -np.arange(1.0, dimensions + 1))


def slope_weights() -> Array:
    """Of the angles from FIT_TICKS before the arrival to as many after, in the slope per tick."""
    return np.asarray((_LINEAR - _CUBIC * _OFFSETS * _OFFSETS) * _OFFSETS)


@kernel
def _excess(peak_squared: Value, threshold: float) -> Value:
    return peak_squared * (1.0 / (threshold * threshold)) - 1.0


@entry
def cost_terms(
    prices: Prices,
    ticks: int,
    table: Lanes,
    angle: Columns,
    applied: Columns,
    arrival_tick: Lanes,
    reference: Lanes,
    terms: Lanes,
) -> None:
    """Fill `terms`. The rows of `reference` lie end to end."""
    arrival, outputs = get(arrival_tick, 0), len(prices.miss)
    effort = miss = speed = saturation = crash = 0.0
    for motor in range(len(prices.effort)):
        total = peak = 0.0
        for tick in range(ticks):
            torque = applied.scale[motor] * get(
                table, applied.first + motor + tick * applied.stride
            )
            square = where(float(tick) < arrival, torque * torque, 0.0)
            total += square
            peak = larger(peak, square)
        effort += prices.effort[motor] * prices.period_s * total
        saturation = larger(saturation, _excess(peak, prices.saturation_nm[motor]))
    for row in range(outputs):
        total = peak = slope = 0.0
        for tick in range(ticks):
            value, first = 0.0, angle.first + tick * angle.stride
            for sensor in range(len(angle.scale)):
                value += (
                    prices.regulated[row, sensor] * angle.scale[sensor] * get(table, first + sensor)
                )
            wanted = get(reference, min(tick * outputs, len(reference) - outputs) + row)
            offset, error = float(tick) - arrival, value - wanted
            peak = larger(peak, where(offset <= 0.0, value * value, 0.0))
            near = abs(offset) <= float(FIT_TICKS)
            if prices.tracking:
                total += prices.period_s * error * error
            elif any_lane(near):
                total += where(offset == 0.0, error * error, 0.0)
                slope += where(near, (_LINEAR - _CUBIC * offset * offset) * offset * value, 0.0)
        miss += prices.miss[row] * total
        speed += prices.speed[row] / (prices.period_s * prices.period_s) * slope * slope
        crash = larger(crash, _excess(peak, prices.crash_rad[row]))
    put(terms, 0, effort)
    put(terms, 1, miss)
    put(terms, 2, speed)
    put(terms, 3, prices.saturation * saturation)
    put(terms, 4, prices.crash * crash)
