"""The record's file: msgpack entries, each behind its length and two checksums."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from hil_safety.faults import InputError

FORMAT_VERSION = 1
FILE_NAME = "record.hil"
MAGIC = b"hil run\n"
_HEAD = struct.Struct("<III")  # length, its CRC-32, the entry's CRC-32
_ARRAY = 1
_KINDS = ("<f8", "<i8", "<i4", "|b1")


def framed(entry: dict[str, Any]) -> bytes:
    payload = msgpack.packb(entry, default=_pack_numpy)
    length = len(payload)
    return (
        _HEAD.pack(length, zlib.crc32(length.to_bytes(4, "little")), zlib.crc32(payload)) + payload
    )


def entries(path: Path) -> Iterator[dict[str, Any]]:
    """Every whole entry. One that the writer never finished is left out."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(f"{path}: not a run record")
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            length, length_crc, crc = _HEAD.unpack(head)
            payload = file.read(length) if zlib.crc32(head[:4]) == length_crc else None
            if payload is not None and len(payload) < length:
                return
            if payload is None or zlib.crc32(payload) != crc:
                raise InputError(f"{path}: damaged before byte {file.tell()}")
            yield msgpack.unpackb(payload, ext_hook=_unpack_numpy)


def _pack_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.str in _KINDS:
        return msgpack.ExtType(
            _ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()])
        )
    raise TypeError(f"a record cannot hold {type(value).__name__}")


def _unpack_numpy(code: int, data: bytes) -> Any:
    kind, shape, content = msgpack.unpackb(data)
    if code != _ARRAY or kind not in _KINDS:
        raise InputError("the record holds a kind of value that this version does not know")
    return np.frombuffer(content, kind).reshape(shape).copy()
