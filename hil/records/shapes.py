"""Whether stored coefficients fit together. The kernels that run them check no index."""

from typing import Any

import numpy as np

from hil.controllers.cascade import Wiring
from hil.controllers.state_space import StateSpaceController
from hil.design.shaping import MOST_LAGS, Shaper
from hil.parameterizations.continuous import TERMS, Rule
from hil.parameterizations.nonlinear import Network
from hil_safety.guard import Guard
from hil_safety.linear import System


def check_fits(structure: Any, sensors: int, motors: int) -> None:
    """Raise `ValueError` unless a guard or a controller, in every part, is one for these axes."""
    if not _fits(structure, sensors, motors):
        raise ValueError(f"the sizes in its {type(structure).__name__} do not agree")
    for part in getattr(structure, "__dict__", {}).values():
        if not isinstance(part, np.ndarray | np.generic):
            check_fits(part, sensors, motors)


def _fits(part: Any, sensors: int, motors: int) -> bool:
    match part:
        case Guard():
            return _guard_fits(part, sensors, motors)
        case Wiring(observer, _, mixes, starts, rotations):
            return (
                _system_fits(observer, sensors, motors)
                and (mixes.shape, rotations.shape[1:]) == ((len(starts) - 1, 2 * sensors), (2,))
                and (starts.ndim, starts.dtype.str, starts[0]) == (1, "<i8", 0)
                and starts[-1] == len(rotations)
                and bool((starts[1:] > starts[:-1]).all())
            )
        case StateSpaceController(a, b, c, d):
            states, inputs = len(a), 2 * sensors
            shapes = (states, states), (states, inputs), (motors, states), (motors, inputs)
            return _shapes(a, b, c, d) == shapes
        case Shaper():
            return 1 <= part.lags <= MOST_LAGS
        case Network():
            units = len(part.rates)
            heard = units, sensors
            return _shapes(*part) == ((units,), (units, units), heard, heard, (motors, units))
        case Rule():
            seen, arrays = sensors + motors, (part.rates, part.responses[0], part.prices)
            is_sized = _shapes(*arrays) == ((TERMS,), (TERMS, 2), (seen,))
            return is_sized and _system_fits(part.loop, seen, motors, corrected=False)
    return bool(getattr(part, "shape", (sensors, motors)) == (sensors, motors))


def _guard_fits(guard: Guard, sensors: int, motors: int) -> bool:
    lookout = guard.lookout
    known = lookout.observer.states + motors
    per_sensor = guard.angle_rad, lookout.doubt_per_rad, lookout.jump_rad, lookout.fast_rad
    return (
        all(_system_fits(system, sensors, motors) for system in (guard.damper, lookout.observer))
        and set(_shapes(*per_sensor)) == {(sensors,)}
        and set(_shapes(guard.torque_nm, guard.torque_step_nm)) == {(motors,)}
        and guard.damper_gain.shape == (motors, guard.damper.states)
        and lookout.driven.shape[1:] == (known,)
        and lookout.coasting.shape == (sensors * lookout.coasting_rows, known)
        and lookout.ringing.shape == (2 * sensors * lookout.ringing_modes, known)
    )


def _system_fits(system: System, outputs: int, inputs: int, corrected: bool = True) -> bool:
    (rows, columns), states = system.matrix.shape, system.states
    is_sized = (rows, system.inputs) == (states + outputs, inputs) and states >= 0
    return is_sized and columns - states - inputs in (0, outputs * corrected)


def _shapes(*arrays: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in arrays)
