"""`hil.sweep`: run each case on an executor, and keep each result as it arrives."""

import contextlib
import functools
import multiprocessing
import os
import queue
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hil.experiments.sweep.cases import Case, plan
from hil.experiments.sweep.executors import cores, dask_cluster, local_processes
from hil.experiments.sweep.store import Store
from hil.experiments.sweep.trial import MEASURES, run_case
from hil.records.writer import locked
from hil.tasks import TaskSource, load_task
from hil_safety.faults import InputError

Row = dict[str, Any]
Hire = Callable[[], contextlib.AbstractContextManager[Executor]]
Receive = Callable[[Case, Row], None]

MAX_WORKERS = 1024
RESTARTS = 3  # of local workers, with no case finished in between


def sweep(
    task: TaskSource,
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] = 1,
    rigs: int = 0,
    corners: bool = False,
    executor: Executor | str | None = None,
    workers: int | None = None,
    patience_s: float = 3600.0,
    on_case: Callable[[int, int], None] = lambda done, total: None,
) -> list[Row]:
    """Learn in simulation for each combination of settings, rig and seed, and give a row for each.

    `settings` lists values for keys such as `learner`, `learner.rate` and `limits.torque_nm`.
    `rigs` are drawn from [uncertainty], and `corners` adds its extremes. `executor` is any
    `concurrent.futures` one or a Dask scheduler's address, and by default is `workers` local
    processes. Cases that `out` holds already are not run again. The sweep gives up if none
    finishes in `patience_s`.
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit('hil: call hil.sweep under `if __name__ == "__main__":`')
    if workers is not None and (executor is not None or not 1 <= workers <= MAX_WORKERS):
        raise InputError(
            f"workers must be from 1 to {MAX_WORKERS}, and is for local processes only"
        )
    if not 0 < patience_s < 1e9:
        raise InputError(f"the patience must be a positive number of seconds, not {patience_s}")
    listed = range(seeds) if isinstance(seeds, int) else seeds
    cases, store = plan(load_task(task), settings or {}, listed, rigs, corners), Store(Path(out))
    with locked(Path(out)), threadpool_limits(1):
        results = {case.key: kept for case in cases if (kept := store.result(case))}
        waiting = [case for case in cases if case.key not in results]
        hire = _hiring(executor, min(workers or cores(), len(waiting)))

        def receive(case: Case, result: Row) -> None:
            results[case.key] = result
            if "error" not in result:  # its cause may be mended by the next time
                store.keep(case, result)
            on_case(len(results), len(cases))

        on_case(len(results), len(cases))
        try:
            _finish(waiting, hire, RESTARTS if executor is None else 0, patience_s, receive)
        finally:
            rows = [_row(case, results[case.key]) for case in cases if case.key in results]
            store.tabulate(list(cases[0].settings), ["rig", "seed", *MEASURES], rows)
    return rows


def _row(case: Case, result: Row) -> Row:
    blank = dict.fromkeys([*MEASURES, "parameters"])
    return {"settings": case.settings, "rig": case.rig, "seed": case.seed} | blank | result


def _hiring(executor: Executor | str | None, workers: int) -> Hire:
    if executor is None:
        return functools.partial(local_processes, workers)
    if isinstance(executor, str):
        return functools.partial(dask_cluster, executor)
    return lambda: contextlib.nullcontext(executor)  # it stays the caller's to shut down


def _finish(
    cases: list[Case], hire: Hire, restarts: int, patience_s: float, receive: Receive
) -> None:
    """A process pool cannot outlive a worker, so what it left goes to a new one."""
    waiting, fruitless = dict(enumerate(cases)), 0
    while before := len(waiting):
        try:
            with hire() as executor:
                _gather(executor, waiting, patience_s, receive)
        except BrokenExecutor:
            fruitless = fruitless + 1 if len(waiting) == before else 1
            if fruitless > restarts:
                raise ChildProcessError(
                    f"workers died with {len(waiting):,} cases left; run the sweep again to go on"
                ) from None


def _gather(
    executor: Executor, waiting: dict[int, Case], patience_s: float, receive: Receive
) -> None:
    """Takes each case out of `waiting` once it has been received."""
    futures: dict[Future[Row], int] = {}
    done: queue.SimpleQueue[Future[Row]] = queue.SimpleQueue()
    try:
        for number, case in waiting.items():
            future = executor.submit(run_case, case)
            futures[future] = number
            future.add_done_callback(done.put)
        while futures:
            future = done.get(timeout=patience_s)
            error = BrokenExecutor() if future.cancelled() else future.exception()
            if isinstance(error, BrokenExecutor | KeyboardInterrupt):  # the latter, on a SIGTERM
                raise BrokenExecutor
            result = {"error": f"{type(error).__name__}: {error}"} if error else future.result()
            receive(waiting.pop(futures.pop(future)), result)
    except queue.Empty:
        raise TimeoutError(f"no case finished in {patience_s:g} s; raise the patience") from None
    finally:
        for future in futures:
            future.cancel()
