"""Fixtures that tests in several folders share."""

import tempfile
from pathlib import Path

import pytest

import hil
from hil.records.run import Run
from tests.support.runs import MOTOR, TWO_SENSORS, Rig, copy_cut


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """With the episodes as the learning loop held them. Tests must not change it."""
    seen = []
    out = tmp_path_factory.mktemp("learned") / "run"
    options = {"learner": "reinforce", "episodes": 6, "on_episode": lambda e, _: seen.append(e)}
    run = hil.learn(MOTOR, out=out, **options)
    run.seen = seen
    return run


@pytest.fixture
def run(learned, tmp_path):
    return Run(copy_cut(learned, tmp_path / "run"))


@pytest.fixture(scope="session")
def late(tmp_path_factory):
    """On a rig that misses every 13th command."""
    out = tmp_path_factory.mktemp("late") / "run"
    return hil.learn(MOTOR, backend=Rig(late_every=13), episodes=3, out=out)


@pytest.fixture(scope="session")
def two_sensors(tmp_path_factory):
    out = tmp_path_factory.mktemp("two") / "run"
    return hil.learn(TWO_SENSORS, learner="cma", episodes=3, out=out)


@pytest.fixture
def folder():
    # A socket's path must be short, and pytest's own folders are not.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
