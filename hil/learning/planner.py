"""The convex problem: the parameters with the least expected cost on the fitted rig."""

import numpy as np
import scipy.linalg

from hil.controllers.spectra import Spectra
from hil.controllers.youla import Youla
from hil.learning.constraints import SLACKS, Constraints, Cut, Watchers
from hil.learning.least_squares import constrained_minimum
from hil.learning.mismatch import Mismatch, Rig
from hil.learning.quadratic import Squares
from hil.learning.response import Response, Responses
from hil_safety.lanes import Array

DOUBTFUL_RIGS = 6  # drawn from what the fit leaves open
DOUBT_SIGMAS = 2.0
CUTTING_ROUNDS = 25
RIDGE = 1e-7  # the price of a coefficient as large as the torque limit, in task costs
FEEDBACK_RIDGE = 3e-4  # of a feedback coefficient that alone would use up the certificate
HARD_PRICE = 100.0  # in task costs


class Planner:
    """The cost is that of the expected episode, plus the variance that each unknown adds to it."""

    def __init__(self, form: Youla, responses: Responses, spectra: Spectra) -> None:
        design, goal = form.design, form.design.goal
        self._form, self._responses, self._spectra = form, responses, spectra
        self._squares, self._sensors = Squares(goal), design.model.outputs
        self._watchers = Watchers(design.guard, spectra, goal.period_s)
        self._low, self._high = goal.target_range_rad.T
        self.target_rad = (self._low + self._high) / 2
        self.size_rad = float(np.abs(goal.target_range_rad).max()) or 0.1 * min(
            design.limits.angle_rad
        )
        still = self._rows(
            np.zeros((sum(design.task.shape), goal.ticks)), np.full(self._sensors, self.size_rad)
        )
        self.task_cost = float(still @ still) or 1.0
        self._slack_prices = np.array(
            [goal.prices.saturation, goal.prices.crash, HARD_PRICE * self.task_cost]
        )
        # Orthonormal terms of a step settle near the square root of the episode's ticks.
        scale = (
            np.repeat(design.limits.torque_nm, form.shape[1]) / self.size_rad / np.sqrt(goal.ticks)
        )
        self._ridge = RIDGE * self.task_cost / scale**2
        self._ridge[form.is_feedback] *= 100

    def plan(
        self, parameters: Array, mismatch: Mismatch, random: np.random.Generator
    ) -> tuple[Array, float, float]:
        """A step from `parameters`, with the expected cost before and after it."""
        count = len(parameters)
        curvature, slope = np.diag(self._ridge), self._ridge * parameters
        cost = float(slope @ parameters)
        expected = mismatch.expected()
        centre = self._responses.predict(parameters, expected, self.target_rad, slopes=True)
        variance = np.zeros((len(centre.signals), self._spectra.ticks))
        parts = [(centre, 1.0, self.target_rad)]
        calm, ends = expected._replace(disturbance=0 * expected.disturbance), [centre, centre]
        for half_range in np.diag((self._high - self._low) / 2):
            if half_range.any():
                change = self._responses.predict(parameters, calm, half_range, slopes=True)
                parts.append((change, 1 / 3, half_range))  # a uniform range's variance
                ends = [_plus(ends[0], change, -1), _plus(ends[1], change, 1)]
        no_target, leftovers = np.zeros(self._sensors), mismatch.leftovers()
        unknowns = [
            (
                _plus(
                    self._responses.predict(
                        parameters, mismatch.sample(random), self.target_rad, True
                    ),
                    centre,
                    -1,
                ),
                1 / DOUBTFUL_RIGS,
            )
            for _ in range(DOUBTFUL_RIGS)
        ] + [
            (
                self._responses.predict(parameters, Rig(expected.response, left), no_target, True),
                1 / len(leftovers),
            )
            for left in leftovers
        ]
        for change, share in unknowns:
            variance += share * self._spectra.to_time(change.signals) ** 2
            parts.append((change, share, no_target))
        for response, share, target in parts:
            values = self._rows(self._spectra.to_time(response.signals), target)
            rows = self._rows(self._spectra.to_time(response.slopes), no_target)
            live = (
                np.arange(count) if len(rows) == count else np.flatnonzero(self._form.is_feedback)
            )
            curvature[np.ix_(live, live)] += share * rows @ rows.T
            slope[live] += share * rows @ values
            cost += share * float(values @ values)
        doubt = DOUBT_SIGMAS * np.sqrt(variance)
        constraints = Constraints(self._form, self._watchers, parameters, ends, doubt)
        step, penalty = self._solve(curvature, slope, constraints)
        present = self._penalty(constraints.slacks_now())
        return (
            step,
            cost + present,
            cost + float(step @ curvature @ step + 2 * slope @ step) + penalty,
        )

    def _solve(
        self, curvature: Array, slope: Array, constraints: Constraints
    ) -> tuple[Array, float]:
        # A penalty is its price times (1 + slack)^2 - 1, with the slack not below zero.
        prices = np.maximum(self._slack_prices, 1e-9 * self.task_cost)
        whole = scipy.linalg.block_diag(curvature, np.diag(prices))
        cuts: list[Cut] = [(np.zeros(len(slope)), slack, 0.0) for slack in range(SLACKS)]
        for _ in range(CUTTING_ROUNDS):
            rows, slacks, bounds = (np.array(part) for part in zip(*cuts, strict=True))
            rows = np.hstack([rows, -np.eye(SLACKS + 1, SLACKS)[slacks]])
            solution = constrained_minimum(whole, np.r_[slope, prices], rows, bounds)
            step, slacks = np.split(solution, [len(slope)])
            if not (more := constraints.violated(step, slacks)):
                break
            cuts += more
        return step, self._penalty(slacks)

    def _penalty(self, slacks: Array) -> float:
        return float(self._slack_prices[:-1] @ ((1 + slacks[:-1].clip(0)) ** 2 - 1))

    def _rows(self, signals: Array, target_rad: Array) -> Array:
        angle, torque = np.split(signals, [self._sensors], axis=-2)
        return self._squares.rows(angle - target_rad[:, None], torque)


def _plus(first: Response, second: Response, sign: int) -> Response:
    return Response(first.signals + sign * second.signals, first.slopes + sign * second.slopes)
