"""Two axes, of which the first motor may see only its own sensor."""

import tempfile
from pathlib import Path

import numpy as np

import hil

task = hil.load_task(Path(__file__).with_name("two_axes.toml"))
with tempfile.TemporaryDirectory() as folder:
    learned = hil.learn(task, out=f"{folder}/run").controller

# Its parameters shape only the transient: at zero, it ramps to the target and holds it already.
form = hil.Youla(hil.Design(task))
start_cost, cost = hil.evaluate(task, [form.controller(form.initial), learned])
print(f"Expected cost: {start_cost:.4f} with all parameters at zero, {cost:.4f} learned.")

print("Peak impulse response of each motor (rows) to references 1, 2 and angles 1, 2:")
print(np.abs(learned.plant().impulse_response(400)).max(axis=0).round(3))

try:  # each motor on its own sensor alone
    hil.learn(hil.load_task(task, controller={"sees": [[1, 0], [0, 1]]}))
except hil.InputError as refusal:
    print(f"Refused: {refusal}")
