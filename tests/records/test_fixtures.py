"""Every later version must open these records. Beside each is what it held when it was made."""

import json
import shutil
from pathlib import Path

import pytest

from hil import Run
from hil.records.export import export
from hil.records.frames import FILE_NAME, FORMAT_VERSION
from hil.records.replay import replay
from hil.reports.report import report
from hil_safety.faults import Fault
from tests.support.runs import fingerprint

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def fixture(request, tmp_path):
    folder = FIXTURES / f"format-{request.param}"
    shutil.copy(folder / FILE_NAME, tmp_path)
    return folder, Run(tmp_path)


def test_it_opens_with_the_same_numbers(fixture, tmp_path):
    folder, run = fixture
    assert fingerprint(run) == json.loads((folder / "expected.json").read_text())
    assert len(export(run, tmp_path)) == 3
    assert (run.faults[1].fault, run.summary["late_ticks"]) == (Fault.DRIVER, 12)
    assert "a loose plug" in report(run).read_text(encoding="utf-8")


def test_it_replays(fixture):
    assert replay(fixture[1]) is None
