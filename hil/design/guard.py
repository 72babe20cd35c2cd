"""The guard's coefficients, from the model. Its tests are in `hil_safety`.

Times are in response times of the damped rig, so that they suit any plant. The shares are design
choices, which tests/design/test_guard.py holds against hostile controllers and lying sensors.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from hil.design.lqg import Lqg, estimator, gains
from hil.lti.system import StateSpace
from hil_safety.arrays import Array, column
from hil_safety.guard import Guard
from hil_safety.limits import Limits
from hil_safety.linear import no_system
from hil_safety.predictor import Predictor
from hil_safety.sensors import STOPPING_TICKS, SensorTests

USABLE = 0.95  # of a limit; the rest is for noise, and for peaks between the times that are checked
WATCHDOG_LAG_TICKS = 2  # one for the rig to see its timeout, and one for zero torque to be latched
# The observer follows the sensor so closely that a torque which the model does not know of moves
# the arm this many times as far as it moves the innovation. More would only follow noise.
LEVERAGE = 60.0
OBSERVER_STRENGTHS = 10 ** np.arange(-3, 3, 0.125)
MARGIN_SHARE = 0.55  # of that motion: the rest of it is in the observer's state already
MARGIN_MEMORY = 0.3  # bridges the zero crossings of a ringing error
SMOOTHING = 0.04  # short beside any motion that nears a limit
RINGING_DAMPING = 0.15  # a mode with less is bounded by its amplitude, for all time
COAST = 20  # by then a damped coast has peaked
RECOVERY = 2  # and so has the damper's answer
HORIZON_ROWS = 16  # times at which those are checked, spaced by equal ratios
SPEED_TICKS = 4  # a torque takes a few ticks to show in the speed
JUMP_SHARE = 0.02  # of the angle limit: a smaller slip does no harm
JUMP_KICKS = 8  # of a full pulse's largest change in a tick: it can reverse, and modes can add
LOAD_MEMORY = 0.125  # about as long as the base controller takes to meet a load
DRIFT_COUNTS = 8.0  # in a response time: rounding can leave this much error in the load


def limited_outputs(limits: Limits) -> Array:
    """A row over the sensors for each angle that has a limit, as a share of that limit."""
    rows = np.vstack([np.eye(len(limits.angle_rad)), *limits.sums])
    return np.asarray(rows / np.r_[limits.angle_rad, limits.sum_rad][:, None])


def plain_guard(limits: Limits, period_s: float) -> Guard:
    """Clamps and trips only, which needs no model."""
    motors, sensors = len(limits.torque_nm), len(limits.angle_rad)
    rows, coasts, each = np.zeros((0, motors)), np.zeros((0, 0, motors)), np.zeros(sensors)
    nothing = no_system(motors, sensors)
    rates = np.array(limits.torque_rate_nm_per_s or [np.inf] * motors, dtype=float)
    return Guard(
        np.array(limits.torque_nm, dtype=float),
        rates * period_s,
        np.array(limits.angle_rad, dtype=float),
        np.array(limits.sums, dtype=float).reshape(-1, sensors),
        np.array(limits.sum_rad, dtype=float),
        nothing,
        np.zeros((motors, 0)),
        Predictor(nothing, rows, coasts, coasts, rows, np.zeros((0, sensors)), each, 0.0, 0.0),
        SensorTests(each, each, each, each, each, np.zeros((sensors, motors)), 0.0, 0.0),
        True,
    )


def full_guard(
    damper: Lqg,
    corners: list[StateSpace],
    limits: Limits,
    rad_per_count: Array,
    response_ticks: int,
) -> Guard:
    """Looks ahead, and tests the sensors, as well."""
    model = damper.model
    can_coast = _can_coast(model, COAST * response_ticks)
    correction, leverage = _observer_gain(damper, limits, can_coast, response_ticks)
    observer = replace(damper, correction=correction)
    # From the sensors to the innovation.
    error = StateSpace(
        model.a - correction @ model.c, correction, -model.c, np.eye(model.outputs), 1.0
    )
    decay = float(np.exp(-1 / (MARGIN_MEMORY * response_ticks)))
    predictor = Predictor(
        observer.observer,
        *_futures(damper, limits, can_coast, response_ticks),
        *_speeds(observer, limits),
        MARGIN_SHARE * leverage * np.abs(limited_outputs(limits)).max(axis=0),
        min(1.0, 1 / (SMOOTHING * response_ticks)),
        decay,
    )
    # The most that a pulse of full torque changes each angle from one tick to the next.
    pulses = np.abs(np.diff(model.impulse_response(4 * response_ticks), axis=0))
    kick_rad, slip_rad = pulses.max(0) @ limits.torque_nm, JUMP_SHARE * np.array(limits.angle_rad)
    # Rounding changes a step by up to 1 count, and a second difference by 2; twice that is allowed.
    tests = SensorTests(
        slip_rad + JUMP_KICKS * kick_rad + 4 * rad_per_count,
        slip_rad / STOPPING_TICKS + kick_rad + 2 * rad_per_count,
        rad_per_count.astype(float),
        _rounding_decay(error, DRIFT_COUNTS / leverage, response_ticks),
        DRIFT_COUNTS / leverage * rad_per_count,
        _misfit(error, model, corners, response_ticks),
        decay,
        1 / (LOAD_MEMORY * response_ticks),
    )
    return plain_guard(limits, model.period_s)._replace(
        damper=damper.observer,
        damper_gain=np.ascontiguousarray(damper.gain),
        predictor=predictor,
        sensors=tests,
        can_coast=can_coast,
    )


def _futures(
    damper: Lqg, limits: Limits, can_coast: bool, response_ticks: int
) -> tuple[Array, Array, Array]:
    """The predictor's rows over [x, u]: u is held until the watchdog acts, and then released."""
    model, power = damper.model, np.linalg.matrix_power
    hold_ticks = limits.watchdog_ticks(model.period_s) + WATCHDOG_LAG_TICKS
    held, angle = _held(model), np.hstack([model.c, model.d])
    seen = limited_outputs(limits) @ angle / USABLE
    driven = [seen @ power(held, ticks) for ticks in (0, hold_ticks // 2, hold_ticks)]
    released, seen = power(held, hold_ticks)[: model.states], seen[:, : model.states]
    coasting = ringing = np.zeros((0, 0, len(held)))
    if can_coast:
        rows = _coast(model.a, seen, COAST * response_ticks)
        coasting, ringing = (np.ascontiguousarray(each @ released) for each in rows)
    else:  # the damper must be able to recover, within the torque limit
        seen = np.vstack([seen, damper.gain / column(limits.torque_nm)])
        damped = model.a + model.b @ damper.gain
        driven += [seen @ power(damped, t) @ released for t in _times(RECOVERY * response_ticks)]
    return np.vstack(driven), coasting, ringing


def _speeds(observer: Lqg, limits: Limits) -> tuple[Array, Array]:
    """The step in the next tick and a few later, over [x, u]; and the corrections, over e."""
    model, speed_rad_per_s = observer.model, limits.speed_rad_per_s
    allowed_rad, seen = (
        USABLE * model.period_s * column(speed_rad_per_s),
        slice(len(speed_rad_per_s)),
    )
    held, angle = _held(model), np.hstack([model.c, model.d])[seen]
    step = angle @ (held - np.eye(len(held))) / allowed_rad
    later = step @ np.linalg.matrix_power(held, SPEED_TICKS)
    return np.vstack([step, later]), np.tile(
        model.c[seen] @ observer.correction / allowed_rad, (2, 1)
    )


def _held(model: StateSpace) -> Array:
    """A tick of [x, u], while u is held."""
    return np.vstack(
        [np.hstack([model.a, model.b]), np.eye(model.states + model.inputs)[model.states :]]
    )


def _observer_gain(
    damper: Lqg, limits: Limits, can_coast: bool, response_ticks: int
) -> tuple[Array, float]:
    """The gentlest Kalman gain with enough leverage, and that leverage."""
    model = damper.model

    def peak(a: Array) -> float:
        steps = replace(model, a=a).impulse_response(response_ticks).cumsum(axis=0)
        return float((np.abs(steps) @ limits.torque_nm / limits.angle_rad).max())

    open_peak = peak(model.a if can_coast else model.a + model.b @ damper.gain)
    for correction in gains(estimator, model, limits, OBSERVER_STRENGTHS):
        leverage = open_peak / peak(model.a - correction @ model.c)
        if leverage >= LEVERAGE:
            break
    return correction, min(leverage, LEVERAGE)


def _rounding_decay(error: StateSpace, floor: float, ticks: int) -> Array:
    """For each sensor, the least rate^n + floor that covers the innovation after a unit step."""
    steps = error.impulse_response(ticks).cumsum(axis=0) - error.steady_gain()
    excess = np.abs(steps.diagonal(axis1=1, axis2=2)[1:]) - floor
    return np.asarray((excess.clip(0, 0.9) ** (1 / np.arange(1, ticks)[:, None])).max(axis=0))


def _misfit(error: StateSpace, model: StateSpace, corners: list[StateSpace], ticks: int) -> Array:
    """Taken at a slow frequency, as at zero an integrator's gain is infinite."""
    z = np.exp([0.5j / ticks])
    differences = [rig.response(z)[0] - model.response(z)[0] for rig in corners]
    return np.asarray(np.abs(error.response(z) @ differences).max(axis=0))


def _can_coast(model: StateSpace, ticks: int) -> bool:
    """Whether the motion after a push stops growing. A free mass or an unstable pole runs off.

    A free mass goes twice as far in twice the time, so a fifth more allows only for beating modes.
    """
    if model.radius > 1 + 1e-6:
        return False
    size = np.abs(model.impulse_response(ticks))
    return bool((size[ticks // 2 :].max(0) <= 1.2 * size[: ticks // 2].max(0) + 1e-300).all())


def _coast(a: Array, seen: Array, last_tick: int) -> tuple[Array, Array]:
    """Rows over the state, for each output: the damped part in time, and the ringing modes."""
    poles, left, right = scipy.linalg.eig(a, left=True)
    rates = np.log(poles + 1e-300)
    ringing, damped = [], np.eye(len(a))
    for mode in np.flatnonzero((poles.imag > 0) & (-rates.real < RINGING_DAMPING * abs(rates))):
        along = left[:, mode].conj()
        part = 2 * np.outer(right[:, mode], along) / (along @ right[:, mode])
        amplitude = seen @ part
        ringing += [amplitude.real, amplitude.imag]
        damped -= part.real
    times = _times(last_tick) if len(ringing) < len(a) else []
    coasting = [seen @ np.linalg.matrix_power(a, ticks) @ damped for ticks in times]
    by_output = (np.reshape(rows, (-1, *seen.shape)).swapaxes(0, 1) for rows in (coasting, ringing))
    return next(by_output), next(by_output)


def _times(last_tick: int) -> list[int]:
    ticks = np.geomspace(max(1, last_tick / 300), last_tick, HORIZON_ROWS - 1)
    return sorted({0, *ticks.round().astype(int).tolist()})
