"""The base controller: an LQG damper, chosen for its worst case over the rigs that may be."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from hil.design.uncertainty import RigSet, with_gain
from hil.lti.frequency import GRID, around, gain
from hil.lti.interconnect import assemble, closed_loop, observed, signals
from hil.lti.system import StateSpace
from hil_safety.faults import InputError
from hil_safety.lanes import Array
from hil_safety.limits import Limits

STRENGTHS = 10 ** np.arange(-3, 2.1, 0.5)  # of a gain, where 1 is full torque at the angle limit
GAIN_MARGINS = (2.0, 1.4, 1.1)  # each is taken, in turn, if it costs little
PRICE_OF_MARGIN = 3.0
TIE = 1e-6  # energies this close are equal
NOISE_TO_PUSH = 0.1  # sensor noise beside the torque disturbance, as fractions of the limits
UNMODELLED_SHARE = 0.85  # of the small-gain budget that the base controller may use
LONGEST_HOMING_S = 300.0


@dataclass(frozen=True, eq=False)
class Lqg:
    """command = gain x' + v, with x' the observer's next state. Zero gains are the paper's form."""

    model: StateSpace
    gain: Array
    correction: Array

    @classmethod
    def bare(cls, model: StateSpace) -> "Lqg":
        return cls(model, np.zeros_like(model.b.T), np.zeros_like(model.c.T))

    @functools.cached_property
    def plant(self) -> StateSpace:
        """From [v, angle] to [command, innovation]."""
        model = self.model
        state, applied, added, angle = signals(model.states, *[model.inputs] * 2, model.outputs)
        next_state, error = observed(model, self.correction, state, applied, angle)
        command = self.gain @ next_state + added
        return assemble([next_state, command], [command, error], model.period_s)

    def around(self, rig: StateSpace) -> StateSpace:
        """From [v, torque disturbance, angle disturbance] to [angle, command, innovation]."""
        return closed_loop(rig, self.plant)


def regulator(model: StateSpace, limits: Limits, strength: float) -> Array:
    """The LQR gain that weighs angle against torque, each as a fraction of its limit."""
    seen = model.c / np.array(limits.angle_rad)[:, None]
    return lqr(
        model.a, model.b, seen.T @ seen, np.diag((strength * np.array(limits.torque_nm)) ** -2)
    )


def estimator(model: StateSpace, limits: Limits, strength: float) -> Array:
    """The Kalman predictor's gain, for a torque disturbance and sensor noise."""
    pushed = model.b * limits.torque_nm
    noise = np.diag((np.array(limits.angle_rad) / strength) ** 2)
    return -lqr(model.a.T, model.c.T, pushed @ pushed.T, noise).T


def lqr(a: Array, b: Array, state_weight: Array, input_weight: Array) -> Array:
    """The gain F of u = F x."""
    cost = scipy.linalg.solve_discrete_are(a, b, state_weight, input_weight)
    return np.asarray(-np.linalg.solve(input_weight + b.T @ cost @ b, b.T @ cost @ a))


def unmodelled_gain(rigs: RigSet, loop: StateSpace, sensors: int, motors: int) -> float:
    """Under 1 if a closed loop stays stable under the frequency-dependent uncertainty."""
    if not rigs.uncertainty.frequency_rad_per_s:
        return 0.0
    listed = np.array(rigs.uncertainty.frequency_rad_per_s) * rigs.period_s
    frequencies = np.r_[GRID, around(loop.poles), listed.clip(0, np.pi)]
    from_noise = loop.response(np.exp(1j * frequencies))[:, :, -sensors:]
    additive, inverse = rigs.unmodelled(frequencies)
    angle, command = gain(from_noise[:, :sensors]), gain(from_noise[:, sensors : sensors + motors])
    return float(np.max(additive * command + inverse * angle))


def design_damper(model: StateSpace, rigs: RigSet, limits: Limits, name: str) -> Lqg:
    """The damper with the least worst-case energy of angle and torque after a push."""
    # A damper that saturates may lose a rig that is not stable, and one that lags may pump any.
    may_saturate = model.radius < 1 - 1e-9 and not limits.torque_rate_nm_per_s
    allowed = STRENGTHS if may_saturate else STRENGTHS[STRENGTHS <= 1]
    limits = _within_rate(model, limits)
    regulators = gains(regulator, model, limits, allowed)
    estimators = gains(estimator, model, limits, STRENGTHS)
    candidates = [Lqg(model, *pair) for pair in itertools.product(regulators, estimators)]
    witnesses = [model, *rigs.corners]
    while base := _with_margin(candidates, witnesses, rigs, limits):
        missed = [rig for rig in rigs.samples if not base.around(rig).radius < 1]
        if not missed:
            if all(_dies_away(base.around(rig), rig) for rig in rigs.corners):
                return base
            break
        witnesses.insert(0, missed[0])
        candidates.remove(base)
    raise InputError(
        f"{name}: no base controller was found that damps every rig within [uncertainty]; "
        "narrow it, or check [model]"
    )


def _within_rate(model: StateSpace, limits: Limits) -> Limits:
    """With the torque that its rate limit leaves at the frequency where the rig moves fastest."""
    if not limits.torque_rate_nm_per_s:
        return limits
    frequencies = np.r_[GRID[1:], around(model.poles)]
    fastest = frequencies[np.argmax(frequencies * gain(model.response(np.exp(1j * frequencies))))]
    reachable = np.array(limits.torque_rate_nm_per_s) * model.period_s / fastest
    return replace(limits, torque_nm=tuple(np.minimum(limits.torque_nm, reachable).tolist()))


def gains(
    make: Callable[[StateSpace, Limits, float], Array],
    model: StateSpace,
    limits: Limits,
    strengths: Array,
) -> Iterator[Array]:
    for strength in strengths:
        with contextlib.suppress(ValueError):  # no Riccati solution at this strength
            yield make(model, limits, strength)


def _with_margin(
    candidates: list[Lqg], witnesses: list[StateSpace], rigs: RigSet, limits: Limits
) -> Lqg | None:
    nominal = {base: _energy(base, base.model, limits) for base in candidates}
    # Swapping the two strengths gives the same damper, but Q must work harder against a strong
    # regulator. So a tie goes to the earlier candidate, not to rounding.
    ranked = sorted(candidates, key=lambda base: nominal[base] * (1 + TIE * candidates.index(base)))

    @functools.cache
    def tolerates_unmodelled(base: Lqg) -> bool:
        model = base.model
        loops = (base.around(rig) for rig in rigs.corners)
        shares = (unmodelled_gain(rigs, loop, model.outputs, model.inputs) for loop in loops)
        return all(share < UNMODELLED_SHARE for share in shares)

    def best(factors: list[float], to_beat: float) -> tuple[Lqg | None, float]:
        chosen = None
        trials = [(rig, 1.0) for rig in witnesses]
        trials += [(with_gain(rig, factor), factor) for factor in factors for rig in witnesses]
        for base in ranked:
            if nominal[base] >= to_beat:
                break
            worst = 0.0
            for place, (rig, factor) in enumerate(trials):
                energy = _energy(base, rig, limits)
                # At a changed gain it need only be stable.
                worst = max(worst, energy) if factor == 1 or energy == np.inf else worst
                if worst >= to_beat:
                    trials.insert(0, trials.pop(place))  # it may well rule out the next, too
                    break
            if worst < to_beat and tolerates_unmodelled(base):
                chosen, to_beat = base, worst * (1 - TIE)
        return chosen, to_beat

    plain, least = best([], np.inf)
    for margin in GAIN_MARGINS if plain else ():
        if robust := best([margin, 1 / margin], PRICE_OF_MARGIN * least)[0]:
            return robust
    return plain


def _energy(base: Lqg, rig: StateSpace, limits: Limits) -> float:
    loop, motors = base.around(rig), rig.inputs
    drive = loop.b[:, motors:] * np.r_[limits.torque_nm, NOISE_TO_PUSH * np.array(limits.angle_rad)]
    seen = loop.c[: rig.outputs + motors] / np.r_[limits.angle_rad, limits.torque_nm][:, None]
    spread = gramian(loop.a, drive)
    return np.inf if spread is None else float(np.trace(seen @ spread @ seen.T))


def _dies_away(loop: StateSpace, rig: StateSpace) -> bool:
    """Whether 99% of the motion's energy after a push is gone within the longest homing."""
    spread = gramian(loop.a, loop.b[:, rig.inputs : 2 * rig.inputs])
    seen = loop.c[: rig.outputs]
    later = seen @ np.linalg.matrix_power(loop.a, round(LONGEST_HOMING_S / loop.period_s))
    return spread is not None and bool(
        np.trace(later @ spread @ later.T) <= 0.01 * np.trace(seen @ spread @ seen.T)
    )


def gramian(a: Array, b: Array) -> Array | None:
    """The sum of a^k b b' a'^k, by doubling; None if `a` is not stable."""
    total = b @ b.T
    for _ in range(30):
        size = np.abs(a).max(initial=0.0)
        if size < 1e-6:
            return total
        if not size < 1e20:
            break
        total, a = total + a @ total @ a.T, a @ a
    return None
