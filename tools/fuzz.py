"""Coverage-guided fuzzing of the C core (libFuzzer) and the Python decoders (atheris)."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def fuzz_python(options):
    import atheris

    with atheris.instrument_imports(include=["hil_bridge"]):
        from hil_bridge.frames import MAX_FRAME_BYTES, Deframer, frame
        from hil_bridge.host import Arming
        from hil_bridge.messages import State, pack, unpack
        from hil_bridge.timing import Timing
    from hil_safety.faults import Fault, RigError
    from tests.bridge.rigs import INFO, armed_device, status_of, tick

    def one_input(data):
        deframer, cut = Deframer(), sum(data[:1])
        in_two = deframer.take_all(data[:cut]) + deframer.take_all(data[cut:])
        assert in_two == Deframer().take_all(data)
        assert len(deframer.held) <= MAX_FRAME_BYTES + 1
        # Behind the CRC too, which a fuzzer would hardly ever pass by itself.
        device = armed_device()
        device.epoch = 1
        disarmed = status_of(device)._replace(epoch=0, state=State.DISARMED, fault=Fault.NONE)
        arming = Arming(INFO, disarmed, Timing(INFO.period_s))
        for payload in data.split(b"\xc1"):  # the one byte that msgpack never uses as a marker
            fits = len(payload) <= MAX_FRAME_BYTES - 3
            assert Deframer().take_all(frame(payload)) == [payload] * fits
            if reply := device.receive(unpack(payload)):
                assert unpack(pack(reply)) == reply
            tick(device)
            assert abs(device.torque[0]) <= 100 * (device.state is State.ARMED)
            with suppress(RigError):
                arming.accept(payload)
            assert len(arming.backlog) <= INFO.watchdog_ticks
            arming.backlog.clear()

    atheris.Setup([sys.argv[0], *options], atheris.instrument_func(one_input))
    atheris.Fuzz()  # this exits the process


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=["core", "python"], help="default: both")
    parser.add_argument("--seconds", type=int, default=60, help="for each (default: 60)")
    args = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    options = [f"-max_total_time={args.seconds}", "-max_len=600", "-len_control=0", "-timeout=10"]
    if args.target == "python":
        return fuzz_python(options)
    from tests.firmware import builds

    if packages := builds.missing("fuzzer"):
        parser.error(f"this needs: apt-get install {' '.join(packages)}")
    with tempfile.TemporaryDirectory() as folder:
        status = subprocess.call([builds.fuzzer(builds.sources(Path(folder))), *options])
    if status or args.target:
        return status
    return subprocess.call([sys.executable, __file__, "python", f"--seconds={args.seconds}"])


if __name__ == "__main__":
    sys.exit(main())
