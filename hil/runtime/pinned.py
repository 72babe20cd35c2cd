"""The tick of a real rig, called with one pointer.

numba unpacks each of a `Tick`'s arrays anew on every call, which takes longer than the tick's own
arithmetic. Here that is done once, and the unpacked form is kept.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox
from numpy.typing import NDArray

from hil.runtime.tick import Tick, run_tick
from hil_safety.jit import bind, entry

_Arguments = tuple[Tick, NDArray[np.int64]]


def bound_tick(*arguments: Any) -> Callable[[], bool]:
    """As `bind(run_tick, tick, command_counts)`. The arrays' contents may change, as there."""
    if numba.config.DISABLE_JIT:
        return bind(run_tick, *arguments)
    pin = _Pin(arguments)
    bind(_store, pin, arguments)()
    return bind(_run, pin)


class _Pin(int):
    """The address of room for the unpacked arguments. It keeps both of them alive."""

    kind: "_PinType"
    kept: object

    def __new__(cls, arguments: _Arguments) -> "_Pin":
        kind, context = numba.typeof(arguments), cpu_target.target_context
        room = np.zeros(context.get_abi_sizeof(context.get_value_type(kind)), dtype=np.uint8)
        pin = super().__new__(cls, room.ctypes.data)
        pin.kind, pin.kept = _PinType(kind), (arguments, room)
        return pin


class _PinType(numba.types.CPointer):  # type: ignore[misc]
    pass


class _PinModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.dtype).get_value_type().as_pointer())


def _unbox(kind: Any, pin: Any, c: Any) -> Any:
    address = c.pyapi.long_as_voidptr(pin)
    return NativeValue(c.builder.bitcast(address, c.context.get_value_type(kind)))


register_model(_PinType)(_PinModel)
typeof_impl.register(_Pin)(lambda pin, _: pin.kind)
unbox(_PinType)(_unbox)


@entry
def _store(pointer: list[_Arguments], arguments: _Arguments) -> None:
    pointer[0] = arguments


@entry
def _run(pointer: list[_Arguments]) -> bool:
    tick, command_counts = pointer[0]
    return run_tick(tick, command_counts)
