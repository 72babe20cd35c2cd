"""The two executors that a sweep can make for itself: local processes, and a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing.connection import Connection

from hil_safety.faults import InputError

CONNECT_TIMEOUT_S = 10
FIRST_WORKER_TIMEOUT_S = 120


def cores() -> int:
    """Those that this process may use, which in a container or a batch job are not all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """They end with this block or with this process, even in the middle of a case."""
    context = multiprocessing.get_context("spawn")  # a fork would copy locks that threads hold
    lifeline, held = context.Pipe(duplex=False)
    with lifeline, ProcessPoolExecutor(workers, context, _follow, (lifeline,)) as pool, held:
        yield pool


def _follow(lifeline: Connection) -> None:
    def end_when_cut() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of the terminal
    threading.Thread(target=end_when_cut, daemon=True).start()


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs Dask: in hil's checkout, pip install '.[dask]'") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address}: not a scheduler's address: {error}") from None
    except OSError:
        raise ConnectionError(f"{address}: no Dask scheduler answered") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_S)
        except TimeoutError:
            raise TimeoutError(f"{address}: the scheduler has no workers") from None
        yield client.get_executor(pure=False)
