"""How kernels are compiled: fixed order of operations, no allocation, and a sound cache."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from hil_safety import lanes

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime (`_nrt`) a kernel cannot allocate, and counts no references in the tick.
# Never add fastmath: it changes bits, and lets NaN pass comparisons.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A function that other kernels call. Nothing checks its indices."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def entry(function: Function) -> Function:
    """A kernel that Python calls, cached on disk. Define it after the kernels that it calls."""
    # numba watches only this function's file, so a changed guard would keep its old code.
    # The cache is filed under the name; put every source that goes into the code in the name.
    files = sorted({__file__, lanes.__file__, *_source_files(function)})
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files))
    function.__qualname__ += f"_{digest.hexdigest()[:16]}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        with contextlib.suppress(RuntimeError):  # nowhere to write: compile in each process
            compiled.enable_caching()
    return cast(Function, compiled)


def bind(
    function: Callable[..., Any], *arguments: Any, later: tuple[Any, ...] = ()
) -> Callable[..., Any]:
    """Compile now, and fix the first arguments; `later` has an example of each other one.

    The call that is returned never compiles, and spends no time on looking at types.
    """
    if not numba.config.DISABLE_JIT:
        function = cast(Any, function).compile(tuple(map(numba.typeof, arguments + later)))
    return functools.partial(function, *arguments)


def _source_files(function: Callable[..., Any]) -> set[str]:
    files = {inspect.getfile(function)}
    for name in function.__code__.co_names:
        if callee := getattr(function.__globals__.get(name), "py_func", None):
            files |= _source_files(callee)
    return files
