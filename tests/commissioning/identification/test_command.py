import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import hil
from hil.cli import main
from tests.commissioning.identification.plants import CASES, share_of_bound

CASE = CASES["lag"]
COMMAND = ["identify", "log.csv", "--input", "u", "--output", "2", "--period", "0.02"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("log.csv", np.hstack(CASE.record()), delimiter=",", header="u,y", comments="")


def test_it_writes_a_model_that_a_task_takes_and_a_plot(capsys):
    Path("m.png").write_text("mine")
    assert main([*COMMAND, "--out", "m.toml", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["fit_percent"] > 90
    assert Path(summary["plot"]).read_bytes().startswith(b"\x89PNG")
    assert Path("m.png").read_text() == "mine"
    assert share_of_bound(tomllib.loads(Path("m.toml").read_text()), CASE.response) < 1
    task = hil.load_task({"limits": {"torque_nm": 1.0, "angle_rad": 1.0}}, "m.toml")
    assert task.plant().poles == pytest.approx([np.exp(-3 * 0.02)], abs=2e-3)


def test_a_file_is_replaced_only_by_force(capsys):
    Path("model.toml").write_text("mine")
    assert main(COMMAND) == 2
    assert "--force" in capsys.readouterr().err
    assert Path("model.toml").read_text() == "mine"
    assert main([*COMMAND, "--out", "log.csv", "--force"]) == 2
    assert main([*COMMAND, "--force"]) == 0
    assert "Fit of y" in capsys.readouterr().out
    assert "state-space" in Path("model.toml").read_text()


def test_a_poor_fit_leaves_a_plot_and_no_model(capsys):
    assert main([*COMMAND, "--min-fit", "99.9"]) == 2
    assert "poor fit" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "model.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["identify", "log.csv"], "it has u, y"),
        (COMMAND[:-2], "give --period"),
        ([*COMMAND, "--period", "nan"], "the period must be"),
        ([*COMMAND, "--input", "y"], "y is given twice"),
        ([*COMMAND, "--backend", "sim"], "--backend does not apply to a recording"),
        ([*COMMAND, "--out", "nowhere/m.toml"], "no folder"),
        (["identify", "lab", "--seconds", "0"], "probe for 2.56 to"),
        (["identify", "absent.csv"], "absent.csv: No such file"),
    ],
)
def test_bad_arguments_get_one_line(capsys, arguments, message):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
