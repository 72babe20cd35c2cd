"""A recording as Fourier lines, where every fit is made.

For a stretch of any length, the transforms of x[k+1] = A x[k] + B u[k] obey, exactly,

    Y = C (zI - A)^-1 (B U + z t) + D U,    t = first state - last state.

Nothing is simulated, so integrators and unstable plants need no care. The unknown t stands for
the initial state, and leaving out the line at zero frequency removes all offsets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.fft import rfft
from scipy.linalg.lapack import dgeqrt

Real = NDArray[np.float64]
Complex = NDArray[np.complex128]
Indices = NDArray[np.intp]

LINES_IN_A_BAND = 8
BAND_RATIO = 1.15
DEEPEST_DIP = 3.0
# How much of a band's noise may have come through the plant, against the sensor's own.
DISTURBANCE_SHARES = np.array([0.0, 0.1, 1.0, 100.0])
# Errors below this fraction of a typical excited line count for nothing. Otherwise the empty bands
# of a filtered recording would rule the fit, and exact data would be given poles for its rounding.
FINEST_ERROR = 5e-4


@dataclass(frozen=True)
class Stretch:
    """Evenly spaced samples with no gap, a row for each signal."""

    inputs: Real
    outputs: Real
    from_rest: bool = False  # the inputs had their first values before, too
    part: Literal["all", "fitted", "held out"] = "all"  # of its lines

    def __len__(self) -> int:
        return int(self.inputs.shape[1])

    def cut(self, start: int, stop: int | None = None) -> "Stretch":
        inputs, outputs = self.inputs[:, start:stop], self.outputs[:, start:stop]
        return Stretch(inputs, outputs, self.from_rest and not start)

    def changes(self) -> "Stretch":
        return Stretch(np.diff(self.inputs), np.diff(self.outputs))


class Spectrum:
    """Lines of one stretch, whose inputs may be delayed by up to `lead_in` samples."""

    def __init__(self, stretch: Stretch, lead_in: int, most_lines: int | None = None) -> None:
        self.lead_in = lead_in
        past = lead_in if stretch.from_rest else 0
        self._inputs = np.pad(stretch.inputs, ((0, 0), (past, 0)), mode="edge")
        self.measured = stretch.outputs[:, lead_in - past :]
        self.samples = self.measured.shape[1]
        lines = np.arange(1, self.samples // 2 + 1)
        if stretch.part != "all":
            # At random, because a step leaves every second or third line empty.
            held_out = np.random.default_rng(0).random(len(lines)) < 1 / 3
            lines = lines[held_out == (stretch.part == "held out")]
        self.lines = lines[_thinned(len(lines), most_lines or len(lines))]
        self.rad_per_tick = 2 * np.pi * self.lines / self.samples
        self.s: Complex = np.expm1(1j * self.rad_per_tick)  # z - 1, which keeps slow poles accurate
        self.outputs = self._transform(self.measured)
        self._delayed: dict[tuple[int, int], Complex] = {}
        self._band_starts = band_starts(len(self.lines), LINES_IN_A_BAND, BAND_RATIO)
        self._band_sizes = np.diff(self._band_starts, append=len(self.lines))
        excitation = np.sum(np.abs(self.inputs([0] * len(self._inputs))) ** 2, axis=0) + 1e-30
        levels = np.log(self._spread(self._band_mean(np.abs(self.outputs) ** 2)) + 1e-18)
        self._floor = FINEST_ERROR**2 * np.exp(np.average(levels, 1, excitation, keepdims=True))

    def inputs(self, delays: Sequence[int]) -> Complex:
        for index, delay in set(enumerate(delays)) - self._delayed.keys():
            delayed = self._inputs[index, self.lead_in - delay :][: self.samples]
            self._delayed[index, delay] = self._transform(delayed)
        return np.array([self._delayed[key] for key in enumerate(delays)])

    def noise(self, residual: Complex, gain: Real) -> Real:
        """The residual's power at each line. `gain` is the plant's, squared.

        In a band it is flat like a sensor's noise, follows the gain like a disturbance's, or falls
        like a drift's: whichever is most likely. Otherwise poles are spent on the noise's shape.
        """
        relative = gain / self._spread(np.exp(self._band_mean(np.log(gain + 1e-100))))
        colours = 1 + DISTURBANCE_SHARES[:, None, None] * relative
        colours = np.concatenate([colours, [np.broadcast_to(self.rad_per_tick**-2, gain.shape)]])
        power = np.abs(residual) ** 2 + self._floor
        candidates = colours * self._spread(self._band_mean(power / colours))
        levels = self._band_mean(np.log(candidates))
        likeliest = self._spread(levels.argmin(axis=0, keepdims=True))
        noise = np.take_along_axis(candidates, likeliest, axis=0)[0]
        # A band far quieter than both its neighbours has had its noise fitted, which earns nothing.
        level = np.pad(levels.min(axis=0), ((0, 0), (1, 1)), mode="reflect")
        dip = np.minimum(level[:, :-2], level[:, 2:]) - level[:, 1:-1]
        return np.asarray(noise * self._spread(np.maximum(1, np.exp(dip) / DEEPEST_DIP)))

    def _band_mean(self, lines: Real) -> Real:
        return np.asarray(np.add.reduceat(lines, self._band_starts, axis=-1) / self._band_sizes)

    def _spread(self, bands: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(bands, self._band_sizes, axis=-1)

    def _transform(self, signals: Real) -> Complex:
        return np.ascontiguousarray(rfft(signals, norm="ortho")[..., self.lines])


def band_starts(lines: int, least_lines: int, ratio: float) -> Indices:
    """Bands that widen with frequency."""
    starts = [0]
    while (start := max(starts[-1] + least_lines, int(starts[-1] * ratio))) <= lines - least_lines:
        starts.append(start)
    return np.array(starts)


def _thinned(count: int, most: int) -> Indices:
    """Every low line, and ever fewer of the high ones."""
    if count <= most:
        return np.arange(count)
    position = np.arange(most)
    spread = np.geomspace(1, count - most + 1, most).astype(np.intp) - 1
    return position + spread


def triangle(columns: Complex) -> Real:
    """R of the QR factors of a real regression, given as complex (column, ...) arrays."""
    count = len(columns)
    matrix = np.ascontiguousarray(columns).reshape(count, -1).view(np.float64).T
    factors = dgeqrt(min(16, *matrix.shape), matrix, overwrite_a=True)[0]
    square = np.zeros((count, count))
    square[: len(factors)] = np.triu(factors[:count])
    return square


def least_squares(matrix: Real, target: Real, damping: float = 0.0) -> Real:
    """With columns scaled to unit length, so that neither damping nor rank depends on units."""
    scale = column_lengths(matrix)
    left, singular, right = np.linalg.svd(matrix / scale, full_matrices=False)
    gains = singular / (singular**2 + damping + 1e-26)
    return np.asarray(right.T @ (gains * (left.T @ target)) / scale)


def column_lengths(matrix: Real) -> Real:
    return np.asarray(np.linalg.norm(matrix, axis=0) + 1e-100)
