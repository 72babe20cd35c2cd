"""Keeping a thread on time, as far as the system allows."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

HOST_PRIORITY = 40
RIG_PRIORITY = 45  # both are below Linux's interrupt threads, which carry the link
TICK_PRIORITY = RIG_PRIORITY - 1  # so that a driver that spins cannot starve the link or the zero
NAP_S = 1e-4  # a core that idles for longer sleeps deeply, and wakes some 40 us later

_PR_SET_TIMERSLACK, _PR_GET_TIMERSLACK = 29, 30


@contextmanager
def fifo_priority(priority: int) -> Iterator[bool]:
    """Run this thread under SCHED_FIFO, and tell whether that was allowed.

    Threads and processes that are started inside keep the priority.
    """
    with ExitStack() as undo:
        granted = False
        if sys.platform == "linux":
            before = os.sched_getscheduler(0), os.sched_getparam(0)
            try:
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
            except OSError:
                pass
            else:
                granted = True
                undo.callback(os.sched_setscheduler, 0, *before)
        yield granted


@contextmanager
def realtime(priority: int = HOST_PRIORITY) -> Iterator[bool]:
    """No collector, sharp timers, and SCHED_FIFO where allowed; tells whether it was."""
    with ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        if sys.platform == "linux":
            prctl = ctypes.CDLL(None).prctl
            slack_ns = prctl(_PR_GET_TIMERSLACK)
            prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
            undo.callback(prctl, _PR_SET_TIMERSLACK, ctypes.c_ulong(slack_ns))
        elif sys.platform == "win32":
            ctypes.windll.winmm.timeBeginPeriod(1)
            undo.callback(ctypes.windll.winmm.timeEndPeriod, 1)
        yield undo.enter_context(fifo_priority(priority))
