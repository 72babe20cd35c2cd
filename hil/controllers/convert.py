"""To and from python-control, which is slow to import and so is imported only here, on use."""

from typing import Any

import numpy as np
import scipy.linalg

from hil_safety.faults import InputError
from hil_safety.lanes import Array
from hil_sim.plant import Plant


def to_control(plant: Plant, **names: Any) -> Any:
    import control

    return control.ss(plant.a, plant.b, plant.c, plant.d, plant.period_s, **names)


def state_space(system: Any, period_s: Any) -> tuple[Array, Array, Array, Array, bool]:
    """a, b, c, d and whether they are continuous. A discrete system must have this period."""
    import control

    if not isinstance(system, control.StateSpace | control.TransferFunction):
        raise InputError(f"expected a python-control system, not {type(system).__name__}")
    if system.isdtime(strict=True) and system.dt is not True and system.dt != period_s:
        raise InputError(f"the system's period is {system.dt} s, but the task's is {period_s} s")
    if isinstance(system, control.TransferFunction):
        a, b, c, d = _realised(system)
    else:
        a, b, c, d = (np.array(part, dtype=float) for part in control.ssdata(system))
    return a, b, c, d, not system.isdtime(strict=True)


def _realised(system: Any) -> tuple[Array, Array, Array, Array]:
    """Entry by entry, as python-control needs slycot for a matrix of transfer functions."""
    import control

    places = [(row, column) for row in range(system.noutputs) for column in range(system.ninputs)]
    try:
        parts = [control.tf2ss(system[place], method="scipy") for place in places]
    except ValueError:
        raise InputError("the transfer function is improper; filter its derivative") from None
    rows, columns = np.transpose(places)
    spread, gather = np.eye(system.ninputs)[columns], np.eye(system.noutputs)[:, rows]
    a, b, c, d = (scipy.linalg.block_diag(*(getattr(p, key) for p in parts)) for key in "ABCD")
    return a, b @ spread, gather @ c, gather @ d @ spread
