"""A simulated rig, as a driver that the rig server or the in-process backend can run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hil_bridge.backend import RigInfo
from hil_safety.arrays import Array
from hil_safety.jit import bind, entry
from hil_safety.lanes import Lanes, zeros
from hil_safety.limits import Limits
from hil_safety.linear import system
from hil_sim import exact, noise
from hil_sim.physics import (
    COSINE,
    MEMORY_ROWS,
    SINE,
    Physics,
    PhysicsState,
    advance_tick,
    latch,
    read,
)

TORQUE_COUNTS = 2**15  # at the limit
FINE_ANGLE_COUNTS = 2**24  # at the limit, to within a factor of two, if no resolution is given
LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Truth:
    """What a simulated rig really is. Each tuple has an entry for each motor or sensor."""

    plant: exact.Matrices  # an output beyond the sensors is the hub's speed, for friction
    period_s: float
    limits: Limits
    disturbance_nm: tuple[float, ...]
    angle_noise_rad: tuple[float, ...]
    angle_resolution_rad: tuple[float, ...] = ()
    disturbance_rad_per_s: float = 0.0
    random_phase: bool = False
    delay_ticks: int = 0
    coulomb_nm: float = 0.0
    stiction_nm: float = 0.0

    @property
    def sensed(self) -> exact.Matrices:
        (a, b, c, d), sensors = self.plant, len(self.limits.angle_rad)
        return a, b, c[:sensors], d[:sensors]

    def info(self) -> RigInfo:
        limits, period_s = self.limits, self.period_s
        fine = tuple(2.0 ** math.frexp(limit)[1] / FINE_ANGLE_COUNTS for limit in limits.angle_rad)
        steps = self.angle_resolution_rad or fine
        return RigInfo(
            period_s=period_s,
            rad_per_count=steps,
            nm_per_count=tuple(limit / TORQUE_COUNTS for limit in limits.torque_nm),
            angle_limit_counts=tuple(
                math.floor(limit / step)
                for limit, step in zip(limits.angle_rad, steps, strict=True)
            ),
            torque_limit_counts=(TORQUE_COUNTS,) * len(limits.torque_nm),
            watchdog_ticks=limits.watchdog_ticks(period_s),
        )

    def physics(self, seed: int) -> Physics:
        (a, b, c, _), info, sensors = self.plant, self.info(), len(self.limits.angle_rad)
        stopping = np.zeros((1, len(a) + 1))
        if self.coulomb_nm or self.stiction_nm:
            # Summed by `fsum`, as the order of a matrix product depends on the CPU.
            terms = c[sensors][:, None] * np.hstack([a, b])
            next_speed = np.array([math.fsum(column) for column in terms.T])
            stopping[0] = -next_speed / next_speed[-1]
        return Physics(
            system(*self.sensed),
            np.array(info.nm_per_count),
            1 / np.array(info.rad_per_count),
            np.array(self.angle_noise_rad, dtype=float),
            noise.key(seed, "sensor"),
            np.array(self.disturbance_nm, dtype=float),
            *exact.rotation(self.disturbance_rad_per_s * self.period_s),
            float(self.coulomb_nm),
            float(max(self.stiction_nm, self.coulomb_nm)),
            stopping,
        )

    def at_rest(self, physics: Physics, packed: bool = False) -> PhysicsState:
        rows = (physics.plant.rows, (self.delay_ticks + 1) * physics.plant.inputs, MEMORY_ROWS)
        work, in_transit, memory = (zeros(size, packed) for size in rows)
        return PhysicsState(work, in_transit, memory, np.zeros(1))

    def phase(self, seed: int, episode: int) -> tuple[float, float]:
        """The cosine and sine of the disturbance's phase at the start of an episode."""
        if not self.random_phase:
            return 1.0, 0.0
        return exact.rotation(math.tau * noise.key(seed, f"phase {episode}") / 2**32)


@entry
def _advance(physics: Physics, state: PhysicsState, in_episode: bool) -> None:
    advance_tick(physics, state, in_episode)


@entry
def _latch_and_read(physics: Physics, state: PhysicsState, torque: Lanes, angle: Lanes) -> None:
    latch(physics, state, torque)
    read(physics, state, angle)


class SimulatedRig:
    """In each tick: `advance`, `write`, `read`."""

    def __init__(self, truth: Truth, seed: int = 0) -> None:
        self.truth, self.seed, self.info = truth, seed, truth.info()
        self.physics = truth.physics(seed)
        self.state = truth.at_rest(self.physics)
        self.episodes = 0
        self._in_episode = False
        self._torque_counts = np.zeros(self.physics.plant.inputs)
        self._angle_counts = np.zeros(len(self.info.rad_per_count))
        arguments = (self.physics, self.state)
        self._advance = bind(_advance, *arguments, later=(True,))
        self._latch_and_read = bind(
            _latch_and_read, *arguments, self._torque_counts, self._angle_counts
        )
        self._latch_and_read()

    def follow_episode(self, episode_tick: int) -> None:
        """Start the disturbance if this tick starts an episode."""
        if episode_tick == 0 or (episode_tick > 0 and not self._in_episode):
            self.state.memory[[COSINE, SINE]] = self.truth.phase(self.seed, self.episodes)
            self.episodes += 1
        self._in_episode = episode_tick >= 0

    def advance(self, episode_tick: int) -> None:
        """Step over the tick that has just ended: its number in the episode, or -1."""
        self.follow_episode(episode_tick)
        self._advance(self._in_episode)

    def write(self, torque_counts: Sequence[int]) -> None:
        self._torque_counts[:] = torque_counts
        self._latch_and_read()

    def read(self) -> list[int]:
        # An unstable plant left alone runs off; its encoder then stays at the end of its range.
        return [
            int(count) if abs(count) < LARGEST_COUNT else LARGEST_COUNT
            for count in self._angle_counts.tolist()
        ]

    @property
    def true_angle_rad(self) -> list[float]:
        plant = self.physics.plant
        columns = plant.states + plant.inputs
        angles: Array = plant.matrix[plant.states :, :columns] @ self.state.work[:columns]
        return list(angles.tolist())
