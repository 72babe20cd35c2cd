"""Learn a feedback controller on real hardware without breaking it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hil.controllers.continuous import Continuous as Continuous
    from hil.controllers.design import Design as Design
    from hil.controllers.linear import LinearController as LinearController
    from hil.controllers.switching import Switching as Switching
    from hil.controllers.tunable import Tunable as Tunable
    from hil.controllers.youla import Youla as Youla
    from hil.identification.identify import identify as identify
    from hil.learning.fixed import run as run
    from hil.learning.learn import learn as learn
    from hil.learning.learn import resume as resume
    from hil.learning.study.study import study as study
    from hil.learning.sweep.sweep import sweep as sweep
    from hil.records.run import Run as Run
    from hil.runtime.batch import evaluate as evaluate
    from hil.runtime.check import check as check
    from hil.tasks import load_task as load_task
    from hil_safety.faults import InputError as InputError
    from hil_safety.faults import RigError as RigError

# Imported on first use, so that `hil --help` need not wait for numba.
_HOMES = {
    "Continuous": "hil.controllers.continuous",
    "Design": "hil.controllers.design",
    "InputError": "hil_safety.faults",
    "LinearController": "hil.controllers.linear",
    "RigError": "hil_safety.faults",
    "Run": "hil.records.run",
    "Switching": "hil.controllers.switching",
    "Tunable": "hil.controllers.tunable",
    "Youla": "hil.controllers.youla",
    "check": "hil.runtime.check",
    "evaluate": "hil.runtime.batch",
    "identify": "hil.identification.identify",
    "learn": "hil.learning.learn",
    "load_task": "hil.tasks",
    "resume": "hil.learning.learn",
    "run": "hil.learning.fixed",
    "study": "hil.learning.study.study",
    "sweep": "hil.learning.sweep.sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hil' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
