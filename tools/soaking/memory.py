"""Whether memory stays flat while `hil learn` and `hil rig` run free."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import hil
from tools.soaking.processes import HIL, hil_rig, listen_address, started

MOST_GROWTH_MB = 2.0
SAMPLES = 100


def resident_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def run(link, seconds, folder):
    """Gives what is wrong. The first fifth of the time is for warming up."""
    with ExitStack() as stack:
        listen, trace, out = listen_address(link, folder), folder / "trace.csv", folder / "run"
        rig, address = stack.enter_context(hil_rig("lab", listen, "--trace", trace))
        options = "--backend", address, "--learner", "reinforce", "--episodes", 10**6, "--out", out
        learning = started(*HIL, "learn", "lab", *options, stdout=subprocess.DEVNULL)
        host, sizes = stack.enter_context(learning), []
        for _ in range(SAMPLES):
            time.sleep(seconds / SAMPLES)
            if host.poll() is not None or rig.poll() is not None:
                return ["the host or the rig ended early"]
            sizes.append((resident_mb(host), resident_mb(rig)))
    print("{episodes} episodes, {ticks} ticks, {faults} faults".format_map(hil.Run(out).summary))
    problems = []
    for name, series in zip(("host", "rig"), zip(*sizes, strict=True), strict=True):
        early, late = median(series[SAMPLES // 5 :][:10]), median(series[-10:])
        print(f"{name}: {early:.1f} MB after warming up, {late:.1f} MB at the end")
        if late - early > MOST_GROWTH_MB:
            problems.append(f"the {name} grew by {late - early:.1f} MB")
    return problems
