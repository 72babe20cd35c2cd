"""A process that raises the alarm if the rig's own freezes or dies with torque on.

No thread can, if a driver's library crashes, or blocks without releasing the GIL.
It runs as a script, so it imports only the standard library.
"""

import os
import subprocess
import sys
from contextlib import suppress
from select import select
from time import monotonic

_SILENCE_S = 0.5  # as long as a host waits for a silent rig
_BEAT_S = _SILENCE_S / 5  # so that a late beat is no alarm


class Sentinel:
    def __init__(self) -> None:
        heard, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        # In a session of its own, the terminal's Ctrl-C and Ctrl-Z do not reach it.
        command = sys.executable, "-IS", __file__
        self._process = subprocess.Popen(
            command, stdin=heard, stdout=subprocess.DEVNULL, start_new_session=True
        )
        os.close(heard)
        self._is_live, self._due = False, 0.0

    def beat(self, is_live: bool) -> None:
        if is_live != self._is_live or (is_live and monotonic() > self._due):
            self._is_live, self._due = is_live, monotonic() + _BEAT_S
            with suppress(OSError):  # the rig is no less safe without it
                os.write(self._pipe, bytes([is_live]))

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SILENCE_S)
        os.close(self._pipe)


def _listen() -> None:
    is_live, beats = False, None
    while beats != b"":
        beats = os.read(0, 4096) if select([0], (), (), _SILENCE_S)[0] else None
        if is_live and not beats:
            what = "is frozen" if beats is None else "died"
            print(f"THE MOTOR MAY STILL BE ON, as the rig's process {what}", file=sys.stderr)
        is_live = bool(beats and beats[-1])


if __name__ == "__main__":
    _listen()
