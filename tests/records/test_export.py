import csv
import json
import os

import numpy as np
import pytest
import scipy.io

import hil
from hil import InputError, Run
from hil.records.export import export
from hil.records.frames import Tag
from tests.support.runs import command, copy_cut, exported, rewritten


def table(path):
    with path.open(newline="") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def test_the_csv_files_hold_what_ran(learned, run, tmp_path):
    export(run, tmp_path)
    ticks, episodes = table(tmp_path / "ticks.csv"), table(tmp_path / "episodes.csv")
    assert ",".join(ticks) == "episode,phase,tick,reference_rad,angle_rad,requested_nm,applied_nm"
    for name in ("angle_rad", "requested_nm", "applied_nm"):
        ran = np.concatenate([getattr(episode.ticks, name) for episode in learned.seen])
        assert [*map(float, ticks[name])] == ran[:, 0].tolist()
    labels = zip(ticks["episode"], ticks["phase"], ticks["tick"], strict=True)
    running = [(int(episode), int(tick)) for episode, phase, tick in labels if phase == "run"]
    assert running == [(episode, tick) for episode in range(6) for tick in range(160)]
    assert set(ticks["phase"]) == {"home", "run"}
    assert [*map(float, episodes["cost"])] == [episode.cost for episode in learned.seen]
    assert set(episodes["outcome"]) == {"finished"}


def test_every_kind_of_number_round_trips(run, tmp_path):
    random = np.random.default_rng(0)

    def scramble(kind, index, entry):
        if kind == Tag.TICKS:
            bits = random.integers(0, 2**64, entry["requested"].shape, dtype=np.uint64)
            entry["requested"] = bits.view(float)
            entry["requested"][:7, 0] = -0.0, np.nan, np.inf, -np.inf, 5e-324, 1e22, 0.1

    run = Run(rewritten(run, tmp_path / "odd", scramble))
    export(run, tmp_path)
    written = table(tmp_path / "ticks.csv")["requested_nm"]
    expected = run.arrays()["requested_nm"][:, 0].tolist()
    assert [float(text).hex() for text in written] == [value.hex() for value in expected]


def test_each_axis_has_its_column(two_sensors, tmp_path):
    export(two_sensors, tmp_path)
    ticks = table(tmp_path / "ticks.csv")
    assert list(ticks)[3:7] == ["reference_rad_1", "reference_rad_2", "angle_rad_1", "angle_rad_2"]
    assert [*map(float, ticks["angle_rad_2"])] == two_sensors.arrays()["angle_rad"][:, 1].tolist()


def test_the_exported_controller_is_the_learned_one(run):
    given = json.loads(exported(run.folder)["controller.json"])
    a, b, c, d = (np.array(given[key]) for key in "abcd")
    state, applied = np.zeros(len(a)), np.zeros(1)
    run.controller.reset()
    for inputs in np.random.default_rng(0).normal(size=(50, 2)):
        applied = run.controller.step(inputs[:1], inputs[1:], applied)
        np.testing.assert_allclose(c @ state + d @ inputs, applied, rtol=1e-8)
        state = a @ state + b @ inputs


def test_matlab_gets_the_same_numbers(two_sensors, tmp_path, capsys):
    assert command(capsys, "export", two_sensors.folder, "--out", tmp_path, "--mat")[0] == 0
    loaded = scipy.io.loadmat(tmp_path / "run.mat", simplify_cells=True)
    for name, values in two_sensors.arrays().items():
        np.testing.assert_array_equal(loaded[name], values.squeeze())
    np.testing.assert_array_equal(loaded["controller"]["a"], two_sensors.controller.plant().a)


def test_an_export_replaces_its_own_earlier_self(run, tmp_path):
    export(run, tmp_path / "out", mat=True)
    export(hil.resume(run.folder, episodes=8), tmp_path / "out", mat=True)
    assert len(table(tmp_path / "out" / "episodes.csv")["cost"]) == 8
    assert len(os.listdir(tmp_path / "out")) == 4


@pytest.mark.parametrize("name", ["ticks.csv", "episodes.csv", "controller.json"])
def test_an_export_never_replaces_anything_else(run, late, tmp_path, name):
    out = tmp_path / "out"
    export(run, out)
    with pytest.raises(InputError, match="not an export of this run"):
        export(Run(copy_cut(late, tmp_path / "other")), out)
    with (out / name).open("a") as file:
        file.write("my note\n")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match=name):
        export(hil.resume(run.folder, episodes=7), out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
