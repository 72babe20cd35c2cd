"""Asking a rig something. Each request is safe to repeat, and is repeated until answered."""

import secrets
from time import monotonic

from hil_bridge.backend import MAX_AXES, RigInfo
from hil_bridge.declaration import validate
from hil_bridge.messages import INT32_MAX, VERSION, Kind, Status, from_words, pack, unpack
from hil_bridge.transports import Transport
from hil_safety.faults import Fault, RigError

REPEAT_S = 0.05
TIMEOUT_S = 2.0
_BUSY_S = 1.5  # a ZeroMQ rig notices within this time that its last owner is dead


def ask(transport: Transport, kind: Kind, *values: int, timeout_s: float = TIMEOUT_S) -> list[int]:
    """The reply, known by its tag. Whatever came before it is discarded."""
    tag = 2**16 + secrets.randbelow(INT32_MAX - 2**16)  # always five bytes
    request = pack([kind, tag, *values])
    start = repeat_at = monotonic()
    busy = False
    while (now := monotonic()) - start < (min(timeout_s, _BUSY_S) if busy else timeout_s):
        if now >= repeat_at:
            transport.resynchronise()
            transport.send(request)
            repeat_at = now + REPEAT_S
        reply = unpack(transport.receive() or b"")
        if reply == [Kind.BUSY, tag]:
            busy = True
        elif reply[1:2] == [tag] and reply[0] >= Kind.INFO:  # and not a terminal's echo
            return reply
    if busy:
        raise RigError(Fault.REFUSED, "it is busy, in use by another host")
    raise RigError(Fault.LINK_LOST, f"no reply in {timeout_s:.2g} s")


def ask_status(
    transport: Transport, kind: Kind, *values: int, timeout_s: float = TIMEOUT_S
) -> Status:
    reply = ask(transport, kind, *values, timeout_s=timeout_s)
    try:
        return Status.parse(reply)
    except ValueError:
        raise RigError(Fault.REFUSED, f"its status makes no sense: {reply}") from None


def ask_info(transport: Transport) -> RigInfo:
    reply = ask(transport, Kind.HELLO, timeout_s=transport.boot_s)
    try:
        _, _, version, *fields = reply
        if version != VERSION:
            detail = f"it speaks protocol {version} and this host {VERSION}, so update the older"
            raise RigError(Fault.REFUSED, detail)
        high, low, watchdog_ticks, lockstep, sensors, motors = fields
        if not (1 <= sensors <= MAX_AXES and 1 <= motors <= MAX_AXES):
            raise ValueError(f"{sensors} sensors and {motors} motors")
        axes = [ask(transport, Kind.DESCRIBE, axis)[2:] for axis in range(sensors + motors)]
        scales = tuple(from_words(high, low) for high, low, _ in axes)
        limits = tuple(limit for _, _, limit in axes)
        info = RigInfo(
            period_s=from_words(high, low),
            rad_per_count=scales[:sensors],
            nm_per_count=scales[sensors:],
            angle_limit_counts=limits[:sensors],
            torque_limit_counts=limits[sensors:],
            watchdog_ticks=watchdog_ticks,
            lockstep=bool(lockstep),
        )
        validate(info)
    except ValueError as error:
        raise RigError(Fault.REFUSED, f"its hello makes no sense ({error})") from None
    return info
