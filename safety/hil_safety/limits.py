"""What a rig may never exceed."""

import math
from dataclasses import dataclass

from hil_safety.faults import InputError

WATCHDOG_S = 0.02  # a few times a desktop's usual stall; a longer one costs room before the limit


@dataclass(frozen=True)
class Limits:
    """Magnitudes, one for each motor or sensor. An empty tuple sets no limit of that kind."""

    torque_nm: tuple[float, ...]
    angle_rad: tuple[float, ...]
    speed_rad_per_s: tuple[float, ...] = ()
    torque_rate_nm_per_s: tuple[float, ...] = ()
    watchdog_s: float = WATCHDOG_S
    sums: tuple[tuple[float, ...], ...] = ()  # weights on the sensors; only the host limits these
    sum_rad: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not (self.torque_nm and self.angle_rad):
            raise InputError("limits need a torque and an angle")
        optional = (*self.speed_rad_per_s, *self.torque_rate_nm_per_s, *self.sum_rad)
        for value in (*self.torque_nm, *self.angle_rad, *optional, self.watchdog_s):
            if not 0 < value < math.inf:
                raise InputError(f"a limit must be positive and finite, not {value}")

    def watchdog_ticks(self, period_s: float) -> int:
        """The whole ticks that fit in the timeout, and at least one."""
        return max(1, math.floor(self.watchdog_s / period_s + 1e-9))
