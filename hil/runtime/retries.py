"""Which faults a live host may clear by itself. All others wait for the operator."""

from collections.abc import Callable
from typing import TypeVar

from hil_bridge.backend import Backend, capabilities
from hil_safety.faults import Fault, RigError

MOST_IN_A_ROW = 3
LINK_FAULTS = (Fault.WATCHDOG, Fault.LINK_LOST)

Result = TypeVar("Result")


class Retries:
    def __init__(self, backend: Backend) -> None:
        self._recover = capabilities(backend).recover
        self._in_a_row = 0

    def after(self, error: RigError | None) -> RigError | None:
        """Call at once after each arming. Gives the error that stands, or None to carry on."""
        self._in_a_row = self._in_a_row + 1 if error else 0
        if not (error and self._recover and error.fault in LINK_FAULTS):
            return error
        if self._in_a_row > MOST_IN_A_ROW:
            return RigError(error.fault, f"that is {self._in_a_row} link faults in a row")
        try:
            self._recover()
        except RigError as refusal:
            return refusal
        return None

    def call(self, arming: Callable[[], Result]) -> Result:
        """For an arming that raises its faults, and may simply be made again."""
        while True:
            try:
                result = arming()
            except RigError as error:
                if standing := self.after(error):
                    raise standing from None
            else:
                self.after(None)
                return result
