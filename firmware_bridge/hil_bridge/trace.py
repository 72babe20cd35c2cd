"""The rig's own truth as CSV, a row a tick."""

import threading
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue
from time import monotonic

from hil_bridge.messages import State
from hil_safety.faults import Fault, InputError, RigError

_FLUSH_S = 0.02
_MAX_WAITING_CHUNKS = 1500  # half a minute of a stalled disk
_STATE_NAMES = {state: state.name.lower() for state in State}


def _columns(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{axis + 1}" for axis in range(count)]


class Trace:
    """A thread waits for the disk, so that the tick never does."""

    def __init__(self, path: Path, sensors: int, motors: int) -> None:
        try:
            self._file = path.open("wb")
        except OSError as error:
            raise InputError(f"cannot write the trace {path}: {error.strerror}") from None
        header = ["tick", "state", *_columns("torque_nm", motors), *_columns("angle_rad", sensors)]
        self._rows = [",".join(header) + "\n"]
        self._tick = 0
        self._flush_at = 0.0
        self._failure = ""
        self._chunks: SimpleQueue[bytes] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def add(self, state: State, torque_nm: Sequence[float], angle_rad: Sequence[float]) -> None:
        numbers = ",".join(map(repr, (*torque_nm, *angle_rad)))
        self._rows.append(f"{self._tick},{_STATE_NAMES[state]},{numbers}\n")
        self._tick += 1
        if (now := monotonic()) >= self._flush_at:
            self._flush_at = now + _FLUSH_S
            self._flush()

    def _flush(self) -> None:
        if self._chunks.qsize() >= _MAX_WAITING_CHUNKS:
            self._failure = "the disk is too slow"
        if self._rows and not self._failure:
            self._chunks.put("".join(self._rows).encode())
        self._rows.clear()

    def _write(self) -> None:
        try:
            with self._file:
                while chunk := self._chunks.get():
                    self._file.write(chunk)
                    self._file.flush()
        except OSError as error:
            self._failure = error.strerror or str(error)

    def close(self) -> None:
        """Raises RigError if rows are missing. The rig was kept running all the same."""
        self._flush()
        self._chunks.put(b"")
        self._writer.join(_MAX_WAITING_CHUNKS * _FLUSH_S)
        if failure := self._failure or ("the disk is too slow" if self._writer.is_alive() else ""):
            raise RigError(Fault.REFUSED, f"its trace {self._file.name} is cut short: {failure}")
