"""How far the rig may be from the model: |y - P u| <= additive |u| + inverse |y|.

Two errors add up. The parameters' covariance gives the one that the model's own shape could have
mended. What the residuals still share with the input, or could hide, gives the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hil.commissioning.identification.fitting import Fit, jacobian
from hil.commissioning.identification.sections import Shape
from hil.commissioning.identification.spectra import (
    Complex,
    Real,
    Spectrum,
    Stretch,
    band_starts,
    column_lengths,
)
from hil.commissioning.identification.validation import responses, without

PARAMETER_DEVIATIONS = 5.0
RESIDUAL_DEVIATIONS = 3.0
LEAST_RELATIVE_ERROR = 0.05


@dataclass(frozen=True)
class Bound:
    rad_per_tick: Real
    additive: Real
    inverse: Real
    response: Complex  # the model's: (frequency, output, input)


def error_bound(
    fit: Fit, stretches: Sequence[Stretch], input_unit: Real, output_unit: Real
) -> Bound:
    """In the user's units: the fit's signals are theirs over `input_unit` and `output_unit`."""
    rad_per_tick = _grid(fit.shape, max(map(len, stretches)))
    units = output_unit[:, None] / input_unit
    response, errors = (x * units for x in _response_and_errors(fit, np.expm1(1j * rad_per_tick)))
    errors = PARAMETER_DEVIATIONS * errors

    # An error E is split exactly, E = E small + E large P, into a part that acts on the input and
    # a part that acts on the output. The second takes over where the gain is above its typical
    # value; it stays true however far a sharp peak or an integrator moves.
    typical = float(np.linalg.norm(output_unit) / np.linalg.norm(input_unit))
    adjoint = response.conj().swapaxes(1, 2)
    inverted = np.linalg.inv(adjoint @ response + typical**2 * np.eye(len(input_unit)))
    small, large = typical**2 * inverted, inverted @ adjoint
    additive, inverse = (
        _size(errors @ part) + LEAST_RELATIVE_ERROR * _size((response @ part)[None])
        for part in (small, large)
    )
    # A weak peak whose place is in doubt may stand higher than a first-order error says.
    additive /= 1 - np.minimum(_size(errors) / (_size(response[None]) + 1e-100), 0.75)

    seen, hidden = zip(*(_unmodelled(fit, x, rad_per_tick, units) for x in stretches), strict=True)
    # Where the input had no power, nothing is known: the rig is taken to have no great gain there.
    unseen = np.minimum(np.sum(np.array(hidden) ** -2.0, axis=0) ** -0.5 * 1.5, typical)
    lag = np.exp(-1j * rad_per_tick[:, None, None] * np.array(fit.shape.delays))
    return Bound(rad_per_tick, additive + np.max(seen, axis=0) + unseen, inverse, response * lag)


def _grid(shape: Shape, samples: int) -> Real:
    """From far below what the recording resolves, and close around each resonance."""
    lowest = 0.01 / samples
    rad_per_tick = [np.geomspace(lowest, np.pi, 300)]
    for z in 1 + shape.poles[shape.driven & (shape.poles.imag > 0)]:
        centre, width = np.angle(z), max(abs(1 - abs(z)), 1e-6 * np.angle(z))
        if width < 0.1 * centre:
            offsets = np.geomspace(width / 4, 0.2 * centre, 30)
            rad_per_tick += [centre - offsets, centre + offsets]
    grid = np.unique(np.concatenate(rad_per_tick))
    return np.asarray(grid[(lowest <= grid) & (grid <= np.pi)])


def _response_and_errors(fit: Fit, s: Complex) -> tuple[Complex, Complex]:
    """Without delays. Each error is one standard deviation along an axis of the covariance."""
    # What the search held fixed because the data allowed it is uncertain too.
    sections = (replace(x, integrators=0) if x.driven else x for x in fit.shape.sections)
    shape = replace(fit.shape.having(sections), direct=True)
    r = jacobian(replace(fit, shape=shape))[:-1, :-1]
    scale = column_lengths(r)
    _, singular, right = np.linalg.svd(r / scale)
    kept = singular > 1e-11  # the rest change the states' coordinates, not the response
    axes = right[kept] / singular[kept, None] / scale / np.sqrt(2)
    axes[:, scale < 1e-50] = 0

    observed, slopes = shape.observed(s), []
    for unit in np.eye(len(shape.delays)):
        inputs = np.outer(unit, np.ones_like(s))
        slopes.append(
            np.concatenate([shape.paths(observed, inputs), shape.slopes(s, fit.b @ inputs)])
        )
    response = np.einsum("nof,ni->foi", observed, fit.b) + fit.d
    return response, np.tensordot(axes, np.transpose(slopes, (1, 3, 2, 0)), 1)


def _size(errors: Complex) -> Real:
    return np.asarray(np.sqrt(np.sum(np.abs(errors) ** 2, axis=(0, 2, 3))))


def _unmodelled(fit: Fit, stretch: Stretch, rad_per_tick: Real, units: Real) -> tuple[Real, Real]:
    """The gain from input to residual that stands out of the noise, and what the noise may hide."""
    spectrum = Spectrum(replace(stretch, part="all"), max(fit.shape.delays))
    free, forced = responses(fit, spectrum)
    gain = np.sum(np.abs(np.tensordot(fit.b.T, free, 1)) ** 2, axis=0)
    noise = np.ones(forced.shape)
    for _ in range(3):
        residual = without(free, spectrum.outputs - forced, noise**-0.5)
        noise = spectrum.noise(residual, gain)
    inputs = spectrum.inputs(fit.shape.delays)

    def by_band(least_lines: int, ratio: float) -> tuple[Real, Real, Real]:
        starts = band_starts(len(spectrum.lines), least_lines * len(inputs), ratio)
        weighted = inputs.conj() / noise[:, None]
        information = np.add.reduceat(weighted[:, :, None] * inputs, starts, -1).transpose(
            3, 0, 1, 2
        )
        covariance = np.linalg.inv(information + 1e-12 * np.eye(len(inputs)))
        cross = np.add.reduceat(weighted * residual[:, None], starts, -1).transpose(2, 0, 1)
        error = (covariance @ cross[..., None])[..., 0] * units
        deviation = np.sqrt(np.abs(np.diagonal(covariance, axis1=2, axis2=3))) * units
        return (
            spectrum.rad_per_tick[starts],
            _size(error[None]),
            _size(deviation[None].astype(complex)),
        )

    edges, error, deviation = by_band(4, 1.005)
    narrow = _on_grid(edges, np.maximum(error - 4 * deviation, 0) * 2, rad_per_tick)
    edges, error, deviation = by_band(8, 1.25)
    wide = _on_grid(edges, np.maximum(error - 1.5 * deviation, 0), rad_per_tick)
    return np.maximum(narrow, wide), _on_grid(edges, RESIDUAL_DEVIATIONS * deviation, rad_per_tick)


def _on_grid(edges: Real, values: Real, rad_per_tick: Real) -> Real:
    """A stepped function, so that no step between two points of the grid is lost."""
    on_grid = values[np.maximum(np.searchsorted(edges, rad_per_tick) - 1, 0)]
    np.maximum.at(
        on_grid, np.minimum(np.searchsorted(rad_per_tick, edges), len(rad_per_tick) - 1), values
    )
    return on_grid
