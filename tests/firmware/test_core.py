"""The C core against the Python device, under ASan and UBSan."""

import json
import re

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from hil_bridge.backend import MAX_AXES
from hil_bridge.frames import frame
from hil_bridge.messages import INT32_MAX, MAX_VALUES, Kind, pack
from hil_safety.faults import Fault
from tests.firmware import builds
from tests.firmware.scenarios import EDGES, SCENARIOS, transcript
from tests.firmware.twins import live_twins, rig_info

pytestmark = pytest.mark.firmware

SMALL = st.integers(-1100, 1100)
INT32 = SMALL | st.sampled_from(EDGES) | st.integers(-INT32_MAX - 1, INT32_MAX)
AXES = st.integers(1, MAX_AXES)


@pytest.fixture(scope="module")
def harness(sources_for):
    return builds.harness(sources_for("host"))


@pytest.fixture
def twins(harness):
    with live_twins(harness) as twins:
        yield twins


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_twins_agree_on_edge_cases(twins, scenario):
    scenario(twins)  # each call compares the two


def test_the_twins_agree_on_anything(twins):
    class Machine(RuleBasedStateMachine):
        @initialize(
            info=st.builds(rig_info, AXES, AXES, st.sampled_from([1000, INT32_MAX])),
            boot=st.integers(0, 2**32 - 1),
            bits=st.sampled_from([32, 16]) | st.integers(2, 32),
        )
        def boot(self, info, boot, bits):
            self.history = [b""]
            twins.boot(info, boot, bits)
            twins.arm()

        def send(self, *message):
            self.history.append(frame(pack(message)))
            twins.receive(self.history[-1])

        @rule(watchdog=st.integers(0, 6), limit=INT32)
        def rearm(self, watchdog, limit):
            self.send(Kind.CLEAR, 1, twins.device.epoch)
            self.send(Kind.ARM, 1, twins.device.epoch, watchdog, *[limit] * len(twins.limits))

        @rule(angles=st.lists(SMALL, max_size=2), torques=st.lists(INT32), episode_tick=INT32)
        def tick_and_answer(self, angles, torques, episode_tick):
            twins.tick(*angles)
            torques = [*torques, *[1] * MAX_AXES][: twins.motors]
            self.send(Kind.COMMAND, twins.device.epoch, twins.device.tick, episode_tick, *torques)

        @rule(angles=st.lists(INT32, max_size=MAX_AXES), chance=st.integers(0, 9))
        def tick(self, angles, chance):
            twins.tick(*angles, pressed=chance == 9)
            if chance == 8:
                twins.trip(Fault.DRIVER)

        @rule(kind=st.sampled_from(Kind), values=st.lists(INT32, max_size=MAX_VALUES))
        def any_message(self, kind, values):
            self.send(kind, *values)

        @rule(kind=st.sampled_from([Kind.DISARM, Kind.CLEAR]), off=st.integers(-1, 0))
        def leave(self, kind, off):
            self.send(kind, 1, twins.device.epoch + off)

        @rule(data=st.binary(max_size=150), is_framed=st.booleans())
        def junk(self, data, is_framed):
            twins.receive(frame(data) if is_framed else data + b"\0")

        @rule(age=st.integers(1, 9), cut=st.integers(0, 40), noise=st.binary(max_size=1))
        def replay(self, age, cut, noise):
            old = self.history[-age:][0]
            twins.receive(old[:cut] + noise)
            twins.receive(old[cut + len(noise) :])

    quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
    run_state_machine_as_test(Machine, settings=quick)


def test_the_edge_cases_take_every_branch(sources_for):
    folder = sources_for("host")
    builds.call(builds.harness(folder, ["--coverage"]), input=transcript()[0])
    reports = builds.call("gcov", "-b", "--json-format", "--stdout", *folder.glob("*-hil_*.gcda"))
    files = [file for line in reports.splitlines() for file in json.loads(line)["files"]]
    assert len(files) == len(list(folder.glob("core/*.c")))
    missed = [
        f"{file['file']}:{line['line_number']}"
        for file in files
        for line in file["lines"]
        if not all(part["count"] for part in (line, *line["branches"]))
    ]
    assert missed == []


def test_the_core_has_no_globals_heap_floats_or_board_calls(sources_for):
    folder = sources_for("cortex-m")
    flags = ["-mcpu=cortex-m3", "-mthumb", "-O2", "-r", "-nostdlib", *builds.STRICT]
    builds.call("arm-none-eabi-gcc", *flags, *builds.core(folder), "-o", folder / "core.o")
    listing = builds.call("arm-none-eabi-nm", folder / "core.o").splitlines()
    symbols = [line.split()[-2:] for line in listing]
    assert {name for kind, name in symbols if kind not in "TtRr"} <= {"memset", "memcpy", "memmove"}


def test_a_short_fuzz_finds_nothing(sources_for):
    folder = sources_for("fuzzer")
    options = ["-seed=1", "-runs=30000", "-len_control=0", "-max_len=200", "-print_coverage=1"]
    output = builds.call(builds.fuzzer(folder), *options, cwd=folder)
    assert "Done 30000 runs" in output
    assert re.search(r"(?m)^COVERED_FUNC.* command ", output)  # it got as far as commands
