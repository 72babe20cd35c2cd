"""A rig at the other end of a serial line or a ZeroMQ socket."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, perf_counter, sleep
from typing import Self

from hil_bridge.backend import Capabilities, RigInfo, Sample
from hil_bridge.declaration import tighten
from hil_bridge.host import Arming
from hil_bridge.messages import INT32_MAX, SAMPLE_HEAD, UNASKED, Kind, State, Status, pack
from hil_bridge.requests import REPEAT_S, TIMEOUT_S, ask, ask_info, ask_status
from hil_bridge.speed import check_speed
from hil_bridge.timing import Timing
from hil_bridge.transports import Transport, dial
from hil_safety.faults import Fault, RigError
from hil_safety.limits import Limits

log = logging.getLogger(__name__)

RECOVERY_WINDOW_S = 2.0  # from the rig's timeout; after a longer gap only the operator clears
SILENCE_S = 0.5  # past the rig's own timeout, before the link counts as lost
_LOCKSTEP_SILENCE_S = 10.0  # nothing moves meanwhile, so a slow rig may take its time
_QUERY = pack([Kind.QUERY, UNASKED])
# A rig that is only cut off zeroes by itself, but from here it looks the same as one that hangs.
_IF_IT_HANGS = "; if the rig hangs, ITS MOTOR MAY STILL BE ON"


def connect(address: str, keys: Path | None = None) -> "Link":
    """Become the owner of the rig at PORT, PORT@BAUD, ipc://PATH or tcp://HOST:PORT.

    A faulted rig connects, so that it can be cleared, but does not arm.
    """
    transport = dial(address, keys)
    try:
        with _naming(address, transport):
            return Link(transport, address, keys)
    except BaseException:
        transport.close()
        raise


def stop(address: str, keys: Path | None = None) -> Status:
    """Latch a rig at its safe output, even while another host owns it."""
    transport = dial(address, keys, exclusive=False)
    with closing(transport), _naming(address, transport, _IF_IT_HANGS):
        return _at_zero(ask_status(transport, Kind.STOP, timeout_s=transport.boot_s))


def _at_zero(status: Status) -> Status:
    if status.fault is Fault.NOT_ZEROED:
        raise RigError(status.fault)
    return status


@contextmanager
def _naming(address: str, transport: Transport, warning: str = "") -> Iterator[None]:
    """Add to a first silence what else could be behind it."""
    try:
        yield
    except RigError as error:
        if error.fault is not Fault.LINK_LOST:
            raise
        strangers = "(wrong keys, or another user's rig, look the same)"
        hint = f"at {transport.baud} baud" if transport.baud else strangers
        raise RigError(error.fault, f"{error.detail} on {address} {hint}{warning}") from None


class Link:
    """A `Backend` over a transport. `connect` makes one."""

    def __init__(self, transport: Transport, address: str, keys: Path | None = None) -> None:
        self.address = address
        self._keys = keys
        self._transport = transport
        self._arming: Arming | None = None  # while samples flow
        self._epoch: int | None = None  # of this host's latest arming
        first = self._greet()
        self._boot = first.boot
        self.timing = Timing(self._info.period_s)
        if first.state is State.ARMED:
            self._outwait_last_host(first)

    def _greet(self) -> Status:
        self._info = ask_info(self._transport)
        self._watchdog_s = self._info.watchdog_ticks * self._info.period_s
        return ask_status(self._transport, Kind.QUERY)

    def _outwait_last_host(self, armed: Status) -> None:
        if self._info.lockstep:  # its watchdog died with that host
            self._ask(Kind.DISARM, armed.epoch)
            return
        deadline = monotonic() + self._watchdog_s + SILENCE_S
        while self.status().state is State.ARMED:
            if monotonic() > deadline:
                raise RigError(Fault.REFUSED, "it is busy, armed by another host")
            sleep(REPEAT_S)

    @property
    def info(self) -> RigInfo:
        return self._info

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            recover=self.recover,
            stop=self.stop,
            check_speed=lambda: check_speed(self),
            timing=self.timing,
        )

    @property
    def baud(self) -> int | None:
        """The serial port's rate, or None on ZeroMQ."""
        return self._transport.baud

    def _ask(self, kind: Kind, *values: int, timeout_s: float = TIMEOUT_S) -> Status:
        status = ask_status(self._transport, kind, *values, timeout_s=timeout_s)
        if status.boot != self._boot:
            raise RigError(Fault.REBOOT)
        return status

    def status(self) -> Status:
        """The rig's state, latched fault and angles. While armed, this loses samples."""
        return self._ask(Kind.QUERY)

    def arm(self, limits: Limits) -> Sample:
        info = tighten(self._info, limits)
        self.disarm()
        status = self.status()
        if status.state is State.ARMED and status.epoch == self._epoch:
            status = self._ask(Kind.DISARM, status.epoch)
        if status.state is State.FAULTED:
            raise RigError(status.fault)
        if status.state is State.ARMED:
            raise RigError(Fault.REFUSED, "it is busy, armed by another host")
        self._arming = arming = Arming(info, status, self.timing)
        self._epoch = arming.epoch
        try:
            self._transport.send(arming.request)
            return self._await_sample(arming, reminder=arming.request)
        except RigError:
            self._disarm()
            raise

    def exchange(self, torque_counts: Sequence[int], episode_tick: int) -> Sample:
        arming, transport = self._arming, self._transport
        if arming is None:
            raise RigError(Fault.REFUSED, "it is not armed")
        if arming.backlog:
            return arming.backlog.popleft()
        try:
            transport.send(arming.command(torque_counts, episode_tick))
            payload = transport.receive()
            return (payload and arming.accept(payload)) or self._await_sample(arming, _QUERY)
        except RigError:
            self._disarm()
            raise

    def _await_sample(self, arming: Arming, reminder: bytes) -> Sample:
        """Wait on. A rig that has stopped sampling answers the reminder with the reason."""
        silence_s = _LOCKSTEP_SILENCE_S if self._info.lockstep else self._watchdog_s + SILENCE_S
        remind_at = monotonic() + self._info.period_s + REPEAT_S
        # Reminders are counted, not seconds, so that a pause of this host is not the rig's fault.
        reminders = round(silence_s / REPEAT_S)
        while reminders:
            payload = self._transport.receive()
            if payload and (sample := arming.accept(payload)):
                return sample
            if (now := monotonic()) >= remind_at:
                self._transport.resynchronise()
                self._transport.send(reminder)
                remind_at = now + REPEAT_S
                reminders -= 1
        raise RigError(Fault.LINK_LOST, f"no sample in {silence_s:.2g} s{_IF_IT_HANGS}")

    def disarm(self) -> None:
        try:
            self._disarm()
        except RigError as error:  # this must not raise, and may be the run's last word
            log.error("%s", error)

    def _disarm(self) -> None:
        """Raises only if the rig says that it could not write zero."""
        arming, self._arming = self._arming, None
        if arming is not None:
            try:
                status = self._ask(Kind.DISARM, arming.epoch, timeout_s=4 * REPEAT_S)
            except RigError:
                return  # then the watchdog does it
            _at_zero(status)

    def stop(self) -> None:
        """Latch the rig at its safe output, until `clear`."""
        self._arming = None
        _at_zero(ask_status(self._transport, Kind.STOP))

    def clear(self) -> Fault:
        """The operator's word that the rig is safe. Gives the fault that was latched."""
        status = self.status()
        if status.state is State.FAULTED:
            self._clear(status)
        return status.fault

    def _clear(self, faulted: Status) -> None:
        status = self._ask(Kind.CLEAR, faulted.epoch)
        # A cause that is still there, such as a pressed button, latches again on the next tick.
        deadline = monotonic() + self._info.period_s + TIMEOUT_S
        while status.tick < 0 and not (status.fault or self._info.lockstep):
            if monotonic() > deadline:
                break
            sleep(self._info.period_s)
            status = self.status()
        if status.fault:
            raise RigError(status.fault)

    def recover(self) -> None:
        """After WATCHDOG or LINK_LOST, make the rig ready to arm again, or raise RigError.

        Only the timeout of this host's own arming is cleared, and only for RECOVERY_WINDOW_S.
        """
        self.disarm()
        status = self._reach()
        if status.state is State.ARMED and status.epoch == self._epoch:
            status = self._ask(Kind.DISARM, status.epoch)
        if status.state is not State.FAULTED:
            return
        if status.fault is not Fault.WATCHDOG:
            raise RigError(status.fault)
        if (status.epoch - 1) & INT32_MAX != self._epoch:
            raise RigError(status.fault, "an earlier host left it so")
        gap_s = status.tick * self._info.period_s
        if gap_s > RECOVERY_WINDOW_S:
            detail = f"that was {gap_s:.1f} s ago, and a host retries for {RECOVERY_WINDOW_S:g} s"
            raise RigError(status.fault, detail)
        self._clear(status)

    def _reach(self) -> Status:
        deadline = monotonic() + RECOVERY_WINDOW_S
        while True:
            try:
                return self._ask(Kind.QUERY, timeout_s=SILENCE_S)
            except RigError as error:
                if error.fault is Fault.REBOOT:
                    raise
                if monotonic() > deadline:
                    raise RigError(error.fault, error.detail + _IF_IT_HANGS) from None
            if self.baud:  # ZeroMQ reconnects by itself
                self._transport.close()
                sleep(REPEAT_S)
                with suppress(RigError):
                    self._transport = dial(self.address, self._keys)

    def round_trip_s(self, *, padded: bool = True) -> float:
        """Time one ping while disarmed: about as long as a tick's frames, or the shortest."""
        axes = len(self._info.rad_per_count) + len(self._info.nm_per_count)
        padding = [INT32_MAX] * (SAMPLE_HEAD + axes - 4) if padded else []
        start = perf_counter()
        ask(self._transport, Kind.PING, *padding)
        return perf_counter() - start

    def close(self) -> None:
        self.disarm()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
