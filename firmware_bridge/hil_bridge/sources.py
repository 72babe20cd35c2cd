"""Writing out the firmware's sources, configured for a rig."""

import math
import re
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

from hil_bridge import frames, messages
from hil_bridge.backend import MAX_AXES
from hil_safety.faults import Fault, InputError
from hil_safety.limits import Limits

_HERE = Path(__file__).parent
# A wheel has the sources inside the package, and a checkout beside it.
SOURCES = _HERE / "firmware" if (_HERE / "firmware").is_dir() else _HERE.parent / "firmware"
SKETCH = Path("arduino/hil_rig/hil_rig.ino")
_CONFIGURED = (SKETCH, Path("cortex-m/settings.h"))
_ARDUINO_LIBRARY = Path("arduino/libraries/HilRig/src")
_COARSEST_PWM_STEPS = 1024
_SHARED_CONSTANTS = (
    *("VERSION", "MAX_VALUES", "EPOCH_SPREAD", "LATE", "NO_EPISODE", "UNASKED"),
    *("ARM_HEAD", "COMMAND_HEAD", "SAMPLE_HEAD"),
)


class Settings(NamedTuple):
    """The block at the top of a port. Each field is a macro there, in capitals."""

    period_us: int
    watchdog_us: int
    angle_limit_urad: int
    torque_limit_unm: int
    full_scale_unm: int
    counts_per_turn: int
    baud: int

    @classmethod
    def make(
        cls, period_s: float, limits: Limits, full_scale_nm: float, counts_per_turn: int, baud: int
    ) -> Self:
        if (len(limits.angle_rad), len(limits.torque_nm)) != (1, 1):
            raise InputError(
                "the shipped ports drive one motor and one encoder, and this task has more: "
                "write out a one-axis task and extend a port, or use `hil rig --driver`"
            )
        _require("the period, in seconds,", period_s, 1e-4, 0.3)
        period_us = round(period_s * 1e6)
        if not math.isclose(period_us, period_s * 1e6):
            raise InputError(f"firmware needs a period of whole microseconds, not {period_s:g} s")
        _require("the watchdog, in seconds,", limits.watchdog_s, 0, 1000)
        _require("the baud rate", baud, 9600, 2_000_000)
        _require("the count for a turn", counts_per_turn, 4, 10**8)
        _require("the torque at full duty, in N m,", full_scale_nm, 1e-3, 1e6)
        count_rad, torque_nm = math.tau / counts_per_turn, min(limits.torque_nm[0], full_scale_nm)
        angle_rad, step_nm = limits.angle_rad[0], full_scale_nm / _COARSEST_PWM_STEPS
        _require("the angle limit, in radians,", angle_rad, 2 * count_rad, 2**30 * count_rad)
        _require("the torque limit, in N m,", torque_nm, 2 * step_nm, full_scale_nm)
        watchdog_us = limits.watchdog_ticks(period_s) * period_us
        millionths = (round(value * 1e6) for value in (angle_rad, torque_nm, full_scale_nm))
        return cls._make((period_us, watchdog_us, *millionths, counts_per_turn, baud))


def _require(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"for firmware, {what} must be from {low:g} to {high:g}, not {value:g}")


def protocol_header() -> str:
    constants = {name: getattr(messages, name) for name in _SHARED_CONSTANTS}
    constants |= {"MAX_AXES": MAX_AXES, "MAX_FRAME_BYTES": frames.MAX_FRAME_BYTES}
    constants |= {"CRC_START": frames.CRC_START}
    enums: tuple[type[IntEnum], ...] = (messages.Kind, messages.State, Fault)
    for enum in enums:
        constants |= {f"{enum.__name__.upper()}_{member.name}": member.value for member in enum}
    lines = ["/* Written by `hil firmware` from the Python definitions. Do not edit. */"]
    lines += ["#ifndef HIL_PROTOCOL_H", "#define HIL_PROTOCOL_H"]
    # An int has 16 bits on an AVR.
    lines += [
        f"#define HIL_{name} ({value}{'U' * (value >= 2**15)})" for name, value in constants.items()
    ]
    return "\n".join([*lines, "#endif", ""])


def _configure(text: str, settings: Settings) -> str:
    for name, value in settings._asdict().items():
        macro = f"#define {name.upper()} "
        text = re.sub(rf"(?m)^{macro}\d+ *", f"{macro}{value} ".ljust(36), text)
    return re.sub(r"(?m) +$", "", text)


def render(settings: Settings) -> dict[Path, str]:
    paths = (path for path in sorted(SOURCES.rglob("*")) if path.is_file() and path.name[0] != ".")
    files = {path.relative_to(SOURCES): path.read_text("utf-8") for path in paths}
    files[Path("core/hil_protocol.h")] = protocol_header()
    # An Arduino library can only use what is inside it.
    files |= {_ARDUINO_LIBRARY / p.name: text for p, text in files.items() if p.parts[0] == "core"}
    return files | {path: _configure(files[path], settings) for path in _CONFIGURED}


def write_sources(folder: Path, settings: Settings, *, overwrite: bool = False) -> None:
    """Unless told to overwrite, writes nothing if a file there differs, as it may hold edits."""
    files = {folder / path: text.encode() for path, text in render(settings).items()}
    try:
        for path, content in files.items():
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} exists and differs: choose another --out, or --force")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from None
