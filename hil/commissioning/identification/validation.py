"""How well a model does on data that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import irfft, rfft

from hil.commissioning.identification.fitting import Fit
from hil.commissioning.identification.spectra import (
    Complex,
    Real,
    Spectrum,
    Stretch,
    band_starts,
    least_squares,
    triangle,
)


@dataclass(frozen=True)
class Split:
    fitted: Sequence[Stretch]
    held_out: Sequence[Stretch]
    description: str


@dataclass(frozen=True)
class Agreement:
    """Percentages, one for each output: 100 (1 - |measured - simulated| / |measured - mean|)."""

    fit: Real
    # The same, with the best free response in place of the mean: what is owed to the input.
    forced_fit: Real


def split(stretches: Sequence[Stretch]) -> Split:
    firsts = [whole.cut(0, len(whole) // 2) for whole in stretches]
    seconds = [whole.cut(len(whole) // 2) for whole in stretches]
    are_episodes = len(stretches) > 1 and stretches[0].from_rest
    if not are_episodes and all(map(_excited_alike, firsts, seconds)):
        return Split(firsts, seconds, "the second half")
    if len(stretches) > 1:
        return Split(stretches[::2], stretches[1::2], "every second episode")
    # Half of a sweep or of a single step says nothing about the other half.
    (whole,) = stretches
    if np.all(whole.inputs[:, 0] == whole.inputs[:, 1]):
        whole = replace(whole, from_rest=True)
    parts = [replace(whole, part="fitted")], [replace(whole, part="held out")]
    return Split(*parts, "a third of the frequencies")


def agreement(fit: Fit, stretches: Sequence[Stretch]) -> Agreement:
    """Of a free simulation, whose initial state and offsets are chosen by least squares."""
    powers = np.zeros((3, len(fit.d)))
    for stretch in stretches:
        spectrum = Spectrum(stretch, max(fit.shape.delays))
        free, forced = responses(fit, spectrum)
        free = free[fit.shape.driven]
        measured = spectrum.outputs
        left = measured, without(free, measured), without(free, measured - forced)
        powers += np.sum(np.abs(left) ** 2, axis=2)
    total, unforced, residual = np.sqrt(powers) + 1e-100
    return Agreement(100 * (1 - residual / total), 100 * (1 - residual / unforced))


def traces(fit: Fit, stretch: Stretch) -> tuple[Real, Real]:
    """Measured and simulated outputs."""
    spectrum = Spectrum(replace(stretch, part="all"), max(fit.shape.delays))
    free, forced = responses(fit, spectrum)
    residual = np.pad(without(free[fit.shape.driven], spectrum.outputs - forced), ((0, 0), (1, 0)))
    return spectrum.measured, spectrum.measured - irfft(residual, spectrum.samples, norm="ortho")


def responses(fit: Fit, spectrum: Spectrum) -> tuple[Complex, Complex]:
    """To each entry of the initial state, and to the inputs."""
    observed, inputs = fit.shape.observed(spectrum.s), spectrum.inputs(fit.shape.delays)
    forced = np.einsum("nof,nf->of", observed, fit.b @ inputs) + fit.d @ inputs
    observed *= 1 + spectrum.s
    return observed, forced


def without(free: Complex, lines: Complex, weights: Real | float = 1.0) -> Complex:
    """`lines` less the free response that comes nearest to them."""
    columns = np.concatenate([free, lines[None]])
    columns *= weights
    r = triangle(columns)
    return np.asarray(lines - np.tensordot(least_squares(r[:, :-1], r[:, -1]), free, 1))


def _excited_alike(first: Stretch, second: Stretch) -> bool:
    """Whether the halves of each input have power in the same octaves."""
    halves = np.array([first.inputs, second.inputs[:, : len(first)]])
    halves = halves - halves.mean(axis=2, keepdims=True)
    lines = np.abs(rfft(halves * np.hanning(len(first)))) ** 2
    power = np.add.reduceat(lines, band_starts(lines.shape[2], 4, 1.5), axis=2)
    total = power.sum(axis=2, keepdims=True)
    if np.any(total.min(axis=0) <= 1e-3 * total.max(axis=0)):
        return False
    return bool(np.all((power / total).min(axis=0).sum(axis=1) > 0.25))
