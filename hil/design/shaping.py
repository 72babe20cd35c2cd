"""The certificate for a Q that is not linear and time-invariant, but has a bounded gain.

Such a Q can move energy from one frequency to another, so its gain must be set against the peak
of S, not against S at each frequency. A fixed filter W between the innovation and Q flattens that
peak: the loop is stable if gain(Q) max |W| |S| < 1.
"""

import abc
import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hil.controllers import cascade
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil.controllers.compiled import Compiled
from hil.controllers.linear import LinearController, observer_parts
from hil.design.certificate import Certificate, Envelope
from hil.design.damper import Lqg, unmodelled_gain
from hil.design.design import Design
from hil.design.uncertainty import RigSet
from hil.lti.frequency import GRID, gain
from hil.lti.system import Complex
from hil_safety.jit import kernel
from hil_safety.lanes import Array
from hil_safety.linear import innovation

MOST_LAGS = 3
AMPLE = 3.0  # times the gain that cancels a disturbance; more would only pass on noise


class Shaper(NamedTuple):
    """W: a gain, then equal first-order lags, on each sensor's innovation. It gives a torque."""

    nm_per_rad: float
    rate: float  # the share of the way to its input that a lag moves in a tick
    lags: int

    @classmethod
    def of(cls, design: Design) -> "Shaper":
        """With |W| |S| at most 1, the one that best lets Q cancel a slow disturbance."""
        model, swing = design.model, 2 * np.pi / design.response_ticks
        band, sensors, motors = swing * np.geomspace(0.02, 1, 30), model.outputs, model.inputs
        loop = design.base.around(model).response(np.exp(1j * band))
        added, pushed = loop[:, :, :motors], loop[:, :, motors : 2 * motors]
        felt = gain(added[:, :sensors]) * gain(pushed[:, -sensors:])
        cancelling = gain(pushed[:, :sensors]) / felt  # the gain from e to v that would do that
        bound = np.maximum(design.envelope.at(GRID), 1 / (AMPLE * np.median(cancelling)))
        rates = 1 - np.exp(-swing * np.geomspace(0.03, 10, 30))
        shapes = itertools.product(rates.tolist(), range(1, MOST_LAGS + 1))
        fitted = (cls(1 / _peak(cls(1.0, *shape), bound), *shape) for shape in shapes)
        return max(fitted, key=lambda w: np.tanh(w.response(band).real / cancelling).sum())

    def response(self, frequencies: Array) -> Complex:
        """At these frequencies, in radians a tick."""
        lag = self.rate / (1 - (1 - self.rate) * np.exp(-1j * frequencies))
        return np.asarray(self.nm_per_rad * lag**self.lags)


class GainBounded(Compiled):
    """A controller that is the base controller, some stable Qr, and a Q of bounded gain on W e."""

    @abc.abstractmethod
    def parts(self) -> tuple[LinearController, Shaper, float]:
        """A linear controller with that base, W, and the bound on Q's gain."""


class Front(NamedTuple):
    """What comes before Q, with its state."""

    wiring: Wiring
    linear: CascadeState
    shaper: Shaper
    lagged: Array  # a row for each lag of W; the last is W e


@dataclass(frozen=True, eq=False)
class Shaped(GainBounded):
    linear: LinearController  # the base controller and Qr
    shaper: Shaper

    @property
    def shape(self) -> tuple[int, int]:
        return self.linear.shape

    def reset(self) -> None:
        super().reset()
        for part in (*self._front.linear[1:], self._front.lagged):
            part.fill(0.0)

    @functools.cached_property
    def _front(self) -> Front:
        wiring, lagged = self.linear.wiring, np.zeros((self.shaper.lags, self.shape[0]))
        state = cascade.new_state(wiring)
        state.weights[:] = self.linear.weights.ravel()
        return Front(wiring, state, self.shaper, lagged)


def certify_gain(controller: GainBounded, design: Design) -> Certificate:
    """From the controller's own coefficients, which may be a recorded run's."""
    linear, shaper, q_gain = controller.parts()
    model, correction = observer_parts(linear.wiring.observer, linear.period_s)
    if linear.shape != design.task.shape or linear.period_s != design.task.period_s:
        return Certificate(np.inf, np.inf)
    feedback = linear.weights[:, : model.states] * linear.wiring.feeds_back_state
    base = Lqg(model, feedback, correction) if feedback.any() else Lqg.bare(model)
    radius = base.around(design.model).radius
    own, given = (plant.impulse_response(2 * model.states + 2) for plant in (model, design.model))
    is_the_model = np.abs(own - given).max() <= 1e-9 * np.abs(given).max()
    if not (is_the_model and damps_every_rig(base, design.rigs)):
        return Certificate(radius, np.inf)
    return Certificate(radius, small_gain(Envelope(base, design.rigs), shaper, q_gain))


def small_gain(envelope: Envelope, shaper: Shaper, q_gain: float) -> float:
    return q_gain * _peak(shaper, envelope.at(GRID))


def _peak(shaper: Shaper, bound: Array) -> float:
    return float((np.abs(shaper.response(GRID)) * bound).max())


def damps_every_rig(base: Lqg, rigs: RigSet) -> bool:
    shape = base.model.outputs, base.model.inputs
    loops = (base.around(rig) for rig in rigs.samples)
    return all(loop.radius < 1 and unmodelled_gain(rigs, loop, *shape) < 1 for loop in loops)


@kernel
def shaped_step(front: Front, reference: Array, angle: Array, applied: Array, out: Array) -> None:
    """Put the linear part's torque in `out`, and W e in the last row of `front.lagged`."""
    shaper, lagged = front.shaper, front.lagged
    cascade_step(front.wiring, front.linear, reference, angle, applied, out)
    for sensor in range(len(angle)):
        passing = shaper.nm_per_rad * innovation(front.wiring.observer, front.linear.work, sensor)
        for lag in range(shaper.lags):
            lagged[lag, sensor] += shaper.rate * (passing - lagged[lag, sensor])
            passing = lagged[lag, sensor]
