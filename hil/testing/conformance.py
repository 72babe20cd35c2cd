"""Checks that a controller or a backend keeps the contract that the tick loop relies on."""

import contextlib
import dataclasses
import numbers
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hil.controllers.adapter import adopt, as_law
from hil.design.design import within
from hil.design.guard import plain_guard
from hil.runtime.backends import opened
from hil.runtime.loop import Loop
from hil.tasks import TaskSource, load_task
from hil_bridge.backend import Backend, RigInfo, Sample, capabilities
from hil_safety.arrays import Array
from hil_safety.faults import Fault, InputError, RigError
from hil_safety.limits import Limits

TRIAL_TICKS = 100
NUDGES = (1, -1, 2, -2, 0, 0) * 4  # torque counts; the rig is armed with a limit of one


def check_controller(controller: Any, task: TaskSource) -> None:
    """Its answers' shape, its `reset`, its `plant()` if it has one, and its speed. No rig moves."""
    __tracebackhide__ = True
    task = load_task(task)
    (sensors, motors), limits = task.shape, task.limits
    scales = 0.1 * np.r_[task.regulated_rad, limits.angle_rad, limits.torque_nm]
    given = np.random.default_rng(0).uniform(-1, 1, (TRIAL_TICKS, len(scales))) * scales
    seconds: list[float] = []

    def answers() -> list[Array]:
        controller.reset()
        torques = []
        for row in given:
            arguments, began = (
                np.split(row.copy(), [-sensors - motors, -motors]),
                time.perf_counter(),
            )
            torque = controller.step(*arguments)
            seconds.append(time.perf_counter() - began)
            torques.append(np.array(torque, dtype=float, ndmin=1))
            _require(torques[-1].shape == (motors,), f"step must give {motors} torques: {torque!r}")
            _require(np.isfinite(torques[-1]).all(), f"step must give finite torques: {torque!r}")
        return torques

    with _as_failures():
        controller = adopt(controller, task)
        _require(
            np.array_equal(answers(), answers()),
            "the same inputs gave other torques after reset(), so a run would not replay",
        )
        as_law(controller, task)
    typical_s = statistics.median(seconds)
    _require(
        typical_s < task.period_s / 2,
        f"step takes {typical_s:.2g} s, which is over half the period of {task.period_s:g} s",
    )


def check_backend(backend: str | Backend, task: TaskSource) -> None:
    """Its declaration, samples, clamp, disarming and, unless it is in lockstep, clock and watchdog.

    This arms the rig, which should be at rest, and commands at most two counts of torque.
    """
    __tracebackhide__ = True
    task = load_task(task)
    with _as_failures(), opened(backend, task) as rig:
        info, limits = rig.info, within(task.limits, rig.info)
        # The guard lets two counts through, to see the rig's own clamp cut them to one.
        wide, narrow = (
            dataclasses.replace(limits, torque_nm=tuple(n * nm for nm in info.nm_per_count))
            for n in (2, 1)
        )
        loop = Loop(_Watched(rig), plain_guard(wide, info.period_s), narrow)
        for _ in range(2):  # the second arming must start afresh
            _check_arming(loop)
            rig.disarm()
            with contextlib.suppress(RigError):
                rig.exchange([0] * len(info.nm_per_count), -1)
                _require(False, "exchange() must raise RigError while the rig is disarmed")
        if not info.lockstep:
            _check_watchdog(loop)
            if recover := capabilities(rig).recover:
                recover()


def _check_arming(loop: Loop) -> None:
    info = loop.backend.info
    nudges = (*NUDGES, 1)  # it ends with a torque, which disarming must drop
    with loop.armed(_Nudges(info, nudges), len(nudges)):
        began = time.perf_counter()
        if not loop.run(len(nudges), None):
            raise KeyboardInterrupt
        seconds = time.perf_counter() - began
    # Samples that queued up while this host was held up come at once, but they are marked late.
    on_time = np.count_nonzero(~loop.recorded().late)
    _require(
        info.lockstep or seconds >= (on_time - 1) * info.period_s / 2,
        "exchange() must wait for the rig's next tick, unless info.lockstep is true",
    )


def _check_watchdog(loop: Loop) -> None:
    info = loop.backend.info
    ticks = 2 * loop.limits.watchdog_ticks(info.period_s) + 10
    try:
        with loop.armed(_Nudges(info, [0] * ticks), ticks):
            time.sleep(ticks * info.period_s)
            loop.run(ticks, None)
    except RigError as error:
        if error.fault is Fault.WATCHDOG:
            return
        raise
    _require(False, "after limits.watchdog_s with no command, it must stop with Fault.WATCHDOG")


class _Nudges:
    def __init__(self, info: RigInfo, counts: Sequence[int]) -> None:
        self._torques_nm = np.outer(counts, info.nm_per_count)

    def reset(self) -> None:
        self._left = iter(self._torques_nm)

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        return np.asarray(next(self._left))


class _Watched:
    """A backend whose every sample is checked on its way to the loop."""

    def __init__(self, rig: Backend) -> None:
        self._rig, self.info, self.disarm, self.close = rig, rig.info, rig.disarm, rig.close

    def arm(self, limits: Limits) -> Sample:
        sample = self._well_formed(self._rig.arm(limits))
        self._applied = list(sample.applied_counts)
        _require(not any(self._applied), "arm() must start at zero torque")
        return sample

    def exchange(self, torque_counts: Sequence[int], episode_tick: int) -> Sample:
        sample = self._well_formed(self._rig.exchange(torque_counts, episode_tick))
        applied = list(sample.applied_counts)
        _require(max(map(abs, applied)) <= 1, "it must clamp to the limits given to arm()")
        expected = self._applied if sample.late else [max(-1, min(1, n)) for n in torque_counts]
        _require(
            applied == expected,
            f"applied_counts must be this command, or the last if it was late: {applied}, "
            f"not {expected}",
        )
        self._applied = applied
        return sample

    def _well_formed(self, sample: Any) -> Sample:
        _require(isinstance(sample, tuple) and len(sample) == 3, f"not a Sample: {sample!r}")
        for counts, axes in zip(
            sample, (self.info.rad_per_count, self.info.nm_per_count), strict=False
        ):
            _require(
                len(counts) == len(axes) and all(isinstance(n, numbers.Integral) for n in counts),
                f"a Sample holds a whole count for each sensor and motor: {sample!r}",
            )
        return Sample(*sample)


def _require(holds: Any, problem: str) -> None:
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(problem)


@contextlib.contextmanager
def _as_failures() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AssertionError(str(error)) from error
    except RigError as error:
        if isinstance(error.__cause__, AssertionError):  # the loop took it for the rig's failure
            raise error.__cause__ from None
        raise
