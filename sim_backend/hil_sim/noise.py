"""Random numbers as a function of a key and a count, in integers that never overflow."""

import hashlib

from hil_safety.jit import kernel

_LOW_32 = 0xFFFFFFFF


def key(seed: int, purpose: str) -> int:
    """A 32-bit key, unrelated to that of any other seed or purpose."""
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:4])


@kernel
def _scramble(word: int) -> int:
    """A 32-bit hash; the multipliers are from Chris Wellons's public-domain hash prospector."""
    word = ((word ^ (word >> 16)) * 0x21F0AAAD) & _LOW_32
    word = ((word ^ (word >> 15)) * 0x735A2D97) & _LOW_32
    return word ^ (word >> 15)


@kernel
def normal(noise_key: int, count: int) -> float:
    """Mean 0, variance 1: the sum of twelve uniform numbers, so never beyond 6."""
    total = 0
    for draw in range(6):
        word = _scramble(_scramble((6 * count + draw) & _LOW_32) ^ noise_key)
        total += (word & 0xFFFF) + (word >> 16)
    return (total - 6 * 0xFFFF) / 65536.0
