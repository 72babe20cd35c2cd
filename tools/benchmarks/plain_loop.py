"""What a lab would write for itself: python-control, pyserial and a clamp, with no guard."""

import binascii
import time
import timeit

import msgpack
import numpy as np
import serial
from cobs import cobs

from hil_bridge.link import connect
from hil_bridge.messages import Kind
from hil_bridge.realtime import realtime
from hil_bridge.timing import Timing


def step_s(controller):
    system = controller.to_control()
    state, given = np.zeros(system.nstates), np.zeros(system.ninputs)

    def step():
        return system.output(0, state, given), system.dynamics(0, state, given)

    return min(timeit.repeat(step, number=500, repeat=10)) / 500


def drive(address, task, controller, seconds):
    """Hold the arm at home. It gets the same priority, and the link arms and clears for it."""
    system, timing = controller.to_control(), Timing(task.period_s)
    with connect(address) as link, serial.Serial(address, 1_000_000, timeout=0.1) as port:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            link.recover()
            with realtime():
                link.arm(task.limits)
                _ticks(port, system, link.info, timing, until)
    return timing


def _ticks(port, system, info, timing, until):
    state, held, limit = np.zeros(system.nstates), b"", info.torque_limit_counts[0]
    while time.monotonic() < until and (data := port.read(port.in_waiting or 1)):
        *frames, held = (held + data).split(b"\0")
        for frame in frames:
            checked = cobs.decode(frame)
            if binascii.crc_hqx(checked, 0xFFFF):
                continue
            kind, epoch, tick, round_trip_us, angle, *_ = msgpack.unpackb(checked[:-2])
            if kind != Kind.SAMPLE:
                return
            given = np.array([0.0, angle * info.rad_per_count[0]])
            torque_nm, state = system.output(0, state, given)[0], system.dynamics(0, state, given)
            counts = max(-limit, min(limit, round(torque_nm / info.nm_per_count[0])))
            payload = msgpack.packb([int(Kind.COMMAND), epoch, tick, -1, counts])
            port.write(cobs.encode(payload + binascii.crc_hqx(payload, 0xFFFF).to_bytes(2)) + b"\0")
            if round_trip_us < 0:
                timing.late_ticks += 1
            else:
                timing.histogram[min(round_trip_us, timing.range_us - 1) // timing.bin_us] += 1
