"""The record: its growth, resuming after real kills, replay on another CPU, and the watcher."""

import collections
import contextlib
import filecmp
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import hil
from hil.records.export import export
from hil.records.frames import FILE_NAME
from hil.records.replay import replay
from hil.records.writer import Writer
from hil.reports.picture import draw
from hil.reports.report import report
from hil_bridge.link import connect
from tools.benchmarks.figures import Figure

HIL = (sys.executable, "-m", "hil")
KILLS = 20
ROUNDS, LINK_EPISODES = 3, 2
TIMEOUT_S = 600
# It weighs itself, as a child's `ru_maxrss` starts at its parent's.
LEARN_AND_WEIGH = """
import sys, hil
hil.learn("paper", learner="reinforce", episodes=int(sys.argv[1]), out=sys.argv[2])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def run(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from growth(Path(scratch), (400,) if quick else (400, 4000))
        if not quick:
            yield from kills(Path(scratch))
            yield from on_a_link(Path(scratch))


def growth(scratch, sizes):
    measured, warm = [], scratch / "warm"
    _learning_peak_mb(2, warm)  # so that compiling and loading fonts are not measured
    _report(warm)
    replay(hil.Run(warm))
    for episodes in sizes:
        out = scratch / f"paper-{episodes}"
        peak_mb = _learning_peak_mb(episodes, out)
        figures = [
            Figure("peak memory while learning", peak_mb, "MB"),
            Figure("record", (out / FILE_NAME).stat().st_size / 1e6, "MB"),
            Figure("report and picture", _seconds(_report, out), "s"),
            Figure("export", _export_s(out, max(sizes) // episodes), "s"),
            Figure("replay", _seconds(replay, hil.Run(out)), "s"),
            Figure("load as arrays", _seconds(hil.Run(out).arrays), "s"),
            Figure("open the run and one episode", _seconds(_open_one, out), "s", at_most=0.2),
        ]
        measured.append([figure.value for figure in figures])
        yield from (f._replace(name=f"paper, {episodes} episodes: {f.name}") for f in figures)
    if len(measured) == 2:
        memory, record, drawing, exporting, *_ = (b / a for a, b in zip(*measured, strict=True))
        yield Figure("growth from 400 to 4,000 episodes: memory", memory, "times", at_most=1.02)
        yield Figure("growth: record", record, "times")
        yield Figure("growth: report and picture", drawing, "times", at_most=record)
        # It is one pass over the record, so only the timer's noise sets it apart from the record.
        yield Figure("growth: export", exporting, "times", at_most=1.15 * record)


def kills(scratch):
    """Each run is killed at a random moment after its next episode appears, and resumed."""
    chance = random.Random(0)
    for task, learner, episodes, most_delay_s in (
        ("paper", "reinforce", 1500, 0.03),
        ("lab", "cma", 400, 0.03),
        ("lab", "trajectory", 10, 0.3),
    ):
        whole, killed, differing = scratch / f"whole-{learner}", 0, 0
        start = ("learn", task, "--learner", learner, "--episodes", str(episodes), "--out")
        _hil(*start, whole)
        expected = export(hil.Run(whole), whole / "export")
        while killed < KILLS:  # a short run cannot take them all, so it is made again
            out = scratch / f"cut-{learner}-{killed}"
            words = (*start, out)
            while killed < KILLS and _killed(words, out, chance.uniform(0, most_delay_s)):
                words, killed = ("learn", "--resume", out), killed + 1
            _hil("learn", "--resume", out)
            files = zip(expected, export(hil.Run(out), out / "export"), strict=True)
            differing += sum(not filecmp.cmp(*pair, shallow=False) for pair in files)
        name = f"{learner} on {task}, {KILLS} kills: exported files that differ"
        yield Figure(name, differing, "files", at_most=0)


def on_a_link(scratch):
    rig_words = [*HIL, "rig", "lab", "--listen", "pty"]
    with _process(rig_words, stdout=subprocess.PIPE, text=True) as rig:
        address = rig.stdout.readline().strip()
        conditions = {
            "alone": contextlib.nullcontext,
            "with a live watcher": lambda out: _watcher(out, hangs=False),
            "with a hung watcher": lambda out: _watcher(out, hangs=True),
            "with a disk that takes 0.3 s a write": _slow_disk,
        }
        ticks, late_ticks = collections.Counter(), collections.Counter()
        # In turns, so that a busy spell of the machine falls on all of them.
        for number, (name, condition) in enumerate([*conditions.items()] * ROUNDS):
            out = scratch / f"link-{number}"
            with condition(out):
                summary = _learn_on(address, out).summary
            ticks[name] += summary["ticks"]
            late_ticks[name] += summary["late_ticks"]
        for name in conditions:
            label = f"1 kHz pty, {ticks[name]:,} ticks, {name}: late"
            yield Figure(label, 100 * late_ticks[name] / ticks[name], "%", at_most=0.1)
        with connect(address) as link:
            link.exchange = _dawdling(link.exchange)
            late = _learn_on(link, scratch / "late")
    yield Figure("a host that dawdles: late", late.summary["late_ticks"], "ticks", at_least=1)
    for cpu in ("this", "a generic"):
        generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(scratch / "cache")}
        environment = os.environ | ({} if cpu == "this" else generic)
        status = _hil("replay", late.folder, env=environment, check=False)
        yield Figure(f"its replay on {cpu} CPU: exit status", status, "", at_most=0)


def _learn_on(backend, out):
    return hil.learn("lab", backend=backend, learner="cma", episodes=LINK_EPISODES, out=out)


def _dawdling(exchange):
    def dawdle(torque_counts, episode_tick):
        if episode_tick % 200 == 100:
            time.sleep(0.003)
        return exchange(torque_counts, episode_tick)

    return dawdle


@contextlib.contextmanager
def _watcher(out, hangs):
    """On a terminal. If nobody reads that, it fills, and the watcher blocks in a write."""
    master, terminal = os.openpty()
    with contextlib.ExitStack() as stack:
        for end in (master, terminal):
            stack.callback(os.close, end)
        if not hangs:
            stack.enter_context(_process(["cat"], stdin=master, stdout=subprocess.DEVNULL))
        stack.enter_context(_process([*HIL, "watch", out], stdout=terminal, stderr=terminal))
        yield


def _slow_disk(_):
    append = Writer.append

    def slowly(writer, *entries):
        time.sleep(0.3)
        append(writer, *entries)

    return mock.patch.object(Writer, "append", slowly)


def _killed(words, out, delay_s):
    """False if the run was complete before the kill."""
    record = out / FILE_NAME
    with _process([*HIL, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        known = len(hil.Run(out, quiet=True)) if record.exists() else 0
        while process.poll() is None and not (record.exists() and _has_more(out, known)):
            time.sleep(0.02)
        time.sleep(delay_s)
        process.send_signal(signal.SIGKILL)
    return hil.Run(out, quiet=True).ending is None


def _has_more(out, episodes):
    return len(hil.Run(out, quiet=True)) > episodes


@contextlib.contextmanager
def _process(words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _hil(*words, check=True, **options):
    options |= {"stdout": subprocess.DEVNULL, "timeout": TIMEOUT_S}
    return subprocess.run([*HIL, *words], check=check, **options).returncode


def _learning_peak_mb(episodes, out):
    words = [sys.executable, "-c", LEARN_AND_WEIGH, str(episodes), out]
    return int(subprocess.check_output(words, timeout=TIMEOUT_S)) * 1024 / 1e6


def _seconds(function, *arguments):
    """Of CPU time, system calls included. The files are in the page cache, so nothing waits."""
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def _export_s(out, repeats):
    """The mean of enough to last as long as the largest, so that both meet the same noise."""
    folders = (out / f"export-{number}" for number in range(repeats))
    return sum(_seconds(export, hil.Run(out), folder) for folder in folders) / repeats


def _report(out):
    recorded = hil.Run(out)
    recorded.frames.verify()
    report(recorded)
    draw(recorded)


def _open_one(out):
    recorded = hil.Run(out)
    recorded.episode(len(recorded) // 2)
