"""Choosing W, for a Q that is not linear and time-invariant but has a bounded gain.

Such a Q can move energy from one frequency to another, so its gain must be set against the peak
of S, not against S at each frequency. W flattens that peak: gain(Q) max |W| |S| must be under 1.
"""

import itertools

import numpy as np

from hil.controllers.prefilter import MOST_LAGS, Prefilter
from hil.design.design import Design
from hil.lti.frequency import GRID, gain

AMPLE = 3.0  # times the gain that cancels a disturbance; more would only pass on noise


def design_prefilter(design: Design) -> Prefilter:
    """With |W| |S| at most 1, the one that best lets Q cancel a slow disturbance."""
    pace = 2 * np.pi / design.response_ticks
    band = pace * np.geomspace(0.02, 1, 30)
    loop = design.base.around(design.model).responses(np.exp(1j * band))
    felt = gain(loop["angle", "added"]) * gain(loop["innovation", "load"])
    cancelling = gain(loop["angle", "load"]) / felt  # the gain from e to v that would do that
    bound = np.maximum(design.envelope.at(GRID), 1 / (AMPLE * np.median(cancelling)))
    rates = 1 - np.exp(-pace * np.geomspace(0.03, 10, 30))
    shapes = [
        Prefilter(1.0, *s) for s in itertools.product(rates.tolist(), range(1, MOST_LAGS + 1))
    ]
    fitted = (w._replace(nm_per_rad=1 / float(max(abs(w.response(GRID)) * bound))) for w in shapes)
    return max(fitted, key=lambda w: np.tanh(w.response(band).real / cancelling).sum())
