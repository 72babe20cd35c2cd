"""Test your own controller or backend. It needs the `testing` extra."""

from hil.testing.conformance import check_backend, check_controller
from hil.testing.stability import assert_robustly_stable, assert_stable
from hil.testing.strategies import plants, q_parameters, rigs, task_around

__all__ = [
    "assert_robustly_stable",
    "assert_stable",
    "check_backend",
    "check_controller",
    "plants",
    "q_parameters",
    "rigs",
    "task_around",
]
