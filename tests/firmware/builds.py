"""Building the firmware, and the programs that test it."""

import shutil
import subprocess
from pathlib import Path

from hil_bridge.sources import SKETCH, Settings, write_sources
from hil_safety.limits import Limits

C = Path(__file__).parent / "c"
SETTINGS = Settings.make(0.001, Limits((500.0,), (1.5,)), 1000.0, 4096, 1_000_000)
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wpedantic", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ARDUINO = Path("/usr/share/arduino/hardware")

# What shows that a Debian package is installed: a program's name, or a pattern from the root.
TOOLCHAINS = {
    "host": {"gcc": "gcc"},
    "fuzzer": {"clang": "clang", "libclang-rt-dev": "usr/lib/llvm-*/lib/clang/*/lib/*/*fuzzer*"},
    "cortex-m": {
        "make": "make",
        "gcc-arm-none-eabi": "arm-none-eabi-gcc",
        "libnewlib-arm-none-eabi": "usr/lib/arm-none-eabi/newlib/nano.specs",
        "qemu-system-arm": "qemu-system-arm",
    },
    "uno": {
        "gcc": "gcc",
        "arduino-builder": "arduino-builder",
        "arduino-core-avr": "usr/share/arduino/hardware/arduino/avr",
        "libsimavr-dev": "usr/include/simavr/sim_avr.h",
        "libelf-dev": "usr/include/libelf.h",
    },
}


def missing(toolchain):
    """The Debian packages that it still needs."""
    return [
        package
        for package, sign in TOOLCHAINS[toolchain].items()
        if not (any(Path("/").glob(sign)) if "/" in sign else shutil.which(sign))
    ]


def call(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=200, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def sources(folder, settings=SETTINGS):
    write_sources(folder, settings)
    return folder


def core(folder):
    return ["-I", folder / "core", *sorted((folder / "core").glob("*.c"))]


def harness(folder, flags=(*SANITIZED, "-O1")):
    call("gcc", *STRICT, *flags, C / "harness.c", *core(folder), "-o", folder / "harness")
    return folder / "harness"


def fuzzer(folder):
    flags = [*SANITIZED, "-fsanitize=fuzzer", "-O1", "-fno-inline"]
    call("clang", *STRICT, *flags, C / "fuzz.c", *core(folder), "-o", folder / "fuzzer")
    return folder / "fuzzer"


def cortex_m_image(folder, stand_in=False):
    call("make", "-B", "-C", folder / "cortex-m", *[f"AXIS={C / 'stand_in_axis.c'}"] * stand_in)
    return folder / "cortex-m/hil_rig.elf"


def uno_image(folder):
    """The sketch, built by Arduino's own builder."""
    (folder / "build").mkdir()
    output = call(
        *("arduino-builder", "-compile", "-fqbn", "arduino:avr:uno", "-warnings", "all"),
        *("-hardware", ARDUINO, "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"),
        *("-libraries", folder / "arduino/libraries", "-build-path", folder / "build"),
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"),  # for Debian's core
        folder / SKETCH,
    )
    ours = [line for line in output.splitlines() if "warning" in line and str(folder) in line]
    assert not ours, output
    return folder / "build/hil_rig.ino.elf"


def uno_sizes(image):
    """Bytes of flash and of static RAM."""
    text, data, bss = map(int, call("avr-size", image).splitlines()[1].split()[:3])
    return text + data, data + bss


def uno_emulator(folder):
    flags = ["-O2", "-Wall", "-shared", "-fPIC", "-I/usr/include/simavr"]
    call("gcc", *flags, C / "uno.c", "-lsimavr", "-lelf", "-o", folder / "uno.so")
    return folder / "uno.so"
