"""Recordings from a rig: by probing it now, or out of a run."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.fft import irfft

from hil import plugins
from hil.controllers.design import Design
from hil.controllers.general import StateSpaceController
from hil.controllers.linear import Controller
from hil.identification.model import Identified
from hil.identification.recording import FEWEST_SAMPLES, Recording
from hil.identification.spectra import Real, Stretch
from hil.records.run import Run
from hil.runtime.episode import Ticks
from hil.runtime.homing import Homing
from hil.runtime.loop import Loop
from hil.runtime.probe import FIRST_LEVEL, GOAL_SHARE, GROWTH, Probe
from hil.tasks import Task, load_task
from hil_bridge.backend import Backend
from hil_safety.faults import Fault, InputError, RigError

MOST_EPISODES = 8
DEFAULT_SECONDS = 20.0
BURSTS = 10  # at the full level
RAMP_BURSTS = 6
BURST_TICKS = (256, 100_000)
BACK_OFF_SHARE = 0.6  # of the trip: after this much motion, the next burst is half as loud
RETRIES = 3  # of a stalled link


def run_recording(run: Run) -> Recording:
    """Up to eight episodes from all over the run, with their homing."""
    usable = np.flatnonzero(run.facts["ticks"] > FEWEST_SAMPLES)
    if not len(usable):
        raise InputError(f"{run.folder}: it has no episode of over {FEWEST_SAMPLES} ticks")
    chosen = np.unique(usable[np.linspace(0, len(usable) - 1, MOST_EPISODES).astype(int)])
    return _recording([run.episode(int(index)).ticks for index in chosen], run.rig.period_s)


def stabiliser(choice: Any, task: Task) -> Controller:
    """From `module:attribute`, a python-control system, a controller.json, or a plain object."""
    if isinstance(choice, str) and not choice.endswith(".json"):
        choice = plugins.load(choice)
    if isinstance(choice, type):
        choice = choice()
    is_plain = hasattr(choice, "step") and hasattr(choice, "reset")
    return choice if is_plain else StateSpaceController.of(choice, task)


def probe_recording(
    task: Task, backend: Backend, controller: Controller | None, seconds: float | None, seed: int
) -> Recording:
    """Bursts of noise that start tiny, and grow until the motion or the torque is enough."""
    fewest, most = BURST_TICKS
    ticks = max(fewest, round(DEFAULT_SECONDS / BURSTS / task.period_s))
    if seconds is not None:
        shortest_s, longest_s = (BURSTS * each * task.period_s for each in BURST_TICKS)
        if not shortest_s <= seconds <= longest_s:
            raise InputError(f"at this period, probe for {shortest_s:g} to {longest_s:g} seconds")
        ticks = round(seconds / BURSTS / task.period_s)
    probe = Probe(backend, task.limits, controller)
    shapes = _bursts(min(ticks, most), len(probe.cap_nm), np.random.default_rng(seed))
    step_nm = np.array(task.limits.torque_rate_nm_per_s or np.inf) * task.period_s
    loudest_nm = np.minimum(probe.cap_nm, step_nm / np.abs(np.diff(shapes, axis=1)).max())
    bursts, armings = _Bursts(probe, shapes * loudest_nm), []
    for retries_left in reversed(range(RETRIES + 1)):
        try:
            bursts.play(settle=controller is not None)
            armings.append(probe.recorded()[0][bursts.first_tick :])
            break
        except RigError as error:
            recover = getattr(backend, "recover", None)
            # A plant that needs its stabiliser has fallen by now.
            if error.fault != Fault.WATCHDOG or controller or not (recover and retries_left):
                raise
            armings.append(probe.recorded()[0][bursts.first_tick :])
            recover()
    armings = [arming for arming in armings if len(arming) > ticks]
    if not armings:
        advice = "If it is unstable or drifts, give a stabilising --controller"
        raise RigError(Fault.PREFLIGHT, f"the angle tripped the probe at once. {advice}")
    if not np.ptp(np.vstack([arming.angle_rad for arming in armings]), axis=0).all():
        raise RigError(Fault.SENSOR_FROZEN)
    return _recording(armings, task.period_s)


def bring_to_rest(task: Task, backend: Backend, model: Identified) -> bool:
    """Home with the model's damper, under the probe's torque cap. False if it has no damper."""
    cap_nm = Probe(backend, task.limits).cap_nm
    limits = task.tables()["limits"] | {"torque_nm": cap_nm.tolist()}
    try:
        design = Design(load_task(model.tables() | {"limits": limits}), backend.info, homes=True)
        loop, homing = Loop(backend, design.guard, design.limits), Homing.of(design)
    except InputError:
        logging.getLogger("hil").warning(
            "No damper was found within this model's uncertainty, so the rig was left to come to "
            "rest by itself, and `hil learn` may refuse the model. More --seconds may help."
        )
        return False
    with loop.armed(None, homing.most_ticks):
        if not homing.settle(loop):
            raise KeyboardInterrupt
    return True


class _Bursts:
    """Plays them in turn, and after a stalled link carries on where it was."""

    def __init__(self, probe: Probe, loudest_nm: Real) -> None:
        self._probe, self._loudest_nm = probe, loudest_nm
        self._level, self._next, self._loud_ones, self._rising = FIRST_LEVEL, 0, 0, True
        self.first_tick = 0  # of this arming's bursts at the full level

    def play(self, settle: bool) -> None:
        """With `settle`, a last silence lets the stabilising controller bring the arm to rest."""
        probe, (count, ticks, _) = self._probe, self._loudest_nm.shape
        with probe.armed((count + 2) * ticks):
            self.first_tick = (count + 2) * ticks
            before_rad = probe.listen(ticks // 2)[ticks // 4 :]
            centre_rad, ringing_rad = before_rad.mean(axis=0), np.ptp(before_rad, axis=0) / 2
            while self._loud_ones < BURSTS and self._next < count and not probe.tripped:
                start, self._next = probe.loop.elapsed_ticks, self._next + 1
                angles_rad = probe.play(self._level * self._loudest_nm[self._next - 1])
                motion_rad = np.abs(angles_rad - centre_rad).max(axis=0) - ringing_rad
                self._adapt(float(np.max(motion_rad / probe.trip_rad)))
                if not self._rising:
                    self.first_tick = min(self.first_tick, start)
                    self._loud_ones += 1
            if settle:
                probe.listen(ticks)

    def _adapt(self, share_of_trip: float) -> None:
        reached = share_of_trip / GOAL_SHARE
        self._rising &= self._level < 1 and reached < 0.7 and self._next <= RAMP_BURSTS
        if self._rising:
            self._level = min(1.0, self._level / max(reached, 1 / GROWTH))
        elif share_of_trip > BACK_OFF_SHARE:
            self._level /= 2


def _bursts(ticks: int, motors: int, rng: np.random.Generator) -> Real:
    """Pink noise of unit peak, as (burst, tick, motor). Each leaves a free mass as it found it."""
    lines = np.arange(ticks // 2 + 1)
    phases = rng.random((RAMP_BURSTS + BURSTS, len(lines), motors))
    noise = irfft(np.exp(2j * np.pi * phases) / np.sqrt(lines + 8.0)[:, None], ticks, axis=1)
    noise = np.tanh(noise / (2 * noise.std()))  # more power under the same cap
    trends = np.linalg.qr(legvander(np.linspace(-1, 1, ticks), 1))[0]
    noise -= trends @ (trends.T @ noise)
    return np.asarray(noise / np.abs(noise).max())


def _recording(armings: Iterable[Ticks], period_s: float) -> Recording:
    # A row's applied torque acts from the next tick on.
    stretches = [Stretch(ticks.applied_nm[:-1].T, ticks.angle_rad[1:].T) for ticks in armings]
    motors, sensors = len(stretches[0].inputs), len(stretches[0].outputs)
    inputs, outputs = (
        [name] if count == 1 else [f"{name}_{axis + 1}" for axis in range(count)]
        for name, count in (("torque_nm", motors), ("angle_rad", sensors))
    )
    return Recording(stretches, period_s, inputs, outputs, feedthrough=False)
