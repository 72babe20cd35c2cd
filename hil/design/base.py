"""The base controller, which Q adds to: it ends on its reference and rejects a constant load."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from hil.design.damper import within_rate
from hil.design.lqg import STRENGTHS, Lqg, best_of, estimator, gains, regulator
from hil.design.steady import Base, Disturbances, Rests
from hil.design.uncertainty import RigSet
from hil.lti.riccati import gramian
from hil.lti.system import StateSpace
from hil_safety.arrays import Array, column
from hil_safety.limits import Limits

# It is chosen for these, each as a share of its limit. Q then adapts it to the rig's own.
LOAD = 0.1
OFFSET = 0.01
NOISE = 0.005  # between a common encoder's and the worst that learning should bear
ERROR = 0.3  # an angle that is as bad as full torque
DRIFTS = (0.25, 2.0, 16.0)  # how fast a load is estimated, in each response time of the damper


def design_base(rests: Rests, damper: Lqg, rigs: RigSet, limits: Limits, ticks: int) -> Base:
    """`ticks` is the damper's response time.

    If the steady gain may change its sign within the uncertainty, no controller can hold every
    rig. It is then the damper, with the feedforward that holds the model.
    """
    model = rests.model
    # As for the damper, but an integrator alone cannot be lost by saturating.
    may_saturate = model.radius < 1 + 1e-6 and not limits.torque_rate_nm_per_s
    limits = within_rate(model, limits)
    strengths = STRENGTHS[np.less_equal(STRENGTHS, 1 / ERROR if may_saturate else 1)]
    regulators = gains(regulator, model, limits, strengths)
    pairs = itertools.product(regulators, filters(rests, limits, STRENGTHS, ticks))
    candidates = [rests.base(*pair, rests.disturbances) for pair in pairs]
    chosen = best_of(candidates, functools.partial(energy, limits, ticks), model, rigs)
    return chosen or rests.base(damper.gain, damper.correction, Disturbances.none(model))


def filters(
    rests: Rests, limits: Limits, strengths: Iterable[float], ticks: int
) -> Iterator[Array]:
    """Kalman gains for the model with its constant states."""
    model, is_load = rests.disturbances.added_to(rests.model), rests.disturbances.loads.any(axis=0)
    for strength, drift in itertools.product(strengths, DRIFTS):
        # The corner of a load's estimate is its drift over the push; an offset's, over the noise.
        drifts = drift / ticks * np.where(is_load, 1.0, 1 / strength)
        yield from gains(functools.partial(estimator, drift=drifts), model, limits, [strength])


def energy(limits: Limits, ticks: int, loop: StateSpace) -> float:
    """Of angle and torque about their final values: after a load or an offset, and in noise."""
    loop, angle_rad = loop[("angle", "command"), ("load", "noise")], np.array(limits.angle_rad)
    steps = loop.b * np.r_[LOAD * np.array(limits.torque_nm), OFFSET * angle_rad]
    try:
        away = np.linalg.solve(np.eye(loop.states) - loop.a, steps)
    except np.linalg.LinAlgError:
        return np.inf
    noise = loop["command", "noise"].b * NOISE * angle_rad * np.sqrt(ticks)
    seen = loop.c / np.r_[ERROR * angle_rad, limits.torque_nm][:, None]
    spread = gramian(loop.a, np.hstack([away, noise]))
    passed = loop["command", "noise"].d * NOISE * angle_rad / column(limits.torque_nm)
    return (
        np.inf
        if spread is None
        else float(np.trace(seen @ spread @ seen.T) + ticks * np.sum(passed**2))
    )
