"""Works out the guard's coefficients from the model. The guard itself is in `hil_safety`."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from hil.design.damper import Lqg, estimator, gains
from hil.lti.system import StateSpace
from hil_safety.guard import Guard
from hil_safety.lanes import Array
from hil_safety.limits import Limits
from hil_safety.linear import System, no_system, system
from hil_safety.lookout import STOPPING_TICKS, Lookout

USABLE = 0.95  # of a limit, when the model predicts perfectly
# The lookout follows the sensor so closely that a torque which the model does not know of moves the
# arm this many times as far as it moves the innovation. A share of that motion is kept as margin.
LEVERAGE = 60.0
DOUBT_SHARE = 0.55
DOUBT_SWINGS = 0.3  # how long a doubt lasts
LOOKOUT_STRENGTHS = 10 ** np.arange(-3, 3, 0.125)
RINGING_DAMPING = 0.15  # a mode with less is bounded by its amplitude, for all time
HORIZON_ROWS = 16


def observer_system(model: StateSpace, correction: Array) -> System:
    return system(model.a, model.b, model.c, model.d, correction)


def plain_guard(limits: Limits, period_s: float) -> Guard:
    """Clamps and trips only, which needs no model."""
    motors, sensors = len(limits.torque_nm), len(limits.angle_rad)
    rows, each = np.zeros((0, motors)), np.zeros(sensors)
    nothing = no_system(motors, sensors)
    rates = np.array(limits.torque_rate_nm_per_s or [np.inf] * motors, dtype=float)
    return Guard(
        np.array(limits.torque_nm, dtype=float),
        rates * period_s,
        np.array(limits.angle_rad, dtype=float),
        nothing,
        np.zeros((motors, 0)),
        Lookout(nothing, rows, rows, rows, 0, 0, each, 0.0, each, each, rows),
        True,
    )


def full_guard(base: Lqg, limits: Limits, rad_per_count: Array, response_ticks: int) -> Guard:
    """Looks ahead as well. `response_ticks` is about how long the base controller takes to act."""
    model = base.model
    can_coast = _can_coast(model, 20 * response_ticks)
    angle_limit, torque_limit = np.array(limits.angle_rad), np.array(limits.torque_nm)
    # The watchdog's own reaction may take two ticks more than its timeout.
    hold_ticks = limits.watchdog_ticks(model.period_s) + 2
    state, command = np.vsplit(np.eye(model.states + model.inputs), [model.states])
    held = np.vstack([np.hstack([model.a, model.b]), command])
    seen = np.hstack([model.c, model.d]) / (USABLE * angle_limit[:, None])
    power = np.linalg.matrix_power
    driven = [seen @ power(held, ticks) for ticks in (0, hold_ticks // 2, hold_ticks)]
    speeding = np.zeros((0, len(held)))
    if limits.speed_rad_per_s:
        scale = angle_limit / np.array(limits.speed_rad_per_s) / model.period_s
        step = scale[:, None] * seen @ (held - np.eye(len(held)))
        speeding = np.vstack([step, step @ power(held, min(hold_ticks, 4))])
    released, seen_state = state @ power(held, hold_ticks), seen[:, : model.states]
    coasting = ringing = np.zeros((model.outputs, 0, len(held)))
    if can_coast:
        coasting, ringing = (
            rows @ released for rows in _coast(model.a, seen_state, response_ticks)
        )
    else:
        signals = np.vstack([seen_state, base.gain / torque_limit[:, None]])
        damped = model.a + model.b @ base.gain
        driven += [signals @ power(damped, t) @ released for t in _times(2 * response_ticks)]
    kick = np.abs(np.diff(model.impulse_response(4 * response_ticks), axis=0)).max(0) @ torque_limit
    correction, leverage = _lookout_gain(model, limits, response_ticks)
    lookout = Lookout(
        observer_system(model, correction),
        np.vstack(driven),
        coasting.reshape(-1, len(held)),
        ringing.reshape(-1, len(held)),
        coasting.shape[1],
        ringing.shape[1] // 2,
        DOUBT_SHARE * leverage / angle_limit,
        float(np.exp(-1 / (DOUBT_SWINGS * response_ticks))),
        0.02 * angle_limit + 8 * kick + 4 * rad_per_count,
        0.02 * angle_limit / STOPPING_TICKS + kick + 2 * rad_per_count,
        speeding,
    )
    return plain_guard(limits, model.period_s)._replace(
        damper=observer_system(model, base.correction),
        damper_gain=np.ascontiguousarray(base.gain),
        lookout=lookout,
        can_coast=can_coast,
    )


def _lookout_gain(model: StateSpace, limits: Limits, response_ticks: int) -> tuple[Array, float]:
    """The gentlest Kalman gain with enough leverage, and that leverage."""

    def peak(a: Array) -> float:
        steps = replace(model, a=a).impulse_response(response_ticks).cumsum(axis=0)
        return float((np.abs(steps) @ limits.torque_nm / limits.angle_rad).max())

    for correction in gains(estimator, model, limits, LOOKOUT_STRENGTHS):
        leverage = peak(model.a) / peak(model.a - correction @ model.c)
        if leverage >= LEVERAGE:
            break
    return correction, min(leverage, LEVERAGE)


def _can_coast(model: StateSpace, ticks: int) -> bool:
    """Whether the motion after a push stops growing. A free mass or an unstable pole runs off."""
    if model.radius > 1 + 1e-6:
        return False
    size = np.abs(model.impulse_response(ticks))
    return bool((size[ticks // 2 :].max(0) <= 1.2 * size[: ticks // 2].max(0) + 1e-300).all())


def _coast(a: Array, seen: Array, response_ticks: int) -> tuple[Array, Array]:
    """Rows over the state, for each sensor: the damped part in time, and the ringing modes."""
    poles, left, right = scipy.linalg.eig(a, left=True)
    rates = np.log(poles + 1e-300)
    ringing, damped = [], np.eye(len(a))
    for mode in np.flatnonzero((poles.imag > 0) & (-rates.real < RINGING_DAMPING * abs(rates))):
        along = left[:, mode].conj()
        part = 2 * np.outer(right[:, mode], along) / (along @ right[:, mode])
        amplitude = seen @ part
        ringing += [amplitude.real, amplitude.imag]
        damped -= part.real
    times = _times(20 * response_ticks) if len(ringing) < len(a) else []
    coasting = [seen @ np.linalg.matrix_power(a, ticks) @ damped for ticks in times]
    by_sensor = (np.reshape(rows, (-1, *seen.shape)).swapaxes(0, 1) for rows in (coasting, ringing))
    return next(by_sensor), next(by_sensor)


def _times(last_tick: int) -> list[int]:
    ticks = np.geomspace(max(1, last_tick / 300), last_tick, HORIZON_ROWS - 1)
    return sorted({0, *ticks.round().astype(int).tolist()})
