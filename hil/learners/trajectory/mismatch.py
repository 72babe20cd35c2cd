"""How the rig differs from the model, fitted to every measured episode.

Under the base controller, any linear rig obeys e = S v + d + n. Here v is the torque that Q adds,
e is the innovation, S is stable, d repeats in every episode and n does not. That is a linear
regression. Its prior comes from the rigs that the uncertainty allows, with room for others.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage

from hil.design.design import Design
from hil.learners.trajectory.priors import Prior, priors
from hil.lti.convolution import Convolution
from hil_safety.arrays import Array, Complex

RECENT_EPISODES = 8  # are weighed afresh in each fit; older ones are folded into the prior
POSSIBLE_RIGS = 6
NOISE_ROUNDS = 4


class Deviation(NamedTuple):
    """S and d, as spectra."""

    response: Complex  # (sensors, motors, frequencies)
    disturbance: Complex  # (sensors, frequencies)


class Belief(NamedTuple):
    expected: Deviation
    possible: list[Deviation]  # drawn from what the fit leaves open
    leftovers: list[Complex]  # what it leaves of each recent episode's innovation: draws of n


class Mismatch:
    def __init__(self, design: Design, convolution: Convolution, terms: int) -> None:
        self._convolution, self._ticks = convolution, design.objective.ticks
        self._regressions = [
            _Regression(prior, convolution, self._ticks)
            for prior in priors(design, convolution, terms)
        ]
        self._recent: deque[tuple[Complex, Complex]] = deque(maxlen=RECENT_EPISODES)

    def add(self, added: Complex, innovation: Complex) -> None:
        self._recent.append((added, innovation))
        for regression, row in zip(self._regressions, innovation, strict=True):
            regression.add(added, row)

    def belief(self, random: np.random.Generator) -> Belief:
        fits, convolution = self._regressions, self._convolution
        expected = self._rig([fit.weights for fit in fits])
        draws = random.standard_normal((POSSIBLE_RIGS, len(fits[0].weights)))
        possible = [self._rig([fit.sample(draw) for fit in fits]) for draw in draws]
        response, disturbance = expected
        left = (error - (response * v).sum(axis=1) - disturbance for v, error in self._recent)
        # What does not repeat goes on after the episode, so it is mirrored there.
        beyond = (0, 0), (0, convolution.ticks - self._ticks)
        heard = (convolution.to_time(each)[:, : self._ticks] for each in left)
        leftovers = [convolution.of(np.pad(each, beyond, mode="reflect")) for each in heard]
        return Belief(expected, possible, leftovers)

    def _rig(self, weights: list[Array]) -> Deviation:
        parts = [each.spectra(own) for each, own in zip(self._regressions, weights, strict=True)]
        return Deviation(*(np.array(part) for part in zip(*parts, strict=True)))


class _Regression:
    """One sensor's row of S and of d. The weights have a standard normal prior.

    Episodes are compared on their slowest cosines, each with a noise level of its own, because a
    disturbance that does not repeat drowns some frequencies and leaves the rest clean.
    """

    def __init__(self, prior: Prior, convolution: Convolution, ticks: int) -> None:
        self._mean, self._shapes, self._disturbances, quietest_rad = prior
        self._convolution, self._quietest = convolution, quietest_rad**2
        self._ticks = ticks
        self._noise = np.full(len(prior.disturbances), self._quietest)
        self._disturbance_effects = self._cosines(prior.disturbances)
        self._recent: list[tuple[Array, Array]] = []
        count = len(prior.shapes) + len(prior.disturbances)
        self._old_information, self._old_evidence = np.eye(count), np.zeros(count)
        self.weights, self._root = np.zeros(count), np.eye(count)

    def add(self, added: Complex, innovation: Complex) -> None:
        unexplained = self._cosines(innovation - (self._mean * added).sum(axis=0))
        effects = self._cosines((self._shapes * added).sum(axis=1))
        self._recent.append((np.vstack([effects, self._disturbance_effects]).T, unexplained))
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

    def sample(self, draw: Array) -> Array:
        return np.asarray(self.weights + scipy.linalg.solve_triangular(self._root.T, draw))

    def spectra(self, weights: Array) -> tuple[Complex, Complex]:
        of_shapes, of_cosines = np.split(weights, [len(self._shapes)])
        return self._mean + np.tensordot(
            of_shapes, self._shapes, 1
        ), of_cosines @ self._disturbances

    def _cosines(self, spectrum: Complex) -> Array:
        signal = self._convolution.to_time(spectrum)[..., : self._ticks]
        return np.asarray(scipy.fft.dct(signal, norm="ortho")[..., : len(self._noise)])
