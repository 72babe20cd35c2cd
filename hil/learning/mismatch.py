"""How the rig differs from the model, fitted to every measured episode.

Under the base controller, any linear rig obeys e = S v + d + n. Here v is the torque that Q adds,
e is the innovation, S is stable, d repeats in every episode and n does not. That is a linear
regression. Its prior comes from the rigs that the uncertainty allows, with room for others.
"""

import collections
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage

from hil.controllers.basis import comb
from hil.controllers.design import Design
from hil.controllers.frequency import gain
from hil.controllers.spectra import Spectra
from hil_safety.lanes import Array
from hil_sim.plant import Complex

RECENT_EPISODES = 8  # are weighed afresh in each fit; older ones are folded into the prior
PRINCIPAL_SHAPES = 24
MOST_COSINES = 200
UNFORESEEN_SHARE = 0.1  # of the rig's response: how far S may be from any rig in the set
DISTURBANCE_SHARE = 0.01  # of the angle limit
QUIETEST_SHARE = 1e-4  # of the angle limit: the least noise that is believed
NOISE_ROUNDS = 4


class Rig(NamedTuple):
    """One belief about S and d, as spectra."""

    response: Complex  # (sensors, motors, frequencies)
    disturbance: Complex  # (sensors, frequencies)


class Mismatch:
    def __init__(self, design: Design, spectra: Spectra, terms: int) -> None:
        """`terms` is how many Qr has, which bounds the frequencies that it can excite."""
        self._spectra, model = spectra, design.model
        cosines = min(spectra.ticks, 2 * terms + 40, MOST_COSINES)
        limits = design.limits.angle_rad
        self._regressions = [
            _Regression(mean, shapes, spectra, cosines, limit_rad)
            for (mean, shapes), limit_rad in zip(
                _priors(design, spectra, terms), limits, strict=True
            )
        ]
        self._recent: collections.deque[tuple[Complex, Complex]] = collections.deque(
            maxlen=RECENT_EPISODES
        )
        self._sensors = model.outputs

    def add(self, added: Complex, innovation: Complex) -> None:
        self._recent.append((added, innovation))
        for regression, row in zip(self._regressions, innovation, strict=True):
            regression.add(added, row)

    def expected(self) -> Rig:
        return self._rig([regression.weights for regression in self._regressions])

    def sample(self, random: np.random.Generator) -> Rig:
        return self._rig([regression.sample(random) for regression in self._regressions])

    def leftovers(self) -> list[Complex]:
        """What the fit leaves of each recent episode's innovation: draws of n."""
        response, disturbance = self.expected()
        left = (
            error - (response * added).sum(axis=1) - disturbance for added, error in self._recent
        )
        return [self._spectra.of(self._spectra.to_time(spectrum)) for spectrum in left]

    def _rig(self, weights: list[Array]) -> Rig:
        parts = [each.spectra(own) for each, own in zip(self._regressions, weights, strict=True)]
        return Rig(*(np.array(part) for part in zip(*parts, strict=True)))


class _Regression:
    """One sensor's row of S and of d. The weights have a standard normal prior.

    Episodes are compared on their slowest cosines, each with a noise level of its own, because a
    disturbance that does not repeat drowns some frequencies and leaves the rest clean.
    """

    def __init__(
        self, mean: Complex, shapes: Complex, spectra: Spectra, cosines: int, limit_rad: float
    ) -> None:
        self._mean, self._shapes, self._spectra = mean, shapes, spectra
        size = DISTURBANCE_SHARE * limit_rad * np.sqrt(spectra.ticks / 10)
        self._disturbance_scale = size / (1 + np.arange(cosines) / 10) ** 1.5
        self._quietest = (QUIETEST_SHARE * limit_rad) ** 2
        self._noise = np.full(cosines, self._quietest)
        self._recent: list[tuple[Array, Array]] = []
        count = len(shapes) + cosines
        self._old_information, self._old_evidence = np.eye(count), np.zeros(count)
        self.weights, self._root = np.zeros(count), np.eye(count)

    def add(self, added: Complex, innovation: Complex) -> None:
        unexplained = self._cosines(innovation - (self._mean * added).sum(axis=0))
        effects = self._cosines((self._shapes * added).sum(axis=1))
        self._recent.append((np.hstack([effects.T, np.diag(self._disturbance_scale)]), unexplained))
        if len(self._recent) > RECENT_EPISODES:
            rows, values = self._recent.pop(0)
            self._old_information += rows.T / self._noise @ rows
            self._old_evidence += rows.T / self._noise @ values
        rows, values = (np.concatenate(part) for part in zip(*self._recent, strict=True))
        for _ in range(NOISE_ROUNDS):
            weighted = rows.T / np.tile(self._noise, len(self._recent))
            self._root = np.linalg.cholesky(self._old_information + weighted @ rows)
            self.weights = scipy.linalg.cho_solve(
                (self._root, True), self._old_evidence + weighted @ values
            )
            # The expectation-maximisation update: the misfit, and what the fit could have hidden.
            hidden = scipy.linalg.solve_triangular(self._root, rows.T, lower=True)
            power = (values - rows @ self.weights) ** 2 + (hidden**2).sum(axis=0)
            smooth = scipy.ndimage.uniform_filter1d(
                power.reshape(-1, len(self._noise)).mean(axis=0), 3
            )
            self._noise = np.maximum(smooth, self._quietest)

    def sample(self, random: np.random.Generator) -> Array:
        draw = random.standard_normal(len(self.weights))
        return np.asarray(self.weights + scipy.linalg.solve_triangular(self._root.T, draw))

    def spectra(self, weights: Array) -> tuple[Complex, Complex]:
        of_shapes, of_cosines = np.split(weights, [len(self._shapes)])
        disturbance = scipy.fft.idct(
            of_cosines * self._disturbance_scale, n=self._spectra.ticks, norm="ortho"
        )
        return self._mean + np.tensordot(of_shapes, self._shapes, 1), self._spectra.of(disturbance)

    def _cosines(self, spectrum: Complex) -> Array:
        signal = self._spectra.to_time(spectrum)
        return np.asarray(scipy.fft.dct(signal, norm="ortho")[..., : len(self._noise)])


def _priors(design: Design, spectra: Spectra, terms: int) -> list[tuple[Complex, Complex]]:
    """For each sensor: the mean of its row of S, and shapes of one standard deviation each."""
    model, base, ticks = design.model, design.base, spectra.ticks
    sensors, motors = model.outputs, model.inputs
    sampled = np.array(
        [
            base.around(rig).impulse_response(ticks)[:, -sensors:, :motors]
            for rig in design.rigs.samples[::2]
        ]
    ).transpose(2, 0, 3, 1)
    generic = comb(ticks * model.period_s, min(terms + 8, ticks // 2), model.period_s)
    on_circle = np.exp(1j * spectra.angles)
    # A torque disturbance reaches the innovation just as a share of the torque itself would.
    pushed = base.around(model).response(on_circle)[:, -sensors:, motors : 2 * motors]
    level = UNFORESEEN_SHARE * np.abs(pushed)
    if design.rigs.uncertainty.frequency_rad_per_s:
        level = (
            level
            + (0.5 * design.envelope.at(spectra.angles)).clip(0, gain(pushed).max())[:, None, None]
        )
    power = np.abs(generic.response(on_circle)) ** 2
    share = power / power.sum(axis=1, keepdims=True) ** 2
    scales = np.sqrt(
        np.tensordot(power / power.sum(axis=0), level**2 * share.sum(axis=1)[:, None, None], (0, 0))
    )
    filters, priors = generic.response(spectra.z).T, []
    for sensor, responses in enumerate(sampled):
        mean = responses.mean(axis=0)
        spread = (responses - mean).reshape(len(responses), -1)
        mixes = np.linalg.eigh(spread @ spread.T)[1][:, -PRINCIPAL_SHAPES:]
        principal = (mixes.T @ spread).reshape(-1, motors, ticks) / np.sqrt(len(responses))
        others = np.einsum("tm,mn,tf->tmnf", scales[:, sensor], np.eye(motors), filters)
        shapes = np.concatenate([spectra.of(principal), others.reshape(-1, *others.shape[2:])])
        priors.append((spectra.of(mean), shapes))
    return priors
