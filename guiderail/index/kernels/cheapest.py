"""Finds a state's cost, and the next character on its cheapest way to finish.

A state's cost is the least cost among its items. The next character is found in the same way: each item
offers its cheapest character, and the lowest `Choice` wins. Ties are broken by the vocabulary's preferred
characters and then by code point, never by the order in which states were built, so every process plans the
same text. `plans` follows these choices to the end.

In a grammar, the next character may also lie past a terminal end. With the longest match, it must then not be
*taken*, that is, a character with which the terminal under way matches a longer text. For example, a letter
after a name would only make the name longer, so a plan for two names must put something else between them.
"""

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
from guiderail.index.kernels.steps import bytes_to_come, pending_range, resumed_state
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

# This is added to the cost of a wide character that may be taken, so that other choices come first.
_LAST_RESORT = 100
# This is the cost of a character whose first bytes came within a longer token, and which could not be spelled
# from its start. It is above the cost of any character that can be, so it is chosen after all of those.
_UNSPELLED = 5


class Choice(NamedTuple):
    """A candidate for the next character. Choices compare as tuples, and the lowest is planned."""

    total: int  # This is the cost of finishing, counted from the character's start.
    # This breaks ties: tokens and BREAK come first, then ASCII by preference, then wide characters.
    rank: int
    after: int  # This is the cost once the character has been read.
    character: int  # This is a code point, or BREAK, or END plus the id of a token.


_NO_CHOICE = Choice(DEAD, 0, DEAD, 0)


@inlined
def _cheapest_not_taken(t: Tables, position: int, taken: Characters) -> tuple[int, int]:
    """Return 1 and the instruction's most preferred ASCII character that is not `taken`, or DEAD and 0."""
    low, high, _ = matched(t, position)
    for preferred in t.preferred_characters:
        if has(low & ~taken.low, high & ~taken.high, preferred):
            return 1, int(preferred)
    return DEAD, 0


@kernel
def _best_in(t: Tables, number: int, handle: int, taken: Characters) -> Choice:
    """Return the best choice among the items of one item set, avoiding the `taken` characters.

    `handle` supplies only the pending bytes. If it has some, the choice is a character that starts with them,
    and `taken` is ignored. The choice's total is DEAD if there is none.
    """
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
            # The first bytes are already read, so the character can be finished a byte at a time even if it
            # could not have been started that way.
            if own >= UNSURE and not t.has_stranded_bytes and first_matched(t, item.position, first) <= last:
                own, character = _UNSPELLED, first_matched(t, item.position, first)
            total = plus(after, own)
        elif has(taken.low, taken.high, character) if 0 <= character < ASCII else taken.wide != NO_WIDE:
            spare_cost, spare = _cheapest_not_taken(t, item.position, taken)
            if spare_cost < DEAD or character < ASCII:
                own, character = spare_cost, spare
            else:
                # A wide character is not known for certain to be taken, so it stays as a last resort.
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
    """Return the least cost among a state's items, or 0 if it accepts, and cache it in the state."""
    state = t.item_sets[number]
    if state.cost == NONE:
        state.cost = 0 if state.accepts else DEAD
        for item in t.items[state.start : state.start + state.count]:
            state.cost = min(state.cost, item_cost(t, item.position, item.register, item.stack))
    return int(state.cost)


@kernel
def best_character(t: Tables, handle: int) -> Choice:
    """Return the first choice of the handle's plan, from the state's items or from past a terminal end."""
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
        past = _best_in(t, max(resumed_state(t, number, wanted, False), ROOT), handle, taken)
        if taken != NO_CHARACTERS:
            # Past a terminal end that is not GREEDY, even a taken character may start the next terminal.
            past_not_greedy = _best_in(
                t, max(resumed_state(t, number, wanted, True), ROOT), handle, NO_CHARACTERS
            )
            past = past_not_greedy if past_not_greedy < past else past
        # Staying in a terminal's loop may look cheaper than every character that may follow the terminal, and
        # yet never get nearer the end. If the state's own best choice is above its cost, the plan leaves the
        # terminal.
        is_stuck = past.total < DEAD and handle <= ITEM_SET_MASK and best.total > _item_set_cost(t, number)
        # If a greedy terminal under way may read the pending wide character, the plan stays in that terminal.
        is_taken = handle > ITEM_SET_MASK and best.total < DEAD and terminal_info.is_greedy_wide
        if is_stuck or (past < best and not is_taken):
            best = past
    return best


@kernel
def state_cost(t: Tables, handle: int) -> int:
    """Return the handle's cost, which is a bound on its need that takes no planning.

    The result is UNSURE or more if no bound is known. Inside a character, each missing byte counts as a
    token, which is a sure bound only if the vocabulary has no stranded bytes (see `VocabularyTables`).
    """
    if handle > ITEM_SET_MASK:
        total, _, after, _ = best_character(t, handle)
        return (
            max(total, UNSURE) if total >= UNSURE or t.has_stranded_bytes else after + bytes_to_come(handle)
        )
    return int(t.item_sets[handle].cost) if t.item_sets[handle].cost != NONE else _item_set_cost(t, handle)
