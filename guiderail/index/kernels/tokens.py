"""Steps by whole tokens: reads a token by its id, and applies the effects of a token's end to a state.

Most automata are about text alone. A token is then just its bytes, and nothing here runs but `read_token`.
Three things make an automaton see tokens:

    - A TOKEN instruction *names* some tokens, which means that it reads them by id.
    - A BREAK waits for the current token to end.
    - A *span* is a BOUND that counts tokens. A token's end is counted in each span that it has touched.

A state may read one token both by its text and by its id, and the token then leads to the union of the two
results. If the text stops inside a character, the two have no union, because a handle's pending bytes apply
to all its items. The token then leads to the cheaper of the two.

Each result is cached as an edge in the state's `token_edges`, so a mask over many tokens computes few of
them.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import mix
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.classes import bounds_passed, first_matched, named_at, utf8_length
from guiderail.index.kernels.closure import add_to_found, close, found_item_set, push
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.item_sets import span_of
from guiderail.index.kernels.steps import add_edge, allows_wide, bytes_to_come, pending_range, read_bytes
from guiderail.index.kernels.terminal_ends import add_generation, state_of_survivors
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

# These are the kinds of edge in `token_edges`: reading a token by id, ending a token, and the union of two
# states. An edge has its kind in `high` and its key in `low`.
_NAMED, _ENDED, _JOINED = 0, 1, 2


@inlined
def _names_token(t: Tables, position: int, token: int) -> bool:
    """Return whether the instruction is a TOKEN that reads this token by id."""
    return bounds_passed(named_at(t, position), token) & 1 == 1


@inlined
def names_any(t: Tables, handle: int) -> bool:
    """Return whether the handle can read some token by id, which it never can inside a character."""
    return bool(handle <= ITEM_SET_MASK and t.item_sets[handle].flags & NAMES != 0)


@kernel
def is_named(t: Tables, handle: int, token: int) -> bool:
    """Return whether the handle can read this token by id."""
    state = t.item_sets[handle & ITEM_SET_MASK]
    # Multiplying by the boolean makes the slice empty if the state names no token.
    for item in t.items[state.start : state.start + state.count * names_any(t, handle)]:
        if _names_token(t, item.position, token):
            return True
    return False


@inlined
def _find_edge(t: Tables, number: int, kind: int, key: int) -> int:
    """Return the cached target of one of the state's token edges, which may be NONE, or else UNKNOWN."""
    index = int(t.item_sets[number].token_edges)
    while index != NONE and (t.edges[index].low != key or t.edges[index].high != kind):
        index = t.edges[index].next
    return UNKNOWN if index == NONE else int(t.edges[index].target)


@inlined
def _store_edge(t: Tables, number: int, kind: int, key: int, target: int) -> int:
    """Cache a target in the state's token edges, and return that target."""
    t.item_sets[number].token_edges = add_edge(t, key, kind, target, t.item_sets[number].token_edges)
    return target


@kernel
def _has_run_out(t: Tables, number: int, index: int) -> bool:
    """Return whether nothing that may come next in an item's span is sure to fit in the tokens that are left.

    `index` is the item's index within the state, which must be between characters. A character is sure to fit
    only if a token is left for each of its bytes.
    """
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    register, stack, span = items[index].register, items[index].stack, span_of(t, items[index].position)
    # The register is twice the tokens spent, plus 1 if the current token is, so halving it rounds up.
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
    """Return the state after a token's end, or NONE. The pending character still lacks `to_come` bytes.

    An item at a BREAK goes on. An item in a span counts the token, and is dropped if the span then has too
    few tokens left. Other items stay as they are.
    """
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    t.work_count = count = 0
    # Going backward takes the oldest generation first. Each is closed by itself, so that they stay apart.
    for index in range(state.count - 1, -1, -1):
        item = items[index]
        if t.work_count > 0 and item.tag != items[index + 1].tag:
            count, _ = add_generation(t, count)
        word, span = t.code[item.position], span_of(t, item.position)
        # Inside a character, the state is still the one from before that character. Only its items that read
        # characters, directly or past a terminal end, are still alive.
        if to_come > 0 and word < op.OPEN and word != op.TERMINAL_END:
            continue
        if word == op.BREAK:
            push(t, item.position + 1, item.register, item.stack)
        elif span == NONE:
            push(t, item.position, item.register, item.stack)
        else:
            # A partial token has not reached the SPEND after its last character, but it counts all the same.
            spent = ((item.register | min(to_come, 1)) + 1) >> 1
            # To go on, the span needs a token for each missing byte, or one token between characters.
            if spent + max(to_come, 1) <= t.code[span + op.MOST]:
                push(t, item.position, 2 * spent, item.stack)
            if to_come == 0 and t.code[span + op.UNIT] == op.CUT_TOKENS and _has_run_out(t, number, index):
                push(t, t.code[span + op.EXIT], 0, item.stack)
    # If the tokens have run out and no other way is left, the spans end here even though they are unfinished.
    if t.work_count == count == 0 and to_come == 0:
        for item in items:
            ended = span_of(t, item.position)
            if ended != NONE:
                push(t, t.code[ended + op.EXIT], 0, item.stack)
    if count == 0:
        return close(t)
    count, _ = add_generation(t, count)
    return state_of_survivors(t, count)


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
    # The pending bytes move to the new state, which must still allow a character that starts with them.
    return handle - number + after if allows_wide(t, after, first, last) else NONE


@kernel
def _read_id(t: Tables, number: int, token: int) -> int:
    """Return the state after a token is read by its id and has ended, or NONE."""
    state = t.item_sets[number]
    items = t.items[state.start : state.start + state.count]
    key = 0  # Tokens that the same items name get the same key, and so share an edge.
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
    """Return the handle after a token that was read both ways: the union of the two, or else the cheaper."""
    if by_text > ITEM_SET_MASK:
        return by_id if state_cost(t, by_id) < state_cost(t, by_text) else by_text
    after = _find_edge(t, by_text, _JOINED, by_id)
    if after != UNKNOWN:
        return after
    t.found_count = 0
    for number in (by_text, by_id):
        add_to_found(t, t.items, t.item_sets[number].start, t.item_sets[number].count)
    return _store_edge(t, by_text, _JOINED, by_id, found_item_set(t))


@kernel
def read_token(t: Tables, handle: int, token: int) -> int:
    """Return the handle after a token, whether it is read by its text, by its id or both; or NONE."""
    by_text = read_bytes(t, handle, token)
    if not t.reads_tokens:
        return by_text
    if by_text != NONE:
        by_text = end_token(t, by_text)
    by_id = _read_id(t, handle, token) if names_any(t, handle) else NONE
    if by_text == NONE or by_id == NONE:
        return max(by_text, by_id)  # NONE is negative, so this is whichever reading succeeded, if any.
    return _join(t, by_text, by_id)


@inlined
def is_far_from_end(t: Tables, span: int, register: int) -> bool:
    """Return whether a span has room for one more token, and for every byte of its last character."""
    return bool((register >> 1) + 1 + LONGEST_CHARACTER < t.code[span + op.MOST])


@kernel
def may_run_out(t: Tables, number: int) -> bool:
    """Return whether a token from this state might leave a span too few tokens to finish a character."""
    state = t.item_sets[number]
    # Multiplying by the boolean makes the slice empty if the state is in no span.
    for item in t.items[state.start : state.start + state.count * (state.flags & COUNTS != 0)]:
        span = span_of(t, item.position)
        if span != NONE and not is_far_from_end(t, span, item.register):
            return True
    # A token may also enter a span that the state is not in yet.
    return t.shortest_span <= LONGEST_CHARACTER


@kernel
def sole_token(t: Tables, number: int) -> int:
    """Return the one token that the state names, or NONE if it names none or several."""
    state, sole = t.item_sets[number], NONE
    for item in t.items[state.start : state.start + state.count]:
        bounds = named_at(t, item.position)
        if len(bounds) > 0:
            # Give up if this item names several tokens, or a different one than an earlier item did.
            if len(bounds) > 2 or bounds[1] - bounds[0] > 1 or NONE != sole != bounds[0]:
                return NONE
            sole = int(bounds[0])
    return sole
