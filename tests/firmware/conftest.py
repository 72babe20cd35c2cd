import os

import pytest

from tests.firmware import builds


@pytest.fixture(scope="session")
def sources_for(tmp_path_factory):
    """A fresh copy of the sources; without the toolchain, a skip that says what to install."""

    def make(toolchain, settings=builds.SETTINGS):
        if packages := builds.missing(toolchain):
            give_up = pytest.fail if os.environ.get("HIL_REQUIRE_FIRMWARE") else pytest.skip
            give_up(f"firmware tests need: apt-get install {' '.join(packages)}")
        return builds.sources(tmp_path_factory.mktemp(toolchain), settings)

    return make
