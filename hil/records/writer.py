"""Writing a run as it goes. Nothing here is called while a rig is armed."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from hil.records.frames import FILE_NAME, MAGIC, Entry, Tag, framed
from hil.runtime.interrupts import Interrupts
from hil_safety.faults import InputError

LOCK_NAME = "record.lock"
SPARE_BYTES = 100_000
_DRAFT_NAME = FILE_NAME + ".new"


def vacant(out: str | os.PathLike[str] | None, task_name: str) -> Path:
    """A folder that holds nothing yet."""
    if out is None:
        stem = re.sub(r"[^\w-]+", "_", task_name)[:60] + time.strftime("-%Y%m%d-%H%M%S")
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        return next(path for name in names if not (path := Path("runs", name)).exists())
    folder = Path(out)
    if (folder / FILE_NAME).exists():
        raise InputError(f"{folder} already holds a run; give another --out, or --resume it")
    if not is_vacant(folder):
        raise InputError(f"{folder} already exists and is not empty; give another --out")
    return folder


def is_vacant(folder: Path) -> bool:
    left_by_a_killed_start = {LOCK_NAME, _DRAFT_NAME}
    if not folder.is_dir():
        return not folder.exists()
    return {*os.listdir(folder)} <= left_by_a_killed_start


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be a run's only writer. The system frees the lock however this process ends."""
    lock = filelock.FileLock(folder / LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder} is being written by another process") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def created(folder: Path, *entries: tuple[Tag, Entry]) -> Iterator[int]:
    """Make a record that appears whole or not at all, and hold its lock. Gives its size."""
    content = MAGIC + b"".join(itertools.starmap(framed, entries))
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        vacant(folder, "")  # another process may have been quicker
        with (folder / _DRAFT_NAME).open("wb") as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        (folder / _DRAFT_NAME).replace(folder / FILE_NAME)
        yield len(content)


class Writer:
    """Appends to a record whose lock the caller holds."""

    def __init__(self, folder: Path, end: int) -> None:
        """What lies past `end` is a torn entry, and is cut off."""
        self.path, self._end, self._largest = folder / FILE_NAME, end, 0
        self._file = self.path.open("ab", buffering=0)
        self._file.truncate(end)
        self._interrupts = Interrupts()

    def append(self, *entries: tuple[Tag, Entry]) -> None:
        """All of them or none. Ctrl-C waits until they are written."""
        with self._interrupts.counted():
            content = b"".join(itertools.starmap(framed, entries))
            left = memoryview(content)
            try:
                while left:
                    left = left[self._file.write(left) :]
            except OSError as error:
                with contextlib.suppress(OSError):
                    self._file.truncate(self._end)
                raise self._failure(error.errno or errno.EIO) from None
            self._end += len(content)
            self._largest = max(self._largest, len(content))
        if self._interrupts.count:
            raise KeyboardInterrupt

    def check_room(self) -> None:
        """Raise before an episode that the disk could not take, rather than after it."""
        disk = shutil.disk_usage(self.path.parent)
        if disk.total and disk.free < 2 * self._largest + SPARE_BYTES:  # some mounts give no sizes
            raise self._failure(errno.ENOSPC)

    def sync(self) -> None:
        """Wait for the disk, so that a power cut loses nothing either."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()

    def _failure(self, number: int) -> OSError:
        advice = "The rig is disarmed; mend that, then carry on with `hil learn --resume`."
        return OSError(number, f"{os.strerror(number)}. {advice}", str(self.path))
