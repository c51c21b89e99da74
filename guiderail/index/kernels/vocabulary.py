"""Builds a vocabulary's tables, once: its trie, and the masks that slices are made from.

A token's *tail* is all but its first character. A *partial token* stops inside a character, and that
unfinished character counts as one. The tables for slices are these, where the index ASCII (128) stands for
all wide characters together:

- `first_below[c]` is the mask of the tokens whose first character is below `c`, and `count_below[c]` is their
  number. So the tokens that start within a range of characters are the difference of two masks.
- `tail_holds[c]` is the mask of the tokens whose tails hold `c`, and `holder_counts[c]` is their number.
- `tail_within[n]` is the mask of the tokens whose tails have at most `n` characters. All tails longer than
  SLICE_DEPTH count as one character longer than that.
- `partial_tokens` is the mask of the partial tokens.

Wide characters are too many to have a mask each, so they get lists of tokens instead. There is a list for
each *symbol*, which is one wide character, or the range of those that an unfinished character can become.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import int64, lowest, only, without_lowest
from guiderail.index.kernels.classes import END, SMALLEST_CODE_POINT
from guiderail.index.kernels.decorators import inlined, kernel, long_entry
from guiderail.index.tables import (
    ASCII,
    BYTES,
    LARGE_SUBTREE,
    NONE,
    SLICE_DEPTH,
    SYMBOL_BITS,
    TOKEN_BITS,
    Tables,
    Words,
)

_SORTED_BY_INSERTION = 24  # A counting sort pays only for more tokens than this.
_TOO_DEEP = 2**30  # The length given to a subtree with a wide character, so that no ASCII run includes it.


@inlined
def _byte_at(t: Tables, token: int, depth: int) -> int:
    """Return a token's byte at this depth, or NONE if the token ends there."""
    index = t.offsets[token] + depth
    return int(t.text[index]) if index < t.offsets[token + 1] else NONE


@kernel
def _sort_by_byte(t: Tables, tokens: Words, depth: int, scratch: Words) -> None:
    """Sort tokens stably, in place, by their bytes at one depth. Tokens that end there come first."""
    if len(tokens) <= _SORTED_BY_INSERTION:
        for index in range(1, len(tokens)):
            token = tokens[index]
            while index > 0 and _byte_at(t, tokens[index - 1], depth) > _byte_at(t, token, depth):
                tokens[index] = tokens[index - 1]
                index -= 1
            tokens[index] = token
        return
    # This is a counting sort. A token's bucket is its byte plus 1, as NONE is -1. Each bucket is counted one
    # entry further on, so that the running sums become the buckets' starts.
    starts, unsorted = scratch[: BYTES + 2], scratch[BYTES + 2 :]
    for index in range(len(starts)):
        starts[index] = 0
    for index, token in enumerate(tokens):
        unsorted[index] = token
        starts[_byte_at(t, token, depth) + 2] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    for token in unsorted[: len(tokens)]:
        bucket = _byte_at(t, token, depth) + 1
        tokens[starts[bucket]] = token
        starts[bucket] += 1


@kernel
def _describe_subtree(t: Tables, subtree_id: int, start: int, stop: int, depth: int) -> None:
    """Fill a record of `subtrees` with what the tokens `trie_order[start:stop]` have after `depth` bytes."""
    low = high = length = 0
    for token in t.trie_order[start:stop]:
        rest = t.text[t.offsets[token] + depth : t.offsets[token + 1]]
        length = max(length, len(rest))
        for byte in rest:
            byte_low, byte_high = only(byte & (ASCII - 1))
            low, high, length = low | byte_low, high | byte_high, length if byte < ASCII else _TOO_DEEP
    subtree = t.subtrees[subtree_id]
    subtree.low, subtree.high, subtree.length, subtree.start, subtree.stop = low, high, length, start, stop


@long_entry
def build_trie(t: Tables, scratch: Words) -> int:
    """Sort `trie_order`, and fill `nodes`, `next_duplicate` and `subtrees`. Return the number of nodes.

    This is a radix sort from the first byte on, in which each group of tokens becomes a node. Nodes are made
    breadth first, so that each one's children are adjacent and `nodes` is its own queue. While a node waits
    in that queue, its `low` and `high` are the range of `trie_order` with the tokens that pass through it.
    """
    nodes, order = t.nodes, t.trie_order
    nodes[0].low, nodes[0].high = 0, len(order)
    node_id, count, depth, level_end, subtree_count = 0, 1, 0, 1, 0
    while node_id < count:
        if node_id == level_end:
            depth, level_end = depth + 1, count
        node = nodes[node_id]
        start, stop = node.low, node.high
        _sort_by_byte(t, order[start:stop], depth, scratch)
        node.low, node.high, node.first, node.token, node.subtree = 0, 0, count, NONE, NONE
        # These tokens end at this node. The node keeps the highest id, and each one links to the next lower.
        while start < stop and _byte_at(t, order[start], depth) == NONE:
            t.next_duplicate[order[start]], node.has_duplicate = node.token, node.token != NONE
            node.token, start = order[start], start + 1
        if stop - start >= LARGE_SUBTREE:
            _describe_subtree(t, subtree_count, start, stop, depth)
            node.subtree, subtree_count = subtree_count, subtree_count + 1
        # The remaining tokens get one child for each distinct next byte.
        while start < stop:
            child, byte = nodes[count], _byte_at(t, order[start], depth)
            child.byte, child.low = byte, start
            while start < stop and _byte_at(t, order[start], depth) == byte:
                start += 1
            child.high, count = start, count + 1
            if byte < ASCII:
                low, high = only(byte)
                node.low, node.high = node.low | low, node.high | high
        node.count, node_id = count - node.first, node_id + 1
    return count


@kernel
def _character_at(t: Tables, index: int, stop: int) -> tuple[int, int, int]:
    """Return the first and last code points that the character at `text[index]` can be, and where it ends.

    The two differ if `stop` cuts the character short. Both are NONE if the bytes are not UTF-8.
    """
    lead, index = int64(t.text[index]), index + 1
    if not 0xC2 <= lead <= 0xF4:
        return (lead, lead, index) if lead < ASCII else (NONE, NONE, stop)
    following = missing = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
    value = lead & 0x3F >> following
    while missing > 0 and index < stop:
        if t.text[index] & 0xC0 != 0x80:
            return NONE, NONE, stop
        value, missing, index = value << 6 | t.text[index] & 0x3F, missing - 1, index + 1
    # Each missing byte leaves six bits open. Overlong forms and values past Unicode are cut off the range.
    first, last = (
        max(value << 6 * missing, SMALLEST_CODE_POINT[following]),
        min(value + 1 << 6 * missing, END) - 1,
    )
    is_surrogate = first >= 0xD800 and last <= 0xDFFF
    return (NONE, NONE, stop) if first > last or is_surrogate else (first, last, index)


@inlined
def _add(t: Tables, masks: Words, index: int, token: int) -> None:
    """Set a token's bit in one mask of a table that stores many masks end to end."""
    masks[index * t.words + (token >> 5)] |= 1 << (token & 31)


@kernel
def _accumulate(t: Tables, masks: Words) -> None:
    """Add each mask's tokens to all the masks after it."""
    for index in range(t.words, len(masks)):
        masks[index] |= masks[index - t.words]


@long_entry
def describe_tokens(t: Tables) -> tuple[int, int]:
    """Fill the masks and counts that slices are made from, and set `longest`.

    Each wide character of each token is written to `reached` as a pair of its symbol and the token. Return
    the number of pairs, and the number of tokens that are not whole UTF-8. A token that no state can read
    from the start of a character is in none of the masks.
    """
    pair_count = broken_count = 0
    for token in t.trie_order:
        start, stop = int64(t.offsets[token]), int64(t.offsets[token + 1])
        index, length, low, high, lead, tail_is_wide = start, 0, 0, 0, min(int64(t.text[start]), ASCII), False
        first, last, earlier_pairs = 0, 0, pair_count
        while index < stop:
            first, last, index = _character_at(t, index, stop)
            if first >= ASCII:
                # From the high bits down, a pair has the first code point, how many more the symbol may be,
                # and the token. Sorting the pairs therefore groups the tokens by symbol.
                t.reached[pair_count] = (first << SYMBOL_BITS | last - first) << TOKEN_BITS | token
                pair_count, tail_is_wide = pair_count + 1, tail_is_wide or length > 0
            elif first != NONE and length > 0:
                character_low, character_high = only(first)
                low, high = low | character_low, high | character_high
            length += 1
        broken_count += first == NONE or first != last
        if first == NONE:
            # The token is not UTF-8, so take back its pairs.
            pair_count = earlier_pairs
            # A token that starts inside a character can still be read after a partial token. Its bytes are
            # taken as its length.
            if t.text[start] & 0xC0 == 0x80:
                t.longest = max(t.longest, stop - start)
            continue
        t.longest = max(t.longest, length)
        t.first_counts[lead + 1] += 1
        _add(t, t.first_below, lead + 1, token)
        _add(t, t.tail_within, min(length - 1, SLICE_DEPTH + 1), token)
        if first != last:
            _add(t, t.partial_tokens, 0, token)
        if tail_is_wide:
            _add(t, t.tail_holds, ASCII, token)
            t.holder_counts[ASCII] += 1
        while low | high != 0:
            _add(t, t.tail_holds, lowest(low, high), token)
            t.holder_counts[lowest(low, high)] += 1
            low, high = without_lowest(low, high)
    # So far each token is only in the entry for its own first character or length. Make them cumulative.
    _accumulate(t, t.first_below)
    _accumulate(t, t.tail_within[: (min(t.longest, SLICE_DEPTH + 1) + 1) * t.words])
    for index in range(1, len(t.first_counts)):
        t.first_counts[index] += t.first_counts[index - 1]
    return pair_count, broken_count
