import io
import os
import subprocess
import sys

import numpy as np
import pytest

import hil
from hil import Run
from hil.records.frames import Tag
from hil.reports import watch as watching
from hil.reports.scope import LABEL_COLUMNS, Panel
from hil.reports.watch import Watcher, watch
from tests.support.runs import MOTOR, Rig, copy_cut, rewritten

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs memfd")


@on_linux
def test_a_watcher_sees_an_episode_while_it_runs(tmp_path):
    out, seen = tmp_path / "run", []

    def look(tick):
        if tick == 100 and rig.throws == 2:
            watcher = Watcher(Run(out))
            seen.extend([*watcher.latest(), watcher.is_alive, len(watcher.costs)])
            words = [sys.executable, "-m", "hil", "watch", out, "--once"]
            seen.append(subprocess.run(words, capture_output=True, timeout=200).stdout.decode())

    rig = Rig(on_tick=look)
    episode = hil.learn(MOTOR, backend=rig, episodes=2, out=out).episode(1)
    state, glimpse, alive, finished, screen = seen
    assert (state, alive, finished) == ("live, running", True, 1)
    np.testing.assert_array_equal(glimpse.angle_rad[-101:], episode.run.angle_rad[:101])
    np.testing.assert_array_equal(glimpse.applied_nm[-100:], episode.run.applied_nm[:100])
    assert "[live, running]" in screen
    assert f"angle {episode.run.angle_rad[100, 0]:+.4g} rad" in screen
    assert f"limit 1.5, target {episode.ball.target_rad[0]:.4g}" in screen


def test_a_pipe_gets_each_episode_once_as_the_record_grows(learned, tmp_path, monkeypatch):
    content, out = learned.frames.path.read_bytes(), io.StringIO()
    first = learned.frames.offsets[Tag.TICKS][0]
    folder, sizes = copy_cut(learned, tmp_path / "run", first), iter(range(first, 10**9, 7001))
    monkeypatch.setattr(watching, "is_gone", lambda address: False)
    monkeypatch.setattr(
        watching.time,
        "sleep",
        lambda _: (folder / "record.hil").write_bytes(content[: next(sizes)]),
    )
    watch(folder, out)
    *lines, last = out.getvalue().splitlines()
    expected = [f"episode {e.index}: cost {e.cost:.6g}" for e in learned.seen]
    assert [line.partition(",")[0] for line in lines] == expected
    assert last.startswith("After 6 episodes")


@on_linux
def test_a_watcher_ends_when_the_writer_is_gone(learned, tmp_path):
    out = io.StringIO()
    watch(copy_cut(learned, tmp_path / "run", learned.frames.offsets[Tag.TICKS][2] + 9), out)
    assert out.getvalue().endswith("Unfinished after 2 episodes.\n")


def test_a_terminal_is_restored_and_gets_no_commands_from_the_record(two_sensors, tmp_path):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def rename(kind, index, entry):
        if kind == Tag.START:
            entry["task"]["name"] = "\x1b]0;title\x07"

    out = Terminal()
    watch(rewritten(two_sensors, tmp_path / "run", rename), out)
    text = out.getvalue()
    assert text.index("\x1b[?1049h") < text.index("angle 2") < text.index("\x1b[?1049l")
    assert ("?]0;title?" in text, "\x07" in text) == (True, False)


@pytest.mark.parametrize("size", [os.terminal_size((80, 23)), os.terminal_size((200, 60))])
def test_the_scope_fits_its_terminal_in_plain_ascii_too(two_sensors, size):
    lines = Watcher(two_sensors).screen(*size, coloured=False, braille=False)
    assert size.lines - 5 < len(lines) <= size.lines
    assert all(line.isascii() and len(line) <= size.columns for line in lines)


def test_a_peak_of_one_tick_shows():
    values, panel = np.zeros(10_000), Panel(LABEL_COLUMNS + 20, 5, -1.0, 1.0)
    values[7_777] = 1.0
    panel.trace(values, len(values), 31)
    top, *_, bottom = (line[LABEL_COLUMNS:] for line in panel.lines((-1, 1), False, False))
    assert (top, bottom) == (" " * 15 + "*", "")
