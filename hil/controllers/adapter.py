"""Taking in the user's own controller."""

import inspect
from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.law import ControlLaw, Controller
from hil.controllers.state_space import law_of
from hil.tasks import Task
from hil_safety.faults import InputError

TRIAL_TICKS = 500
SMALL_SHARE = 0.01  # of each limit: `step` must be linear for signals this small
AGREEMENT = 1e-6


def adopt(source: Any, task: Task) -> Controller:
    """From an object with `reset` and `step`, or what `law_of` takes.

    A class, or a function of no arguments, is called to give one.
    """
    if isinstance(source, type) or inspect.isfunction(source):
        with plugins.blaming(source.__name__):
            source = source()
    if not hasattr(source, "step"):
        return law_of(source, task)
    if not hasattr(source, "reset"):
        raise InputError(f"{type(source).__name__} has `step`, but a controller needs `reset` too")
    controller: Controller = source
    return controller


def as_law(controller: Controller, task: Task) -> ControlLaw | None:
    """What decides its stability: for a user's object its `plant()`, held against its `step`."""
    if isinstance(controller, ControlLaw):
        axes = task.period_s, task.shape, len(task.regulated)
        if (controller.period_s, controller.shape, controller.references) != axes:
            raise InputError("the controller has another period or other axes than the task")
        return controller
    if not hasattr(controller, "plant"):
        return None
    with plugins.blaming("the controller"):
        claimed = law_of(controller.plant(), task)
        _check_follows(controller, claimed, task)
    return claimed


def _check_follows(controller: Controller, claimed: ControlLaw, task: Task) -> None:
    (sensors, motors), limits = task.shape, task.limits
    growth = np.log(max(claimed.plant().radius, 1 + 1e-9))
    ticks = int(np.clip(10 / growth, 2, TRIAL_TICKS))  # an unstable one magnifies rounding
    # Noise shows the fast terms, and an offset the slow ones.
    sizes, offsets = np.r_[task.regulated_rad, limits.angle_rad], [0.5] * claimed.references
    given = np.random.default_rng(0).uniform(-0.5, 0.5, (ticks, len(sizes)))
    given = (given + np.r_[offsets, [0.1] * sensors]) * SMALL_SHARE * sizes

    def answers(of: Controller) -> Any:
        of.reset()
        torques = np.zeros((ticks + 1, motors))
        for tick, row in enumerate(given.copy()):
            torques[tick + 1] = of.step(row[:-sensors], row[-sensors:], torques[tick].copy())
        return torques[1:] / limits.torque_nm

    given /= max(1.0, np.abs(answers(claimed)).max() / SMALL_SHARE)
    expected = answers(claimed)
    agrees = np.abs(answers(controller) - expected) <= AGREEMENT * np.abs(expected).max()
    if not agrees.all():
        raise InputError(
            f"the controller's step() departs from its plant() at tick {agrees.all(1).argmin()} "
            "of a small test signal; plant() must be the discrete system that step() computes"
        )
