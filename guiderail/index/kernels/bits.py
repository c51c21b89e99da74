"""Bit tricks. A set of ASCII characters is two int64: `low` for 0 to 63, and `high` for 64 to 127."""

from __future__ import annotations

from guiderail.index.kernels.decorators import inlined, primitive

_GOLDEN = -0x61C8864680B583EB  # 2^64 / φ, as a signed number
_SIGN = 1 << 63


@primitive
def int64(value: int) -> int:
    """Return a value as a machine word. Compiled, this widens a table's narrow field; in Python, it wraps.

    A named tuple's fields need the first, as numba types each by its value. All that can overflow needs both.
    """
    return (value + _SIGN) % (2 * _SIGN) - _SIGN


@primitive
def int32(value: int) -> int:
    """Return a value's low 32 bits as a signed number.

    numba does all arithmetic in 64 bits. A loop over a mask that narrows its running total with this handles
    twice as many words in each vector instruction.
    """
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


@primitive
def count_bits(word: int) -> int:
    return (word % (2 * _SIGN)).bit_count()


@primitive
def lowest_bit(word: int) -> int:
    """Return the number of the lowest bit that is set, or 64."""
    return (word & -word).bit_length() - 1 if word else 64


@inlined
def has(low: int, high: int, character: int) -> bool:
    return ((low if character < 64 else high) >> (character & 63)) & 1 != 0


@inlined
def only(character: int) -> tuple[int, int]:
    bit = int64(1 << (character & 63))
    return (bit, 0) if character < 64 else (0, bit)


@inlined
def lowest(low: int, high: int) -> int:
    """Return the smallest member, or 128."""
    return lowest_bit(low) if low != 0 else 64 + lowest_bit(high)


@inlined
def without_lowest(low: int, high: int) -> tuple[int, int]:
    return (low & int64(low - 1), high) if low != 0 else (0, high & int64(high - 1))


@inlined
def from_on(character: int) -> tuple[int, int]:
    """Return the set of `character` and all above it; it may be 128 or more."""
    if character >= 128:
        return 0, 0
    return (-1 << character, -1) if character < 64 else (0, -1 << (character - 64))


@inlined
def count_below(low: int, high: int, character: int) -> int:
    below = (1 << (character & 63)) - 1
    return count_bits(low & below) if character < 64 else count_bits(low) + count_bits(high & below)


@inlined
def mix(hashed: int, value: int) -> int:
    hashed = int64((hashed ^ value) * _GOLDEN)
    return hashed ^ ((hashed >> 32) & 0xFFFFFFFF)
