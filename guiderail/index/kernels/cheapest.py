"""The cheapest way on from a state, and what finishing by it costs, one character at a time."""

from __future__ import annotations

from guiderail.automata.opcodes import BREAK, OPEN, TOKEN
from guiderail.index.kernels.classes import END, cheapest, cheapest_wide, first_matched, named_at
from guiderail.index.kernels.costs import item_cost, plus
from guiderail.index.kernels.jit import kernel
from guiderail.index.kernels.steps import bytes_to_come, pending_range
from guiderail.index.kernels.tables import ASCII, DEAD, NONE, ROW_MASK, UNSURE, Tables

_UNSPELLED = 5  # the cost of a character whose first bytes came within a longer token: after all others


@kernel
def best_character(t: Tables, handle: int) -> tuple[int, int, int]:
    """Return the cost of finishing from the start of the planned character, the cost after it, and it.

    In place of a character it may be BREAK, or END more than a token's id.
    """
    row = t.rows[handle & ROW_MASK]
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
        if total < DEAD:
            order = t.ranks[character] if 0 <= character < ASCII else character
            if (total, order, after, character) < best:
                best = (total, order, after, character)
    return best[0], best[2], best[3]


@kernel
def state_cost(t: Tables, handle: int) -> int:
    """Return a bound on the state's need that takes no planning: UNSURE or more if there is none."""
    if handle > ROW_MASK:
        total, after, _ = best_character(t, handle)
        return max(total, UNSURE) if total >= UNSURE or t.is_irregular else after + bytes_to_come(handle)
    row = t.rows[handle]
    if row.cost == NONE:
        row.cost = DEAD
        for item in t.items[row.start : row.start + row.count]:
            row.cost = min(row.cost, item_cost(t, item.position, item.register, item.stack))
    return int(row.cost)
