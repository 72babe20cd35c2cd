import sys
import tempfile
from pathlib import Path

import pytest

from hil.controllers import design

collect_ignore = ["test_deaths.py", "test_backends.py"] if sys.platform == "win32" else []
_BASES = {}


@pytest.fixture(autouse=True)
def _design_each_damper_once(monkeypatch):
    design_base = design.design_base

    def remembered(model, rigs, limits, *others):
        key = model.a.tobytes(), model.b.tobytes(), repr(rigs.uncertainty), repr(limits)
        if key not in _BASES:
            _BASES[key] = design_base(model, rigs, limits, *others)
        return _BASES[key]

    monkeypatch.setattr(design, "design_base", remembered)


@pytest.fixture
def folder():
    # A socket's path must be short, and pytest's own folders are not.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
