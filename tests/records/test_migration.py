"""What version 0.1.0 (commit d94ead5) wrote. It made these fixtures, so none can be made again.

Beside each record, `exported.json` has the checksums of the files that it exported, and the first
ticks of its controller's impulse response.
"""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import control
import numpy as np
import pytest

import hil
from hil import InputError, Run
from hil.records import frames
from hil.records.export import export
from hil.records.frames import FILE_NAME, FORMAT_VERSION, Tag
from hil.records.replay import left_out, replay
from hil.reports.report import report
from hil.reports.verdict import verdict
from tests.support.runs import Spring, command, copy_cut, rewritten

FIXTURES = Path(__file__).with_name("fixtures") / "format-1"
KINDS = {
    "aborted": "linear",
    "continuous": "continuous",
    "decentralized": "linear",
    "lab": "linear",
    "network": "network",
    "own": "own",
    "paper": "linear",
    "sensor-jump": "linear",
    "state-feedback": "linear",
    "state-space": "state-space",
    "switching": "switching",
    "too-fast": "linear",
    "trajectory": "linear",
    "tunable": "state-space",
}
each_record = pytest.mark.parametrize("name", KINDS)


@pytest.fixture
def run(name, tmp_path):
    return Run(copy_cut(Run(FIXTURES / name), tmp_path / name))


@pytest.fixture
def tampered(run, tmp_path, monkeypatch):
    """Gives a copy that is still of format 1, after a change to the ticks of its last episode."""

    def make(change):
        def alter(kind, index, entry):
            if (kind, index) == (Tag.TICKS, len(run) - 1):
                change(entry)

        with monkeypatch.context() as patch:
            patch.setattr(frames, "upgraded", dict)
            folder = rewritten(run, tmp_path / "tampered", alter)
        return Run(folder)

    return make


def own(parameters):
    return Spring()


def entries(run):
    return [entry for kind in Tag for entry in run.frames.each(kind)]


def numbers(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return set().union(*map(numbers, parts))
    is_numeric = isinstance(value, float | np.ndarray)
    return set(np.ravel(value).astype(float).view(np.int64).tolist()) if is_numeric else set()


@each_record
def test_it_opens_whole(name, run, monkeypatch):
    upgraded = entries(run)
    assert len(run.arrays()["tick"]) == run.summary["ticks"] > 0
    assert all(bool(run.stored_controller(n)) == (name != "own") for n in range(len(run)))
    monkeypatch.setattr(frames, "upgraded", dict)
    assert run.frames.read(Tag.LEARNED, -1)["controller"]["kind"] == KINDS[name]
    for old, new in zip(entries(run), upgraded, strict=True):
        assert old.keys() <= new.keys()
        assert numbers(old) <= numbers(new)


@each_record
def test_it_exports_the_same_numbers(name, run, tmp_path):
    expected = json.loads((FIXTURES / name / "exported.json").read_text())
    files = {path.name: path.read_bytes() for path in export(run, tmp_path / "export")}
    for table in ("ticks.csv", "episodes.csv"):
        assert hashlib.sha256(files[table]).hexdigest() == expected[table]
    assert ("controller.json" in files) == ("pulse_response" in expected)
    if "pulse_response" in expected:
        a, b, c, d = (np.array(json.loads(files["controller.json"])[key]) for key in "abcd")
        pulses = [d, *(c @ np.linalg.matrix_power(a, tick) @ b for tick in range(5))]
        assert np.ravel(pulses) == pytest.approx(expected["pulse_response"], abs=1e-9)


@each_record
def test_it_reports(run):
    assert verdict(run).headline[:20] in report(run).read_text(encoding="utf-8")


def test_its_verdict_gives_what_was_learned():
    headline = verdict(Run(FIXTURES / "lab")).headline
    assert headline == "The cost went from 24.9 to 0.01443 in 2 episodes."


@each_record
def test_it_replays(name, run):
    assert replay(run, own) is None
    assert (left_out(run) is None) == (name == "paper")  # whose guard only clamps and trips


def test_replay_says_what_it_left_out(capsys):
    status, answer, _ = command(capsys, "replay", FIXTURES / "aborted", "--json")
    assert (status, "look-ahead" in answer["left_out"]) == (0, True)
    assert f"Left out: {answer['left_out']}" in command(capsys, "replay", FIXTURES / "aborted")[1]


@each_record
@pytest.mark.parametrize("signal", ["angle", "requested", "commanded"])
def test_the_least_alteration_is_found(run, tampered, signal):
    episode = run.episode(-1)
    tick = len(episode.run) // 2 - 1

    def alter(entry):
        entry[signal].view(f"i{entry[signal].itemsize}")[episode.start + tick] += 1

    assert replay(tampered(alter), own)[:2] == (episode.index, tick)


@pytest.mark.parametrize(
    ("name", "signal"),
    [("trajectory", "commanded"), ("lab", "commanded"), ("aborted", "requested")],
)
def test_an_alteration_of_homing_is_found(run, tampered, signal):
    episode = run.episode(-1)

    def alter(entry):
        entry[signal][episode.end + 5] += 1

    assert replay(tampered(alter))[1:3] == (len(episode.run) + 5, f"{signal}_nm")


@pytest.mark.parametrize("name", [name for name in KINDS if name != "own"])
def test_its_controller_runs(name, run, tmp_path):
    again = hil.run(run, out=tmp_path / "again")
    assert again.episode(0).outcome == run.episode(0).outcome
    assert np.array_equal(again.controller.weights, run.controller.weights)
    assert (replay(again), left_out(again)) == (None, None)
    if again.episode(0).outcome == "finished" and not run.header["learns"]:
        assert again.costs == pytest.approx(run.costs, rel=0.02)


@pytest.mark.parametrize("name", ["trajectory", "paper", "network", "switching"])
def test_one_that_does_not_hold_runs_no_longer_than_it_was_trained_for(run, tmp_path):
    longer = hil.load_task(run.task, task={"duration_s": 0.8 + run.task.period_s})
    with pytest.raises(InputError, match=r"does not hold its target.* the 0\.8 s that it was"):
        hil.run(run, longer, out=tmp_path / "longer")
    assert not (tmp_path / "longer").exists()


@pytest.mark.parametrize("name", ["state-feedback", "state-space", "continuous"])
def test_one_that_holds_or_stays_at_zero_runs_for_longer(run, tmp_path):
    longer = hil.run(run, hil.load_task(run.task, task={"duration_s": 4.0}), out=tmp_path / "out")
    assert len(longer.episode(0).run) == 800


def test_the_command_runs_it_for_that_time_only(tmp_path, capsys):
    task, stored = FIXTURES / "files" / "motor.toml", FIXTURES / "trajectory"
    assert command(capsys, "run", stored, "--out", tmp_path / "same")[0] == 0
    status, _, err = command(capsys, "run", stored, task, "--out", tmp_path / "longer")
    assert (status, "trained for" in err) == (2, True)


def pd_gains(kp, kd):
    return kp + control.tf([kd, 0], [0.02, 1])


@pytest.mark.parametrize("name", ["trajectory", "paper", "network", "state-feedback", "tunable"])
def test_an_unfinished_run_resumes(name, run, tmp_path):
    """It was killed while writing the cost of its last episode but one."""
    whole = run.frames.offsets[Tag.COST][-2]
    killed = copy_cut(run, tmp_path / "killed", whole + 5)
    given = hil.Tunable(pd_gains, start=[1.0, 0.05]) if name == "tunable" else None
    resumed = hil.resume(killed, parameterization=given)
    before, after = ((folder / FILE_NAME).read_bytes() for folder in (run.folder, killed))
    assert after[:whole] == before[:whole]
    assert resumed.costs[:-1] == pytest.approx(run.costs[:-1], rel=1e-12)
    assert (len(resumed), resumed.episode(-1).outcome) == (len(run), "finished")
    assert (resumed.ending["reason"], resumed.session["format_version"]) == ("done", FORMAT_VERSION)
    assert replay(resumed) is None
    assert "Resumed" in report(resumed).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["trajectory"])
def test_resuming_a_finished_run_changes_nothing(name, run):
    assert len(hil.resume(run.folder)) == len(run)
    assert (run.folder / FILE_NAME).read_bytes() == (FIXTURES / name / FILE_NAME).read_bytes()


@pytest.mark.parametrize("name", ["lab"])
def test_what_was_learned_stands_until_a_resumed_run_has_caught_up(run, caplog):
    resumed = hil.resume(run.folder, episodes=3)
    assert "The search starts again" in caplog.text
    assert resumed.costs[2] > 10 * run.costs[1]
    assert np.array_equal(resumed.controller.weights, run.controller.weights)
    resumed = hil.resume(run.folder, episodes=5)
    assert resumed.episode(resumed.summary["returned_episode"]).certificate.is_offset_free


@pytest.mark.parametrize("name", ["trajectory"])
def test_a_session_of_a_later_format_is_refused(run, tmp_path):
    def later(kind, index, entry):
        if kind == Tag.SESSION:
            entry["format_version"] = FORMAT_VERSION + 1

    with pytest.raises(InputError, match=f"its format is {FORMAT_VERSION + 1}"):
        Run(rewritten(run, tmp_path / "later", later))


@pytest.mark.parametrize(
    "name", ["task", "lab", "paper", "paper-soft", "quanser-link", "motor", "two_axes"]
)
def test_a_task_file_loads_with_one_target_for_each_sensor(name):
    task = hil.load_task(FIXTURES / "files" / f"{name}.toml")
    assert np.array_equal(task.regulated, np.eye(task.shape[0]))


def test_an_identified_model_learns(tmp_path):
    task = hil.load_task(FIXTURES / "files" / "task.toml", FIXTURES / "files" / "model.toml")
    assert task.uncertainty.additive
    assert hil.learn(task, episodes=1, out=tmp_path / "run").episode(0).outcome == "finished"


def test_a_sweep_carries_on_and_keeps_its_cases(tmp_path):
    out = shutil.copytree(FIXTURES / "files" / "sweep", tmp_path / "sweep")
    before = {path: path.read_bytes() for path in (out / "cases").iterdir()}
    with ThreadPoolExecutor(1) as executor:
        task, settings = FIXTURES / "files" / "task.toml", {"episodes": 2}
        rows = hil.sweep(task, out=out, settings=settings, seeds=2, executor=executor)
    assert [(row["seed"], row["episodes"]) for row in rows] == [(0, 2), (1, 2)]
    assert before == {path: path.read_bytes() for path in before}
