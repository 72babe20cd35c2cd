import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil_bridge.frames import MAX_FRAME_BYTES, Deframer, frame
from hil_bridge.messages import INT32_MAX, MAX_VALUES, from_words, pack, to_words, unpack

QUICK = settings(deadline=None, derandomize=True, database=None)
PAYLOADS = st.binary(max_size=MAX_FRAME_BYTES - 3)
JUNK = st.binary(max_size=300)


def test_the_crc_is_the_published_one():
    # The check value of CRC-16/IBM-3740 is 0x29B1.
    assert frame(b"123456789") == b"\x0c123456789\x29\xb1\0"


@QUICK
@given(st.lists(PAYLOADS.map(frame) | JUNK).map(b"".join), st.lists(st.integers(0, 150)))
def test_splitting_changes_nothing_and_memory_is_bounded(stream, sizes):
    whole, deframer, found = Deframer().take_all(stream), Deframer(), []
    for size in [*sizes, len(stream)]:
        found += deframer.take_all(stream[:size])
        stream = stream[size:]
        assert len(deframer.held) <= MAX_FRAME_BYTES + 1
    assert found == whole


@QUICK
@given(JUNK, st.lists(PAYLOADS, min_size=2))
def test_junk_costs_at_most_the_next_frame(junk, payloads):
    found = Deframer().take_all(junk + b"".join(map(frame, payloads)))
    assert found[1 - len(payloads) :] == payloads[1:]


def test_an_endless_frame_is_dropped_whole():
    deframer = Deframer()
    for _ in range(1000):
        assert deframer.take(b"\1" * 256) is None
    assert len(deframer.held) == MAX_FRAME_BYTES + 1
    assert deframer.take_all(frame(b"tail") + frame(b"next")) == [b"next"]
    assert deframer.take_all(frame(b"x" * (MAX_FRAME_BYTES - 2))) == []


def test_no_damaged_byte_gets_through():
    good = frame(pack([5, 123456789, 300, -1, -20000]))
    for place in range(len(good) - 1):
        for byte in set(range(256)) - {good[place]}:
            assert Deframer().take_all(good[:place] + bytes([byte]) + good[place + 1 :]) == []


def test_the_longest_message_fits_a_frame():
    message = [INT32_MAX] * MAX_VALUES
    assert list(map(unpack, Deframer().take_all(frame(pack(message))))) == [message]


@pytest.mark.parametrize(
    "payload",
    [
        *map(pack, ([1.0], [True], [2**31], [[1]], "a", b"abcd", {}, 5, [0] * (MAX_VALUES + 1))),
        *(b"", b"\x91\xcc\x01", b"\x91\x01\x01", b"\x92\x01", b"\xdd\xff\xff\xff\xff", b"\xc1"),
    ],
)
def test_only_shortest_int32_arrays_are_messages(payload):
    assert unpack(payload) == []


@QUICK
@given(st.floats(min_value=0, max_value=math.inf))
def test_a_float_crosses_exactly(value):
    assert from_words(*unpack(pack(to_words(value)))) == value
