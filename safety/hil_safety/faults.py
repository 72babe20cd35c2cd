"""Why a rig stopped. Each fault has a number, a cause and a remedy."""

from enum import IntEnum


class Fault(IntEnum):
    """The numbers go over the wire and into records, so they never change."""

    NONE = 0
    # Latched by the rig; the guard trips on the angle too.
    WATCHDOG = 1
    ANGLE_LIMIT = 2
    EMERGENCY_STOP = 3
    STOPPED = 4
    DRIVER = 5
    NOT_ZEROED = 6
    # Seen by the host on the link.
    LINK_LOST = 16
    REBOOT = 17
    REFUSED = 18
    # Found by the guard and the loop.
    NOT_FINITE = 32
    SENSOR_FROZEN = 33
    SENSOR_JUMP = 34
    GROWING_MOTION = 35
    NOT_SETTLED = 36
    CONTROLLER_ERROR = 37
    PREFLIGHT = 38
    WRONG_MODEL = 39

    @property
    def cause(self) -> str:
        return _ADVICE[self][0]

    @property
    def remedy(self) -> str:
        return _ADVICE[self][1]


_ADVICE = {
    Fault.NONE: ("no fault", "Nothing to do."),
    Fault.WATCHDOG: (
        "the rig had no fresh command in time",
        "Check the cable and the host's load, then run `hil clear`.",
    ),
    Fault.ANGLE_LIMIT: (
        "the angle passed its limit",
        "Inspect the arm and bring it back inside its limit, then run `hil clear`.",
    ),
    Fault.EMERGENCY_STOP: (
        "the emergency stop was pressed",
        "Release it when the rig is safe, then run `hil clear`.",
    ),
    Fault.STOPPED: ("the rig was told to stop", "Run `hil clear` when the rig is safe."),
    Fault.DRIVER: (
        "the rig could not read its sensor or drive its motor",
        "Read the rig's own output, mend the cause, then run `hil clear`.",
    ),
    Fault.NOT_ZEROED: (
        "THE MOTOR MAY STILL BE ON, as the rig could not write zero torque",
        "Cut the motor's power now, then read the rig's own output.",
    ),
    Fault.LINK_LOST: ("the rig does not answer", "Check its power, its cable and the address."),
    Fault.REBOOT: (
        "the rig restarted, so its zero angle may be wrong",
        "Check its power supply, and restart it with the arm at rest at home.",
    ),
    Fault.REFUSED: ("the rig cannot be used", "Mend that and try again."),
    Fault.NOT_FINITE: (
        "a measurement or a command was not a finite number",
        "Look for an overflow or a division by zero in the controller or the sensor's driver.",
    ),
    Fault.SENSOR_FROZEN: (
        "the angle stood still while the torque should have moved it",
        "Check the encoder's cable and the motor's power.",
    ),
    Fault.SENSOR_JUMP: (
        "the angle jumped further than the arm can move in a tick",
        "Check the encoder's coupling, cable and shielding.",
    ),
    Fault.GROWING_MOTION: (
        "motion grew under the damper, so the rig is not the model",
        "Run `hil check`; then correct [model] or widen [uncertainty], or run `hil identify`.",
    ),
    Fault.NOT_SETTLED: (
        "the arm did not settle at home in time, so it is held, or the rig is not the model",
        "Free the arm and check [model]; for a noisy or sticky rig, raise limits.settled_rad.",
    ),
    Fault.CONTROLLER_ERROR: ("the controller raised an error", "Mend the controller."),
    Fault.PREFLIGHT: ("the rig failed its check", "Mend that, then run `hil check`."),
    Fault.WRONG_MODEL: (
        "the rig is not the model",
        "Correct [model] or widen [uncertainty], or run `hil identify`.",
    ),
}


class InputError(ValueError):
    """Something that the user gave is wrong. The message is one line that names the cause."""


class RigError(RuntimeError):
    """The rig stopped, or cannot be used."""

    def __init__(self, fault: Fault, detail: str = "") -> None:
        super().__init__(fault, detail)
        self.fault = fault
        self.detail = detail

    def __str__(self) -> str:
        detail = f": {self.detail}" if self.detail else ""
        return f"{self.fault.cause}{detail}. {self.fault.remedy}"
