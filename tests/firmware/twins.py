"""The Python device and the C core, fed the same bytes and ticks."""

import math
import subprocess
from contextlib import contextmanager

from hil_bridge.backend import RigInfo
from hil_bridge.device import Device
from hil_bridge.frames import Deframer, frame
from hil_bridge.messages import Kind, pack, to_words, unpack


def rig_info(sensors=1, motors=1, limit=1000, watchdog_ticks=4):
    """Each axis has its own scale and limit, so that a mix-up shows."""
    scales = tuple(math.pi / 7**axis for axis in range(sensors + motors))
    limits = tuple(limit - 10 * axis for axis in range(sensors + motors))
    split = scales[:sensors], scales[sensors:], limits[:sensors], limits[sensors:]
    return RigInfo(0.001, *split, watchdog_ticks)


def framed(message):
    return frame(pack(message)).hex() if message else ""


class Twins:
    """Runs each call in Python, and hands `check` the call for c/harness.c and its due answer."""

    def __init__(self, check):
        self._check = check

    def _expect(self, output, *call):
        device = self.device
        shown = (device.state.value, device.fault.value, device.episode_tick, *device.torque)
        self._check(" ".join(map(str, call)), f"{output} | {' '.join(map(str, shown))}")

    def boot(self, info, boot=5, encoder_bits=32):
        self.device, self._deframer = Device(info, boot, encoder_bits), Deframer()
        self.sensors, self.motors = len(info.rad_per_count), len(info.nm_per_count)
        self.limits = [*info.angle_limit_counts, *info.torque_limit_counts]
        axes = zip((*info.rad_per_count, *info.nm_per_count), self.limits, strict=True)
        words = [word for scale, limit in axes for word in (*to_words(scale), limit)]
        head = (*to_words(info.period_s), info.watchdog_ticks, encoder_bits)
        self._expect("", "init", boot, *head, self.sensors, self.motors, *words)

    def receive(self, data, since_sample_us=77):
        output = "".join(
            f"[{len(message)}]{framed(self.device.receive(message, since_sample_us))}"
            for message in map(unpack, self._deframer.take_all(data))
            if message
        )
        self._expect(output, "receive", since_sample_us, len(data), *data)

    def tick(self, *encoders, pressed=False):
        encoders = [*encoders, *[0] * self.sensors][: self.sensors]
        self.device.latch()
        self._expect("", "latch")
        message = self.device.sample(encoders, pressed)
        self._expect(framed(message), "sample", int(pressed), *encoders)

    def trip(self, fault):
        self.device.trip(fault)
        self._expect("", "trip", fault.value)

    def skip_to(self, tick):
        self.device.tick = tick
        self._expect("", "skip", tick)

    def ratio(self, numerator, denominator):
        high, low = to_words(numerator / denominator)
        self._expect(f"{high} {low}", "ratio", numerator, denominator)

    def send(self, *message):
        self.receive(frame(pack(message)))

    def arm(self, watchdog_ticks=99, limits=None):
        self.send(Kind.ARM, 9, self.device.epoch, watchdog_ticks, *(limits or self.limits))

    def command(self, *torques, episode_tick=-1):
        torques = [*torques, *[0] * self.motors][: self.motors]
        self.send(Kind.COMMAND, self.device.epoch, self.device.tick, episode_tick, *torques)

    def clear(self):
        self.send(Kind.CLEAR, 9, self.device.epoch)


@contextmanager
def live_twins(harness):
    with subprocess.Popen([harness], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as c:

        def check(call, due):
            print(call, file=c.stdin, flush=True)
            assert c.stdout.readline() == f"{due}\n", call

        yield Twins(check)
    assert c.returncode == 0
