"""An Uno under simavr and a Cortex-M under QEMU."""

import ctypes
import os
import re
import socket
import struct
import subprocess
import tempfile
import threading
import tty
from contextlib import ExitStack, contextmanager, suppress
from select import select

from hil_bridge.frames import Deframer, frame
from hil_bridge.messages import State
from hil_bridge.realtime import RIG_PRIORITY, fifo_priority

ENCODER_A, ENCODER_B, STOP = 2, 3, 4


class Uno:
    """A transport in emulated time, which stands still between calls."""

    baud, boot_s = 1_000_000, 20.0

    def __init__(self, emulator, image):
        self._avr = ctypes.CDLL(str(emulator))
        self._avr.uno_pwm_high_cycles.restype = ctypes.c_uint64
        assert self._avr.uno_start(os.fsencode(image)) == 0
        self.drive, self.run_us, self.hang = (
            self._avr.uno_drive,
            self._avr.uno_run,
            self._avr.uno_hang,
        )
        self._deframer, self._payloads, self._edges = Deframer(), [], 0
        for pin in (ENCODER_A, ENCODER_B, STOP):
            self.drive(pin, 0)

    def send(self, payload):
        data = frame(payload)
        self._avr.uno_give(data, len(data))

    def resynchronise(self):
        self._avr.uno_give(b"\0", 1)

    def receive(self):
        buffer = ctypes.create_string_buffer(4096)
        for _ in range(100):
            count = self._avr.uno_take(buffer)
            self._payloads += self._deframer.take_all(buffer[:count])
            if self._payloads:
                return self._payloads.pop(0)
            self.run_us(20)
        return None

    def close(self):
        pass

    def turn(self, edges, edge_us=20):
        for _ in range(abs(edges)):
            self._edges += 1 if edges > 0 else -1
            self.drive(ENCODER_A, self._edges % 4 in (1, 2))
            self.drive(ENCODER_B, self._edges % 4 in (2, 3))
            self.run_us(edge_us)

    def duty(self, duration_us):
        """Run on, and give the share of that time for which pin 9 was high."""
        before = self._avr.uno_pwm_high_cycles()
        self.run_us(duration_us)
        return (self._avr.uno_pwm_high_cycles() - before) / (16 * duration_us)

    def stack_bytes(self, static_bytes):
        """The most that the stack has held. The emulator's RAM starts out as zeros."""
        free = range(0x100 + static_bytes, 0x900)
        return free.stop - next(filter(self._avr.uno_peek, free))

    def _is_driven_high(self, port, bit):
        direction = port - 1
        return bool(self._avr.uno_peek(port) & self._avr.uno_peek(direction) & 1 << bit)

    @property
    def enabled(self):
        return self._is_driven_high(0x2B, 7)

    @property
    def forward(self):
        return self._is_driven_high(0x25, 0)

    @contextmanager
    def in_real_time(self):
        """Run by the wall clock, and give the name of a pty to it."""
        board, host = os.openpty()
        tty.setraw(host)
        os.set_blocking(board, False)
        stopping = ctypes.c_int(0)
        thread = threading.Thread(target=self._avr.uno_serve, args=(board, ctypes.byref(stopping)))
        # Below the host, as the emulator seldom sleeps.
        with fifo_priority(1):
            thread.start()
        try:
            yield os.ttyname(host)
        finally:
            stopping.value = 1
            thread.join()
            os.close(board)
            os.close(host)


@contextmanager
def qemu(image, *options, hardware_watchdog=False):
    """Run an image, and give the name of the pty on its first UART."""
    command = ["qemu-system-arm", "-M", "lm3s6965evb", "-display", "none", "-monitor", "none"]
    command += ["-nic", "none", "-serial", "pty", "-kernel", str(image), *map(str, options)]
    # QEMU's clock runs on while a busy machine starves its CPU, which looks like a hang.
    command += ["-action", f"watchdog={'reset' if hardware_watchdog else 'none'}"]
    with fifo_priority(RIG_PRIORITY):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with process:
        try:
            assert select([process.stdout], [], [], 30)[0], "QEMU did not start"
            yield re.search(r"/dev/pts/\d+", process.stdout.readline().decode())[0]
        finally:
            process.kill()  # it can ignore SIGTERM while its pty is full


class StandIn:
    """The other end of c/stand_in_axis.c: a simulated driver, in the firmware's counts."""

    def __init__(self, driver, rad_per_count, nm_per_count):
        self.rows = []  # the state and the torque's count, for each of the firmware's ticks
        self.stalled = False
        self._driver = driver
        self._angle_gain = driver.info.rad_per_count[0] / rad_per_count
        self._torque_gain = nm_per_count / driver.info.nm_per_count[0]

    def _serve(self, listener):
        with suppress(OSError), listener.accept()[0] as line:
            while len(request := line.recv(8, socket.MSG_WAITALL)) == 8:
                word, episode_tick = struct.unpack("<ii", request)
                torque, state = divmod(word, 4)
                self.rows.append((State(state), torque))
                self._driver.write([round(torque * self._torque_gain)])
                self._driver.advance(episode_tick)
                self._driver.write([0])  # a simulated encoder is refreshed by a write
                angle = round(self._driver.read()[0] * self._angle_gain)
                if self.stalled:
                    self.stalled = False
                else:
                    line.sendall(struct.pack("<i", angle))

    @contextmanager
    def behind(self, image, **options):
        with ExitStack() as cleanup:
            path = f"{cleanup.enter_context(tempfile.TemporaryDirectory())}/axis"
            listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path)
            listener.listen()
            listener.settimeout(30)
            thread = threading.Thread(target=self._serve, args=(listener,), daemon=True)
            with fifo_priority(RIG_PRIORITY + 1):
                thread.start()
            cleanup.callback(thread.join, 30)
            yield cleanup.enter_context(qemu(image, "-serial", f"unix:{path}", **options))
