"""The pulse test: are the sensors and motors alive, the right way round, and to scale?"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hil.commissioning.check import causes, judging, pulses, step_response
from hil.commissioning.check.nudge import Nudge, e_fold_ticks
from hil.commissioning.check.step_response import BLOCKS, LAGS, StepResponse
from hil.commissioning.probe import Probe
from hil.controllers.cascade import wire
from hil.controllers.law import ControlLaw, Controller
from hil.design.design import Design
from hil.lti.system import StateSpace
from hil.runtime.episode import Ticks
from hil.runtime.retries import Retries
from hil.tasks import Task
from hil_bridge.backend import Backend
from hil_safety.arrays import Array

QUIET_SHARE = 0.07  # of the way to the angle limit, on the liveliest rig that the task allows
LOUD_SHARE = 0.21  # for a second try, as friction can hide a sound rig from the first
_INNER_RIGS = 24
_SHORTENINGS = (1.0, 0.7, 0.5, 0.35)
_MOST_WAITS = 12  # tries that are thrown away while ringing dies down
_BRIEF_S = 0.5  # a slower rig is judged on half of its response time


class Pulsed(NamedTuple):
    ticks: Ticks  # of the last try
    block_ticks: int
    level_nm: Array
    response: StepResponse
    gains: list[float]  # for each sensor, beside the model; NaN if not known
    notes: list[str]


def without_model(backend: Backend, task: Task, controller: Controller | None) -> Pulsed:
    probe, retries = Probe(backend, task.limits, controller, len(task.regulated)), Retries(backend)
    motors, count_rad = len(probe.cap_nm), np.array(backend.info.rad_per_count)

    def search() -> tuple[int, Array]:
        with probe.armed(motors * pulses.MOST_SEARCH_TICKS):
            return pulses.search(probe)

    def play() -> Array:
        with probe.armed(motors * pulses.MOST_BLOCKS * block_ticks):
            pulses.hear_out(probe, BLOCKS * block_ticks)
            return pulses.play_rounds(probe, block_ticks, found_nm / 2)

    width_ticks, found_nm = retries.call(search)
    if not found_nm.any():
        raise judging.all_dead(len(count_rad), probe.cap_nm)
    block_ticks, found_nm = max(1, width_ticks // 2), np.where(found_nm, found_nm, probe.cap_nm)
    level_nm = retries.call(play)
    ticks = probe.recorded()[0]
    measured = step_response.measured(ticks.angle_rad, ticks.applied_nm, block_ticks)
    for problem in judging.judge_alone(measured, level_nm, count_rad):
        raise problem
    notes = ["With no [model], the scales were not checked; `hil identify` can fit one."]
    return Pulsed(ticks, block_ticks, level_nm, measured, [np.nan] * len(count_rad), notes)


def with_model(backend: Backend, design: Design) -> Pulsed:
    test = _Test(backend, design, _SHORTENINGS)
    pulsed, findings = test.run(QUIET_SHARE)
    if not all(finding.is_clear and not finding.problem for finding in findings):
        for finding in findings:  # no friction explains these, and louder would be rash
            if finding.problem and not 0 <= finding.gain < 1.5:
                raise finding.problem
        # Where the arm stood still, all that was heard was noise. Any more scatter is friction's.
        stood = np.array([[finding.gain == 0] for finding in findings])
        noise_rad = np.where(stood, pulsed.response.error_rad_per_nm * pulsed.level_nm, np.inf)
        before, (pulsed, findings) = findings, test.run(LOUD_SHARE, noise_rad)
        if not any(finding.is_clear for finding in findings):  # longer pulses stand clear of noise
            pulsed, findings = _Test(backend, design, _SHORTENINGS[:1]).run(LOUD_SHARE)
        for sensor, (first, second) in enumerate(zip(before, findings, strict=True)):
            name = causes.named("encoder", sensor, len(findings))
            if second.problem and max(0.25, 1.2 * first.gain) < second.gain < 1:
                pulsed.notes.append(f"At {name}, small pulses move the arm least: it has friction.")
            elif second.problem:
                raise second.problem
            elif not second.is_clear:
                if not (test.nudge or any(finding.is_clear for finding in findings)):
                    raise causes.unclear(name)
                pulsed.notes.append(f"At {name}, a safe pulse is too small to judge by.")
    return pulsed


class _Test:
    def __init__(self, backend: Backend, design: Design, shortenings: Sequence[float]) -> None:
        self.design, model, rigs = design, design.model, design.rigs
        self.rigs = [model, *rigs.samples[: len(rigs.corners) + _INNER_RIGS]]
        self.damper = None if design.guard.can_coast else _Switched(design)
        self.probe, self.retries = Probe(backend, design.limits, self.damper), Retries(backend)
        self.driven = [_damped(design, rig) for rig in self.rigs] if self.damper else self.rigs
        brief_ticks = max(design.response_ticks / 2, _BRIEF_S / model.period_s)
        horizon_ticks = min(design.response_ticks, brief_ticks, 2 * e_fold_ticks(model))
        shortest = max(1, math.ceil(2 * rigs.uncertainty.delay_ticks / LAGS))
        # Shorter pulses can be harder for the same motion, and so stand clear of friction.
        for shortening in shortenings:
            self.block_ticks = max(shortest, round(shortening * horizon_ticks / BLOCKS))
            rounds = pulses.all_rounds(self.block_ticks)
            self.at_limit_nm = pulses.safe_level_nm(self.driven, rounds, design.limits)
            if (LOUD_SHARE * self.at_limit_nm >= self.probe.cap_nm).all():
                break
        self.nudge = self.damper and Nudge(
            self.rigs, design.limits, self.probe.cap_nm, design.response_ticks
        )

    def run(
        self, share: float, most_noise_rad: Array | float = np.inf
    ) -> tuple[Pulsed, list[judging.Finding]]:
        for _ in range(_MOST_WAITS):
            level_nm = self.retries.call(functools.partial(self._play, share))
            ticks, added_nm = self.probe.recorded()
            ticks, added_nm = ticks[self._start :], added_nm[self._start :]
            if self.damper or not self._is_slowing(ticks.angle_rad, share):
                break
        # Under the damper it is the closed loop that is measured, and compared.
        torque_nm = added_nm if self.damper else ticks.applied_nm
        measured = step_response.measured(ticks.angle_rad, torque_nm, self.block_ticks)
        allowed = np.array([step_response.expected(rig, self.block_ticks) for rig in self.driven])
        error = np.minimum(measured.error_rad_per_nm, most_noise_rad / level_nm)
        judged = measured._replace(error_rad_per_nm=error)
        findings = judging.judge(judged, allowed, level_nm, self.design, self._slack())
        gains = [finding.gain for finding in findings]
        return Pulsed(ticks, self.block_ticks, level_nm, measured, gains, []), findings

    def _play(self, share: float) -> Array:
        probe, nudge, block_ticks = self.probe, self.nudge, self.block_ticks
        rest_ticks = 2 * self.design.response_ticks
        most_ticks = len(probe.cap_nm) * pulses.MOST_BLOCKS * block_ticks + rest_ticks
        with probe.armed(most_ticks + (nudge.most_ticks if nudge else 0)):
            if nudge and self.damper:
                nudge.play(probe)
                self.damper.closed = True
            self._start = probe.loop.elapsed_ticks
            pulses.hear_out(probe, BLOCKS * block_ticks)
            headroom = 1 - np.max(np.abs(probe.heard_rad) / self.design.limits.angle_rad)
            cap_nm = probe.cap_nm * (share / LOUD_SHARE) ** 0.5
            wanted_nm = np.minimum(share * headroom * self.at_limit_nm, cap_nm)
            # In coarse steps, so that rounding on another CPU does not change the pulses.
            most_nm = 2.0 ** (np.floor(4 * np.log2(wanted_nm + 1e-300)) / 4)
            levels = pulses.play_rounds(probe, block_ticks, most_nm)
            if nudge:  # it is about to be left alone
                probe.listen(rest_ticks)
            return levels

    def _is_slowing(self, angle_rad: Array, share: float) -> bool:
        """Whether friction does more to a swinging arm than the pulses, and could pass for them."""
        first, _, last = (np.ptp(third, axis=0) for third in np.array_split(angle_rad, 3))
        headroom_rad = self.design.limits.angle_rad - np.abs(angle_rad).max(axis=0)
        return bool((first - last > 2 * share * headroom_rad).any())

    def _slack(self) -> float:
        """The frequency-dependent uncertainty where the pulses act, as a share of the model."""
        frequencies = np.pi / (BLOCKS * self.block_ticks) * np.array([0.5, 1.0, 2.0, 4.0])
        additive, inverse = self.design.rigs.unmodelled(frequencies)
        size = np.linalg.norm(self.design.model.response(np.exp(1j * frequencies)), axis=(1, 2))
        return float(np.sum(additive + inverse * size) / size.sum())


class _Switched:
    """The damper. Until it is closed it only watches, so that its observer is ready by then."""

    def __init__(self, design: Design) -> None:
        wiring = wire(design.guard.damper, [], True)
        self._damper = ControlLaw(wiring, design.damper.gain, design.model.period_s)
        self.closed = False

    def reset(self) -> None:
        self._damper.reset()
        self.closed = False

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Any:
        torque_nm = self._damper.step(reference_rad, angle_rad, applied_nm)
        return torque_nm if self.closed else 0.0


def _damped(design: Design, rig: StateSpace) -> StateSpace:
    """From a torque that is added to the damper's, to the angles."""
    return design.damper.around(rig)["angle", "added"]
