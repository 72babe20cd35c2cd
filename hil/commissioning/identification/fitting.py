"""The most likely model of a given shape, under noise whose colour is estimated along with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hil.commissioning.identification.sections import Shape
from hil.commissioning.identification.spectra import (
    Complex,
    Real,
    Spectrum,
    least_squares,
    triangle,
)

# Times the Bayesian information criterion's price of a parameter: real noise is not as tame.
PARAMETER_PRICE = 1.5


@dataclass(frozen=True)
class Fit:
    shape: Shape
    b: Real
    d: Real
    spectra: Sequence[Spectrum]
    transients: Sequence[Real]
    residuals: Sequence[Complex]
    noise: Sequence[Real]

    @cached_property
    def weights(self) -> list[Real]:
        return [noise**-0.5 for noise in self.noise]

    @cached_property
    def misfit(self) -> float:
        """Minus twice the log likelihood. An unstable plant's predictor amplifies the noise."""
        lines = sum(len(spectrum.lines) for spectrum in self.spectra)
        return 2 * sum(float(np.log(n).sum()) for n in self.noise) + 4 * lines * self.shape.growth

    @property
    def price(self) -> float:
        """What a parameter must take off the misfit to be worth having."""
        return PARAMETER_PRICE * float(np.log(2 * sum(r.size for r in self.residuals)))

    @property
    def score(self) -> float:
        shape, (outputs, inputs) = self.shape, self.d.shape
        gains = int(shape.driven.sum()) * inputs + shape.direct * self.d.size
        count = gains + shape.order * outputs - shape.integrators + any(shape.delays)
        # Initial states come cheaper, and of two delays that fit alike the shorter wins.
        states = 2 * shape.order * len(self.spectra) + 0.5 * sum(shape.delays)
        return float(self.misfit + self.price * count + states)

    @property
    def power(self) -> float:
        return sum(float(np.sum(np.abs(residual) ** 2)) for residual in self.residuals)


def solve(shape: Shape, spectra: Sequence[Spectrum], weights: Sequence[Real]) -> Fit:
    """B, D and each stretch's initial state, by weighted least squares."""
    order, inputs, outputs = shape.order, len(shape.delays), len(shape.c)
    columns = [_columns(shape, spectrum) for spectrum in spectra]
    triangles = [triangle(c * weight) for c, weight in zip(columns, weights, strict=True)]
    shared = np.vstack([r[order:, order:] for r in triangles])
    gains = least_squares(shared[:, :-1], shared[:, -1])
    transients = [
        least_squares(r[:order, :order], r[:order, -1] - r[:order, order:-1] @ gains)
        for r in triangles
    ]
    residuals = [
        np.tensordot(np.r_[-transient, -gains, 1], c, 1)
        for transient, c in zip(transients, columns, strict=True)
    ]
    b, d = np.split(gains, [order * inputs])
    d = d.reshape(outputs, inputs) if shape.direct else np.zeros((outputs, inputs))
    b = b.reshape(order, inputs) * shape.driven[:, None]
    noise = []
    for spectrum, residual, c in zip(spectra, residuals, columns, strict=True):
        response = np.tensordot(b.T, c[:order] / (1 + spectrum.s), 1) + d.T[..., None]
        noise.append(spectrum.noise(residual, np.sum(np.abs(response) ** 2, axis=0)))
    return Fit(shape, b, d, spectra, transients, residuals, noise)


def jacobian(fit: Fit) -> Real:
    """Weighted and compressed. Its columns: B, D if direct, the shape's step, the residual."""
    shape, rows = fit.shape, []
    for spectrum, transient, residual, weight in zip(
        fit.spectra, fit.transients, fit.residuals, fit.weights, strict=True
    ):
        drive = fit.b @ spectrum.inputs(shape.delays) + np.outer(transient, 1 + spectrum.s)
        columns = [_columns(shape, spectrum)[:-1], shape.slopes(spectrum.s, drive), residual[None]]
        rows.append(triangle(np.concatenate(columns) * weight)[shape.order :, shape.order :])
    return np.asarray(np.linalg.qr(np.vstack(rows), mode="r"))


def refine(fit: Fit, stable: bool, steps: int, tolerance: float = 0.5) -> Fit:
    """Levenberg-Marquardt on the shape, with the linear parameters projected out."""
    linear = fit.b.size + fit.shape.direct * fit.d.size
    damping = 1e-4
    for _ in range(steps):
        projected = jacobian(fit)[linear:, linear:]
        for _ in range(5):
            shape = fit.shape.moved(least_squares(projected[:, :-1], projected[:, -1], damping))
            if stable:
                shape = shape.having(section.stabilised() for section in shape.sections)
            trial = solve(shape, fit.spectra, fit.weights)
            if trial.misfit < fit.misfit + 1e-6:
                break
            damping = max(30 * damping, 1e-4)
        else:
            break
        gained, fit, damping = fit.misfit - trial.misfit, trial, damping / 10
        if gained < tolerance:
            break
    return fit


def _columns(shape: Shape, spectrum: Spectrum) -> Complex:
    """The response to each entry of the initial state, B and D; last, the measured outputs."""
    observed, inputs = shape.observed(spectrum.s), spectrum.inputs(shape.delays)
    forced = shape.paths(observed, inputs)
    return np.concatenate([observed * (1 + spectrum.s), forced, spectrum.outputs[None]])
