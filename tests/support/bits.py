"""Prints digests of one episode, run in each of the ways that are named."""

import hashlib
import sys

import numpy as np

import hil
from hil.design.certify import waive
from hil.runtime.batch import Batch
from hil.runtime.runner import Runner
from hil_sim.backend import Simulator

ROUGH = {"coulomb_nm": 2.0, "stiction_nm": 3.0, "disturbance_phase": "random"}
ROUGH["angle_resolution_rad"] = 2 * np.pi / 2**16


class TickByTick(Simulator):
    """Any backend but the simulator itself is driven one exchange at a time."""


def digest(*arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(a).tobytes() for a in arrays)).hexdigest()


def digests(ways=("fused", "tick by tick", "batched")):
    task = hil.load_task(
        "lab", task={"reset": "instant", "ball_distance_m": 12.0}, simulation=ROUGH
    )
    batch = Batch(task, seed=5)
    form, objective = hil.Youla(batch.design), batch.objective
    parameters = np.random.default_rng(0).normal(size=(19, form.initial.size)) * 8
    controllers, ball = [form.controller(row) for row in parameters], objective.draw(0, 0)
    found = []
    for way in ways:
        if way == "batched":
            weights = np.array([controller.weights for controller in controllers])
            results = batch.run(form.wiring, weights, [ball] * len(weights), signals=True)
            angle, applied, cost = results.angle_rad[17], results.applied_nm[17], results.cost[17]
        else:
            rig = (Simulator if way == "fused" else TickByTick)(task.simulated_rig(5))
            run = (
                Runner.of(batch.design, rig)
                .episode(waive(controllers[17]), ball, objective.ticks)
                .run
            )
            angle, applied = run.angle_rad, run.applied_nm
            cost = sum(objective.terms(ball, angle, applied).values())
        assert np.abs(angle).max() > 0.02
        found.append(digest(angle, applied, cost))
    return found


if __name__ == "__main__":
    print(*digests(sys.argv[1:]))
