"""Steps by whole tokens: those that an automaton names, and what the end of any token does to a state.

A token may be read by its text and by its id at once, and then leads to the union of the two states. (If
its text stops inside a character they have no union, and it leads to the cheaper.) Its end lets a BREAK go
on, and is counted in each span that it has touched. None of this runs for an automaton that is about text
alone. Each result is kept as an edge of its row, so a mask over many tokens makes few.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import mix
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.classes import bounds_passed, first_matched, named_at, utf8_length
from guiderail.index.kernels.closure import close, push
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.item_sets import span_of
from guiderail.index.kernels.steps import add_edge, allows_wide, bytes_to_come, pending_range, read_bytes
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    COUNTS,
    ITEM_SET_MASK,
    LONGEST_CHARACTER,
    NAMES,
    NONE,
    UNKNOWN,
    WAITS,
    Tables,
)

_NAMED, _ENDED, _JOINED = 0, 1, 2  # kinds of edge


@inlined
def _names_token(t: Tables, position: int, token: int) -> bool:
    return bounds_passed(named_at(t, position), token) & 1 == 1


@inlined
def names_any(t: Tables, handle: int) -> bool:
    return bool(handle <= ITEM_SET_MASK and t.item_sets[handle].flags & NAMES != 0)


@kernel
def is_named(t: Tables, handle: int, token: int) -> bool:
    state = t.item_sets[handle & ITEM_SET_MASK]
    for item in t.items[state.start : state.start + state.count * names_any(t, handle)]:
        if _names_token(t, item.position, token):
            return True
    return False


@inlined
def _find_edge(t: Tables, number: int, kind: int, key: int) -> int:
    index = int(t.item_sets[number].token_edges)
    while index != NONE and (t.edges[index].low != key or t.edges[index].high != kind):
        index = t.edges[index].next
    return UNKNOWN if index == NONE else int(t.edges[index].target)


@inlined
def _store_edge(t: Tables, number: int, kind: int, key: int, target: int) -> int:
    t.item_sets[number].token_edges = add_edge(t, key, kind, target, t.item_sets[number].token_edges)
    return target


@kernel
def _has_run_out(t: Tables, number: int, index: int) -> bool:
    """Whether, between characters, nothing that may come next in an item's span is sure to fit in it."""
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    register, stack, span = items[index].register, items[index].stack, span_of(t, items[index].position)
    left = t.code[span + op.MOST] - ((register + 1) >> 1)
    if left >= LONGEST_CHARACTER:
        return False
    for item in items:
        if item.register == register and item.stack == stack and span_of(t, item.position) == span:
            by_id = t.code[item.position] == op.TOKEN
            if left >= (1 if by_id else utf8_length(first_matched(t, item.position, 0))):
                return False
    return True


@kernel
def _state_after_token(t: Tables, number: int, to_come: int) -> int:
    """Return the row after a token's end, where a character still lacks `to_come` bytes."""
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    t.work_count = 0
    for index, item in enumerate(items):
        word, span = t.code[item.position], span_of(t, item.position)
        if to_come > 0 and word < op.OPEN and word != op.TERMINAL_END:
            continue  # it stood before the character
        if word == op.BREAK:
            push(t, item.position + 1, item.register, item.stack)
        elif span == NONE:
            push(t, item.position, item.register, item.stack)
        else:
            spent = ((item.register | min(to_come, 1)) + 1) >> 1
            if spent + max(to_come, 1) <= t.code[span + op.MOST]:
                push(t, item.position, 2 * spent, item.stack)
            if to_come == 0 and t.code[span + op.UNIT] == op.CUT_TOKENS and _has_run_out(t, number, index):
                push(t, t.code[span + op.EXIT], 0, item.stack)
    if t.work_count == 0 and to_come == 0:
        for item in items:
            ended = span_of(t, item.position)
            if ended != NONE:
                push(t, t.code[ended + op.EXIT], 0, item.stack)
    return close(t)


@kernel
def end_token(t: Tables, handle: int) -> int:
    """Return the handle once the token that led here has ended, or NONE if it may not end here."""
    number, to_come = handle & ITEM_SET_MASK, bytes_to_come(handle)
    if t.item_sets[number].flags & (COUNTS | WAITS) == 0:
        return handle
    after = _find_edge(t, number, _ENDED, to_come)
    if after == UNKNOWN:
        after = _store_edge(t, number, _ENDED, to_come, _state_after_token(t, number, to_come))
    if after == NONE or to_come == 0:
        return after
    first, last = pending_range(handle)
    return handle - number + after if allows_wide(t, after, first, last) else NONE


@kernel
def _read_id(t: Tables, number: int, token: int) -> int:
    """Return the row after a token that is read by its id, or NONE."""
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    key = 0  # equal for tokens that the same items name
    for index, item in enumerate(items):
        if _names_token(t, item.position, token):
            key = mix(key, index + 1)
    after = NONE if key == 0 else _find_edge(t, number, _NAMED, key)
    if after != UNKNOWN:
        return after
    t.work_count = 0
    for item in items:
        if _names_token(t, item.position, token):
            push(t, item.position + width(op.TOKEN), item.register, item.stack)
    after = close(t)
    return _store_edge(t, number, _NAMED, key, after if after == NONE else end_token(t, after))


@kernel
def _join(t: Tables, by_text: int, by_id: int) -> int:
    if by_text > ITEM_SET_MASK:
        return by_id if state_cost(t, by_id) < state_cost(t, by_text) else by_text
    after = _find_edge(t, by_text, _JOINED, by_id)
    if after != UNKNOWN:
        return after
    t.work_count = 0
    for number in (by_text, by_id):
        state = t.item_sets[number]
        for item in t.items[state.start : state.start + state.count]:
            push(t, item.position, item.register, item.stack)
    return _store_edge(t, by_text, _JOINED, by_id, close(t))


@kernel
def read_token(t: Tables, handle: int, token: int) -> int:
    """Return the handle after a token, or NONE."""
    by_text = read_bytes(t, handle, token)
    if not t.reads_tokens:
        return by_text
    if by_text != NONE:
        by_text = end_token(t, by_text)
    by_id = _read_id(t, handle, token) if names_any(t, handle) else NONE
    if by_text == NONE or by_id == NONE:
        return max(by_text, by_id)
    return _join(t, by_text, by_id)


@inlined
def is_far_from_end(t: Tables, span: int, register: int) -> bool:
    """Whether a span has room for one more token, and for all that finishing its last character can take."""
    return bool((register >> 1) + 1 + LONGEST_CHARACTER < t.code[span + op.MOST])


@kernel
def may_run_out(t: Tables, number: int) -> bool:
    """Whether a token that the row can read might leave a span too few tokens to finish its character."""
    state = t.item_sets[number]
    for item in t.items[state.start : state.start + state.count * (state.flags & COUNTS != 0)]:
        span = span_of(t, item.position)
        if span != NONE and not is_far_from_end(t, span, item.register):
            return True
    return t.shortest_span <= LONGEST_CHARACTER


@kernel
def sole_token(t: Tables, number: int) -> int:
    """Return the one token that the row names, or NONE if it names none or several."""
    state, sole = t.item_sets[number], NONE
    for item in t.items[state.start : state.start + state.count]:
        bounds = named_at(t, item.position)
        if len(bounds) > 0:
            if len(bounds) > 2 or bounds[1] - bounds[0] > 1 or NONE != sole != bounds[0]:
                return NONE
            sole = int(bounds[0])
    return sole
