"""Inputs and outputs as they were measured."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hil.commissioning.identification.spectra import Real, Stretch
from hil_safety.faults import InputError

FEWEST_SAMPLES = 100
MOST_SAMPLES = 4_000_000
MOST_SIGNALS = 6
LARGEST_VALUE = 1e100


@dataclass(frozen=True)
class Recording:
    stretches: Sequence[Stretch]
    period_s: float
    input_names: Sequence[str]
    output_names: Sequence[str]
    # Whether an output may depend on the input of the same sample. A rig's angle never does.
    feedthrough: bool = True

    def __post_init__(self) -> None:
        check_period(self.period_s)
        for names in (self.input_names, self.output_names):
            if not 1 <= len(names) <= MOST_SIGNALS:
                raise InputError(f"give from 1 to {MOST_SIGNALS} inputs, and as many outputs")
        shortest = min(map(len, self.stretches), default=0)
        if shortest < FEWEST_SAMPLES:
            raise InputError(f"{shortest} samples are too few: a fit needs {FEWEST_SAMPLES}")
        if sum(map(len, self.stretches)) > MOST_SAMPLES:
            raise InputError(f"the recording is longer than {MOST_SAMPLES:,} samples")
        inputs, outputs = self.joined()
        names = *self.input_names, *self.output_names
        for name, signal in zip(names, [*inputs, *outputs], strict=True):
            if len(bad := np.flatnonzero(~(np.abs(signal) < LARGEST_VALUE))):
                raise InputError(f"{name} has a missing or infinite value at sample {bad[0] + 1}")
            if np.ptp(signal) < 1 / LARGEST_VALUE:
                raise InputError(f"{name} never changes, so the recording shows no response")
        if len(inputs) > 1 and np.linalg.eigvalsh(np.corrcoef(inputs))[0] < 1e-6:
            raise InputError("the inputs move together, so their effects cannot be told apart")

    def joined(self) -> tuple[Real, Real]:
        return (
            np.hstack([stretch.inputs for stretch in self.stretches]),
            np.hstack([stretch.outputs for stretch in self.stretches]),
        )

    def write(self, stretch: Stretch, path: Path) -> None:
        """One stretch as CSV, in a form that gives the same numbers when it is read."""
        time_s = (np.arange(len(stretch)) * self.period_s).round(12)
        with path.open("x", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["time_s", *self.input_names, *self.output_names])
            writer.writerows(np.vstack([time_s, stretch.inputs, stretch.outputs]).T.tolist())


def check_period(period_s: float) -> None:
    if not 1e-9 <= period_s <= 1e9:
        raise InputError(f"the period must be a positive number of seconds, not {period_s}")
