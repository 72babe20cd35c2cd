"""The least that ZeroMQ can do here: two processes that pass eight bytes and do nothing else."""

import multiprocessing
import time

import numpy as np
import zmq

from hil_bridge.realtime import HOST_PRIORITY, RIG_PRIORITY, realtime

TIMEOUT_MS = 10_000


def _echo(address, count):
    with realtime(HOST_PRIORITY), zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.rcvtimeo = TIMEOUT_MS
        socket.connect(address)
        for _ in range(count):
            socket.send(socket.recv())


def round_trips_s(listen, rate_hz, seconds):
    count, times = round(rate_hz * seconds), []
    with realtime(RIG_PRIORITY), zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.rcvtimeo = socket.sndtimeo = TIMEOUT_MS
        socket.bind(listen)
        arguments = socket.last_endpoint.decode(), count
        echo = multiprocessing.get_context("spawn").Process(target=_echo, args=arguments)
        echo.start()
        for _ in range(count):
            start = time.perf_counter()
            socket.send(bytes(8))
            socket.recv()
            times.append(time.perf_counter() - start)
            time.sleep(max(0.0, 1 / rate_hz - times[-1]))
        echo.join(TIMEOUT_MS / 1000)
    return np.array(times[1:])  # the first waited for the other process to start
