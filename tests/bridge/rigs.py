"""Small rigs for the link's tests."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue

from hil_bridge.backend import RigInfo
from hil_bridge.device import Device
from hil_bridge.messages import Kind, Status
from hil_bridge.server import serve
from hil_safety.limits import Limits

INFO = RigInfo(0.001, (0.001,), (0.1,), (1000,), (100,), watchdog_ticks=5)
# For tests on the real clock: no load on the machine should trip this watchdog by chance.
PATIENT = replace(INFO, period_s=0.005, watchdog_ticks=1000)
WIDE = Limits((1e9,), (1e9,), watchdog_s=100.0)
HASTY = replace(WIDE, watchdog_s=0.3)


class Hardware:
    def __init__(self, info=PATIENT):
        self.info = info
        self.angles = [0] * len(info.rad_per_count)
        self.torque = None
        self.pressed = False
        self.closed_at = None

    def write(self, torque_counts):
        self.torque = list(torque_counts)

    def read(self):
        return self.angles

    def emergency_stop(self):
        return self.pressed

    def close(self):
        self.closed_at = self.torque


class Integrator(Hardware):
    """Simulated: each tick, the first torque adds to every angle."""

    def __init__(self, info=PATIENT):
        super().__init__(info)
        self.episode_ticks = []

    def advance(self, episode_tick):
        self.episode_ticks.append(episode_tick)
        self.angles = [angle + self.torque[0] for angle in self.angles]


def status_of(device):
    return Status.parse(device.receive([Kind.QUERY, 1]))


def armed_device(info=INFO, boot=7):
    """Armed under its own limits, with the sample of tick 0 taken."""
    device = Device(info, boot)
    limits = (*info.angle_limit_counts, *info.torque_limit_counts)
    assert device.receive([Kind.ARM, 1, device.epoch, info.watchdog_ticks, *limits]) is None
    tick(device)
    return device


def tick(device, angle=0, pressed=False):
    device.latch()
    return device.sample([angle] * len(device.angles), pressed)


@contextmanager
def serving(driver, listen, **options):
    """Run a server on a thread, and give its address."""
    news, stopping = SimpleQueue(), threading.Event()

    def run():
        try:
            serve(driver, listen, on_ready=news.put, stopping=stopping, **options)
        except Exception as error:
            news.put(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        address = news.get(timeout=30)
        if isinstance(address, Exception):
            raise address
        yield address
    finally:
        stopping.set()
        thread.join(30)
    if not news.empty():
        raise news.get()


def wait_for(condition, timeout_s=20.0):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
