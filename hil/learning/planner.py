"""The convex problem: the parameters with the least expected cost on the fitted rig."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from hil.controllers.frequency import GRID, gain
from hil.controllers.spectra import Spectra
from hil.controllers.youla import Youla
from hil.learning.constraints import SLACKS, Constraints, Cut, Margins, Predicted
from hil.learning.least_squares import constrained_minimum
from hil.learning.mismatch import Belief
from hil.learning.quadratic import Squares
from hil.learning.response import Response, Responses
from hil.learning.watcher import Watcher
from hil_safety.lanes import Array

CUTTING_ROUNDS = 25
# Prices, as multiples of the cost of not moving. Without a ridge, coefficients run off.
RIDGE = 1e-7  # of a coefficient that alone would reach the torque limit
FEEDBACK_RIDGE = 1e-6  # of one that alone would cancel a torque disturbance
HARD_PRICE = 100.0
MARGIN_PRICE = 0.03  # of a coefficient that alone would use up the certificate, in present costs
STEP_PRICE = 0.1  # of changing the torque by `saturation_nm` throughout, in present costs
FEEDBACK_EPISODES = 3  # it takes this many to see what does not repeat


class Plan(NamedTuple):
    step: Array
    cost_before: float
    cost_after: float


class _Part(NamedTuple):
    """A term of the expected cost: `share` times the cost of these signals."""

    response: Response
    share: float
    target_rad: Array


class Planner:
    """The cost is that of the expected episode, plus the variance that each unknown adds to it."""

    def __init__(self, form: Youla, responses: Responses, spectra: Spectra) -> None:
        design, goal = form.design, form.design.goal
        self._form, self._responses, self._spectra = form, responses, spectra
        self._squares, self._sensors = Squares(goal), design.model.outputs
        self._watcher = Watcher(design.guard, spectra, goal.period_s)
        self._ends_rad = goal.target_range_rad.T
        self.target_rad = self._ends_rad.mean(axis=0)
        self.size_rad = float(np.abs(self._ends_rad).max()) or 0.1 * min(design.limits.angle_rad)
        rest = np.zeros((sum(design.task.shape), goal.ticks))
        still = self._rows(rest, np.full(self._sensors, self.size_rad))
        task_cost = float(still @ still) or 1.0
        prices = [goal.prices.saturation, goal.prices.crash, HARD_PRICE * task_cost]
        self._slack_prices = np.maximum(prices, 1e-9 * task_cost)
        self._margin_used = np.abs(form.weighted_terms[:, -1]).max()
        self._ridge = task_cost * _ridge(form, self.size_rad)

    def plan(self, parameters: Array, belief: Belief) -> Plan:
        predict, no_target = self._responses.predict, np.zeros(self._sensors)
        centre = predict(parameters, belief.expected, self.target_rad, slopes=True)
        parts, low, high = [_Part(centre, 1.0, self.target_rad)], centre, centre
        calm = belief.expected._replace(disturbance=0 * belief.expected.disturbance)
        for half_range in np.diag(self._ends_rad[1] - self.target_rad):
            if half_range.any():
                change = predict(parameters, calm, half_range, slopes=True)
                parts.append(_Part(change, 1 / 3, half_range))  # a uniform range's variance
                low, high = _plus(low, change, -1), _plus(high, change, 1)
        unknowns = []
        for rig in belief.possible:
            change = _plus(predict(parameters, rig, self.target_rad, slopes=True), centre, -1)
            unknowns.append(_Part(change, 1 / len(belief.possible), no_target))
        for leftover in belief.leftovers:
            change = predict(
                parameters, calm._replace(disturbance=leftover), no_target, slopes=True
            )
            unknowns.append(_Part(change, 1 / len(belief.leftovers), no_target))
        curvature, slope, cost = self._quadratic(parameters, parts + unknowns)
        curvature += STEP_PRICE * cost * self._torque_change(centre)
        if len(belief.leftovers) < FEEDBACK_EPISODES:
            curvature += np.diag(1e9 * self._ridge * self._form.is_feedback)
        tools = self._watcher, self._spectra
        margins = Margins.of(
            high.signals, [(p.response.signals, p.share) for p in unknowns], *tools
        )
        ends = [Predicted(end, *tools) for end in (low, high)]
        constraints = Constraints(self._form, self._watcher, parameters, ends, margins)
        step, slacks = self._solve(curvature, slope, constraints)
        change_of_cost = float(step @ curvature @ step + 2 * slope @ step)
        before = cost + self._penalty(constraints.slacks_now())
        return Plan(step, before, cost + change_of_cost + self._penalty(slacks))

    def worst_usage(self, parameters: Array, belief: Belief) -> float:
        """How near the guard comes to aborting, at 1, on the rigs that are still possible."""
        noise = belief.leftovers[-1] if belief.leftovers else 0.0
        rigs = [rig._replace(disturbance=rig.disturbance + noise) for rig in belief.possible]
        episodes = (
            self._responses.predict(parameters, r, end) for r in rigs for end in self._ends_rad
        )
        return max(self._watcher.usage(self._watcher.seen(e.signals)).share.max() for e in episodes)

    def _quadratic(self, parameters: Array, parts: list[_Part]) -> tuple[Array, Array, float]:
        """The smooth cost is step' curvature step + 2 slope' step + cost."""
        curvature, slope, cost = np.zeros((len(parameters),) * 2), np.zeros(len(parameters)), 0.0
        for response, share, target_rad in parts:
            values = self._rows(self._spectra.to_time(response.signals), target_rad)
            rows = self._rows(self._spectra.to_time(response.slopes), 0 * target_rad)
            live = self._form.is_feedback | (len(rows) == len(parameters))
            curvature[np.ix_(live, live)] += share * (rows @ rows.T)
            slope[live] += share * (rows @ values)
            cost += share * float(values @ values)
        # Feedback has to earn the stability margin that it takes.
        ridge = self._ridge + MARGIN_PRICE * cost * self._margin_used**2 * self._form.is_feedback
        return curvature + np.diag(ridge), slope + ridge * parameters, cost + ridge @ parameters**2

    def _torque_change(self, centre: Response) -> Array:
        """Its mean square. Unpriced, a step buys luck on the few drawn rigs with wild torques."""
        slopes = self._spectra.to_time(centre.slopes[:, self._sensors :])
        rows = (slopes / self._form.design.goal.prices.saturation_nm[:, None]).reshape(
            len(slopes), -1
        )
        return np.asarray(rows @ rows.T / self._spectra.ticks)

    def _solve(
        self, curvature: Array, slope: Array, constraints: Constraints
    ) -> tuple[Array, Array]:
        # A penalty is its price times (1 + slack)^2 - 1, with the slack not below zero.
        whole = scipy.linalg.block_diag(curvature, np.diag(self._slack_prices))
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
        return self._squares.rows(angle - target_rad[:, None], torque)


def _ridge(form: Youla, size_rad: float) -> Array:
    design, on_circle = form.design, np.exp(1j * GRID)
    sensors, motors = design.task.shape
    # A step drives an orthonormal term to about the square root of the episode's ticks.
    ridge = (
        RIDGE
        * design.goal.ticks
        * (size_rad / np.repeat(design.limits.torque_nm, form.shape[1])) ** 2
    )
    pushed = form.base.around(design.model).response(on_circle)[:, -sensors:, motors:-sensors]
    loop_gain = (gain(pushed) * np.abs(form.feedback_basis.response(on_circle)[:, -1])).max()
    return np.where(form.is_feedback, FEEDBACK_RIDGE * loop_gain**2, ridge)


def _plus(first: Response, second: Response, sign: int) -> Response:
    return Response(first.signals + sign * second.signals, first.slopes + sign * second.slopes)
