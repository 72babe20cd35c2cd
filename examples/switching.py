"""Changing Q while the loop runs: first by a schedule, then to learn with no homing."""

import tempfile
from pathlib import Path

import numpy as np

import hil

with tempfile.TemporaryDirectory() as folder:
    # Two learned ways to reach a target, a gentle and a brisk one, swapped every 40 ticks.
    task = hil.load_task(Path(__file__).with_name("motor.toml"))
    members = [
        hil.learn(hil.load_task(task, cost={"effort": effort}), out=f"{folder}/{effort}").parameters
        for effort in (1.0, 1e-3)
    ]
    form = hil.Youla(hil.Design(task), rich=True)
    schedule = [(tick, tick // 40 % 2) for tick in range(40, 300, 40)]
    controller = hil.Switching.of(form, members, schedule)
    episode = hil.run(controller, task, out=f"{folder}/scheduled").episode(0)
    print(f"{len(schedule)} switches: {episode.outcome}; {episode.certificate}.")

    # The lab arm is to stay at home while a torque of 10 N m shakes it every two seconds.
    task = hil.load_task(
        "lab",
        task={"kind": "track", "target_rad": [0.0, 0.0], "duration_s": 12.0},
        cost={"speed": None},
    )
    controller = hil.Continuous.of(hil.Youla(hil.Design(task)), window_s=2.0)
    episode = hil.run(controller, task, out=f"{folder}/continuous").episode(0)
    print(f"Learning with no homing; {episode.certificate}.")
    for number, window in enumerate(np.split(episode.run.angle_rad, 6)):
        print(f"  window {number}: {1000 * np.sqrt(np.mean(window**2)):5.2f} mrad r.m.s.")
