"""Masks, each stored once by content: as token ids if it allows few, and else as its words."""

from __future__ import annotations

from guiderail.index.kernels.bits import int32, int64, lowest_bit, mix
from guiderail.index.kernels.decorators import kernel
from guiderail.index.tables import NONE, TableFull, Tables, Words

_MOST_LISTED = 96  # setting more bits than this is slower than copying a mask
_PACKED = -1  # as a stored mask's count
_HASH_BLOCK = 64  # words


@kernel
def _list_if_few(t: Tables) -> int:
    """Return how many tokens `mask` allows, having listed them in `allowed`; or _PACKED."""
    mask = t.mask
    count = 0
    for index in range(len(mask)):
        word = mask[index] & 0xFFFFFFFF
        while word != 0:
            if count == _MOST_LISTED:
                return _PACKED
            t.allowed[count] = index << 5 | lowest_bit(word)
            count, word = count + 1, word & (word - 1)
    return count


@kernel
def _is_stored_as(t: Tables, mask_id: int, count: int) -> bool:
    mask, start = t.mask, t.masks[mask_id].start
    difference = int32(0)
    if count == _PACKED:
        stored = t.pool[start : start + len(mask)]
        for index in range(len(mask)):
            difference = int32(difference | mask[index] ^ stored[index])
    else:
        for token in t.pool[start : start + count]:
            difference = int32(difference | ~mask[token >> 5] >> (token & 31) & 1)
    return difference == 0


@kernel
def _hash_words(words: Words) -> int:
    """Return a hash made from the sum of each block of words, as the compiler can vectorise a plain sum."""
    hashed = 0
    for start in range(0, len(words), _HASH_BLOCK):
        block, total = words[start : min(start + _HASH_BLOCK, len(words))], int32(0)
        for index in range(len(block)):
            total = int32(total + block[index])
        hashed = mix(hashed, int64(total))
    return hashed


@kernel
def _hash_tokens(tokens: Words) -> int:
    """Return a hash that does not depend on the order of the tokens."""
    total = 0
    for token in tokens:
        total = int64(total + mix(0, token))
    return total


@kernel
def store_mask(t: Tables) -> int:
    """Return the number of the stored mask that equals `mask`."""
    count = t.allowed_count
    if count > _MOST_LISTED:
        count = _PACKED
    elif t.is_sliced:
        count = _list_if_few(t)
    content = t.mask if count == _PACKED else t.allowed[:count]
    hashed = mix(count, _hash_words(content) if count == _PACKED else _hash_tokens(content))
    bucket = t.buckets[hashed & (t.bucket_count - 1)]
    mask_id = int(bucket.mask)
    while mask_id != NONE:
        stored = t.masks[mask_id]
        if stored.hash == hashed and stored.count == count and _is_stored_as(t, mask_id, count):
            return mask_id
        mask_id = stored.chain
    mask_id, start = t.mask_count, t.pool_count
    if mask_id == len(t.masks):
        raise TableFull("masks")
    if start + len(content) > len(t.pool):
        raise TableFull("pool")
    space = t.pool[start : start + len(content)]
    for index in range(len(content)):
        space[index] = content[index]
    stored = t.masks[mask_id]
    stored.hash, stored.start, stored.count = hashed, start, count
    stored.chain, bucket.mask = bucket.mask, mask_id
    t.mask_count, t.pool_count = mask_id + 1, start + len(content)
    return mask_id


@kernel
def load_mask(t: Tables, mask_id: int, out: Words) -> None:
    """Write a stored mask to `out`, which is at least as long. Words past the vocabulary are cleared."""
    start, count = t.masks[mask_id].start, t.masks[mask_id].count
    if count == _PACKED:
        stored = t.pool[start : start + t.words]
        for index in range(len(stored)):
            out[index] = stored[index]
        out = out[len(stored) :]
    for index in range(len(out)):
        out[index] = 0
    for token in t.pool[start : start + max(count, 0)]:
        out[token >> 5] |= 1 << (token & 31)
