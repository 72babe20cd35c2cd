"""Taking in the user's own controller, and certifying a controller of any kind."""

from typing import Any

import numpy as np

from hil import plugins
from hil.controllers.linear import Controller, LinearController
from hil.controllers.state_space import StateSpaceController
from hil.design.certificate import Certificate
from hil.design.design import Design
from hil.design.shaping import GainBounded, certify_gain
from hil.lti.system import StateSpace
from hil.tasks import Task
from hil_safety.faults import InputError

TRIAL_TICKS = 500
SMALL_SHARE = 0.01  # of each limit: `step` must be linear for signals this small
AGREEMENT = 1e-6


def certify(controller: Controller, design: Design) -> Certificate | None:
    """None for an object that offers nothing to certify, which may run only in simulation."""
    if design.task.controller.sees:
        _check_pattern(controller, design.task)
    if isinstance(controller, GainBounded):
        return certify_gain(controller, design)
    law = linear_law(controller, design.task)
    return design.envelope.certify(law) if law else None


def linear_law(controller: Controller, task: Task) -> StateSpace | None:
    """The system that decides its stability. A user's `plant()` is first held against `step`."""
    if not hasattr(controller, "plant"):
        return None
    if isinstance(controller, LinearController):
        return StateSpaceController.of(controller.plant(feedback_only=True), task).plant()
    with plugins.blaming("the controller"):
        claimed = StateSpaceController.of(controller.plant(), task)
        if type(controller) is not StateSpaceController:
            _check_follows(controller, claimed, task)
    return claimed.plant()


def _check_pattern(controller: Controller, task: Task) -> None:
    if not hasattr(controller, "plant"):
        raise InputError(f"{task.name}: controller.sees: only a linear controller can keep to it")
    law, (sensors, motors) = StateSpaceController.of(controller.plant(), task).plant(), task.shape
    sizes = np.abs(law.impulse_response(law.states + 2)).reshape(-1, motors, 2, sensors).max((0, 2))
    hidden = np.equal(task.controller.sees or 1, 0)
    for motor, sensor in np.argwhere(hidden & (sizes > AGREEMENT * sizes.max(1, keepdims=True))):
        raise InputError(
            f"{task.name}: controller.sees: the controller's motor {motor + 1} uses "
            f"sensor {sensor + 1}"
        )


def _check_follows(controller: Controller, claimed: StateSpaceController, task: Task) -> None:
    (sensors, motors), limits = task.shape, task.limits
    growth = np.log(max(claimed.plant().radius, 1 + 1e-9))
    ticks = int(np.clip(10 / growth, 2, TRIAL_TICKS))  # an unstable one magnifies rounding
    # Noise shows the fast terms, and an offset the slow ones.
    given = np.random.default_rng(0).uniform(-0.5, 0.5, (ticks, 2, sensors))
    given = (given + np.array([[0.5], [0.1]])) * SMALL_SHARE * np.array(limits.angle_rad)

    def answers(of: Controller) -> Any:
        of.reset()
        torques = np.zeros((ticks + 1, motors))
        for tick, (reference, angle) in enumerate(given.copy()):
            torques[tick + 1] = of.step(reference, angle, torques[tick].copy())
        return torques[1:] / limits.torque_nm

    given /= max(1.0, np.abs(answers(claimed)).max() / SMALL_SHARE)
    expected = answers(claimed)
    agrees = np.abs(answers(controller) - expected) <= AGREEMENT * np.abs(expected).max()
    if not agrees.all():
        raise InputError(
            f"the controller's step() departs from its plant() at tick {agrees.all(1).argmin()} "
            "of a small test signal; plant() must be the discrete system that step() computes"
        )
