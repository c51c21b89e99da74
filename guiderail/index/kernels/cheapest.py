"""The cheapest way on from a state, and what finishing by it costs, one character at a time."""

from __future__ import annotations

from guiderail.automata.opcodes import BREAK, OPEN, TOKEN
from guiderail.index.kernels.bits import has
from guiderail.index.kernels.classes import END, cheapest, cheapest_wide, first_matched, matched, named_at
from guiderail.index.kernels.closure import ANY_CHARACTER, ANY_WIDE
from guiderail.index.kernels.costs import item_cost, plus
from guiderail.index.kernels.jit import inlined, kernel
from guiderail.index.kernels.steps import bytes_to_come, pending_range, resumed
from guiderail.index.kernels.tables import (
    ASCII,
    DEAD,
    NONE,
    PAUSED,
    PAUSED_WIDE,
    ROOT,
    ROW_MASK,
    UNSURE,
    Tables,
)

_Choice = tuple[int, int, int, int]  # the total cost, a rank, the cost after the character, and the character
_LAST_RESORT = 100
_UNSPELLED = 5  # the cost of a character whose first bytes came within a longer token: after all others


@inlined
def _spare_character(t: Tables, position: int, taken: tuple[int, int, int]) -> tuple[int, int]:
    """Return the cost of a reader's cheapest ASCII character that is not `taken`, and that character."""
    low, high, _ = matched(t, position)
    for favourite in t.favourites:
        if has(low & ~taken[0], high & ~taken[1], favourite):
            return 1, int(favourite)
    return DEAD, 0


@kernel
def _best_in(t: Tables, number: int, handle: int, taken: tuple[int, int, int]) -> _Choice:
    row = t.rows[number]
    best = (DEAD, 0, DEAD, 0)
    for item in t.items[row.start : row.start + row.count]:
        word = t.code[item.position]
        if word in (TOKEN, BREAK) and handle <= ROW_MASK:
            total = item_cost(t, item.position, item.register, item.stack)
            symbol = BREAK if word == BREAK else END + named_at(t, item.position)[0]
            if total < DEAD and (total, NONE, total - 1, symbol) < best:
                best = (total, NONE, total - 1, symbol)
        if word < OPEN:
            continue
        own, character = cheapest(t, item.position)
        total = item_cost(t, item.position, item.register, item.stack)
        after = total - own if total < UNSURE else total
        if handle > ROW_MASK:
            first, last = pending_range(handle)
            own, character = cheapest_wide(t, item.position, first, last)
            if own >= UNSURE and not t.is_irregular and first_matched(t, item.position, first) <= last:
                own, character = _UNSPELLED, first_matched(t, item.position, first)
            total = plus(after, own)
        elif has(taken[0], taken[1], character) if 0 <= character < ASCII else taken[2]:
            spare = _spare_character(t, item.position, taken)
            # A wide character is not known to be taken, so it stays as the last resort.
            own, character = (
                spare if spare[0] < DEAD or character < ASCII else (own + _LAST_RESORT, character)
            )
            total = plus(after, own)
        if total < DEAD:
            order = t.ranks[character] if 0 <= character < ASCII else character
            if (total, order, after, character) < best:
                best = (total, order, after, character)
    return best


@kernel
def _row_cost(t: Tables, number: int) -> int:
    row = t.rows[number]
    if row.cost == NONE:
        row.cost = 0 if row.accepts else DEAD
        for item in t.items[row.start : row.start + row.count]:
            row.cost = min(row.cost, item_cost(t, item.position, item.register, item.stack))
    return int(row.cost)


@kernel
def best_character(t: Tables, handle: int) -> tuple[int, int, int]:
    """Return the cost of finishing from the start of the planned character, the cost after it, and it.

    In place of a character it may be BREAK, or END more than a token's id.
    """
    number = handle & ROW_MASK
    best = _best_in(t, number, handle, (0, 0, 0))
    if t.rows[number].sees & (PAUSED if handle <= ROW_MASK else PAUSED_WIDE):
        wanted, notes = ANY_CHARACTER if handle <= ROW_MASK else ANY_WIDE, t.notes[number]
        taken = (int(notes.taken_low), int(notes.taken_high), int(notes.is_greedy_wide))
        past = _best_in(t, max(resumed(t, number, wanted, False), ROOT), handle, taken)
        if taken != (0, 0, 0):
            unheld = _best_in(t, max(resumed(t, number, wanted, True), ROOT), handle, (0, 0, 0))
            past = unheld if unheld < past else past
        # A terminal's loop may be cheaper than all that it lets follow, and yet never gets nearer the end.
        is_stuck = past[0] < DEAD and handle <= ROW_MASK and best[0] > _row_cost(t, number)
        is_taken = handle > ROW_MASK and best[0] < DEAD and notes.is_greedy_wide
        if is_stuck or (past < best and not is_taken):
            best = past
    return best[0], best[2], best[3]


@kernel
def state_cost(t: Tables, handle: int) -> int:
    """Return a bound on the state's need that takes no planning: UNSURE or more if there is none."""
    if handle > ROW_MASK:
        total, after, _ = best_character(t, handle)
        return max(total, UNSURE) if total >= UNSURE or t.is_irregular else after + bytes_to_come(handle)
    return int(t.rows[handle].cost) if t.rows[handle].cost != NONE else _row_cost(t, handle)
