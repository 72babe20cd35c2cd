"""What happened in one arming of the rig."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hil.design.certify import Certificate
from hil.tasks.objective import Ball
from hil_safety.aborts import Abort
from hil_safety.arrays import Array
from hil_safety.faults import RigError

Outcome = Literal["finished", "aborted", "fault", "interrupted"]


@dataclass(frozen=True, eq=False)
class Ticks:
    """A row for each tick and a column for each axis. Row k's torques answer row k's angle."""

    angle_rad: Array
    requested_nm: Array  # by the controller
    commanded_nm: Array  # by the guard
    applied_nm: Array  # by the rig, from tick k+1
    late: NDArray[np.bool_]  # the command missed that tick, so the rig held the one before

    def __len__(self) -> int:
        return len(self.late)

    def __getitem__(self, span: slice) -> "Ticks":
        return Ticks(*(column[span] for column in vars(self).values()))


@dataclass(eq=False)
class Episode:
    ball: Ball
    reference_rad: Array  # a row for each tick of the run; the last one holds
    ticks: Ticks  # the whole arming: settling, the run, homing
    start: int  # the run is ticks[start:end]
    end: int
    outcome: Outcome
    clamped_ticks: int = 0
    error: RigError | None = None  # also if the run finished and homing then failed
    abort: Abort | None = None
    # Filled in by the learning loop.
    index: int = 0
    cost: float = np.nan
    terms: dict[str, float] = field(default_factory=dict)
    parameters: Array = field(default_factory=lambda: np.zeros(0))
    certificate: Certificate | None = None
    unstable: bool = False

    @property
    def run(self) -> Ticks:
        return self.ticks[self.start : self.end]
