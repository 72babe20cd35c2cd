"""Whole systems built from parts, for design and analysis. Nothing here runs in a tick.

Each signal is written as a matrix of rows over [states, inputs], so the equations read as such.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from hil.lti.system import StateSpace
from hil_safety.arrays import Array

Signals = dict[str, Array]


def signals(*sizes: int) -> list[Array]:
    """One selector for each block of a stacked vector."""
    identity, ends = np.eye(sum(sizes)), np.cumsum([0, *sizes])
    return [identity[start:end] for start, end in itertools.pairwise(ends)]


def assemble(
    next_states: Sequence[Array], outputs: Signals, inputs: Signals, period_s: float
) -> StateSpace:
    top, bottom = np.vstack(next_states), np.vstack([*outputs.values()])
    (a, b), (c, d) = np.hsplit(top, [len(top)]), np.hsplit(bottom, [len(top)])
    given, made = ({name: len(rows) for name, rows in side.items()} for side in (inputs, outputs))
    return StateSpace(a, b, c, d, period_s, input_channels=given, output_channels=made)


def observed(
    model: StateSpace, correction: Array, state: Array, applied: Array, angle: Array
) -> tuple[Array, Array]:
    """An observer's next state and its innovation."""
    error = angle - model.c @ state - model.d @ applied
    return model.a @ state + model.b @ applied + correction @ error, error


def observer(model: StateSpace, correction: Array) -> StateSpace:
    """Its state is the one when the command starts to act, which is a tick later."""
    state, applied, angle, command = signals(
        model.states, model.inputs, model.outputs, model.inputs
    )
    next_state, error = observed(model, correction, state, applied, angle)
    outputs = {"state": next_state, "command": command, "innovation": error}
    inputs = {"angle": angle, "command": command}
    return assemble([next_state, command], outputs, inputs, model.period_s)


def closed_loop(rig: StateSpace, controller: StateSpace) -> StateSpace:
    """Close a controller around a rig, with the loop's tick of delay.

    Its last input is the `angle`, and its first output the `command`. The loop keeps its other
    channels, and gains a `load` on the torque, `noise` on the sensors, and the measured `angle`.
    """
    motors, sensors, others = rig.inputs, rig.outputs, [*controller.input_channels.items()][:-1]
    x, applied, memory, *given, load, noise = signals(
        rig.states, motors, controller.states, *(size for _, size in others), motors, sensors
    )
    angle = rig.c @ x + rig.d @ applied + noise
    heard = np.vstack([*given, angle])
    answer = controller.c @ memory + controller.d @ heard
    next_states = [
        rig.a @ x + rig.b @ (applied + load),
        answer[:motors],
        controller.a @ memory + controller.b @ heard,
    ]
    answers = np.vsplit(answer, [*itertools.accumulate(controller.output_channels.values())])
    outputs = {"angle": angle, **dict(zip(controller.output_channels, answers, strict=False))}
    inputs = dict(zip(controller.input_channels, given, strict=False), load=load, noise=noise)
    return assemble(next_states, outputs, inputs, rig.period_s)
