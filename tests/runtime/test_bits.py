import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hil
from hil_sim.backend import Simulator
from tests.support import bits


def test_every_path_gives_the_same_bits():
    assert len(set(bits.digests())) == 1


@pytest.mark.parametrize(
    ("setting", "ways"),
    [
        ({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}, ["batched"]),
        ({"NUMBA_DISABLE_JIT": "1"}, ["fused", "tick by tick", "batched"]),
    ],
    ids=["generic CPU", "no JIT"],
)
def test_the_compiler_changes_no_bit(setting, ways):
    command = [sys.executable, "-m", "tests.support.bits", *ways]
    root = Path(__file__).parents[2]
    printed = subprocess.check_output(command, cwd=root, env=os.environ | setting, text=True)
    assert printed.split() == bits.digests(["fused"]) * len(ways)


def test_the_plant_has_the_same_bits_on_every_machine():
    rig = Simulator(hil.load_task("lab", simulation=bits.ROUGH).simulated_rig(3))
    rig.arm(hil.load_task("lab").limits)
    counts = [rig.exchange([tick * 37 % 4001 - 2000], tick).angle_counts for tick in range(2000)]
    coefficients = rig.rig.physics.plant.matrix
    assert (
        bits.digest(np.array(counts, "<i8"), rig.rig.state.work, coefficients)[:16]
        == "87b1e95165bd2fb3"
    )


def test_a_changed_callee_is_not_served_from_the_cache(tmp_path):
    callee = "from hil_safety.jit import kernel\n@kernel\ndef limit():\n    return {}\n"
    (tmp_path / "caller.py").write_text(
        "from callee import limit\nfrom hil_safety.jit import entry\n"
        "@entry\ndef clamp():\n    return limit()\nprint(clamp())\n"
    )
    for value in ("1000.0", "5.0"):
        (tmp_path / "callee.py").write_text(callee.format(value))
        assert (
            subprocess.check_output([sys.executable, "caller.py"], cwd=tmp_path, text=True).strip()
            == value
        )
    assert list(tmp_path.glob("__pycache__/*.nbc"))
