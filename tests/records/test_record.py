import errno
import functools
import os
import shutil
import signal
import sys
import types

import numpy as np
import pytest

import hil
from hil import InputError, Run
from hil.records import writer
from hil.records.frames import FILE_NAME, HEAD_BYTES, MAGIC, Tag
from hil.records.replay import replay
from tests.support.runs import MOTOR, Rig, command, copy_cut, exported, rewritten


def test_episodes_come_back_as_they_ran(learned):
    assert len(learned) == len(learned.seen) == 6
    for stored, seen in zip(learned.episodes(), learned.seen, strict=True):
        for name, value in vars(seen).items():
            if name == "ticks":
                np.testing.assert_equal(vars(stored.ticks), vars(value))
            else:
                np.testing.assert_equal(getattr(stored, name), value)
    assert learned.episode(-1).index == 5
    with pytest.raises(InputError, match="has 6 episodes"):
        learned.episode(6)


def test_a_run_loads_as_arrays(learned):
    arrays, third = learned.arrays(), learned.seen[2]
    rows = (arrays["episode"] == 2) & arrays["running"]
    np.testing.assert_array_equal(arrays["angle_rad"][rows], third.run.angle_rad)
    np.testing.assert_array_equal(arrays["tick"][rows], np.arange(160))
    assert set(arrays["reference_rad"][rows, 0]) == {third.ball.target_rad[0]}
    assert arrays["cost"].tolist() == [episode.cost for episode in learned.seen]


def test_a_torn_tail_is_dropped_with_a_message(learned, tmp_path, caplog):
    ticks, episode = (learned.frames.offsets[kind][4] for kind in (Tag.TICKS, Tag.EPISODE))
    for size in (ticks + 1, ticks + HEAD_BYTES, ticks + 500, episode, episode + HEAD_BYTES + 9):
        caplog.clear()
        assert len(Run(copy_cut(learned, tmp_path / str(size), size))) == 4
        assert f"left out its last {size - ticks} bytes" in caplog.text


def test_zeros_from_a_power_cut_are_a_torn_tail(run, caplog):
    with run.frames.path.open("ab") as file:
        file.write(bytes(5000))
    assert len(Run(run.folder)) == 6
    assert "5000 bytes" in caplog.text


def test_a_flipped_bit_anywhere_is_reported(run):
    content = run.frames.path.read_bytes()
    heads = [run.frames.offsets[Tag.COST][-1] + byte for byte in range(HEAD_BYTES)]
    places = np.random.default_rng(0).integers(len(MAGIC), len(content), 100).tolist()
    for place in [*heads, *places, len(content) - 1]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        run.frames.path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            Run(run.folder).frames.verify()


def test_no_command_reads_damage_as_data(run, tmp_path, capsys):
    start = run.frames.offsets[Tag.TICKS][3]
    content = bytearray(run.frames.path.read_bytes())
    content[start + 2000] ^= 4
    run.frames.path.write_bytes(content)
    for words in (["export"], ["report"], ["replay"], ["learn", "--episodes", 9, "--resume"]):
        status, _, err = command(capsys, *words, run.folder)
        assert status == 2
        assert f"byte {start} is damaged; a copy of the bytes before it keeps 3 episodes" in err
    assert not list(run.folder.glob("export/*"))
    assert run.frames.path.read_bytes() == content
    assert len(Run(copy_cut(run, tmp_path / "kept", start))) == 3


@pytest.mark.parametrize("content", [b"", b"episode,cost\n", MAGIC, MAGIC + b"junk" * 9])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / FILE_NAME).write_bytes(content)
    with pytest.raises(InputError, match=FILE_NAME):
        Run(tmp_path)


def test_a_later_format_is_refused(run, tmp_path):
    later = rewritten(run, tmp_path / "later", lambda _, __, e: e.update(format_version=99))
    with pytest.raises(InputError, match="format is 99"):
        Run(later)


def test_a_record_cannot_name_code(run, tmp_path, monkeypatch, capsys):
    (tmp_path / "planted.py").write_text("x = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def plant(key, value):
        def change(kind, index, entry):
            if key in entry and kind != Tag.COST:
                entry[key] = value

        return rewritten(run, tmp_path / key, change)

    for key in ("learner", "cost", "parameterization", "backend"):
        status, _, err = command(capsys, "learn", "--resume", plant(key, "planted:x"))
        assert (status, f"give it again with --{key}" in err) == (2, True)
    folder = plant("controller", {"kind": "planted:x", "data": {}})
    for name in ("replay", "export", "run", "report"):
        assert command(capsys, name, folder)[0] == 2
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("controller data wiring starts", lambda starts: starts * 1000),
        ("controller data wiring observer states", lambda states: states + 1),
        ("controller data wiring mixes", lambda mixes: mixes[:, :1]),
        ("controller data wiring observer modal", lambda modal: 10**6),
        ("guard predictor coasting", lambda rows: np.tile(rows, 100)),
        ("guard predictor ringing", lambda rows: rows[:0]),
        ("guard predictor speed", lambda rows: np.zeros((1, 10**4))),
        ("guard sensors misfit_rad_per_nm", lambda rows: rows[:0]),
        ("guard sums", lambda rows: np.ones((3, 1))),
        ("guard damper_gain", lambda gain: gain[:0]),
        ("guard damper matrix", lambda matrix: "text"),
    ],
)
def test_coefficients_that_do_not_fit_reach_no_kernel(run, tmp_path, path, change):
    *parents, key = path.split()

    def alter(kind, index, entry):
        if parents[0] in entry:
            parent = functools.reduce(dict.get, parents, entry)
            parent[key] = change(parent[key])

    with pytest.raises(InputError, match=r"breaks the format|weights must have shape"):
        replay(Run(rewritten(run, tmp_path / "altered", alter)))


def test_two_writers_cannot_share_a_run(tmp_path):
    out, refusals = tmp_path / "run", []

    def intrude(*_):
        for attempt in (lambda: hil.resume(out), lambda: hil.learn(MOTOR, out=out)):
            with pytest.raises(InputError) as refusal:
                attempt()
            refusals.append(str(refusal.value))

    run = hil.learn(MOTOR, episodes=1, out=out, on_episode=intrude)
    assert "being written by another process" in refusals[0]
    assert "already holds a run" in refusals[1]
    assert replay(run) is None


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        hil.learn(MOTOR, out=tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_write_that_fails_stops_the_run_and_leaves_it_sound(learned, tmp_path, caplog):
    resource = pytest.importorskip("resource")
    out, before = tmp_path / "run", resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(episode, _):
        if episode.index == 2:
            room = (out / FILE_NAME).stat().st_size + 3000
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))

    try:
        with pytest.raises(OSError, match="disarmed"):
            hil.learn(MOTOR, learner="reinforce", episodes=6, out=out, on_episode=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (len(Run(out)), Run(out).ending["reason"], caplog.text) == (3, "failed", "")
    assert exported(hil.resume(out).folder) == exported(copy_cut(learned, tmp_path / "whole"))


def test_no_episode_starts_on_a_full_disk(tmp_path, monkeypatch):
    rig, full = Rig(), types.SimpleNamespace(total=10**9, free=4096)

    def fill_the_disk(*_):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: full)

    with pytest.raises(OSError, match="disarmed") as failure:
        hil.learn(MOTOR, backend=rig, out=tmp_path / "run", on_episode=fill_the_disk)
    assert (failure.value.errno, rig.throws, rig.armed) == (errno.ENOSPC, 1, False)


def test_the_disk_is_never_touched_while_armed(tmp_path, monkeypatch):
    rig, calls = Rig(), []

    def spy(name):
        real = getattr(writer.Writer, name)
        monkeypatch.setattr(
            writer.Writer, name, lambda *given: (calls.append((name, rig.armed)), real(*given))
        )

    for name in ("append", "sync", "check_room"):
        spy(name)
    hil.learn(MOTOR, backend=rig, episodes=2, out=tmp_path / "run")
    assert set(calls) == {("append", False), ("sync", False), ("check_room", False)}
    assert calls.count(("sync", False)) >= 2


def test_ctrl_c_waits_for_an_episode_to_be_written(tmp_path, monkeypatch):
    real = writer.framed

    def interrupted(kind, entry):
        if kind == Tag.EPISODE:
            signal.raise_signal(signal.SIGINT)
        return real(kind, entry)

    monkeypatch.setattr(writer, "framed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hil.learn(MOTOR, out=tmp_path / "run")
    assert Run(tmp_path / "run").episode(0).outcome == "finished"
