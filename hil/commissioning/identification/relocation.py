"""First guesses of poles, by vector fitting: a linear problem whose zeros are better poles."""

from collections.abc import Sequence

import numpy as np

from hil.commissioning.identification.fitting import Fit
from hil.commissioning.identification.sections import Mode, Shape, reflected, sections_of
from hil.commissioning.identification.spectra import Complex, least_squares, triangle

ROUNDS = 4


def relocate(
    poles: Complex, targets: Sequence[Complex], fit: Fit, stable: bool, weighted: bool = True
) -> list[Mode]:
    """Modes that explain `targets` by the inputs, with the delays and weights of `fit`."""
    for _ in range(ROUNDS):
        basis = Shape(
            tuple(sections_of((p, np.ones(1, complex)) for p in poles if p.imag >= 0)), ()
        )
        order, rows = basis.order, []
        for spectrum, target, weights in zip(fit.spectra, targets, fit.weights, strict=True):
            fractions = basis.observed(spectrum.s)[:, 0]
            known = _regressors(fractions, spectrum.s, spectrum.inputs(fit.shape.delays))
            rows.append(
                [
                    triangle(np.vstack([known, -fractions * y, y]) * weight**weighted)[
                        order:, order:
                    ]
                    for y, weight in zip(target, weights, strict=True)
                ]
            )
        # Each output has its own numerator, over all stretches; the denominator is common.
        by_output = [np.asarray(np.linalg.qr(np.vstack(r), "r")) for r in zip(*rows, strict=True)]
        common = np.vstack([r[-order - 1 :, -order - 1 :] for r in by_output])
        correction = least_squares(common[:, :-1], common[:, -1])
        poles = np.linalg.eigvals(basis.a - np.outer(correction, basis.c)).astype(complex)
        if stable:
            poles = reflected(poles)
    return _with_directions(poles[poles.imag >= 0], targets, fit)


def _with_directions(poles: Complex, targets: Sequence[Complex], fit: Fit) -> list[Mode]:
    """Each pole with the leading direction of its residue."""
    outputs, inputs = fit.d.shape
    if outputs == 1:
        return [(pole, np.ones(1, complex)) for pole in poles]
    pairs = poles.imag > 0
    residues = []
    for output in range(outputs):
        rows = []
        for spectrum, target, weights in zip(fit.spectra, targets, fit.weights, strict=True):
            upper, lower = (1 / (spectrum.s - p[:, None]) for p in (poles, poles.conj()))
            fractions = np.vstack([upper + lower, 1j * (upper - lower)[pairs]])
            known = _regressors(fractions, spectrum.s, spectrum.inputs(fit.shape.delays))
            whole = triangle(np.vstack([known, target[output]]) * weights[output])
            rows.append(whole[len(fractions) :, len(fractions) :])
        stacked = np.vstack(rows)
        parts = least_squares(stacked[:, :-1], stacked[:, -1]).reshape(-1, inputs)[:-1]
        residue = parts[: len(poles)].astype(complex)
        residue[pairs] += 1j * parts[len(poles) :]
        residues.append(residue)
    directions = np.linalg.svd(np.stack(residues, axis=1))[0][:, :, 0]
    return list(zip(poles, directions, strict=True))


def _regressors(fractions: Complex, s: Complex, inputs: Complex) -> Complex:
    forced = (fractions[:, None] * inputs).reshape(-1, len(s))
    return np.vstack([fractions * (1 + s), forced, inputs])
