"""The host's state machine, without I/O: one arming, from its request to its end."""

import struct
from collections import deque
from collections.abc import Sequence

from msgpack import Packer, unpackb

from hil_bridge.backend import RigInfo, Sample
from hil_bridge.messages import (
    INT32_MAX,
    SAMPLE_HEAD,
    UNASKED,
    Kind,
    State,
    Status,
    pack,
    unpack,
)
from hil_bridge.timing import Timing
from hil_safety.faults import Fault, RigError

# Plain integers and a bare constructor, because enums and named tuples are slow to use each tick.
_COMMAND, _SAMPLE = int(Kind.COMMAND), int(Kind.SAMPLE)
_new = tuple.__new__


def is_ahead(counter: int, other: int) -> bool:
    """Whether an epoch or a tick is the same as another or later, allowing for the wrap."""
    return (counter - other) & INT32_MAX <= INT32_MAX // 2


class Arming:
    """Send `request`; then `accept` what comes, and answer each sample with a `command`.

    Samples in `backlog` come first, and are too old to be worth an answer.
    """

    def __init__(self, info: RigInfo, disarmed: Status, timing: Timing) -> None:
        limits = (*info.angle_limit_counts, *info.torque_limit_counts)
        self.request = pack([Kind.ARM, UNASKED, disarmed.epoch, info.watchdog_ticks, *limits])
        self.epoch = (disarmed.epoch + 1) & INT32_MAX
        self.backlog: deque[Sample] = deque()
        self._boot = disarmed.boot
        self._watchdog_ticks = info.watchdog_ticks
        self._timing = timing
        self._applied_at = SAMPLE_HEAD + len(info.rad_per_count)
        self._check_int32s = struct.Struct(f"{SAMPLE_HEAD + len(limits)}i").pack
        self._pack = Packer().pack
        self._tick = -1
        self._angles: Sequence[int] = ()

    def command(self, torque_counts: Sequence[int], episode_tick: int) -> bytes:
        return self._pack([_COMMAND, self.epoch, self._tick, episode_tick, *torque_counts])

    def accept(self, payload: bytes) -> Sample | None:
        """The next sample, or None for what is old or damaged. RigError ends the arming."""
        try:
            message = unpackb(payload)
            self._check_int32s(*message)
        except (ValueError, TypeError, struct.error):
            message = None
        if type(message) is not list or message[0] != _SAMPLE or message[1] != self.epoch:
            self._check_status(unpack(payload))
            return None
        tick, round_trip_us, applied_at = message[2], message[3], self._applied_at
        angles = message[SAMPLE_HEAD:applied_at]
        sample = _new(Sample, (angles, message[applied_at:], round_trip_us < 0))
        if not self._angles:  # the first sample answers no command, so it is not counted
            self._tick, self._angles = tick, angles
            return sample
        if tick - self._tick != 1:
            if not is_ahead(tick, self._tick + 1):
                return None
            self._fill_gap((tick - self._tick) & INT32_MAX, sample)
            self.backlog.append(sample)
            sample = self.backlog.popleft()
        self._tick = tick
        self._angles = angles
        timing = self._timing
        if round_trip_us < 0:
            timing.late_ticks += 1
        elif round_trip_us < timing.range_us:
            timing.histogram[round_trip_us // timing.bin_us] += 1
        else:
            timing.histogram[-1] += 1
        return sample

    def _fill_gap(self, steps: int, after: Sample) -> None:
        """A lost sample got no answer, so the torque that follows it is the one that it held."""
        if steps > self._watchdog_ticks:
            raise RigError(Fault.LINK_LOST, f"{steps - 1} samples in a row are missing")
        ends = list(zip(self._angles, after.angle_counts, strict=True))
        for step in range(1, steps):
            angles = [start + round((end - start) * step / steps) for start, end in ends]
            self.backlog.append(Sample(angles, after.applied_counts, late=True))
        self._timing.lost_samples += steps - 1
        self._timing.late_ticks += steps - 1

    def _check_status(self, message: list[int]) -> None:
        if message[:1] == [Kind.BUSY]:
            raise RigError(Fault.LINK_LOST, "the connection was broken")
        if message[:1] != [Kind.STATUS]:
            return
        try:
            status = Status.parse(message)
        except ValueError:
            return
        if status.boot != self._boot:
            raise RigError(Fault.REBOOT)
        if status.state is not State.ARMED and is_ahead(status.epoch, self.epoch):
            if status.fault:
                raise RigError(status.fault)
            raise RigError(Fault.REFUSED, "something else disarmed it")
