"""The running episode's ticks, for a watcher in another process.

The tick loop's own table is placed in memory that others can read, so a tick does nothing for a
watcher and cannot wait for one. That memory is a Linux memfd: it never touches a disk, and it goes
with its process. On other systems a watcher sees each episode once it is on record.
"""

import contextlib
import mmap
import os
import platform
import secrets
import sys
import zlib
from typing import NamedTuple

import numpy as np

from hil.records.frames import Entry
from hil.runtime.tick import COUNTERS, FADE_TICKS, TICKS, Row, Tick
from hil_bridge.backend import MAX_AXES, RigInfo
from hil_safety.arrays import Array

# The memory holds 8-byte numbers: the counters, the reference, then the table.
_REFERENCE, _TABLE = COUNTERS, COUNTERS + MAX_AXES


class Glimpse(NamedTuple):
    """The latest ticks of an arming."""

    ticks: int  # in the whole arming so far
    running: bool  # and not homing
    reference_rad: Array
    angle_rad: Array
    applied_nm: Array


class Window:
    """The writer's side. `address` goes into the record."""

    def __init__(self) -> None:
        self.address: Entry | None = None
        self._file, self._memory = -1, np.zeros(0)
        if sys.platform == "linux":
            name = f"hil-{secrets.token_hex(8)}"
            with contextlib.suppress(OSError, AttributeError):  # some builds have no memfd
                self._file = os.memfd_create(name)
                process = {"host": _host(), "pid": os.getpid()}
                self.address = process | {"file": self._file, "name": name}

    def share(self, tick: Tick) -> Tick:
        """The same fresh tick, with its table and counters in the shared memory."""
        if self._file < 0:
            return tick
        size = _TABLE + len(tick.table)
        if size > len(self._memory):
            os.ftruncate(self._file, 8 * size)
            self._memory = np.frombuffer(mmap.mmap(self._file, 8 * size))
            self._memory.fill(0.0)  # so that no tick is the first to touch a page
        return tick._replace(
            counters=self._memory[:COUNTERS].view(np.int64),
            reference_rad=self._memory[_REFERENCE : _REFERENCE + len(tick.reference_rad)],
            table=self._memory[_TABLE:size],
        )

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file = -1


def is_open(address: Entry | None) -> bool:
    return _probe(address) is True


def is_gone(address: Entry | None) -> bool:
    return _probe(address) is False


def _probe(address: Entry | None) -> bool | None:
    """Whether the writer lives. None if it is on another machine, or another user's."""
    if not address or address["host"] != _host():
        return None
    try:  # the name tells a process id that was used again
        return os.readlink(_path(address)) == f"/memfd:{address['name']} (deleted)"
    except PermissionError:
        return None
    except OSError:
        return False


def glimpse(
    address: Entry | None, rig: RigInfo, references: int, most_ticks: int
) -> Glimpse | None:
    """None if there is nothing to see. It takes no lock, so a frame can mix two armings."""
    row = Row.of(len(rig.rad_per_count), len(rig.nm_per_count))
    width = row.width
    if not (address and is_open(address)):
        return None
    try:
        with open(_path(address), "rb", buffering=0) as file:
            if len(head := np.frombuffer(file.read(8 * _TABLE))) < _TABLE:
                return None
            counters = head[:COUNTERS].view(np.int64)
            ticks = int(counters[TICKS])
            file.seek(8 * (_TABLE + width * max(ticks - most_ticks, 0)))
            content = file.read(8 * width * min(ticks, most_ticks))
    except OSError:
        return None
    rows = np.frombuffer(content, count=len(content) // (8 * width) * width).reshape(-1, width)
    return Glimpse(
        ticks,
        bool(counters[FADE_TICKS] < 0),
        head[_REFERENCE : _REFERENCE + references],
        rows[:, row.angle] * np.array(rig.rad_per_count),
        rows[:, row.applied] * np.array(rig.nm_per_count),
    )


def _host() -> int:
    """Not the name itself, as records are passed around."""
    return zlib.crc32(os.fsencode(platform.node()))


def _path(address: Entry) -> str:
    return f"/proc/{int(address['pid'])}/fd/{int(address['file'])}"
