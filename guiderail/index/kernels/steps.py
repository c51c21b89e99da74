"""The transitions of the lazy DFA: reads a byte in a state, and builds the next state if it is new.

States move by whole characters, while tokens are bytes and may stop inside a character. A *handle* bridges
the two: it is a state's number plus the pending bytes of a character. Valid UTF-8 is thus enforced once,
here, and a class such as `\\w` needs none of the hundreds of byte states that it would otherwise expand to.
With no pending bytes, a handle is just the state's number, so `handle > ITEM_SET_MASK` tests whether it is
inside a character. From its lowest bit up, a handle has:

    32 bits     the number of the state before the character
    2 bits      how many bytes of the character are still to come
    2 bits      how many continuation bytes the character has in all
    the rest    the bits of the code point that have been read

A state keeps its transitions as linked lists of edges. Each edge in `edges` serves all the ASCII characters
that the state's items treat alike. Most states have one to three, so searching the list is quick, a state is
small, and no table of byte classes is needed. Edges for wide characters are in the list `wide_edges`.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import has, mix
from guiderail.index.kernels.classes import (
    END,
    SMALLEST_CODE_POINT,
    first_from,
    first_matched,
    matched,
    wide_bounds,
)
from guiderail.index.kernels.closure import ANY_WIDE, close, found_item_set, push, resume
from guiderail.index.kernels.decorators import inlined, kernel, view
from guiderail.index.kernels.terminal_ends import step_past_ends
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    ALL_WIDE,
    ASCII,
    ITEM_SET_BITS,
    ITEM_SET_MASK,
    MIXED_WIDE,
    NO_WIDE,
    NONE,
    ROOT,
    WIDE_AFTER_END,
    Table,
    TableFull,
    Tables,
)

_TWO_BITS = 3


@inlined
def bytes_to_come(handle: int) -> int:
    """Return how many bytes the handle's pending character still lacks, or 0 between characters."""
    return (handle >> ITEM_SET_BITS) & _TWO_BITS


@inlined
def pending_range(handle: int) -> tuple[int, int]:
    """Return the first and last code points that the handle's pending bytes can become."""
    pending = handle >> ITEM_SET_BITS
    shift = 6 * (pending & _TWO_BITS)  # Each byte to come holds six bits of the code point.
    first = pending >> 4 << shift
    return max(first, SMALLEST_CODE_POINT[(pending >> 2) & _TWO_BITS]), min(first + (1 << shift), END) - 1


@kernel
def add_edge(t: Tables, low: int, high: int, target: int, following: int) -> int:
    """Store an edge in front of the list that starts at `following`, and return the edge's index."""
    if t.edge_count == len(t.edges):
        raise TableFull("edges")
    edge = t.edges[t.edge_count]
    edge.low, edge.high, edge.target, edge.next = low, high, target, following
    t.edge_count += 1
    return t.edge_count - 1


@kernel
def resumed_state(t: Tables, number: int, wanted: int, is_taken: bool) -> int:
    """Return the item set that `resume` finds past a state's terminal ends, or NONE if it finds nothing.

    The result is cached in the state's `wide_edges`, with the key in `high`. The edges of `wide_step` have 0
    there, so `wanted` must not be the character 0.
    """
    key, index = 2 * wanted + is_taken, int(t.item_sets[number].wide_edges)
    while index != NONE and t.edges[index].high != key:
        index = t.edges[index].next
    if index == NONE:
        resume(t, number, wanted, is_taken)
        index = t.item_sets[number].wide_edges = add_edge(
            t, 0, key, found_item_set(t), t.item_sets[number].wide_edges
        )
    return int(t.edges[index].target)


@kernel
def _add_ascii_edge(t: Tables, number: int, character: int) -> int:
    """Build the state's transition on an ASCII character, and return the index of the new edge.

    The edge also serves every other character that exactly the same items match.
    """
    state = t.item_sets[number]
    low = high = -1  # This is the set of all ASCII characters, which each item then narrows.
    t.work_count = 0
    for item in t.items[state.start : state.start + state.count]:
        item_low, item_high, _ = matched(t, item.position)
        if has(item_low, item_high, character):
            low, high = low & item_low, high & item_high
            push(t, item.position + width(t.code[item.position]), item.register, item.stack)
        else:
            low, high = low & ~item_low, high & ~item_high
    if t.end_kinds:
        target = step_past_ends(t, number, character)
        low, high = low & t.alike_low, high & t.alike_high
    else:
        target = close(t)
    state.edges = add_edge(t, low, high, target, state.edges)
    return int(state.edges)


@inlined
def ascii_edge(t: Tables, number: int, character: int) -> int:
    """Return the index of the edge for an ASCII character that the state allows, building it if need be."""
    index = int(t.item_sets[number].edges)
    while index != NONE:
        edge = t.edges[index]
        if has(edge.low, edge.high, character):
            return index
        index = edge.next
    return _add_ascii_edge(t, number, character)


@view
def _items(t: Tables, number: int) -> Table:
    """Return the items of an item set. NONE is treated as the empty set."""
    state = t.item_sets[max(number, ROOT)]
    return t.items[state.start : state.start + state.count]


@inlined
def _reads_any(t: Tables, number: int, first: int, last: int) -> bool:
    """Return whether an item of the set matches a character from `first` to `last` inclusive."""
    is_read = False
    for item in _items(t, number):
        is_read = is_read or first_matched(t, item.position, first) <= last
    return is_read


@kernel
def allows_wide(t: Tables, number: int, first: int, last: int) -> bool:
    """Return whether the state allows any wide character from `first` to `last` inclusive."""
    state = t.item_sets[number]
    if state.wide == ALL_WIDE:
        # An overlong encoding gives an empty range, and surrogates are not characters.
        return first <= last and not (first >= 0xD800 and last <= 0xDFFF)
    if state.wide != MIXED_WIDE:
        return bool(state.wide != NO_WIDE and first_from(wide_bounds(t, state.wide), first) <= last)
    if _reads_any(t, number, first, last):
        return True
    return bool(state.flags & WIDE_AFTER_END) and _reads_any(
        t, resumed_state(t, number, ANY_WIDE, False), first, last
    )


@inlined
def _consumers_key(t: Tables, number: int, character: int, key: int) -> int:
    """Return `key` with the positions of the set's items that match the character hashed into it."""
    for item in _items(t, number):
        if first_matched(t, item.position, character) == character:
            key = mix(key, item.position + 1)
    return key


@kernel
def wide_step(t: Tables, number: int, character: int) -> int:
    """Return the state after a wide character, or NONE. A new transition is cached in `wide_edges`."""
    if not allows_wide(t, number, character, character):
        return NONE
    state = t.item_sets[number]
    # Characters that the same instructions match get the same key, and so share an edge. Unless the state is
    # MIXED_WIDE, that is true of all the wide characters that it allows.
    key = _consumers_key(t, number, character, 0) if state.wide == MIXED_WIDE else 0
    if state.flags & WIDE_AFTER_END:
        key = _consumers_key(t, resumed_state(t, number, ANY_WIDE, False), character, ~key)
    index = int(state.wide_edges)
    while index != NONE and (t.edges[index].low != key or t.edges[index].high != 0):
        index = t.edges[index].next
    if index == NONE:
        t.work_count = 0
        for item in _items(t, number):
            if first_matched(t, item.position, character) == character:
                push(t, item.position + width(t.code[item.position]), item.register, item.stack)
        target = step_past_ends(t, number, character) if t.end_kinds else close(t)
        index = state.wide_edges = add_edge(t, key, 0, target, state.wide_edges)
    return int(t.edges[index].target)


@kernel
def step_within_character(t: Tables, handle: int, byte: int) -> int:
    """Return the handle after a byte of a wide character, or NONE.

    A byte is refused if it is not valid UTF-8 here, or if the state allows no character that starts with the
    bytes so far. The state itself changes only with the character's last byte.
    """
    number, pending = handle & ITEM_SET_MASK, handle >> ITEM_SET_BITS
    if pending == 0:
        if not 0xC2 <= byte <= 0xF4:  # No other byte can start a wide character.
            return NONE
        continuations = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
        # The lead byte gives the code point's first bits, and all the continuation bytes are still to come.
        pending = (byte & (0x3F >> continuations)) << 4 | continuations << 2 | continuations
    elif byte & 0xC0 != 0x80:  # Only a continuation byte, 10xxxxxx, can come next.
        return NONE
    else:
        value = pending >> 4 << 6 | byte & 0x3F
        if pending & _TWO_BITS == 1:
            return wide_step(t, number, value)
        pending = value << 4 | (pending & 0xF) - 1  # One byte fewer is now to come.
    handle = pending << ITEM_SET_BITS | number
    first, last = pending_range(handle)
    return handle if allows_wide(t, number, first, last) else NONE


@inlined
def step(t: Tables, handle: int, byte: int) -> int:
    """Return the handle after a byte, or NONE if the byte is not allowed."""
    if byte >= ASCII or handle > ITEM_SET_MASK:
        return step_within_character(t, handle, byte)
    state = t.item_sets[handle]
    return int(t.edges[ascii_edge(t, handle, byte)].target) if has(state.low, state.high, byte) else NONE


@kernel
def read_bytes(t: Tables, handle: int, token: int) -> int:
    """Return the handle after a token's text, or NONE if the text is not allowed or the token has none."""
    start, stop = t.offsets[token], t.offsets[token + 1]
    for index in range(start, stop):
        handle = step(t, handle, t.text[index])
        if handle == NONE:
            break
    return handle if start < stop else NONE


@inlined
def accepts(t: Tables, handle: int) -> bool:
    """Return whether the text so far is a whole match, which it never is inside a character."""
    return bool(handle <= ITEM_SET_MASK and t.item_sets[handle].accepts != 0)
