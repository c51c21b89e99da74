"""Follows a state through the source text that a request quotes from.

A quote must be a substring of the source, and must also match its own pattern. A token is therefore allowed
only if the quote so far, with that token, occurs somewhere in the source from which the quote can still be
finished. These kernels find out once where each possible quote can end, and then, for each mask, walk the
vocabulary's trie and the source's suffix array together.

`remembering/source.py` makes the arrays that they take:

- `text` has the source's bytes as JSON writes them in a string. STARTS_CHARACTER is added to each byte that
  starts a character. The last entry is one that no state can read, so no scan needs to test for the end.
- `order` is the suffix array of `text`. A *piece* is the part of a quote that has been written so far, and
  its occurrences are one range of `order`.
- `first[a]` and `last[a]` are the first and the last offset at which a quote that starts at offset `a` can
  end. They are NONE if it can never end.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.spelling import child_by
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.walk import allow_token
from guiderail.index.tables import MEMO_SLOTS, NONE, STARTS_CHARACTER, TableFull, Tables, Words

_BYTE = 255  # An AND with this removes STARTS_CHARACTER from an entry of `text`.
_QUOTE, _BACKSLASH, _U, _DELETE = b'"\\u\x7f'
_LOOK_AHEAD = 2048  # `nearest_end` scans at most this many bytes for the next offset at which to end.
_TRIES_FOR_A_LOOK = 128  # Such a scan is slow, so it uses up this many of the `tries`.
_WHOLE_SUBTREE = -1  # As a piece's depth, this tells the walk to allow every token at or below the node.
_FIELDS = 5  # An entry of the walk's stack is a trie node and the four fields of a `Piece`.


class Piece(NamedTuple):
    """The first `depth` bytes, which the suffixes `order[low:high]` share, and the state after them."""

    low: int
    high: int
    depth: int
    handle: int


@inlined
def _may_close(t: Tables, handle: int, text: Words, offset: int) -> bool:
    """Return whether a quote can end at this offset: it is between characters, and the state can read `"`."""
    return bool(text[offset] & STARTS_CHARACTER) and step(t, handle, _QUOTE) != NONE


@kernel
def match_from(
    t: Tables, handle: int, text: Words, start: int, first: Words, last: Words, memo: Words
) -> int:
    """Set `first[start]` and `last[start]` for a quote whose state just after its opening `"` is `handle`.

    Return the number of bytes read, as a measure of the work done.

    Scanning on from every start would take quadratic time, so scans share their results, and the caller must
    take the starts from right to left. For each offset, `memo` has MEMO_SLOTS slots of 3 words: a state in
    which an earlier scan passed that offset, the next offset at which that scan could end, and the last. A
    scan that arrives in one of those states would go the same way from there, so it stops.
    """
    # The first pass finds where the scan stops, because the state refuses a byte or is found in `memo`.
    offset, state = start, handle
    nearest = farthest = NONE
    while state != NONE:
        slot = 3 * (MEMO_SLOTS * offset + state % MEMO_SLOTS)
        if text[offset] & STARTS_CHARACTER and memo[slot] == state:
            nearest, farthest = int(memo[slot + 1]), int(memo[slot + 2])
            break
        state = step(t, state, text[offset] & _BYTE)
        offset += 1
    # The states are all made now, so nothing below can raise and leave `memo` half written. The second pass
    # finds the last end.
    stop, state, waiting, last_end = offset, handle, start, farthest
    for offset in range(start, stop):
        if _may_close(t, state, text, offset):
            last_end = max(last_end, offset)
        state = step(t, state, text[offset] & _BYTE)
    # The third pass fills in `memo`. The offsets from `waiting` on do not know their next end yet, and get it
    # when the pass comes to one. `handle` follows behind `state`, as the state at `waiting`.
    state, first[start], last[start] = handle, NONE, last_end
    for offset in range(start, stop + 1):
        if offset == stop or _may_close(t, state, text, offset):
            end = nearest if offset == stop else offset
            first[start] = end if waiting == start else first[start]
            for passed in range(waiting, min(offset + 1, stop)):
                if text[passed] & STARTS_CHARACTER:
                    slot = 3 * (MEMO_SLOTS * passed + handle % MEMO_SLOTS)
                    memo[slot], memo[slot + 1] = handle, end
                    memo[slot + 2] = NONE if end == NONE else last_end
                handle = step(t, handle, text[passed] & _BYTE)
            waiting = offset + 1
        if offset < stop:
            state = step(t, state, text[offset] & _BYTE)
    return stop - start + 1


@kernel
def first_above(text: Words, order: Words, low: int, high: int, depth: int, byte: int) -> int:
    """Return the first index in `low:high` whose suffix goes on with a byte greater than `byte`, or `high`.

    The suffixes `order[low:high]` must share their first `depth` bytes, so they are sorted by the next one.
    """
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
    """Return the start and the end of a short span of `text` that finishes a piece.

    The span is the shortest among the first `tries` occurrences of the piece that can be finished. It is
    empty if the quote can close at once, and it starts at NONE if no occurrence can be finished.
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
        # The piece is already past this occurrence's first end, so scan for the next one. If none is near,
        # settle for the last end.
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
    """Push a trie node and its piece on the walk's stack, `reached`, unless the node is NONE.

    Return the stack's new size, in words.
    """
    if node == NONE:
        return size
    if size + _FIELDS > len(t.reached):
        raise TableFull("reached")
    t.reached[size], t.reached[size + 1], t.reached[size + 2] = node, piece.low, piece.high
    t.reached[size + 3], t.reached[size + 4] = piece.depth, piece.handle
    return size + _FIELDS


@inlined
def _allow(t: Tables, node: int, start: int, end: int) -> None:
    """Allow the tokens that end at a trie node. Record the span for each in `spans`, and raise `horizon`."""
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
    """Add to `mask` and `allowed` the tokens at or below the trie node `root` that go on with a piece.

    For each token in `allowed`, `spans` gets the start and the end of the `nearest_end` after it, and
    `horizon` gets the length of the longest of those spans. Two kinds of token are added with an empty span
    and left for the caller to check: those that close the quote, whatever follows in them, and those that may
    spell the quote's next character as `\\uXXXX`.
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
        # An empty span means that the quote can close here.
        if start == end:
            size = _push(t, size, child_by(t, node_id, _QUOTE), whole)
        may_escape = False
        # Split the occurrences by their next byte, and follow each byte that the trie and the state have too.
        while low < high and node.count > 0:
            entry = text[order[low] + depth]
            byte = entry & _BYTE
            stop = first_above(text, order, low, high, depth, byte)
            # A character may be spelled as `\uXXXX` if the source has it escaped, or if it is DEL or wide.
            # The byte 255 is not a character, but the entry that no state can read.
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
    """Cut the text into tokens, always taking the longest. At each cut, set `counts` to the tokens before it.

    A byte that starts no token counts as one. The caller uses the counts to bound the tokens that a span
    needs.
    """
    offset = count = 0
    while offset < len(text):
        counts[offset], node, end = count, 0, offset + 1
        for ahead in range(offset, len(text)):
            node = child_by(t, node, text[ahead] & _BYTE)
            if node == NONE:
                break
            end = ahead + 1 if t.nodes[node].token != NONE else end
        offset, count = end, count + 1
