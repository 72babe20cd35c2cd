"""What controllers share whose step is one kernel."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hil_safety.jit import bind
from hil_safety.lanes import Array


class Compiled(abc.ABC):
    """A dataclass of coefficients, which a record can store, with its state kept beside them."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """Sensors and motors."""

    @abc.abstractmethod
    def _kernel(self) -> tuple[Any, ...]:
        """The step and its first arguments. The rest are reference, angle, applied, requested."""

    def reset(self) -> None:
        """Subclasses clear their state. This compiles, so that the first tick does not."""
        self._bound  # noqa: B018

    def step(self, reference_rad: Array, angle_rad: Array, applied_nm: Array) -> Array:
        reference, angle, applied, requested, call = self._bound
        reference[:], angle[:], applied[:] = reference_rad, angle_rad, applied_nm
        call()
        return requested.copy()

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """Copies and worker processes get the data, not the compiled step."""
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @functools.cached_property
    def _bound(self) -> tuple[Array, Array, Array, Array, Callable[[], None]]:
        sensors, motors = self.shape
        reference, angle, applied, requested = map(np.zeros, (sensors, sensors, motors, motors))
        function, *arguments = self._kernel()
        call = bind(function, *arguments, reference, angle, applied, requested)
        return reference, angle, applied, requested, call
