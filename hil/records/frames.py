"""The record's file: msgpack entries, each behind its kind, its length and two checksums."""

import collections
import contextlib
import enum
import os
import struct
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np

from hil.records.migration import upgraded
from hil_safety.faults import InputError

FORMAT_VERSION = 2
FILE_NAME = "record.hil"
MAGIC = b"hil run\n"
MAX_ENTRY_BYTES = 2**30

Entry = dict[str, Any]

_FIELDS = struct.Struct("<BII")  # the kind, the entry's length and its CRC-32
HEAD_BYTES = _FIELDS.size + 4  # with the CRC-32 of those fields
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own
_ARRAY = 1
_DTYPES = ("<f8", "<i8", "<i4", "|b1")


class Tag(enum.IntEnum):
    START = ord("S")
    SESSION = ord("O")
    TICKS = ord("T")
    EPISODE = ord("E")
    COST = ord("C")
    LEARNED = ord("L")
    END = ord("X")


def framed(kind: Tag, entry: Entry) -> bytes:
    payload = msgpack.packb(entry, default=_pack_numpy)
    fields = _FIELDS.pack(kind, len(payload), zlib.crc32(payload))
    return fields + zlib.crc32(fields).to_bytes(4, "little") + payload


class Frames:
    """Where the entries lie. Only their heads are read until one is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offsets: dict[int, array[int]] = collections.defaultdict(lambda: array("q"))
        self.end = len(MAGIC)  # of the last whole entry
        self.torn_bytes = 0
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise InputError(f"{path}: not a run record")
        self.scan()

    def scan(self) -> None:
        """Take in what was written since the last scan."""
        # One buffer spans an episode's small entries and the head of the next one's ticks.
        with self.path.open("rb", buffering=4096) as file:
            size, offset, ticks = os.fstat(file.fileno()).st_size, self.end, None
            while offset + HEAD_BYTES <= size and (head := self._head(file, offset)):
                kind, after = head[0], offset + HEAD_BYTES + head[1]
                if after > size:
                    break
                if kind == Tag.TICKS:  # they count only with the episode that follows them
                    ticks = offset
                else:
                    if kind == Tag.EPISODE and ticks is not None:
                        self.offsets[Tag.TICKS].append(ticks)
                    self.offsets[kind].append(offset)
                    self.end, ticks = after, None
                offset = after
        self.torn_bytes = max(size - self.end, 0)

    def count(self, kind: Tag) -> int:
        return len(self.offsets[kind])

    def read(self, kind: Tag, index: int) -> Entry:
        with self.path.open("rb", buffering=0) as file:
            return self._entry(file, self.offsets[kind][index])

    def each(self, kind: Tag, first: int = 0) -> Iterator[Entry]:
        with self.path.open("rb", buffering=0) as file:
            for offset in self.offsets[kind][first:]:
                yield self._entry(file, offset)

    def verify(self) -> None:
        """Raise for the first entry that is damaged."""
        with self.path.open("rb", buffering=0) as file:
            for offset in np.sort(np.concatenate([*self.offsets.values()])).tolist():
                self._payload(file, offset)

    @contextlib.contextmanager
    def understood(self) -> Iterator[None]:
        """For entries that pass their checksums, yet are not what this format holds."""
        try:
            yield
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            problem = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.path}: an entry breaks the format ({problem})") from None

    def _entry(self, file: BinaryIO, offset: int) -> Entry:
        with self.understood():
            entry = msgpack.unpackb(self._payload(file, offset), ext_hook=_unpack_numpy)
            return upgraded(dict(entry))

    def _payload(self, file: BinaryIO, offset: int) -> bytes:
        head = self._head(file, offset)
        if head is None or zlib.crc32(payload := file.read(head[1])) != head[2]:
            raise self._damage(offset)
        return payload

    def _head(self, file: BinaryIO, offset: int) -> tuple[int, ...] | None:
        """None if only zeros follow, as a file system may leave them after a power cut."""
        file.seek(offset)
        head = file.read(HEAD_BYTES)
        if len(head) == HEAD_BYTES and zlib.crc32(head) == _CRC_RESIDUE:
            values = _FIELDS.unpack_from(head)
            if values[1] <= MAX_ENTRY_BYTES:
                return values
        while head:
            if head.strip(b"\0"):
                raise self._damage(offset)
            head = file.read(2**20)
        return None

    def _damage(self, offset: int) -> InputError:
        sound = sum(start < offset for start in self.offsets[Tag.EPISODE])
        return InputError(
            f"{self.path}: the entry at byte {offset} is damaged; "
            f"a copy of the bytes before it keeps {sound} episodes"
        )


def _pack_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.str in _DTYPES:
        parts = [value.dtype.str, value.shape, value.tobytes()]
        return msgpack.ExtType(_ARRAY, msgpack.packb(parts))
    raise TypeError(f"a record cannot hold {type(value).__name__}")


def _unpack_numpy(code: int, data: bytes) -> Any:
    dtype, shape, content = msgpack.unpackb(data)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError("an unknown kind of value")
    return np.frombuffer(content, dtype).reshape(shape).copy()
