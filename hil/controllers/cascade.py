"""The step of every built-in linear controller: an observer, chains of all-pass sections, a sum.

    e = y - C x - D u          u is the torque that the rig really applied
    x' = A x + B u + L e       x' is the state when this tick's command starts to act
    command = F x' + weights . terms

Each chain filters a mix of the reference and e, and gives its input and its states as terms.
With F and L zero and one chain on r - e, this is the paper's u = Q (r - (y - P u)).
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.controllers.basis import Basis
from hil.lti.system import StateSpace
from hil_safety.arrays import Array
from hil_safety.jit import kernel
from hil_safety.lanes import Lanes, get, put, zeros
from hil_safety.linear import System, innovation, observe


class Wiring(NamedTuple):
    """What a family of controllers shares. Its members differ only in their weights."""

    observer: System
    feeds_back_state: bool  # the weights start with F
    mixes: Array  # for each chain, a row over [reference, innovation]
    starts: NDArray[np.int64]  # each chain's first term, and then the number of terms
    rotations: Array  # a cosine and a sine for each term; unused for a chain's input


class CascadeState(NamedTuple):
    weights: Lanes  # a row of F and of term weights for each motor, flattened
    work: Lanes
    terms: Lanes


def wire(
    observer: System,
    chains: Sequence[tuple[Array, Basis]],
    feeds_back_state: bool,
    references: int = 0,
) -> Wiring:
    """Each chain is a mix, a row over [reference, innovation], and the basis that filters it.

    With no chain to tell, there are as many `references` as sensors unless that is given.
    """
    width = len(chains[0][0]) if chains else (references or observer.outputs) + observer.outputs
    rotations = [row for _, basis in chains for row in ((0.0, 0.0), *basis.rotations)]
    return Wiring(
        observer,
        feeds_back_state,
        np.array([mix for mix, _ in chains], dtype=float).reshape(-1, width),
        np.cumsum([0, *(basis.terms for _, basis in chains)], dtype=np.int64),
        np.array(rotations, dtype=float).reshape(-1, 2),
    )


def chains(wiring: Wiring) -> Iterator[tuple[Array, StateSpace, slice]]:
    """Each one's mix, its system from that to its terms, and their columns in the weights."""
    first = weights_per_motor(wiring) - len(wiring.rotations)
    for mix, (start, end) in zip(wiring.mixes, itertools.pairwise(wiring.starts), strict=True):
        rotations = wiring.rotations[start + 1 : end].tobytes()
        yield mix, _chain(rotations), slice(first + start, first + end)


@functools.lru_cache(maxsize=16)
def _chain(rotations: bytes) -> StateSpace:
    return Basis(np.frombuffer(rotations).reshape(-1, 2), 1.0).plant


def weights_per_motor(wiring: Wiring) -> int:
    return wiring.observer.states * wiring.feeds_back_state + len(wiring.rotations)


def new_state(wiring: Wiring, packed: bool = False) -> CascadeState:
    weights = wiring.observer.inputs * weights_per_motor(wiring)
    sizes = (weights, wiring.observer.rows, len(wiring.rotations))
    return CascadeState(*(zeros(size, packed) for size in sizes))


@kernel
def cascade_step(
    wiring: Wiring,
    state: CascadeState,
    reference_rad: Lanes,
    angle_rad: Lanes,
    applied_nm: Lanes,
    requested_nm: Lanes,
) -> None:
    references, terms = len(reference_rad), state.terms
    observe(wiring.observer, state.work, angle_rad, applied_nm)
    for chain in range(len(wiring.mixes)):
        mixed = 0.0
        for axis in range(max(references, len(angle_rad))):
            if axis < references:
                mixed += wiring.mixes[chain, axis] * get(reference_rad, axis)
            if axis < len(angle_rad):
                error = innovation(wiring.observer, state.work, axis)
                mixed += wiring.mixes[chain, references + axis] * error
        put(terms, wiring.starts[chain], mixed)
    gains = wiring.observer.states if wiring.feeds_back_state else 0
    for motor in range(len(requested_nm)):
        first, total = motor * (gains + len(terms)), 0.0
        for row in range(gains):
            total += get(state.weights, first + row) * get(state.work, row)
        for row in range(len(terms)):
            total += get(state.weights, first + gains + row) * get(terms, row)
        put(requested_nm, motor, total)
    for chain in range(len(wiring.mixes)):
        first, end = wiring.starts[chain], wiring.starts[chain + 1]
        _advance_chain(wiring.rotations[first:end], terms[first:end])


@kernel
def _advance_chain(rotations: Array, terms: Lanes) -> None:
    """Each pair of states is a normalised lattice: one rotation nested in another."""
    passing, states = get(terms, 0), len(terms) - 1
    for pair in range(states // 2):
        inner, outer = 2 * pair + 1, 2 * pair + 2
        first, second = get(terms, inner), get(terms, outer)
        put(terms, inner, rotations[inner, 0] * first + rotations[inner, 1] * second)
        held = rotations[inner, 1] * first - rotations[inner, 0] * second
        put(terms, outer, rotations[outer, 0] * held + rotations[outer, 1] * passing)
        passing = rotations[outer, 1] * held - rotations[outer, 0] * passing
    if states % 2:
        last = rotations[states, 0] * get(terms, states) + rotations[states, 1] * passing
        put(terms, states, last)
