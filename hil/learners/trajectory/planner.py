"""The convex problem: the parameters with the least expected cost on the fitted rig."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from hil.learners.quadratic import Squares
from hil.learners.trajectory.constraints import SLACKS, Backoff, Constraints, Cut, Predicted
from hil.learners.trajectory.guard_forecast import GuardForecast
from hil.learners.trajectory.least_squares import constrained_minimum
from hil.learners.trajectory.mismatch import Belief, Deviation
from hil.learners.trajectory.response import Response, Responses
from hil.lti.convolution import Convolution
from hil.lti.frequency import GRID, gain
from hil.parameterizations.youla import Youla
from hil_safety.lanes import Array

CUTTING_ROUNDS = 25
# Prices, as multiples of the cost of not moving. Without a ridge, coefficients run off.
RIDGE = 1e-7  # of a coefficient that alone would reach the torque limit
FEEDBACK_RIDGE = 1e-6  # of one that alone would cancel a torque disturbance
HARD_PRICE = 100.0
MARGIN_PRICE = 0.03  # of a coefficient that alone would use up the certificate, in present costs
STEP_PRICE = 0.1  # of changing the torque by `saturation_nm` throughout, in present costs
HOLD_PRICE = 0.02  # of letting go by `saturation_nm` just before the end, in task costs
FEEDBACK_EPISODES = 3  # it takes this many to see what does not repeat


class Plan(NamedTuple):
    step: Array
    cost_before: float
    cost_after: float


class _Quadratic:
    """The smooth part of the cost, as a function of the step."""

    def __init__(self, size: int) -> None:
        self.curvature, self.slope, self.constant = np.zeros((size, size)), np.zeros(size), 0.0

    def at(self, step: Array) -> float:
        return float(step @ self.curvature @ step + 2 * self.slope @ step + self.constant)


class Planner:
    """The cost is that of the expected episode, plus the variance that each unknown adds to it."""

    def __init__(self, form: Youla, responses: Responses, convolution: Convolution) -> None:
        design, objective = form.design, form.design.objective
        self._form, self._responses, self._convolution = form, responses, convolution
        self._squares, self._sensors = Squares(objective), design.model.outputs
        self._forecast = GuardForecast(design.guard, convolution, objective.period_s)
        self._ends_rad = objective.target_range_rad.T
        self.target_rad = self._ends_rad.mean(axis=0)
        self._signs = _corners(self._ends_rad[1] > self._ends_rad[0])
        self.size_rad = float(np.abs(self._ends_rad).max()) or 0.1 * min(design.limits.angle_rad)
        self._hold = np.zeros((design.model.inputs, 1))
        self._hold_ticks = 1 + min(design.response_ticks // 4, objective.ticks // 20)
        rest = np.zeros((sum(design.task.shape), objective.ticks))
        still = self._rows(rest, np.full(self._sensors, self.size_rad))
        task_cost = float(still @ still) or 1.0
        weight = np.sqrt(HOLD_PRICE * task_cost / self._hold_ticks)
        self._hold[:, 0] = weight / objective.prices.saturation_nm
        prices = [objective.prices.saturation, objective.prices.crash, HARD_PRICE * task_cost]
        self._slack_prices = np.maximum(prices, 1e-9 * task_cost)
        self._margin_used = np.abs(form.weighted_terms[:, -1]).max()
        self._ridge = task_cost * _ridge(form, self.size_rad)
        self._ridge[~form.is_free] *= 1e15  # so that the plan does without them

    def plan(self, parameters: Array, belief: Belief) -> Plan:
        predict, total = self._responses.predict, _Quadratic(len(parameters))
        centre = predict(parameters, belief.expected, self.target_rad, slopes=True)
        self._add(total, centre, 1.0, self.target_rad)
        corners = [centre] * len(self._signs)
        halves = np.diag(self._ends_rad[1] - self.target_rad)
        for half_range, signs in zip(halves, self._signs.T, strict=True):
            if half_range.any():
                change = predict(parameters, _calm(belief.expected), half_range, slopes=True)
                self._add(total, change, 1 / 3, half_range)  # a uniform range's variance
                moves = {-1: _minus, 1: _plus}
                corners = [moves[s](c, change) for c, s in zip(corners, signs, strict=True)]
        unknowns = []
        for change, share in self._unknowns(parameters, belief, centre):
            self._add(total, change, share, 0 * self.target_rad)
            unknowns.append((change.signals, share))
        self._restrain(total, parameters, centre, len(belief.leftovers) >= FEEDBACK_EPISODES)
        backoff = Backoff.of(corners[-1].signals, unknowns, self._forecast, self._convolution)
        ends = [Predicted(end, self._forecast, self._convolution) for end in corners]
        constraints = Constraints(self._form, self._forecast, parameters, ends, backoff)
        step, slacks = self._solve(total, constraints)
        before = total.constant + self._penalty(constraints.slacks_now())
        return Plan(step, before, total.at(step) + self._penalty(slacks))

    def worst_usage(self, parameters: Array, belief: Belief) -> float:
        """How near the guard comes to aborting, at 1, on the rigs that are still possible."""
        noise = belief.leftovers[-1] if belief.leftovers else 0.0
        rigs = [rig._replace(disturbance=rig.disturbance + noise) for rig in belief.possible]
        corners = np.where(self._signs < 0, *self._ends_rad)
        episodes = (self._responses.predict(parameters, r, end) for r in rigs for end in corners)
        usages = (self._forecast.usage(self._forecast.seen(each.signals)) for each in episodes)
        return max(float(usage.share.max()) for usage in usages)

    def _unknowns(
        self, parameters: Array, belief: Belief, centre: Response
    ) -> Iterator[tuple[Response, float]]:
        """Ways in which an episode may differ from `centre`, with their shares of the variance."""
        predict = self._responses.predict
        for rig in belief.possible:
            other = predict(parameters, rig, self.target_rad, slopes=True)
            yield _minus(other, centre), 1 / len(belief.possible)
        for leftover in belief.leftovers:
            rig = belief.expected._replace(disturbance=leftover)
            yield predict(parameters, rig, 0 * self.target_rad, True), 1 / len(belief.leftovers)

    def _add(self, total: _Quadratic, response: Response, share: float, target_rad: Array) -> None:
        values = self._rows(self._convolution.to_time(response.signals), target_rad)
        rows = self._rows(self._convolution.to_time(response.slopes), 0 * target_rad)
        live = self._form.is_feedback | (len(rows) == len(total.slope))
        total.curvature[np.ix_(live, live)] += share * (rows @ rows.T)
        total.slope[live] += share * (rows @ values)
        total.constant += share * float(values @ values)

    def _restrain(
        self, total: _Quadratic, parameters: Array, centre: Response, may_feed_back: bool
    ) -> None:
        cost, is_feedback = total.constant, self._form.is_feedback
        # Feedback has to earn the stability margin that it takes.
        ridge = self._ridge + MARGIN_PRICE * cost * self._margin_used**2 * is_feedback
        total.curvature += np.diag(ridge if may_feed_back else ridge * (1 + 1e9 * is_feedback))
        total.slope += ridge * parameters
        total.constant += ridge @ parameters**2
        # If changing the torque were free, a step would buy luck on the few rigs that were drawn.
        slopes = self._convolution.to_time(centre.slopes[:, self._sensors :])
        slopes /= self._form.design.objective.prices.saturation_nm[:, None]
        rows = slopes.reshape(len(slopes), -1)
        total.curvature += STEP_PRICE * cost / self._convolution.ticks * (rows @ rows.T)

    def _solve(self, total: _Quadratic, constraints: Constraints) -> tuple[Array, Array]:
        # A penalty is its price times (1 + slack)^2 - 1, with the slack not below zero.
        slope = total.slope
        whole = scipy.linalg.block_diag(total.curvature, np.diag(self._slack_prices))
        cuts = [Cut(np.zeros(len(slope)), slack, 0.0) for slack in range(SLACKS)]
        for _ in range(CUTTING_ROUNDS):
            rows, indices, bounds = (np.array(part) for part in zip(*cuts, strict=True))
            rows = np.hstack([rows, -np.eye(SLACKS + 1, SLACKS)[indices]])
            solution = constrained_minimum(whole, np.r_[slope, self._slack_prices], rows, bounds)
            step, slacks = np.split(solution, [len(slope)])
            if not (more := constraints.violated(step, slacks)):
                break
            cuts += more
        return step, slacks

    def _penalty(self, slacks: Array) -> float:
        return float(self._slack_prices[:-1] @ ((1 + slacks[:-1].clip(0)) ** 2 - 1))

    def _rows(self, signals: Array, target_rad: Array) -> Array:
        angle, torque = np.split(signals, [self._sensors], axis=-2)
        rows = self._squares.rows(angle - target_rad[:, None], torque)
        # The last torques are free of consequence to the cost, but homing starts from them.
        drift = self._hold * (torque[..., -self._hold_ticks :] - torque[..., [-self._hold_ticks]])
        return np.concatenate([rows, drift.reshape(*rows.shape[:-1], -1)], axis=-1)


def _corners(varies: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A row of signs for each corner of the targets' box. Past three, axes take turns at a sign."""
    apart = int(np.clip(varies.sum(), 1, 3))
    signs = np.array(list(itertools.product((-1, 1), repeat=apart)))
    return np.asarray(signs[:, (np.cumsum(varies) - 1) % apart])


def _plus(first: Response, second: Response) -> Response:
    return Response(first.signals + second.signals, first.slopes + second.slopes)


def _ridge(form: Youla, size_rad: float) -> Array:
    design, on_circle = form.design, np.exp(1j * GRID)
    sensors, motors = design.task.shape
    # A step drives an orthonormal term to about the square root of the episode's ticks.
    ridge = (
        RIDGE
        * design.objective.ticks
        * (size_rad / np.repeat(design.limits.torque_nm, form.shape[1])) ** 2
    )
    pushed = form.base.around(design.model).response(on_circle)[:, -sensors:, motors:-sensors]
    loop_gain = (gain(pushed) * np.abs(form.feedback_basis.response(on_circle)[:, -1])).max()
    return np.asarray(np.where(form.is_feedback, FEEDBACK_RIDGE * loop_gain**2, ridge))


def _calm(rig: Deviation) -> Deviation:
    return rig._replace(disturbance=0 * rig.disturbance)


def _minus(first: Response, second: Response) -> Response:
    return Response(first.signals - second.signals, first.slopes - second.slopes)
