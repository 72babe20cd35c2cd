"""The one form of every built-in controller. It is data alone, so a record can hold it.

command = F x' + weights . terms      the linear part; see `cascade`
        + dense [r, e]                any other linear system, such as a user's PID
        + Q (W e)                     a network, or weights that adapt as it runs
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hil.controllers import cascade
from hil.controllers.adaptation import Adaptation, adaptation_step
from hil.controllers.cascade import CascadeState, Wiring, cascade_step
from hil.controllers.network import Network, network_step
from hil.controllers.prefilter import Prefilter, prefilter_step
from hil.lti.convert import to_control
from hil.lti.interconnect import assemble, observed, signals
from hil.lti.system import StateSpace
from hil_safety.arrays import Array
from hil_safety.faults import InputError
from hil_safety.jit import bind, entry, kernel
from hil_safety.linear import System, advance, innovation, output


class Controller(Protocol):
    """Anything that the tick loop can run: a `ControlLaw`, or the user's own object."""

    def reset(self) -> None:
        """Forget the last episode. Called while the rig is disarmed, so it may be slow."""

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Any:
        """The torque to apply from the next tick. `applied_nm` is the one that acts until then."""


class Schedule(NamedTuple):
    """From each of `ticks`, the member of that place in `choices` gives the weights."""

    members: Array
    ticks: list[int]
    choices: list[int]


@dataclasses.dataclass(eq=False)
class ControlLaw:
    wiring: Wiring
    weights: Array  # a row for each motor: F if the wiring has it, then one for each term
    period_s: float
    dense: System | None = None
    schedule: Schedule | None = None
    prefilter: Prefilter | None = None  # W, which the next two need
    network: Network | None = None
    adaptation: Adaptation | None = None

    def __post_init__(self) -> None:
        shape = (self.wiring.observer.inputs, cascade.weights_per_motor(self.wiring))
        if self.weights.shape != shape:
            raise InputError(f"the weights must have shape {shape}, not {self.weights.shape}")
        self._tick = self._switches = 0

    @property
    def shape(self) -> tuple[int, int]:
        """Sensors and motors."""
        return self.wiring.observer.outputs, self.wiring.observer.inputs

    @property
    def references(self) -> int:
        return int(self.wiring.mixes.shape[1]) - self.shape[0]

    @property
    def is_linear(self) -> bool:
        """And time-invariant."""
        return not (self.schedule or self.network or self.adaptation)

    @property
    def is_cascade(self) -> bool:
        """Whether it is wiring and weights alone, which run within the tick's own kernel."""
        return self.is_linear and not self.dense

    def reset(self) -> None:
        for state in self._running.states:
            state.fill(0.0)
        self._tick = self._switches = 0
        self._switch(self.weights)

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        reference, angle, applied, requested = self._running.signals
        reference[:], angle[:], applied[:] = reference_rad, angle_rad, applied_nm
        if (due := self.schedule) and due.ticks[self._switches : self._switches + 1] == [
            self._tick
        ]:
            self._switch(due.members[due.choices[self._switches]])
            self._switches += 1
        self._tick += 1
        self._running.call()
        return requested.copy()

    def plant(self) -> StateSpace:
        """As one system from [reference, angle] to the command, with nothing clamped or late."""
        if not self.is_linear:
            raise InputError("the controller is not one linear system")
        return self.linear_part()

    def linear_part(self, feedback_only: bool = False) -> StateSpace:
        """`feedback_only` leaves out chains on the reference alone, which are in no loop."""
        (sensors, motors), references = self.shape, self.references
        model, correction = unpacked(self.wiring.observer, self.period_s)
        dense = self.dense and unpacked(self.dense, self.period_s)[0]
        chains = cascade.chains(self.wiring)
        kept = [chain for chain in chains if chain[0][references:].any() or not feedback_only]
        parts = [system for _, system, _ in kept] + ([dense] if dense else [])
        remembered = motors if model.states or not dense else 0  # the applied torque
        state, applied, *memories, reference, angle = signals(
            model.states, remembered, *(part.states for part in parts), references, sensors
        )
        applied = np.pad(applied, ((0, motors - remembered), (0, 0)))
        next_state, error = observed(model, correction, state, applied, angle)
        heard, gains = np.vstack([reference, error]), model.states * self.wiring.feeds_back_state
        command, next_memories = self.weights[:, :gains] @ next_state[:gains], []
        for (mix, chain, columns), memory in zip(kept, memories, strict=False):
            command += self.weights[:, columns] @ np.vstack([mix @ heard, memory])
            next_memories.append(chain.a @ memory + chain.b @ (mix[None] @ heard))
        if dense:
            command += dense.c @ memories[-1] + dense.d @ heard
            next_memories.append(dense.a @ memories[-1] + dense.b @ heard)
        next_states = [next_state, command[:remembered], *next_memories]
        inputs = {"reference": reference, "angle": angle}
        return assemble(next_states, {"command": command}, inputs, self.period_s)

    def to_control(self) -> Any:
        """As a python-control system, from the reference and the angle to the command."""
        return to_control(self.plant())

    def __getstate__(self) -> dict[str, Any]:
        """Copies and worker processes get the data, not the compiled step."""
        return {name: value for name, value in vars(self).items() if name != "_running"}

    def _switch(self, weights: Array) -> None:
        """The observer runs on, and Q starts from rest."""
        self._running.cascade.weights[:] = weights.ravel()
        self._running.cascade.terms.fill(0.0)

    @functools.cached_property
    def _running(self) -> "_Running":
        (sensors, motors), state = self.shape, cascade.new_state(self.wiring)
        state.weights[:] = self.weights.ravel()
        given = [np.zeros(size) for size in (self.references, sensors, motors, motors)]
        dense = self.dense and (self.dense, (np.zeros(self.dense.rows),))
        others = (self.prefilter, self.network, self.adaptation)
        parts = [dense, *(part and (part, part.new_state(sensors, motors)) for part in others)]
        states = [*state, *(array for part in parts if part for array in part[1])]
        return _Running(state, states, given, bind(_step, self.wiring, state, *parts, *given))


class _Running(NamedTuple):
    cascade: CascadeState
    states: list[Array]
    signals: list[Array]  # reference, angle, applied and requested
    call: Callable[[], None]


def unpacked(system: System, period_s: float) -> tuple[StateSpace, Array]:
    """A kernel's system, and the gain that corrects it if it is an observer."""
    top, bottom = np.vsplit(system.matrix, [system.states])
    edges = [system.states, system.states + system.inputs]
    (a, b, gain), (c, d, _) = np.hsplit(top, edges), np.hsplit(bottom, edges)
    return StateSpace(a, b, c, d, period_s), gain if gain.size else np.zeros(c.T.shape)


@kernel
def _dense_step(dense: System, work: Array, requested: Array) -> None:
    for motor in range(len(requested)):
        requested[motor] += output(dense, work, motor)
    advance(dense, work)


@entry
def _step(
    wiring: Wiring,
    state: CascadeState,
    dense: Any,
    prefilter: Any,
    network: Any,
    adaptation: Any,
    reference: Array,
    angle: Array,
    applied: Array,
    requested: Array,
) -> None:
    """Each optional part is its coefficients and its state, or None, which compiles to nothing."""
    cascade_step(wiring, state, reference, angle, applied, requested)
    if dense is not None:
        system, (work,) = dense
        for row in range(len(reference)):
            work[system.states + row] = reference[row]
        for sensor in range(len(angle)):
            error = innovation(wiring.observer, state.work, sensor)
            work[system.states + len(reference) + sensor] = error
        _dense_step(system, work, requested)
    if prefilter is not None:
        (lagged,) = prefilter[1]
        prefilter_step(prefilter[0], lagged, wiring.observer, state.work)
        if network is not None:
            network_step(network[0], network[1], lagged[-1], reference, requested)
        if adaptation is not None:
            adaptation_step(adaptation[0], adaptation[1], lagged[-1], reference, angle, requested)
