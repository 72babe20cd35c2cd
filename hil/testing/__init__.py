"""Test your own controller or backend. The strategies need `pip install hil[testing]`."""

from hil.testing.stability import assert_robustly_stable, assert_stable
from hil.testing.strategies import plants, q_parameters, rigs, task_around

__all__ = [
    "assert_robustly_stable",
    "assert_stable",
    "plants",
    "q_parameters",
    "rigs",
    "task_around",
]
