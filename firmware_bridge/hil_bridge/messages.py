"""The protocol's vocabulary. A message is a msgpack array of int32; docs/protocol.md has more."""

import math
import struct
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import msgpack

from hil_bridge.backend import MAX_AXES
from hil_safety.faults import Fault

VERSION = 1
MAX_VALUES = 7 + 2 * MAX_AXES
INT32_MAX = 2**31 - 1  # also the mask under which epochs and ticks wrap
EPOCH_SPREAD = 2654435761  # odd and large, so that consecutive boots start at far-apart epochs
LATE = -1  # in place of a round trip: no fresh command came
NO_EPISODE = -1
UNASKED = 0  # the tag of a status that answers no request

# How many values come before a message's list of axes, its kind included.
ARM_HEAD = 4
COMMAND_HEAD = 4
SAMPLE_HEAD = 4
FAULT_AT = 5  # in a status


class Kind(IntEnum):
    """A message's first value."""

    # From the host.
    HELLO = 1  # tag
    DESCRIBE = 2  # tag, axis
    QUERY = 3  # tag
    ARM = 4  # tag, epoch, watchdog ticks, angle limits, torque limits
    COMMAND = 5  # epoch, tick, episode tick, torques
    DISARM = 6  # tag, epoch
    STOP = 7  # tag
    CLEAR = 8  # tag, epoch
    PING = 9  # tag, padding
    # From the rig.
    INFO = 16  # tag, version, period (two words), watchdog ticks, lockstep, sensors, motors
    AXIS = 17  # tag, scale (two words), limit
    STATUS = 18  # tag, boot, epoch, state, fault, tick, angles
    SAMPLE = 19  # epoch, tick, round trip, angles, applied torques
    PONG = 20  # tag, padding
    BUSY = 21  # tag


class State(IntEnum):
    DISARMED = 0
    ARMED = 1
    FAULTED = 2


class Status(NamedTuple):
    """A rig's account of itself."""

    boot: int  # differs after each restart
    epoch: int  # goes up by one at each change of state
    state: State
    fault: Fault
    tick: int  # since that change
    angle_counts: Sequence[int]

    @classmethod
    def parse(cls, message: Sequence[int]) -> "Status":
        """Raises ValueError if the message is no status."""
        _, _, boot, epoch, state, fault, tick, *angles = message
        return cls(boot, epoch, State(state), Fault(fault), tick, angles)


def pack(message: Sequence[int]) -> bytes:
    return msgpack.packb(message)


def unpack(payload: bytes) -> list[int]:
    """The message, or an empty list unless it is int32 values, each in its shortest form."""
    try:
        message = array("i", msgpack.unpackb(payload)).tolist()
    except (ValueError, TypeError, OverflowError):
        return []
    return message if len(message) <= MAX_VALUES and pack(message) == payload else []


def to_words(value: float) -> tuple[int, int]:
    """A float64's bits as two int32, high first, which firmware repeats without arithmetic."""
    high, low = struct.unpack(">ii", struct.pack(">d", value))
    return high, low


def from_words(high: int, low: int) -> float:
    value: float = struct.unpack(">d", struct.pack(">ii", high, low))[0]
    return value


def signed(value: int, bits: int) -> int:
    """The low bits of a value, as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def limit_counts(limit: float, scale: float) -> int:
    return math.floor(min(limit / scale, INT32_MAX))
