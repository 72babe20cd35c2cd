"""Frames on a byte stream: COBS of a payload and its CRC, then a zero."""

from binascii import crc_hqx

from cobs.cobs import DecodeError, decode, encode

CRC_START = 0xFFFF
MAX_FRAME_BYTES = 128  # without the zero; the longest message needs 121


def frame(payload: bytes) -> bytes:
    framed: bytes = encode(payload + crc_hqx(payload, CRC_START).to_bytes(2)) + b"\0"
    return framed


class Deframer:
    """Finds the payloads in a stream, however it is split, and drops whatever is damaged."""

    __slots__ = ("unfinished",)

    def __init__(self) -> None:
        self.unfinished = b""

    def feed(self, data: bytes) -> list[bytes]:
        pieces = (self.unfinished + data).split(b"\0")
        self.unfinished = pieces.pop()
        if self.unfinished:
            # One byte too many is enough to remember that this frame is too long.
            self.unfinished = self.unfinished[: MAX_FRAME_BYTES + 1]
        payloads = []
        for piece in pieces:
            try:
                checked = decode(piece)
            except DecodeError:
                continue
            # The CRC of a payload followed by its own CRC is zero.
            if not crc_hqx(checked, CRC_START) and len(piece) <= MAX_FRAME_BYTES:
                payloads.append(checked[:-2])
        return payloads
