import gc
import os
import sys

import pytest

from hil_bridge.realtime import realtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at Linux's scheduler")


def test_everything_is_put_back_after_an_error():
    before = os.sched_getscheduler(0)

    def fail_inside():
        with realtime() as fifo:
            assert not gc.isenabled()
            assert os.sched_getscheduler(0) == (os.SCHED_FIFO if fifo else before)
            raise KeyError

    with pytest.raises(KeyError):
        fail_inside()
    assert (gc.isenabled(), os.sched_getscheduler(0)) == (True, before)


def test_it_runs_on_without_permission(monkeypatch):
    def forbid(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", forbid)
    with realtime() as fifo:
        assert (fifo, gc.isenabled()) == (False, False)
