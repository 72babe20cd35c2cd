"""A line between a host and a rig that can be spoiled, and that notes what the host sends."""

import collections
import os
import random
import select
import socket
import time
import tty
from contextlib import suppress

from hil_bridge.frames import Deframer
from hil_bridge.messages import COMMAND_HEAD, Kind, unpack

TO_RIG, TO_HOST = range(2)
_INFO_START = bytes([0x99, Kind.INFO, 0xCE])  # an array of nine, and then a tag


class Line:
    """It carries bytes for one host at a time. Call `carry` over and over."""

    def __init__(self, rig_address, folder):
        self.is_serial = "://" not in rig_address
        self.rig_address = rig_address
        self.commands = {}  # by epoch and then by tick, as the host sent them
        self.episode_tick, self.commanded_at = -1, 0.0  # of the latest command
        self.hellos_answered = 0
        self._ends, self._server = [None, None], None  # the rig's and the host's, as descriptors
        self._spoiling, self._ways, self._until = None, (), 0.0
        self._queues = collections.deque(), collections.deque()
        self._old, self._deframer = collections.deque(maxlen=4000), Deframer()
        self._random, self._unparsed = random.Random(0), b""
        if self.is_serial:
            self._ends[TO_HOST], self._kept_open = os.openpty()
            tty.setraw(self._kept_open)
            os.set_blocking(self._ends[TO_HOST], False)
            self.address = os.ttyname(self._kept_open)
            self.plug_in(rig_address)
        elif rig_address.startswith("ipc://"):
            self._server = socket.create_server(f"{folder}/line", family=socket.AF_UNIX)
            self.address = f"ipc://{folder}/line"
        else:
            self._server = socket.create_server(("127.0.0.1", 0))
            self.address = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"

    def plug_in(self, rig_address):
        """Lead to another rig, or with None to no rig at all."""
        self._hang_up()
        self.rig_address = rig_address
        if self.is_serial and rig_address:
            self._ends[TO_RIG] = os.open(rig_address, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)

    def spoil(self, how, seconds, ways=(TO_RIG, TO_HOST)):
        """`how` is cut, stall, delay, drop, double, corrupt or replay."""
        self._spoiling, self._ways, self._until = how, ways, time.monotonic() + seconds
        if how == "cut" and not self.is_serial:
            self._hang_up()

    def replay_all(self):
        """Send the rig again what it was sent before, armings included."""
        if not self.is_serial and self._ends[TO_RIG] is None:
            self._ends[TO_RIG] = self._dial()
            os.write(self._ends[TO_RIG], _ZEROMQ_GREETING)
            heard = b""
            while b"READY" not in heard and select.select(self._ends[:1], [], [], 10.0)[0]:
                heard += os.read(self._ends[TO_RIG], 256) or b"READY"  # or it has hung up
        self._queues[TO_RIG].extend((0.0, chunk) for chunk in self._old)

    def carry(self, also=()):
        """Wait briefly and pass on what comes. Gives those of `also` that can be read."""
        waiting = any(self._queues)
        watched = [end for end in (*self._ends, self._server) if end is not None]
        ready = select.select([*watched, *also], [], [], 0.001 if waiting else 0.02)[0]
        now = time.monotonic()
        how = self._spoiling if now < self._until else None
        for way, source in enumerate(reversed(self._ends)):
            if source in ready and (chunk := self._read(source)):
                self.hellos_answered += way == TO_HOST and _INFO_START in chunk
                is_whole = way == TO_RIG and self._note(chunk, now)
                if is_whole and not how:
                    self._old.append(chunk)
                self._queues[way].extend(
                    self._spoiled(chunk, how if way in self._ways else None, way)
                )
        for end, queue in zip(self._ends, self._queues, strict=True):
            if queue and queue[0][0] <= now:
                chunk = queue.popleft()[1]
                while queue and queue[0][0] <= now and len(chunk) < 512:
                    chunk += queue.popleft()[1]
                with suppress(OSError, TypeError):  # full or unplugged, so it is lost
                    os.write(end, chunk)
        if self._server in ready:
            self._accept(refuse=how == "cut")
        return [item for item in also if item in ready]

    def close(self):
        self._hang_up()
        if self._server:
            self._server.close()
        else:
            os.close(self._ends[TO_HOST])
            os.close(self._kept_open)

    def _spoiled(self, chunk, how, way):
        """What goes out in its place, each with the time at which it is due."""
        chance = self._random.random()
        # ZeroMQ's stream never loses bytes, so only whole messages are lost or repeated there.
        is_loose = self.is_serial or _is_one_message(chunk)
        if how == "cut" or (how == "drop" and is_loose and chance < 0.3):
            return []
        if how in ("stall", "delay"):
            return [(self._until if how == "stall" else time.monotonic() + 0.01 * chance, chunk)]
        if how == "double" and is_loose:
            return [(0.0, chunk + chunk)]
        if how == "replay" and is_loose and way == TO_RIG and self._old:
            return [(0.0, self._random.choice(self._old) + chunk)]
        if how == "corrupt" and self.is_serial and chance < 0.3:
            spoiled = bytearray(chunk)
            spoiled[self._random.randrange(len(chunk))] ^= self._random.randrange(1, 256)
            return [(0.0, bytes(spoiled))]
        return [(0.0, chunk)]

    def _note(self, chunk, now):
        """Keep the commands in it, and tell whether it is one whole message."""
        payloads = self._deframer.take_all(chunk) if self.is_serial else self._unzeromq(chunk)
        for message in map(unpack, payloads):
            if message[:1] == [Kind.COMMAND]:
                _, epoch, tick, self.episode_tick = message[:COMMAND_HEAD]
                self.commands.setdefault(epoch, {})[tick] = message[COMMAND_HEAD]
                self.commanded_at = now
        return len(payloads) == 1 and (self.is_serial or _is_one_message(chunk))

    def _unzeromq(self, chunk):
        """After a greeting of 64 bytes, each short frame is a flag, a size and a body."""
        data, payloads = self._unparsed + chunk, []
        while len(data) >= 2 and len(data) >= (size := 64 if data[0] == 0xFF else 2 + data[1]):
            payloads += [data[2:size]] if data[0] == 0 else []
            data = data[size:]
        self._unparsed = data
        return payloads

    def _read(self, end):
        try:
            chunk = os.read(end, 4096)
        except BlockingIOError:
            return b""
        except OSError:
            chunk = b""
        if not chunk:
            self._hang_up()
        return chunk

    def _accept(self, refuse):
        with self._server.accept()[0] as connection, suppress(OSError):
            if self.rig_address and not refuse:
                self._hang_up()
                self._ends = [self._dial(), _descriptor(connection)]

    def _dial(self):
        scheme, _, place = self.rig_address.partition("://")
        with socket.socket(socket.AF_UNIX if scheme == "ipc" else socket.AF_INET) as connection:
            connection.settimeout(1.0)
            connection.connect(
                place if scheme == "ipc" else ("127.0.0.1", int(place.split(":")[1]))
            )
            return _descriptor(connection)

    def _hang_up(self):
        for way in (TO_RIG,) if self.is_serial else (TO_RIG, TO_HOST):
            if self._ends[way] is not None:
                os.close(self._ends[way])
            self._ends[way], self._unparsed = None, b""
            self._queues[way].clear()


# ZMTP 3.0: the greeting of a peer with no security, and its word that it is a DEALER.
_ZEROMQ_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0") + (
    b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
)


def _is_one_message(chunk):
    return len(chunk) >= 2 and chunk[0] == 0 and len(chunk) == 2 + chunk[1]


def _descriptor(connection):
    if connection.family == socket.AF_INET:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)
    return connection.detach()
