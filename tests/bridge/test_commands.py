"""`hil rig`, `stop`, `clear`, `keys` and `firmware`, as a user runs them."""

import csv
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hil.cli import main
from hil_bridge.link import connect
from hil_bridge.sources import SKETCH
from hil_safety.faults import Fault
from tests.bridge.rigs import WIDE, Hardware, serving

HIL = [sys.executable, "-c", "import sys, hil.cli; sys.exit(hil.cli.main())"]
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("options", "ending"),
    [(["--lockstep"], signal.SIGTERM), (["--driver", "examples.driver:ArmDriver"], signal.SIGINT)],
)
def test_a_rig_serves_until_a_signal_and_ends_at_zero(options, ending, tmp_path):
    keys = tmp_path / "keys"
    assert main(["keys", str(keys)]) == 0
    command = [*HIL, "rig", "lab", *options, "--keys", keys, "--trace", tmp_path / "trace.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as rig:
        try:
            with connect(rig.stdout.readline().strip(), keys) as link:
                assert link.info.period_s == 0.001
                if link.info.lockstep:
                    link.arm(WIDE)
                    counts = [link.exchange([3000], k) for k in range(50)][-1].angle_counts[0]
                    assert counts * link.info.rad_per_count[0] > 0.01
                rig.send_signal(ending)
                assert rig.wait(60) == 0
        finally:
            rig.kill()
    last = list(csv.DictReader((tmp_path / "trace.csv").open()))[-1]
    assert float(last["torque_nm"]) == 0


def test_stop_then_clear(ipc, capsys):
    hardware = Hardware()
    hardware.angles = [250]
    with serving(hardware, ipc):
        assert main(["stop", "--backend", ipc]) == 0
        with connect(ipc) as link:
            assert link.status().fault is Fault.STOPPED
        assert main(["clear", "--backend", ipc]) == 0
        assert "told to stop. The rig is disarmed, at 0.2500 rad" in capsys.readouterr().out
        hardware.pressed = True
        main(["stop", "--backend", ipc])
        assert main(["clear", "--backend", ipc]) == 1
    assert "emergency stop" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rig lab --driver examples.driver:ArmDriver --lockstep", "never runs in --lockstep"),
        ("rig lab --driver tests.bridge.rigs:Hardware", "period of 0.005 s"),
        ("rig lab --driver tests.bridge.rigs:INFO", "a driver needs"),
        ("rig lab --driver examples.driver:ArmDriver --listen COM3", "listens on pty"),
        ("stop --backend sim", "rig's address"),
        ("clear --backend sim", "rig's address"),
        ("firmware lab --out OUT --counts-per-turn 0", "count for a turn"),
        ("firmware lab --out OUT --full-scale-nm nan", "torque at full duty"),
        ("firmware lab --out OUT --full-scale-nm 1e6", "torque limit"),
    ],
)
def test_bad_input_gets_one_line(command, cause, capsys, tmp_path):
    assert main(command.replace("OUT", str(tmp_path / "out")).split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_firmware_is_configured_from_the_task_and_edits_are_kept(tmp_path, capsys):
    command = ["firmware", "lab", "--out", str(tmp_path), "--counts-per-turn", "8000"]
    assert main(command) == main(command) == 0
    assert "ASSUMED 1000 N m" in capsys.readouterr().out
    due = {"PERIOD_US": "1000", "WATCHDOG_US": "20000", "ANGLE_LIMIT_URAD": "1500000"}
    due |= {"TORQUE_LIMIT_UNM": "1000000000", "COUNTS_PER_TURN": "8000"}
    for path in (SKETCH, "cortex-m/settings.h"):
        macros = dict(re.findall(r"#define (\w+) (\d+)", (tmp_path / path).read_text()))
        assert macros.items() >= due.items()
    (tmp_path / SKETCH).write_text("my pins")
    assert main(command) == 2
    assert (tmp_path / SKETCH).read_text() == "my pins"
    assert main([*command, "--force"]) == 0
    assert "PERIOD_US" in (tmp_path / SKETCH).read_text()
