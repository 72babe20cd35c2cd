"""Why the guard ended an episode. Unlike a fault, an abort latches nothing."""

from enum import IntEnum


class Abort(IntEnum):
    """The numbers go into records, so they never change."""

    ANGLE = 1
    SPEED = 2
    MODEL_ERROR = 3
    TRIPPED = 4

    @property
    def cause(self) -> str:
        return _CAUSES[self]


_CAUSES = {
    Abort.ANGLE: "from that command the rig could not have stopped inside its angle limit",
    Abort.SPEED: "that command would have passed the speed limit",
    Abort.MODEL_ERROR: (
        "the rig was too near its angle limit, given how far it was from the model's prediction"
    ),
    Abort.TRIPPED: "the angle passed its limit or a value overflowed, in an ideal simulation",
}
