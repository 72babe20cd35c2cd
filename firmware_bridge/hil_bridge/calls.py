"""Calling a driver so that another thread can see a call block, and write zero past it."""

import threading
from collections.abc import Sequence
from time import sleep
from typing import Any

# For a zero to be written before the alarm. A host that disarms listens for twice as long.
ZERO_S = 0.1

Call = tuple[str, tuple[Any, ...]]  # a method's name and arguments


class Calls:
    """The tick's thread uses `call` and `write`. Any other thread acts only while it holds `turn`.

    `pending` cannot end during a turn, so the holder has the rig to itself if it finds one.
    """

    def __init__(self, driver: Any, motors: int, period_s: float) -> None:
        self.turn = threading.Lock()
        self.pending: Call | None = None  # a new object for each call
        self.overtaken = False  # whether the pending call has been given up on
        self.failure = ""  # why the latest zero was not written
        self.zeroed = threading.Event()  # whether a zero was the last thing written
        self._driver, self._zero, self._period_s = driver, (0,) * motors, period_s
        self._zeroer = threading.Thread()

    def call(self, name: str, *arguments: Any) -> Any:
        self.pending = name, arguments
        try:
            return getattr(self._driver, name)(*arguments)
        finally:
            if self.overtaken and self._is_writing_torque:  # it may have landed on top of the zero
                self.zeroed.clear()
                self._write_zero()
            with self.turn:
                self.pending, self.overtaken = None, False

    def write(self, torque_counts: Sequence[int]) -> None:
        if any(torque_counts):
            self.zeroed.clear()
            self.call("write", tuple(torque_counts))
            return
        try:
            self.call("write", self._zero)
        except Exception as error:
            self.failure = f"raised {error!r}"
            raise
        self.failure = ""
        self.zeroed.set()

    def overtake(self) -> None:
        """Write zero from a new thread for as long as the pending call lasts, and wait for one."""
        self.overtaken = True
        if not self._zeroer.is_alive():
            self._zeroer = threading.Thread(target=self._keep_zero, daemon=True)
            self._zeroer.start()
        if not self.zeroed.wait(0 if self.failure else ZERO_S):
            self.failure = self.failure or "blocks too"

    @property
    def is_ailing(self) -> bool:
        """Whether a call or a zero is still out, so that the rig must not be armed."""
        return self.overtaken or self._zeroer.is_alive()

    @property
    def may_be_left(self) -> bool:
        """Whether the motor will stay at zero if nothing more is written."""
        return self.zeroed.is_set() and not self.failure and not self._is_writing_torque

    @property
    def _is_writing_torque(self) -> bool:
        name, arguments = self.pending or ("", ())
        return name == "write" and any(arguments[0])

    def _keep_zero(self) -> None:
        while self.overtaken:  # over and over, as a blocked write may land and still not return
            self._write_zero()
            sleep(self._period_s)

    def _write_zero(self) -> None:
        try:
            self._driver.write(self._zero)
        except Exception as error:
            self.failure = f"raised {error!r}"
        else:
            self.failure = ""
            self.zeroed.set()
