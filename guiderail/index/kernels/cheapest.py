"""The cheapest way on from a state, and what finishing by it costs, one character at a time."""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.opcodes import BREAK, OPEN, TOKEN
from guiderail.index.kernels.bits import has
from guiderail.index.kernels.classes import (
    END,
    NO_CHARACTERS,
    Characters,
    cheapest,
    cheapest_wide,
    first_matched,
    matched,
    named_at,
)
from guiderail.index.kernels.closure import ANY_CHARACTER, ANY_WIDE
from guiderail.index.kernels.costs import item_cost, plus
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.steps import bytes_to_come, pending_range, resumed
from guiderail.index.tables import (
    ASCII,
    DEAD,
    HAS_END,
    ITEM_SET_MASK,
    MIXED_WIDE,
    NO_WIDE,
    NONE,
    ROOT,
    UNSURE,
    WIDE_AFTER_END,
    Tables,
)

_LAST_RESORT = 100
_UNSPELLED = 5  # the cost of a character whose first bytes came within a longer token: after all others


class Choice(NamedTuple):
    """A next character. Of two choices, the one that compares lower is planned."""

    total: int  # the cost of finishing, from the character's start
    rank: int
    after: int  # the cost once it is read
    character: int  # or else BREAK, or END more than a token's id


_NO_CHOICE = Choice(DEAD, 0, DEAD, 0)


@inlined
def _cheapest_not_taken(t: Tables, position: int, taken: Characters) -> tuple[int, int]:
    """Return the cost of a reader's cheapest ASCII character that is not `taken`, and that character."""
    low, high, _ = matched(t, position)
    for preferred in t.preferred_characters:
        if has(low & ~taken.low, high & ~taken.high, preferred):
            return 1, int(preferred)
    return DEAD, 0


@kernel
def _best_in(t: Tables, number: int, handle: int, taken: Characters) -> Choice:
    state = t.item_sets[number]
    best = _NO_CHOICE
    for item in t.items[state.start : state.start + state.count]:
        word = t.code[item.position]
        if word in (TOKEN, BREAK) and handle <= ITEM_SET_MASK:
            total = item_cost(t, item.position, item.register, item.stack)
            symbol = BREAK if word == BREAK else END + named_at(t, item.position)[0]
            choice = Choice(total, NONE, total - 1, symbol)
            if total < DEAD and choice < best:
                best = choice
        if word < OPEN:
            continue
        own, character = cheapest(t, item.position)
        total = item_cost(t, item.position, item.register, item.stack)
        after = total - own if total < UNSURE else total
        if handle > ITEM_SET_MASK:
            first, last = pending_range(handle)
            own, character = cheapest_wide(t, item.position, first, last)
            if own >= UNSURE and not t.has_stranded_bytes and first_matched(t, item.position, first) <= last:
                own, character = _UNSPELLED, first_matched(t, item.position, first)
            total = plus(after, own)
        elif has(taken.low, taken.high, character) if 0 <= character < ASCII else taken.wide != NO_WIDE:
            spare_cost, spare = _cheapest_not_taken(t, item.position, taken)
            if spare_cost < DEAD or character < ASCII:
                own, character = spare_cost, spare
            else:  # a wide character is not known to be taken, so it stays as the last resort
                own += _LAST_RESORT
            total = plus(after, own)
        if total < DEAD:
            rank = t.ranks[character] if 0 <= character < ASCII else character
            choice = Choice(total, rank, after, character)
            if choice < best:
                best = choice
    return best


@kernel
def _item_set_cost(t: Tables, number: int) -> int:
    state = t.item_sets[number]
    if state.cost == NONE:
        state.cost = 0 if state.accepts else DEAD
        for item in t.items[state.start : state.start + state.count]:
            state.cost = min(state.cost, item_cost(t, item.position, item.register, item.stack))
    return int(state.cost)


@kernel
def best_character(t: Tables, handle: int) -> Choice:
    number = handle & ITEM_SET_MASK
    best = _best_in(t, number, handle, NO_CHARACTERS)
    if t.item_sets[number].flags & (HAS_END if handle <= ITEM_SET_MASK else WIDE_AFTER_END):
        wanted, terminal_info = (
            ANY_CHARACTER if handle <= ITEM_SET_MASK else ANY_WIDE,
            t.terminal_info[number],
        )
        taken = Characters(
            terminal_info.taken_low,
            terminal_info.taken_high,
            MIXED_WIDE if terminal_info.is_greedy_wide else NO_WIDE,
        )
        past = _best_in(t, max(resumed(t, number, wanted, False), ROOT), handle, taken)
        if taken != NO_CHARACTERS:
            past_not_greedy = _best_in(t, max(resumed(t, number, wanted, True), ROOT), handle, NO_CHARACTERS)
            past = past_not_greedy if past_not_greedy < past else past
        # A terminal's loop may be cheaper than all that it lets follow, and yet never gets nearer the end.
        is_stuck = past.total < DEAD and handle <= ITEM_SET_MASK and best.total > _item_set_cost(t, number)
        is_taken = handle > ITEM_SET_MASK and best.total < DEAD and terminal_info.is_greedy_wide
        if is_stuck or (past < best and not is_taken):
            best = past
    return best


@kernel
def state_cost(t: Tables, handle: int) -> int:
    """Return a bound on the state's need that takes no planning: UNSURE or more if there is none."""
    if handle > ITEM_SET_MASK:
        total, _, after, _ = best_character(t, handle)
        return (
            max(total, UNSURE) if total >= UNSURE or t.has_stranded_bytes else after + bytes_to_come(handle)
        )
    return int(t.item_sets[handle].cost) if t.item_sets[handle].cost != NONE else _item_set_cost(t, handle)
