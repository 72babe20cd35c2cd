"""Your own hardware as a rig: an object that reads counts and writes counts.

    hil rig lab --driver examples.driver:ArmDriver --listen ipc:///tmp/arm
    hil check lab --backend ipc:///tmp/arm

The server keeps the clock, the watchdog, the limits and the latch. `Card` stands where your DAQ
card's or Raspberry Pi's library goes. It has no motor behind it, which `hil check` will tell you.
"""

import math
from collections.abc import Sequence

from hil_bridge.backend import RigInfo

COUNTS_PER_TURN = 2**16
FULL_SCALE_COUNTS = 2**15 - 1
FULL_SCALE_NM = 1000.0


class Card:
    """Replace this with your hardware's own library."""

    def __init__(self) -> None:
        self.counter = 0  # 16 bits, and zero with the arm at home
        self.output = 0
        self.stop_circuit_closed = True


class ArmDriver:
    info = RigInfo(
        period_s=0.001,
        rad_per_count=(math.tau / COUNTS_PER_TURN,),
        nm_per_count=(FULL_SCALE_NM / FULL_SCALE_COUNTS,),
        # Hard limits. A task or a host may tighten them, but not widen them.
        angle_limit_counts=(COUNTS_PER_TURN // 4,),
        torque_limit_counts=(FULL_SCALE_COUNTS,),
        watchdog_ticks=20,
    )
    encoder_bits = 16  # optional: the server follows the counter through its wrap

    def __init__(self) -> None:
        self.card = Card()

    def write(self, torque_counts: Sequence[int]) -> None:
        """A positive torque must make the angle grow.

        If a call blocks, another thread calls this with zero, so share no lock with `read`.
        """
        self.card.output = torque_counts[0]

    def read(self) -> list[int]:
        return [self.card.counter]

    def emergency_stop(self) -> bool:
        """Optional. Wire it so that a broken wire reads as pressed."""
        return not self.card.stop_circuit_closed

    def close(self) -> None:
        """Optional: called last, after zero has been written, or has failed to be."""
