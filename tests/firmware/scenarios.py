"""Edge cases for the twins. They take every branch of the core, and kill its mutants."""

import math
import random
from binascii import crc_hqx

from cobs import cobs

from hil_bridge.backend import MAX_AXES
from hil_bridge.frames import MAX_FRAME_BYTES, frame
from hil_bridge.messages import EPOCH_SPREAD, INT32_MAX, MAX_VALUES, Kind, pack
from hil_safety.faults import Fault
from tests.firmware.twins import Twins, rig_info

# Each side of every change in msgpack's choice of form.
EDGES = [0, 1, -1, INT32_MAX, -INT32_MAX - 1]
EDGES += [edge + step for edge in (127, 255, 65535, -33, -129, -32769) for step in (-1, 0, 1, 2)]
SHAPES = [(1, 1), (2, 3), (3, 2), (MAX_AXES, MAX_AXES)]


def each_state(twins, info):
    """Boot afresh into disarmed, just armed, moving, timed out, and stopped."""
    for steps in range(5):
        twins.boot(info)
        if steps >= 1:
            twins.arm()
        if steps >= 2:
            twins.tick(1, 2, 3)
            twins.command(4, 5, 6)
            twins.tick(1, 2, 3)
        if steps >= 3:
            twins.trip(Fault.WATCHDOG if steps == 3 else Fault.STOPPED)
        yield


def every_request_at_every_length(twins):
    for kind in (0, *Kind):
        for length in range(9):
            for _ in each_state(twins, rig_info(1, 2)):
                device = twins.device
                second = (device.epoch, device.tick) if kind is Kind.COMMAND else (3, device.epoch)
                twins.send(*[kind, *second, 2, 30, 40, 50, 60][:length])
                twins.tick()
                twins.tick()


def stale_requests(twins):
    for off in (-1, 1):
        for _ in each_state(twins, rig_info()):
            epoch, tick = twins.device.epoch, twins.device.tick
            twins.send(Kind.COMMAND, epoch + off, tick, 0, 9)
            twins.send(Kind.COMMAND, epoch, tick + off, 0, 9)
            twins.send(Kind.ARM, 3, epoch + off, 9, 9, 9)
            twins.send(Kind.DISARM, 3, epoch + off)
            twins.send(Kind.CLEAR, 3, epoch + off)
            twins.tick()


def declarations(twins):
    for shape in SHAPES:
        twins.boot(rig_info(*shape), boot=2**32 - 2)
        twins.send(Kind.HELLO, 3)
        twins.send(Kind.QUERY, 3)
        twins.send(Kind.DESCRIBE, 3, 0, 0)
        for axis in range(-1, sum(shape) + 2):
            twins.send(Kind.DESCRIBE, 3, axis)
            twins.send(Kind.DESCRIBE, 3)
        for length in range(MAX_VALUES + 2):
            twins.send(Kind.PING, *range(length))
            twins.send(Kind.PING, *[INT32_MAX] * length)


def limits(twins):
    for shape in SHAPES:
        for offset in (-500, 1):
            twins.boot(rig_info(*shape))
            asked = [limit + offset for limit in twins.limits]
            bounds = list(map(min, asked, twins.limits))
            for sensor in range(twins.sensors):
                for sign in (1, -1):
                    twins.arm(limits=asked)
                    twins.tick()
                    for excess in (-1, 0, 1):
                        twins.command(*[sign * (b + excess) for b in bounds[twins.sensors :]])
                        twins.command(1)
                        twins.tick(*[0] * sensor, sign * (bounds[sensor] + excess - 1))
                    twins.tick(*[0] * sensor, sign * (bounds[sensor] + 1))
                    twins.tick()
                    twins.clear()
                    twins.tick(*[5000] * twins.sensors)
    for place in range(4):
        for value in (-1, 0, 1):
            twins.boot(rig_info(1, 2))
            values = [value if index == place else 2 for index in range(4)]
            twins.arm(values[0], values[1:])
    twins.boot(rig_info(), boot=boot_for_epoch(0))
    twins.arm()


def boot_for_epoch(epoch):
    return (epoch - 1) * pow(EPOCH_SPREAD, -1, 2**31) % 2**31


def timeouts_and_stops(twins):
    for asked in (1, 2, 4, 9):
        twins.boot(rig_info(2, 2))
        for silent_ticks in (6, 1, 3):
            twins.arm(asked)
            twins.tick()
            for episode_tick in (0, 7, -1, -5):
                twins.command(5, -6, episode_tick=episode_tick)
                for _ in range(1 + silent_ticks):
                    twins.tick()
            twins.clear()
    for mishap in (
        lambda: twins.tick(pressed=True),
        lambda: twins.tick(5000),
        lambda: twins.tick(5000, pressed=True),
        lambda: twins.trip(Fault.DRIVER),
    ):
        for _ in each_state(twins, rig_info(2, 2)):
            twins.command(7, 8)
            for _ in range(2):
                mishap()
                twins.tick()


def wraps(twins):
    for bits in (2, 12, 16, 31, 32):
        twins.boot(rig_info(2, 1), encoder_bits=bits)
        half, position = 2 ** (bits - 1), 0
        for step in (*[half - 1] * 5, half, half + 1, *[-half] * 9, 1, -1):
            position += step
            twins.tick(position % 2**bits, -position % 2**32)
            twins.send(Kind.QUERY, 3)
    twins.boot(rig_info(), boot=boot_for_epoch(INT32_MAX))
    twins.arm()
    twins.skip_to(INT32_MAX - 2)
    for _ in range(4):
        twins.tick()
        twins.command(5, episode_tick=INT32_MAX)


def payloads(twins):
    twins.boot(rig_info(MAX_AXES, MAX_AXES))
    for value in (*EDGES, 2**31, -(2**31) - 1, 1.0, True, None, "a", [1]):
        twins.send(Kind.PING, value)
        twins.send(Kind.PING, value, 1, value)
    for marker in range(256):
        twins.receive(frame(bytes([marker, Kind.PING, 1])))
        twins.receive(frame(bytes([marker, Kind.PING, *[1] * 15])))
        for tail in (b"", b"\1", b"\x90", b"\0\1", b"\xff\xff", b"\1\0", b"\0\0\0\1", b"\xff" * 4):
            twins.receive(frame(bytes([0x92, Kind.PING, marker]) + tail))
    for count in (2, 15, 16, MAX_VALUES, MAX_VALUES + 1, 100):
        for high in (0, 1):
            twins.receive(frame(bytes([0xDC, high, count, Kind.PING, *[1] * (count - 1)])))
    whole = pack([Kind.PING, *[INT32_MAX] * 19])
    for length in range(len(whole)):
        twins.receive(frame(whole[:length]))
    twins.receive(frame(whole + b"\1"))


def frames(twins):
    twins.boot(rig_info())
    good = frame(pack([Kind.PING, 0, 256, 0]))
    for place in range(len(good)):
        for change in (1, 2, 0x80, good[place]):
            twins.receive(good[:place] + bytes([good[place] ^ change]) + good[place + 1 :] + b"\0")
    for length in (*range(6), *range(MAX_FRAME_BYTES - 5, MAX_FRAME_BYTES + 3), 255, 256, 257):
        for junk in (b"\1" * length, b"\xff" * length, frame(b"\x92" * length)[:-1]):
            twins.receive(junk + b"\0" + good)
            twins.receive(junk + good)
    # The last link overshoots, though the CRC is right.
    query = pack([Kind.QUERY, 3])
    stuffed = cobs.encode(query + crc_hqx(query, 0xFFFF).to_bytes(2))
    twins.receive(bytes([stuffed[0] + 1, *stuffed[1:], 0]))


def ratios(twins):
    twins.boot(rig_info())
    rng = random.Random(0)
    for terms in ((1, 1), (2, 1), (1, 2), (3, 1), (1000, 10**6), (2**53, 1), (2**53 - 1, 2**53)):
        twins.ratio(*terms)
    for _ in range(50):
        twins.ratio(*(math.ceil(2 ** rng.uniform(0, 53)) for _ in range(2)))


SCENARIOS = [
    declarations,
    limits,
    timeouts_and_stops,
    stale_requests,
    wraps,
    frames,
    ratios,
    payloads,
    every_request_at_every_length,
]


def transcript():
    """All the calls for c/harness.c, and the answers that the Python device makes due."""
    lines = []
    twins = Twins(lambda *line: lines.append(line))
    for scenario in SCENARIOS:
        scenario(twins)
    return tuple("".join(f"{text}\n" for text in column) for column in zip(*lines, strict=True))
