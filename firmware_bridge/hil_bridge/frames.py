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

    __slots__ = ("held",)

    def __init__(self) -> None:
        self.held = b""  # while this has a zero in it, call `take` with no new bytes

    def take(self, data: bytes) -> bytes | None:
        """The payload of the next frame, if that is complete and sound."""
        piece, zero, self.held = (self.held + data).partition(b"\0")
        if not zero:
            # One byte too many is enough to remember that this frame is too long.
            self.held = piece[: MAX_FRAME_BYTES + 1]
            return None
        try:
            checked: bytes = decode(piece)
        except DecodeError:
            return None
        # The CRC of a payload followed by its own CRC is zero.
        if crc_hqx(checked, CRC_START) or len(piece) > MAX_FRAME_BYTES:
            return None
        return checked[:-2]

    def take_all(self, data: bytes) -> list[bytes]:
        payloads = [self.take(data)]
        while 0 in self.held:
            payloads.append(self.take(b""))
        self.held = self.held[: MAX_FRAME_BYTES + 1]
        return [payload for payload in payloads if payload is not None]
