"""Bit operations for the kernels: sets of ASCII characters, fixed-width integers and hashing.

A set of ASCII characters is two int64: `low` has a bit for each of the characters 0 to 63, and `high` for 64
to 127. For example, `A` is 65, so the set of it alone is `(0, 2)`. The words are signed, so `(-1, -1)` is all
of ASCII. A union, an intersection or a test of membership takes a few instructions and no memory.

Kernels also run as plain Python, whose integers never overflow. The primitives here give the same results in
both forms.
"""

from __future__ import annotations

from guiderail.index.kernels.decorators import inlined, primitive

# This is 2^64 / φ as a signed number, the multiplier of Fibonacci hashing.
_GOLDEN = -0x61C8864680B583EB
_SIGN = 1 << 63


@primitive
def int64(value: int) -> int:
    """Return a value as a signed 64-bit word.

    Compiled, this widens a table's narrow field. A named tuple's fields need that, because numba types each
    field by its value. In Python, it wraps the value as the machine would. Any expression that can overflow
    needs both effects.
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
    """Return how many bits are set in a signed 64-bit word."""
    return (word % (2 * _SIGN)).bit_count()


@primitive
def lowest_bit(word: int) -> int:
    """Return the index of the lowest bit that is set, or 64 if none is."""
    return (word & -word).bit_length() - 1 if word else 64


@inlined
def has(low: int, high: int, character: int) -> bool:
    """Return whether the set has a character, which must be ASCII."""
    return ((low if character < 64 else high) >> (character & 63)) & 1 != 0


@inlined
def only(character: int) -> tuple[int, int]:
    """Return the set of one ASCII character."""
    bit = int64(1 << (character & 63))
    return (bit, 0) if character < 64 else (0, bit)


@inlined
def lowest(low: int, high: int) -> int:
    """Return the set's smallest character, or 128 if the set is empty."""
    return lowest_bit(low) if low != 0 else 64 + lowest_bit(high)


@inlined
def without_lowest(low: int, high: int) -> tuple[int, int]:
    """Return the set without its smallest character."""
    return (low & int64(low - 1), high) if low != 0 else (0, high & int64(high - 1))


@inlined
def from_on(character: int) -> tuple[int, int]:
    """Return the set of the ASCII characters from `character` on, which is empty if that is 128 or more."""
    if character >= 128:
        return 0, 0
    return (-1 << character, -1) if character < 64 else (0, -1 << (character - 64))


@inlined
def count_below(low: int, high: int, character: int) -> int:
    """Return how many of the set's characters are less than an ASCII character."""
    below = (1 << (character & 63)) - 1
    return count_bits(low & below) if character < 64 else count_bits(low) + count_bits(high & below)


@inlined
def mix(hashed: int, value: int) -> int:
    """Return a hash with one more value mixed into it."""
    hashed = int64((hashed ^ value) * _GOLDEN)
    # A product's high bits are the best mixed, but hash tables are indexed by the low ones, so fold them
    # down.
    return hashed ^ ((hashed >> 32) & 0xFFFFFFFF)
