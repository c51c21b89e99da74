"""Stores masks by their content, so that the many states which have equal masks share one copy.

A mask that allows few tokens is stored as their ids, and any other is stored as its words, or *packed*. The
contents are in `pool`, and `masks` has a record for each. The records are found by a chained hash table,
whose `buckets` are shared with the item sets. A mask's id is the index of its record.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import int32, int64, lowest_bit, mix
from guiderail.index.kernels.decorators import kernel
from guiderail.index.tables import NONE, TableFull, Tables, Words

# A mask with more tokens than this is packed, as setting their bits would be slower than copying its words.
_MOST_LISTED = 96
_PACKED = -1  # The `count` of a stored mask that is packed.
_HASH_BLOCK = 64  # The number of words that `_hash_words` adds up at a time.


@kernel
def _list_if_few(t: Tables) -> int:
    """List the tokens of `mask` in `allowed` and return their count, or _PACKED if there are too many."""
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
    """Return whether a stored mask equals `mask`, given that both have this `count`."""
    mask, start = t.mask, t.masks[mask_id].start
    # The loops collect differences and never leave early, so that the compiler can vectorise them.
    difference = int32(0)
    if count == _PACKED:
        stored = t.pool[start : start + len(mask)]
        for index in range(len(mask)):
            difference = int32(difference | mask[index] ^ stored[index])
    else:
        # The counts are equal, so it is enough that each stored token is in `mask`.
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
    """Return the id of the stored mask that equals `mask`, adding it to `masks` and `pool` if it is new."""
    count = t.allowed_count
    if count > _MOST_LISTED:
        count = _PACKED
    elif t.has_unlisted:
        # Some tokens were added to `mask` without being listed, so `allowed` must be made again.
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
def clear_if_few(t: Tables, mask_id: int) -> None:
    """Clear `mask`, which equals this stored one, if it has few tokens. That writes only their words."""
    start, count = t.masks[mask_id].start, t.masks[mask_id].count
    if count != _PACKED:
        for token in t.pool[start : start + count]:
            t.mask[token >> 5] = 0
        t.is_mask_clear = 1


@kernel
def load_mask(t: Tables, mask_id: int, out: Words) -> None:
    """Write a stored mask to `out`, which must be at least as long. Words past the vocabulary are cleared."""
    start, count = t.masks[mask_id].start, t.masks[mask_id].count
    if count == _PACKED:
        stored = t.pool[start : start + t.words]
        for index in range(len(stored)):
            out[index] = stored[index]
        out = out[len(stored) :]
    # For a packed mask, `out` is now only the spare words, and the loop over tokens is empty.
    for index in range(len(out)):
        out[index] = 0
    for token in t.pool[start : start + max(count, 0)]:
        out[token >> 5] |= 1 << (token & 31)
