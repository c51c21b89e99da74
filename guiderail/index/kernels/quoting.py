"""Follows a state through the text that a request quotes from. `remembering/source.py` makes the arrays.

`text` has the source's bytes as JSON writes them in a string, with STARTS_CHARACTER added to each byte that
does, and ends with an entry that no state can read. `order` is its suffix array, so the occurrences of a
piece are one range of `order`. A quote that starts at position `a` can first end at `first[a]`, and last at
`last[a]`, which is NONE if it can never end.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.spelling import child_by
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.walk import allow_token
from guiderail.index.tables import NONE, RUNS_KEPT, STARTS_CHARACTER, TableFull, Tables, Words

_BYTE = 255
_QUOTE, _BACKSLASH, _U, _DELETE = b'"\\u\x7f'
_LOOK_AHEAD = 2048  # bytes in which the next place to end is looked for
_TRIES_FOR_A_LOOK = 128
_WHOLE_SUBTREE = -1  # as a depth
_FIELDS = 5  # of an entry of the walk's stack


class Piece(NamedTuple):
    """The `depth` bytes at which the suffixes `order[low:high]` start, and the state after them."""

    low: int
    high: int
    depth: int
    handle: int


@inlined
def _may_close(t: Tables, handle: int, text: Words, offset: int) -> bool:
    return bool(text[offset] & STARTS_CHARACTER) and step(t, handle, _QUOTE) != NONE


@kernel
def match_from(
    t: Tables, handle: int, text: Words, start: int, first: Words, last: Words, memo: Words
) -> int:
    """Set `first[start]` and `last[start]` for the quote that opens in a state. Return the bytes read.

    Starts must come from right to left. `runs` has, for each position, some states in which earlier runs
    passed it, and where each run could next end and last end. A run that meets one of those stops there.
    """
    offset, state = start, handle
    nearest = farthest = NONE
    while state != NONE:
        slot = 3 * (RUNS_KEPT * offset + state % RUNS_KEPT)
        if text[offset] & STARTS_CHARACTER and memo[slot] == state:
            nearest, farthest = int(memo[slot + 1]), int(memo[slot + 2])
            break
        state = step(t, state, text[offset] & _BYTE)
        offset += 1
    # The states are all made now, so nothing below can raise and leave `runs` half written.
    stop, state, waiting, last_end = offset, handle, start, farthest
    for offset in range(start, stop):
        if _may_close(t, state, text, offset):
            last_end = max(last_end, offset)
        state = step(t, state, text[offset] & _BYTE)
    state, first[start], last[start] = handle, NONE, last_end
    for offset in range(start, stop + 1):
        if offset == stop or _may_close(t, state, text, offset):
            end = nearest if offset == stop else offset
            first[start] = end if waiting == start else first[start]
            for passed in range(waiting, min(offset + 1, stop)):
                if text[passed] & STARTS_CHARACTER:
                    slot = 3 * (RUNS_KEPT * passed + handle % RUNS_KEPT)
                    memo[slot], memo[slot + 1] = handle, end
                    memo[slot + 2] = NONE if end == NONE else last_end
                handle = step(t, handle, text[passed] & _BYTE)
            waiting = offset + 1
        if offset < stop:
            state = step(t, state, text[offset] & _BYTE)
    return stop - start + 1


@kernel
def first_above(text: Words, order: Words, low: int, high: int, depth: int, byte: int) -> int:
    """Return the first of a piece's occurrences that goes on with a greater byte than this."""
    while low < high:
        middle = (low + high) >> 1
        if text[order[middle] + depth] & _BYTE <= byte:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def nearest_end(
    t: Tables, text: Words, order: Words, first: Words, last: Words, piece: Piece, tries: int
) -> tuple[int, int]:
    """Return the shortest span of the text that finishes a piece, among its first `tries` that do.

    The span starts at NONE if there is none.
    """
    low, high, depth, handle = piece
    best_start, best_end = NONE, 0
    if low < high and _may_close(t, handle, text, order[low] + depth):
        return order[low] + depth, order[low] + depth
    for start in order[low:high]:
        offset, end = start + depth, int(first[start])
        if last[start] < offset:
            continue
        tries -= 1
        if end < offset:
            end, state, tries = offset, handle, tries - _TRIES_FOR_A_LOOK
            while state != NONE and end < last[start] and not _may_close(t, state, text, end):
                state = step(t, state, text[end] & _BYTE) if end - offset < _LOOK_AHEAD else NONE
                end += 1
            end = int(last[start]) if state == NONE else end
        if best_start == NONE or end - offset < best_end - best_start:
            best_start, best_end = offset, end
        if tries <= 0:
            break
    return best_start, best_end


@inlined
def _push(t: Tables, size: int, node: int, piece: Piece) -> int:
    if node == NONE:
        return size
    if size + _FIELDS > len(t.reached):
        raise TableFull("reached")
    t.reached[size], t.reached[size + 1], t.reached[size + 2] = node, piece.low, piece.high
    t.reached[size + 3], t.reached[size + 4] = piece.depth, piece.handle
    return size + _FIELDS


@inlined
def _allow(t: Tables, node: int, start: int, end: int) -> None:
    token = int(t.nodes[node].token)
    while token != NONE:
        if t.mask[token >> 5] >> (token & 31) & 1 == 0:
            if 2 * t.allowed_count + 2 > len(t.spans):
                raise TableFull("spans")
            t.spans[2 * t.allowed_count], t.spans[2 * t.allowed_count + 1] = start, end
            t.horizon = max(t.horizon, end - start)
            allow_token(t, token)
        token = t.next_duplicate[token]


@kernel
def walk_source(
    t: Tables, text: Words, order: Words, first: Words, last: Words, root: int, piece: Piece, tries: int
) -> None:
    """Mark the tokens below a trie node that go on with a piece.

    `spans` gets the `nearest_end` after each, and `horizon` the length of the longest of those. Two kinds
    of token are marked with an empty span and left for the caller to check: those that close the quote,
    whatever follows in them, and those that may spell its next character as `\\uXXXX`.
    """
    whole = Piece(int64(0), int64(0), int64(_WHOLE_SUBTREE), int64(0))
    size = _push(t, 0, root, piece)
    while size > 0:
        size -= _FIELDS
        node_id, low, high = t.reached[size], t.reached[size + 1], t.reached[size + 2]
        depth, handle, node = t.reached[size + 3], t.reached[size + 4], t.nodes[t.reached[size]]
        if depth == _WHOLE_SUBTREE:
            _allow(t, node_id, 0, 0)
            for child in range(node.first, node.first + node.count):
                size = _push(t, size, child, whole)
            continue
        start, end = nearest_end(t, text, order, first, last, Piece(low, high, depth, handle), tries)
        if start == NONE:
            continue
        _allow(t, node_id, start, end)
        if start == end:
            size = _push(t, size, child_by(t, node_id, _QUOTE), whole)
        may_escape = False
        while low < high and node.count > 0:
            entry = text[order[low] + depth]
            byte = entry & _BYTE
            stop = first_above(text, order, low, high, depth, byte)
            may_escape |= entry >= STARTS_CHARACTER and (byte == _BACKSLASH or _DELETE <= byte < _BYTE)
            child = child_by(t, node_id, byte)
            after = NONE if child == NONE else step(t, handle, byte)
            if after != NONE:
                size = _push(t, size, child, Piece(low, stop, depth + 1, after))
            low = stop
        escape = child_by(t, node_id, _BACKSLASH) if may_escape else NONE
        if escape != NONE:
            _allow(t, escape, 0, 0)
            size = _push(t, size, child_by(t, escape, _U), whole)


@kernel
def count_segments(t: Tables, text: Words, counts: Words) -> None:
    """Cut the text into tokens, the longest first. Set `counts` at each cut to the tokens before it."""
    offset = count = 0
    while offset < len(text):
        counts[offset], node, end = count, 0, offset + 1
        for ahead in range(offset, len(text)):
            node = child_by(t, node, text[ahead] & _BYTE)
            if node == NONE:
                break
            end = ahead + 1 if t.nodes[node].token != NONE else end
        offset, count = end, count + 1
