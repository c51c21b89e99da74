"""Masks, each stored once by content: as token ids if it allows few, and else as its words."""

from __future__ import annotations

from guiderail.index.kernels.bits import lowest_bit, mix
from guiderail.index.kernels.markers import kernel
from guiderail.index.tables import NONE, TableFull, Tables, Words

_MOST_LISTED = 96  # setting more bits than this is slower than copying a mask
_PACKED = -1  # as a stored mask's count
_SCRAMBLE = 0x2F0B4C47


@kernel
def _list_if_few(t: Tables) -> int:
    """Return how many tokens `mask` allows, having listed them in `marked`; or _PACKED."""
    mask = t.mask
    count = 0
    for index in range(len(mask)):
        word = mask[index] & 0xFFFFFFFF
        while word != 0:
            if count == _MOST_LISTED:
                return _PACKED
            t.marked[count] = index << 5 | lowest_bit(word)
            count, word = count + 1, word & (word - 1)
    return count


@kernel
def _is_stored_as(t: Tables, number: int, count: int) -> bool:
    mask, start = t.mask, t.masks[number].start
    difference = 0
    if count == _PACKED:
        stored = t.pool[start : start + len(mask)]
        for index in range(len(mask)):
            difference |= mask[index] ^ stored[index]
    else:
        for token in t.pool[start : start + count]:
            difference |= ~mask[token >> 5] >> (token & 31) & 1
    return difference == 0


@kernel
def store_mask(t: Tables) -> int:
    """Return the number of the stored mask that equals `mask`."""
    count = t.marked_count
    if count > _MOST_LISTED:
        count = _PACKED
    elif t.is_sliced:
        count = _list_if_few(t)
    content = t.mask if count == _PACKED else t.marked[:count]
    hashed = 0  # a sum, so that it vectorises and the order of a list does not matter
    if count == _PACKED:
        for index in range(len(content)):
            hashed += (content[index] & 0xFFFFFFFF) * ((index ^ _SCRAMBLE) & 0xFFFFFFFF)
    else:
        for token in content:
            hashed += mix(0, token)
    hashed = mix(count, hashed)
    bucket = t.buckets[hashed & (t.bucket_count - 1)]
    number = int(bucket.mask)
    while number != NONE:
        stored = t.masks[number]
        if stored.hash == hashed and stored.count == count and _is_stored_as(t, number, count):
            return number
        number = stored.chain
    number, start = t.mask_count, t.pool_count
    if number == len(t.masks):
        raise TableFull("masks")
    if start + len(content) > len(t.pool):
        raise TableFull("pool")
    space = t.pool[start : start + len(content)]
    for index in range(len(content)):
        space[index] = content[index]
    stored = t.masks[number]
    stored.hash, stored.start, stored.count = hashed, start, count
    stored.chain, bucket.mask = bucket.mask, number
    t.mask_count, t.pool_count = number + 1, start + len(content)
    return number


@kernel
def load_mask(t: Tables, number: int, out: Words) -> None:
    """Write a stored mask to `out`, which is at least as long. Words past the vocabulary are cleared."""
    start, count = t.masks[number].start, t.masks[number].count
    if count == _PACKED:
        stored = t.pool[start : start + t.words]
        for index in range(len(stored)):
            out[index] = stored[index]
        out = out[len(stored) :]
    for index in range(len(out)):
        out[index] = 0
    for token in t.pool[start : start + max(count, 0)]:
        out[token >> 5] |= 1 << (token & 31)
