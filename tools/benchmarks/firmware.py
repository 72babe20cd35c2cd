"""The firmware on its emulators, free-running at 1 kHz against the real host code."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from hil_bridge.link import connect
from hil_bridge.realtime import realtime
from hil_safety.limits import Limits
from tests.firmware import builds
from tests.firmware.emulators import Uno, qemu
from tools.benchmarks.figures import Figure

# A long timeout, so that a stall of the emulator is counted and does not end the run.
SETTINGS = builds.SETTINGS._replace(watchdog_us=1_000_000)
LIMITS = Limits((500.0,), (1.5,), watchdog_s=1.0)


def replies(name: str, port: str, ticks: int) -> Iterator[Figure]:
    with connect(port) as link, realtime():
        link.arm(LIMITS)
        start = perf_counter()
        for tick in range(ticks):
            link.exchange([tick % 1000 - 500], tick)
        rate_hz = ticks / (perf_counter() - start)
    timing = link.timing
    on_time = 100 * (1 - timing.late_ticks / timing.ticks)
    yield Figure(f"{name}: replies on time at 1 kHz", on_time, "%", at_least=99)
    yield Figure(f"{name}: ticks in a second of the wall clock", rate_hz, "Hz")
    yield Figure(f"{name}: median round trip", timing.round_trip_s(0.5) * 1e6, "us")


def run(quick: bool) -> Iterator[Figure]:
    ticks = 2_000 if quick else 30_000
    with tempfile.TemporaryDirectory() as temporary:
        folder = builds.sources(Path(temporary), SETTINGS)
        if not builds.missing("cortex-m"):
            with qemu(builds.cortex_m_image(folder)) as port:
                yield from replies("Cortex-M under QEMU", port, ticks)
        if not builds.missing("uno"):
            image = builds.uno_image(folder)
            uno = Uno(builds.uno_emulator(folder), image)
            with uno.in_real_time() as port:
                yield from replies("Uno under simavr", port, ticks)
            flash, ram = builds.uno_sizes(image)
            yield Figure("Uno: flash", flash, "bytes", at_most=32256 / 2)
            ram += uno.stack_bytes(ram)
            yield Figure("Uno: RAM, with the deepest stack", ram, "bytes", at_most=2048 / 2)
