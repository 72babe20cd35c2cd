"""One tick of a simulated rig: advance the plant, latch a torque, read the sensors."""

from typing import NamedTuple

from hil_safety.arrays import Array
from hil_safety.jit import kernel
from hil_safety.lanes import Lanes, get, put, rint, where
from hil_safety.linear import System, advance, dot, output
from hil_sim.noise import normal

COSINE, SINE, SLIDING, MEMORY_ROWS = range(4)


class Physics(NamedTuple):
    plant: System
    nm_per_count: Array
    counts_per_rad: Array
    noise_rad: Array
    noise_key: int
    disturbance_nm: Array
    turn_cosine: float  # of the disturbance's phase in one tick
    turn_sine: float
    coulomb_nm: float
    stiction_nm: float
    stopping: Array  # one row: [state, torque] to the friction that stops the hub in a tick


class PhysicsState(NamedTuple):
    work: Lanes
    in_transit_nm: Lanes  # the latched torque, last, after those that the delay still holds
    memory: Lanes
    clock: Array  # ticks so far


@kernel
def advance_tick(physics: Physics, state: PhysicsState, in_episode: bool) -> None:
    plant, work, memory = physics.plant, state.work, state.memory
    if in_episode:
        cosine, sine = get(memory, COSINE), get(memory, SINE)
        for motor in range(plant.inputs):
            row = plant.states + motor
            put(work, row, get(work, row) + physics.disturbance_nm[motor] * sine)
        put(memory, COSINE, physics.turn_cosine * cosine - physics.turn_sine * sine)
        put(memory, SINE, physics.turn_sine * cosine + physics.turn_cosine * sine)
    if physics.stiction_nm > 0.0:
        needed = dot(physics.stopping, 0, work, plant.states + 1)
        grip = where(get(memory, SLIDING) > 0.0, physics.coulomb_nm, physics.stiction_nm)
        sliding = abs(needed) > grip
        drag = where(needed > 0.0, physics.coulomb_nm, -physics.coulomb_nm)
        put(work, plant.states, get(work, plant.states) + where(sliding, drag, needed))
        put(memory, SLIDING, where(sliding, 1.0, 0.0))
    advance(plant, work)
    for row in range(len(state.in_transit_nm) - plant.inputs):
        put(state.in_transit_nm, row, get(state.in_transit_nm, row + plant.inputs))
    state.clock[0] += 1.0


@kernel
def latch(physics: Physics, state: PhysicsState, torque_counts: Lanes) -> None:
    plant, queue = physics.plant, state.in_transit_nm
    for motor in range(plant.inputs):
        torque_nm = physics.nm_per_count[motor] * get(torque_counts, motor)
        put(queue, len(queue) - plant.inputs + motor, torque_nm)
        put(state.work, plant.states + motor, get(queue, motor))


@kernel
def read(physics: Physics, state: PhysicsState, angle_counts: Lanes) -> None:
    sensors = len(angle_counts)
    for sensor in range(sensors):
        angle_rad = output(physics.plant, state.work, sensor)
        if physics.noise_rad[sensor] > 0.0:
            count = int(state.clock[0]) * sensors + sensor
            angle_rad += physics.noise_rad[sensor] * normal(physics.noise_key, count)
        # Adding zero turns -0 into the 0 that a link's integers give.
        put(angle_counts, sensor, rint(angle_rad * physics.counts_per_rad[sensor]) + 0.0)
