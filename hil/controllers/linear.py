"""A linear controller as data: shared wiring, and its own weights."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hil.controllers import cascade
from hil.controllers.basis import Basis
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil.lti.convert import to_control
from hil.lti.interconnect import assemble, observed, signals
from hil.lti.system import StateSpace
from hil_safety.faults import InputError
from hil_safety.jit import bind, entry
from hil_safety.lanes import Array, Lanes
from hil_safety.linear import System


class Controller(Protocol):
    """Anything that the tick loop can run. Each argument has an entry for each axis."""

    def reset(self) -> None:
        """Forget the last episode. Called while the rig is disarmed, so it may be slow."""

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Any:
        """The torque to apply from the next tick. `applied_nm` is the one that acts until then."""


def wire(observer: System, chains: Sequence[tuple[Array, Basis]], feeds_back_state: bool) -> Wiring:
    """Each chain is a mix, a row over [reference, innovation], and the basis that filters it."""
    sensors = len(observer.matrix) - observer.states
    rotations = [row for _, basis in chains for row in ((0.0, 0.0), *basis.rotations)]
    return Wiring(
        observer,
        feeds_back_state,
        np.array([mix for mix, _ in chains], dtype=float).reshape(-1, 2 * sensors),
        np.cumsum([0, *(basis.terms for _, basis in chains)], dtype=np.int64),
        np.array(rotations, dtype=float).reshape(-1, 2),
    )


@dataclass(frozen=True, eq=False)
class LinearController:
    wiring: Wiring
    weights: Array  # a row for each motor: F if the wiring has it, then one for each term
    period_s: float

    def __post_init__(self) -> None:
        shape = (self.wiring.observer.inputs, cascade.weights_per_motor(self.wiring))
        if self.weights.shape != shape:
            raise InputError(f"the weights must have shape {shape}, not {self.weights.shape}")

    @property
    def shape(self) -> tuple[int, int]:
        """Sensors and motors."""
        return self.wiring.mixes.shape[1] // 2, self.wiring.observer.inputs

    def reset(self) -> None:
        state = self._stepper[0]
        state.weights[:] = self.weights.ravel()
        state.work[:] = state.terms[:] = 0.0

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        _, (reference, angle, applied, requested), call = self._stepper
        reference[:], angle[:], applied[:] = reference_rad, angle_rad, applied_nm
        call()
        return requested.copy()

    def plant(self, feedback_only: bool = False) -> StateSpace:
        """As one system from [reference, angle] to the command, with nothing clamped or late.

        `feedback_only` leaves out chains on the reference alone, which cannot affect stability.
        """
        wiring, (sensors, motors) = self.wiring, self.shape
        model, correction = observer_parts(wiring.observer, self.period_s)
        spans = zip(wiring.mixes, itertools.pairwise(wiring.starts), strict=True)
        kept = [(mix, ends) for mix, ends in spans if mix[sensors:].any() or not feedback_only]
        state, applied, *memories, reference, angle = signals(
            model.states, motors, *(end - start - 1 for _, (start, end) in kept), sensors, sensors
        )
        next_state, error = observed(model, correction, state, applied, angle)
        gains = model.states * wiring.feeds_back_state
        command, next_memories = self.weights[:, :gains] @ next_state[:gains], []
        for (mix, (start, end)), memory in zip(kept, memories, strict=True):
            chain = _chain(wiring.rotations[start + 1 : end].tobytes(), self.period_s)
            mixed = mix[None] @ np.vstack([reference, error])
            command += self.weights[:, gains + start : gains + end] @ np.vstack([mixed, memory])
            next_memories.append(chain.a @ memory + chain.b @ mixed)
        return assemble([next_state, command, *next_memories], [command], self.period_s)

    def to_control(self) -> Any:
        """As a python-control system, from the reference and the angle to the command."""
        sensors, motors = self.shape
        inputs = [f"{name}[{axis}]" for name in ("reference", "angle") for axis in range(sensors)]
        outputs = [f"command[{axis}]" for axis in range(motors)]
        return to_control(self.plant(), inputs=inputs, outputs=outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and worker processes get the data, not the compiled step."""
        return type(self), (self.wiring, self.weights, self.period_s)

    @functools.cached_property
    def _stepper(self) -> tuple[CascadeState, list[Lanes], Callable[[], None]]:
        state, (sensors, motors) = cascade.new_state(self.wiring), self.shape
        state.weights[:] = self.weights.ravel()
        arrays = [np.zeros(size) for size in (sensors, sensors, motors, motors)]
        return state, arrays, bind(_step, self.wiring, state, *arrays)


def observer_parts(observer: System, period_s: float) -> tuple[StateSpace, Array]:
    """Its model and its correction gain."""
    matrix, states, motors, _ = observer
    top, bottom = np.vsplit(matrix[:, : states + motors], [states])
    correction = np.zeros((states, len(bottom)))
    correction[:, : matrix.shape[1] - states - motors] = matrix[:states, states + motors :]
    return assemble([top], [bottom], period_s), correction


@functools.lru_cache(maxsize=8)
def _chain(rotations: bytes, period_s: float) -> StateSpace:
    return Basis(np.frombuffer(rotations).reshape(-1, 2), period_s).plant


@entry
def _step(
    wiring: Wiring, state: CascadeState, reference: Lanes, angle: Lanes, applied: Lanes, out: Lanes
) -> None:
    cascade_step(wiring, state, reference, angle, applied, out)
