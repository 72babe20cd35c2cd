"""Whether a link is fast enough for its rig's period."""

from statistics import median
from time import monotonic
from typing import NamedTuple, Protocol

from hil_bridge.backend import RigInfo
from hil_bridge.frames import frame
from hil_bridge.messages import INT32_MAX, Kind, pack
from hil_bridge.realtime import realtime
from hil_bridge.transports import DEFAULT_BAUD
from hil_safety.faults import Fault, RigError

BITS_PER_BYTE = 10  # with the start and stop bits
USABLE_SHARE = 0.9  # of a period; the rest is for the controller
_PINGS, _PINGING_S = 200, 0.3
_BYTES_PER_PADDING = 10  # five each way


class Line(Protocol):
    @property
    def info(self) -> RigInfo: ...

    @property
    def baud(self) -> int | None: ...

    def round_trip_s(self, *, padded: bool) -> float: ...


class LinkSpeed(NamedTuple):
    median_s: float
    worst_s: float
    tick_bytes: int  # of a sample and its command, on a serial line


def tick_bytes(info: RigInfo) -> int:
    """A sample and its command, framed, with the arm and the torque at their limits."""
    tick, angles, torques = 2**15, info.angle_limit_counts, info.torque_limit_counts
    sample = [Kind.SAMPLE, INT32_MAX, tick, round(info.period_s * 1e6), *angles, *torques]
    command = [Kind.COMMAND, INT32_MAX, tick, tick, *torques]
    return len(frame(pack(sample))) + len(frame(pack(command)))


def _round_trips_s(link: Line, *, padded: bool) -> list[float]:
    times: list[float] = []
    deadline = monotonic() + _PINGING_S
    with realtime():
        while len(times) < 9 or (len(times) < _PINGS and monotonic() < deadline):
            times.append(link.round_trip_s(padded=padded))
    return times


def check_speed(link: Line) -> LinkSpeed:
    """Measure a disarmed link, and refuse one on which a typical command would be late."""
    info, size = link.info, tick_bytes(link.info)
    allowed_s = float("inf") if info.lockstep else USABLE_SHARE * info.period_s
    period = f"the period is {info.period_s * 1e3:g} ms"
    times = _round_trips_s(link, padded=True)
    typical_s = median(times)
    is_slow = typical_s > allowed_s
    # A pty or a native USB port outruns its nominal rate, so the default rate is only measured.
    if link.baud and (is_slow or link.baud != DEFAULT_BAUD):
        wire_s = size * BITS_PER_BYTE / link.baud
        if wire_s > allowed_s:
            raise RigError(
                Fault.REFUSED,
                f"at {link.baud} baud a tick's {size} bytes take {wire_s * 1e3:.2f} ms, and "
                f"{period}; raise the baud rate or lengthen the period",
            )
    if is_slow:
        raise RigError(
            Fault.REFUSED,
            f"a round trip takes {typical_s * 1e3:.2f} ms, and {period}; "
            f"{_cause(link, _quick_s(times), allowed_s)}, or lengthen the period",
        )
    return LinkSpeed(typical_s, max(times), size)


def _quick_s(times: list[float]) -> float:
    """What the link itself takes. A busy machine only ever adds to that."""
    return sorted(times)[len(times) // 8]


def _cause(link: Line, quick_s: float, allowed_s: float) -> str:
    if quick_s <= allowed_s:
        return "some are quick enough, so stop other work on this machine"
    if not link.baud:
        return "use a wired network or a less loaded machine"
    # A slow line takes longer over a longer ping; a slow adapter delays both alike.
    extra_s = quick_s - _quick_s(_round_trips_s(link, padded=False))
    if extra_s > 0.2 * quick_s:
        axes = len(link.info.rad_per_count) + len(link.info.nm_per_count)
        baud = axes * _BYTES_PER_PADDING * BITS_PER_BYTE / extra_s
        return f"the line carries only about {round(baud, -3):.0f} baud, so raise the baud rate"
    return "a USB adapter's latency timer (16 ms on FTDI) does this, so set it to 1 ms or less"
