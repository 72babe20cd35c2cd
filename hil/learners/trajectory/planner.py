"""The convex problem: the parameters with the least expected cost on the fitted rig."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from hil.learners.quadratic import Squares
from hil.learners.trajectory.constraints import LATER, SLACKS, Constraints, Cut, Prediction, room
from hil.learners.trajectory.guard_forecast import GuardForecast
from hil.learners.trajectory.least_squares import constrained_minimum
from hil.learners.trajectory.mismatch import Belief, Deviation
from hil.learners.trajectory.response import Response, Responses, apply, weighted_sum
from hil.lti.convolution import Convolution
from hil.lti.frequency import GRID, gain
from hil.parameterizations.youla import Youla
from hil_safety.arrays import Array, column

CUTTING_ROUNDS = 25
LONG_FEEDBACK_STEP = 0.2  # of the certificate's room; its square is the error of the slopes
SHORTFALL = 2.0  # times the promised cost
LOAD = 0.1  # of the torque limit: a step that no episode has shown, but that the rig will meet
# Prices, as multiples of the cost of not moving.
RIDGE = 1e-7  # of a transient at the torque limit throughout; without it, coefficients run off
FEEDBACK_RIDGE = 1e-9  # of a coefficient that alone would cancel a load
TAIL_PRICE = 1e-4  # of being as far from the target as home is, after the episode
LATE_PRICE = 100.0  # of a transient at the torque limit for as long again, after the horizon
SETTLING_PRICE = 10.0
LATER_PRICE = 1.0
HARD_PRICE = 100.0
# And as multiples of the present cost.
LOAD_PRICE = 0.03  # the most that the load may count: it must not outweigh the task
CHATTER_PRICE = 1.0  # of noise at the torque limit
STEP_PRICE = 0.1  # of changing the torque by `saturation_nm` throughout

Rows = Callable[[Array], Array]  # linear, from [angle, command] with any leading axes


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

    def add(self, weight: float, values: Array, slopes: Array, moving: NDArray[np.intp]) -> None:
        """weight |values + step slopes|^2"""
        self.curvature[np.ix_(moving, moving)] += weight * (slopes @ slopes.T)
        self.slope[moving] += weight * (slopes @ values)
        self.constant += weight * float(values @ values)

    def add_squares(self, weight: float, rows: Rows, response: Response, wanted: Array) -> None:
        """Of how far the response is from the `wanted` signals."""
        self.add(weight, rows(response.signals - wanted), rows(response.slopes), response.moving)


class Planner:
    """The cost is that of the expected episode, plus the variance that each unknown adds to it.

    It looks past the episode's end, as far as `convolution` goes.
    """

    def __init__(self, youla: Youla, responses: Responses, convolution: Convolution) -> None:
        design, objective = youla.design, youla.design.objective
        self._youla, self._responses, self._convolution = youla, responses, convolution
        self.squares, self._ticks = Squares(objective), objective.ticks
        self._sensors, self._regulated = design.model.outputs, design.task.regulated
        self._forecast = GuardForecast(design.guard, convolution, objective.period_s)
        low, high = objective.target_range_rad[:, 0], objective.target_range_rad[:, 1]
        self._mean_rad, self._variance = (low + high) / 2, (high - low) ** 2 / 12
        self.typical_rad = np.copysign(np.sqrt(self._mean_rad**2 + self._variance), self._mean_rad)
        # The last corner is the furthest.
        self._corners_rad: Array = np.where(_corners(high > low) * self.typical_rad < 0, low, high)
        self._moving = np.flatnonzero(objective.furthest_rad)
        self.size_rad = float(objective.furthest_rad.max()) or 0.1 * min(design.limits.angle_rad)
        self._task_cost = self.squares.idle_cost(np.full(len(low), self.size_rad)) or 1.0
        prices = self._task_cost * np.array([SETTLING_PRICE, LATER_PRICE, HARD_PRICE])
        prices = np.r_[objective.prices.saturation, objective.prices.crash, prices]
        self._slack_prices = np.maximum(prices, 1e-9 * self._task_cost)
        # Each motor meets its load in turn.
        onsets = np.linspace(0, self._ticks / 2, design.model.inputs, endpoint=False)
        self._load_nm = (
            LOAD
            * column(design.limits.torque_nm)
            * (np.arange(convolution.ticks) >= column(onsets))
        )
        felt = design.base.around(design.model)["innovation", "load"]
        self._felt = apply(
            np.moveaxis(felt.response(convolution.z), 0, -1), convolution.of(self._load_nm)
        )
        loop_gain = (
            gain(felt.response(np.exp(1j * GRID))) * np.abs(youla.feedback_terms[:, -1])
        ).max()
        self._shares = self.size_rad / np.repeat(design.limits.torque_nm, youla.shape[1])
        ridge = np.where(
            youla.is_feedback, FEEDBACK_RIDGE * loop_gain**2, RIDGE * self._shares**2 / self._ticks
        )
        self._ridge = self._task_cost * ridge

    def plan(self, parameters: Array, belief: Belief) -> Plan:
        """The response is not affine in Qe, so after a long step in that, Qr is solved again.

        If that falls far short of what the slopes promised, the step in Qe is halved. Qe stays as
        it is until an episode has shown the noise.
        """
        youla = self._youla
        step, before, after = self._plan(parameters, belief, bool(belief.leftovers))
        while (gain(youla.feedback(step)) * room(youla)).max() > LONG_FEEDBACK_STEP:
            again = self._plan(parameters + step, belief, moves_feedback=False)
            if again.cost_after <= SHORTFALL * after:
                return Plan(step + again.step, before, after)
            step = np.where(youla.is_feedback, step / 2, step)
        return Plan(step, before, after)

    def _plan(self, parameters: Array, belief: Belief, moves_feedback: bool) -> Plan:
        predict, total = self._responses.predict, _Quadratic(len(parameters))
        units, calm = (
            np.eye(len(self._mean_rad))[self._moving],
            belief.expected._replace(disturbance=0 * self._felt),
        )
        parts = [predict(parameters, calm, unit, slopes=True) for unit in units]
        parts.append(predict(parameters, belief.expected, 0 * self._mean_rad, slopes=True))
        self._add_episode(
            total, 1.0, weighted_sum(self._mix(self._mean_rad), parts), self._mean_rad
        )
        for axis, unit, part in zip(self._moving.tolist(), units, parts, strict=False):
            self._add_episode(total, self._variance[axis], part, unit)
            self._add_tail(total, parameters, part, axis)
        typical, spread = weighted_sum(self._mix(self.typical_rad), parts), []
        # A timid first move would show nothing of what matters, so that one is only shortened.
        for rig in belief.possible if belief.leftovers else ():
            other = predict(parameters, rig, self.typical_rad, slopes=True)
            change, share = weighted_sum([1, -1], [other, typical]), 1 / len(belief.possible)
            self._add_episode(total, share, change, 0 * self._mean_rad)
            spread.append((change.signals, share))
        chatter_price = CHATTER_PRICE * total.constant
        for leftover in belief.leftovers:
            noise = predict(
                parameters, calm._replace(disturbance=leftover), 0 * self._mean_rad, True
            )
            share = 1 / len(belief.leftovers)
            total.add_squares(share, self._noise_rows, noise, np.zeros(1))
            total.add_squares(share * chatter_price, self._torque_rows, noise, np.zeros(1))
            spread.append((noise.signals, share))
        self._restrain(total, parameters, belief, typical)
        if not moves_feedback:
            total.curvature += np.diag(1e15 * self._ridge * self._youla.is_feedback)
        corners = np.array([self._mix(corner) for corner in self._corners_rad])
        constraints = Constraints(
            self._youla, self._forecast, parameters, Prediction(parts, corners, spread)
        )
        step, slacks = self._solve(total, constraints)
        before = total.constant + self._penalty(constraints.slacks_now())
        return Plan(step, before, total.at(step) + self._penalty(slacks))

    def worst_usage(self, parameters: Array, belief: Belief) -> float:
        """How near the guard comes to aborting, at 1, on the rigs that are still possible."""
        noise = belief.leftovers[-1] if belief.leftovers else 0.0
        rigs = [rig._replace(disturbance=rig.disturbance + noise) for rig in belief.possible]
        episodes = (
            self._responses.predict(parameters, r, end) for r in rigs for end in self._corners_rad
        )
        return max(
            float(self._forecast.usage(e.signals).share[: self._ticks].max()) for e in episodes
        )

    def _mix(self, target_rad: Array) -> Array:
        return np.append(target_rad[self._moving], 1.0)

    def _split(self, signals: Array) -> tuple[Array, Array]:
        """The regulated outputs and the command."""
        return self._regulated @ signals[..., : self._sensors, :], signals[..., self._sensors :, :]

    def _add_episode(
        self, total: _Quadratic, weight: float, response: Response, target_rad: Array
    ) -> None:
        regulated, torque = self._split(response.signals[:, : self._ticks])
        slopes = self.squares.rows(*self._split(response.slopes[:, :, : self._ticks]))
        total.add(
            weight,
            self.squares.rows(regulated - column(target_rad), torque),
            slopes,
            response.moving,
        )

    def _add_tail(self, total: _Quadratic, parameters: Array, unit: Response, axis: int) -> None:
        """What comes after the episode, for a step of this reference."""
        youla, share = self._youla, (self.typical_rad[axis] / self.size_rad) ** 2
        late = (self._split(each[..., self._ticks :: 2])[0] for each in (unit.signals, unit.slopes))
        error = next(late) - youla.design.rests.reachable[:, [axis]]
        weight = TAIL_PRICE * self._task_cost * share / error.shape[1]
        total.add(weight, error.ravel(), next(late).reshape(len(unit.moving), -1), unit.moving)
        # Poles that the user chose may outlast the horizon.
        later, ramp = youla.late_torque(self._convolution.ticks)
        places = np.arange(len(parameters)).reshape(youla.shape)[:, youla.mixes[:, axis] != 0]
        for moving, holding_nm in zip(places, youla.design.base.feedforward[:, axis], strict=True):
            weight = (
                LATE_PRICE * self._task_cost * share * self._shares[moving[0]] ** 2 / self._ticks
            )
            total.add(weight, later @ parameters[moving] + holding_nm * ramp, later.T, moving)

    def _noise_rows(self, signals: Array) -> Array:
        """The few ticks at which balls arrive would be too small a sample of it."""
        return self.squares.untimed_rows(
            *self._split(signals[..., : self._ticks]), self._ticks * 2 // 3
        )

    def _torque_rows(self, signals: Array) -> Array:
        """Their squares add up to the mean square, as a share of `saturation_nm`."""
        shares = signals[..., self._sensors :, : self._ticks] / column(
            self.squares.prices.saturation_nm
        )
        return np.asarray(shares.reshape(*shares.shape[:-2], -1) / np.sqrt(self._ticks))

    def _restrain(
        self, total: _Quadratic, parameters: Array, belief: Belief, typical: Response
    ) -> None:
        cost = total.constant
        total.curvature += np.diag(self._ridge)
        total.slope += self._ridge * parameters
        total.constant += self._ridge @ parameters**2
        if (
            belief.possible
        ):  # a free change of torque would buy luck on the few rigs that were drawn
            total.add_squares(STEP_PRICE * cost, self._torque_rows, typical, typical.signals)
        if belief.leftovers:
            rig, home = Deviation(belief.expected.response, self._felt), 0 * self._mean_rad
            load = self._responses.predict(parameters, rig, home, slopes=True)
            base = self._responses.predict(0 * parameters, rig, home)
            wanted = np.pad(-self._load_nm, ((self._sensors, 0), (0, 0)))
            # Its weight must not fall as the answer to it gets worse than the base controller's.
            least = min(
                np.sum(self._load_rows(each.signals - wanted) ** 2) for each in (load, base)
            )
            weight = min(1.0, LOAD_PRICE * cost / float(least + 1e-300))
            total.add_squares(weight, self._load_rows, load, wanted)

    def _load_rows(self, signals: Array) -> Array:
        """The whole horizon, priced as so many episodes."""
        episodes = np.split(signals, self._convolution.ticks // self._ticks, axis=-1)
        return np.concatenate([self.squares.untimed_rows(*self._split(e)) for e in episodes], -1)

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
        return float(self._slack_prices[:LATER] @ ((1 + slacks[:LATER].clip(0)) ** 2 - 1))


def _corners(varies: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A row of signs for each corner of the targets' box. Past three, axes take turns at a sign."""
    apart = int(np.clip(varies.sum(), 1, 3))
    signs = np.array(list(itertools.product((-1, 1), repeat=apart)))
    return np.asarray(signs[:, (np.cumsum(varies) - 1) % apart])
