"""Whole systems built from parts, for design and analysis. Nothing here runs in a tick.

Each signal is written as a matrix of rows over [states, inputs], so the equations read as such.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from hil.lti.system import StateSpace
from hil_safety.lanes import Array


def signals(*sizes: int) -> list[Array]:
    """One selector for each block of a stacked vector."""
    identity, ends = np.eye(sum(sizes)), np.cumsum([0, *sizes])
    return [identity[start:end] for start, end in itertools.pairwise(ends)]


def assemble(next_states: Sequence[Array], outputs: Sequence[Array], period_s: float) -> StateSpace:
    top, bottom = np.vstack(next_states), np.vstack(outputs)
    states = len(top)
    return StateSpace(
        top[:, :states], top[:, states:], bottom[:, :states], bottom[:, states:], period_s
    )


def observed(
    model: StateSpace, correction: Array, state: Array, applied: Array, angle: Array
) -> tuple[Array, Array]:
    """An observer's next state and its innovation."""
    error = angle - model.c @ state - model.d @ applied
    return model.a @ state + model.b @ applied + correction @ error, error


def observer(model: StateSpace, correction: Array) -> StateSpace:
    """From [angle, command] to [next state, innovation]. A command is applied a tick later."""
    state, applied, angle, command = signals(
        model.states, model.inputs, model.outputs, model.inputs
    )
    next_state, error = observed(model, correction, state, applied, angle)
    return assemble([next_state, command], [next_state, error], model.period_s)


def closed_loop(rig: StateSpace, controller: StateSpace) -> StateSpace:
    """Close a controller from [its own inputs, angle] to [command, more] around a rig.

    The result runs from [those inputs, torque disturbance, angle disturbance] to
    [angle, command, more], and includes the loop's tick of delay.
    """
    motors, sensors = rig.inputs, rig.outputs
    x, applied, memory, own, push, noise = signals(
        rig.states, motors, controller.states, controller.inputs - sensors, motors, sensors
    )
    angle = rig.c @ x + rig.d @ applied + noise
    given = np.vstack([own, angle])
    answer = controller.c @ memory + controller.d @ given
    next_states = [
        rig.a @ x + rig.b @ (applied + push),
        answer[:motors],
        controller.a @ memory + controller.b @ given,
    ]
    return assemble(next_states, [angle, answer], rig.period_s)
