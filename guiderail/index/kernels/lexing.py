"""The walk of the trie for an automaton with pauses. Wherever a state has a broad reader, a cover stands in.

Where a name can split, nearly every token has a state of its own, and planning each would take seconds. So
once a budget is below such a state's cost, only characters that lower the cost lead into one.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import count_below, count_bits, int64, lowest, without_lowest
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.classes import ALL_CHARACTERS, Characters, matched
from guiderail.index.kernels.costs import item_cost, rule_cost
from guiderail.index.kernels.counts import representative
from guiderail.index.kernels.covers import (
    ANY_SLACK,
    EXIT_IS_WIDE,
    EXIT_LENGTH,
    EXIT_NODE,
    EXIT_PATH,
    allow_cover,
    find_cover,
)
from guiderail.index.kernels.heads import NO_HEADS, Heads, breadth_at, either, item_heads
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.rows import Item, intern, is_pause, put, span_of
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.walk import enter
from guiderail.index.tables import (
    ASCII,
    NO_WIDE,
    NONE,
    QUICK,
    ROOT,
    ROUGH,
    ROW_MASK,
    SPLITS,
    STATE_TAG,
    UNKNOWN,
    UNSURE,
    WITHIN,
    Tables,
)


@kernel
def _choose_lexer(t: Tables, number: int) -> None:
    """Note the row's broadest reader as a row of its own, and the cost of finishing after its rule."""
    row, notes = t.rows[number], t.notes[number]
    best, register, reaches_wide = NO_HEADS, 0, t.reaches_wide
    for item in t.items[row.start : row.start + row.count]:
        reaches_wide |= t.heads[item.position].reaches_wide
        heads = NO_HEADS
        if is_pause(t, item.position):
            heads = item_heads(t, item.position, item.register, item.stack)
            low, high, wide = matched(t, max(heads.broad, 0))
            if low & notes.greedy_low | high & notes.greedy_high != 0 or (wide and notes.is_greedy_wide):
                continue
        elif item.tag == STATE_TAG and breadth_at(t, item.position) > 0 and span_of(t, item.position) == NONE:
            via = item_cost(t, item.position, item.register, item.stack)
            heads = Heads(0, 0, 0, int64(item.position), via)
        chosen = either(t, best, heads)
        if chosen.broad != best.broad or chosen.via != best.via:
            register = 0 if is_pause(t, item.position) else item.register
        best = chosen
    lexer = NONE
    if best.broad != NONE and best.via < UNSURE:
        put(t.draft, 0, Item(STATE_TAG, best.broad, register, ROOT))
        lexer = representative(t, intern(t, t.draft, 1))
        notes.beyond = best.via - rule_cost(t, best.broad, register)
    notes.lexer, notes.reaches_wide = lexer, reaches_wide


@inlined
def _splits(t: Tables, handle: int, byte: int) -> bool:
    return bool(byte < ASCII and t.rows[handle & ROW_MASK].sees & SPLITS != 0)


@inlined
def _is_too_dear(t: Tables, handle: int, after: int, most: int) -> bool:
    return state_cost(t, after) > most and state_cost(t, after) >= state_cost(t, handle)


@kernel
def is_barred(t: Tables, handle: int, token: int, most: int) -> bool:
    """Whether a token passes a state that splits a name and costs over `most`, and gets no nearer by it."""
    for byte in t.text[t.offsets[token] : t.offsets[token + 1]]:
        after = step(t, handle, byte)
        if after == NONE:
            break
        if _splits(t, after, byte) and _is_too_dear(t, handle, after, most):
            return True
        handle = after
    return False


@kernel
def _step(t: Tables, handle: int, byte: int, mode: int) -> int:
    after = step(t, handle, byte)
    if mode != QUICK and after != NONE and _splits(t, after, byte):
        t.horizon = max(t.horizon, state_cost(t, after))
        if mode == WITHIN and _is_too_dear(t, handle, after, t.most_need):
            return NONE
    return after


@kernel
def _visit(t: Tables, child: int, handle: int, mode: int, depth: int) -> int:
    """Enter a node from its parent's state. The state after a leaf is not made unless it is wanted."""
    node, row = t.nodes[child], t.rows[handle & ROW_MASK]
    if node.byte < ASCII and (row.low if node.byte < 64 else row.high) >> (node.byte & 63) & 1 == 0:
        return depth
    is_known = mode == QUICK and node.count == 0 and node.byte < ASCII and handle <= ROW_MASK
    after = handle if is_known else _step(t, handle, node.byte, mode)
    return depth if after == NONE else enter(t, child, after, mode, depth)


@kernel
def _cover_for(t: Tables, node: int, number: int, mode: int) -> int:
    notes = t.notes[number]
    if notes.lexer == UNKNOWN:
        _choose_lexer(t, number)
    slack = t.most_need - notes.beyond
    if notes.lexer == NONE or (mode == WITHIN and (slack < 0 or t.is_contested)):
        return NONE
    slot = find_cover(t, node, notes.lexer, ANY_SLACK)
    if mode == WITHIN and t.covers[slot].dearest > slack:
        return find_cover(t, node, notes.lexer, slack)
    if mode == ROUGH:
        t.horizon = max(t.horizon, notes.beyond + t.covers[slot].dearest)
    return slot


@kernel
def _take_exits(t: Tables, slot: int, number: int, mode: int, depth: int) -> int:
    pool, place = t.cover_pool, t.covers[slot].exits
    while place < t.covers[slot].tokens:
        length = pool[place + EXIT_LENGTH]
        if t.notes[number].reaches_wide or not pool[place + EXIT_IS_WIDE]:
            handle = number
            for index in range(length - 1):
                handle = NONE if handle == NONE else _step(t, handle, pool[place + EXIT_PATH + index], mode)
            if handle != NONE:
                depth = _visit(t, pool[place + EXIT_NODE], handle, mode, depth)
        place += EXIT_PATH + length
    return depth


@kernel
def walk_by_covers(t: Tables, handle: int, starts: Characters, mode: int) -> None:
    """Allow the tokens that the state can read, of those that begin with one of `starts`."""
    number = depth = 0
    while True:
        node, row = t.nodes[number], t.rows[handle & ROW_MASK]
        may_cover = handle <= ROW_MASK and starts == ALL_CHARACTERS and not t.is_exact and not t.commits
        slot = _cover_for(t, number, handle, mode) if may_cover else NONE
        if slot != NONE:
            allow_cover(t, slot)
            depth = _take_exits(t, slot, handle, mode, depth)
        else:
            low, high = node.low & row.low & starts.low, node.high & row.high & starts.high
            while low | high != 0:
                child = node.first + count_below(node.low, node.high, lowest(low, high))
                low, high = without_lowest(low, high)
                depth = _visit(t, child, handle, mode, depth)
            if row.wide != NO_WIDE and starts.wide != NO_WIDE:
                first_wide = node.first + count_bits(node.low) + count_bits(node.high)
                for child in range(first_wide, node.first + node.count):
                    depth = _visit(t, child, handle, mode, depth)
        if depth == 0:
            return
        depth -= 1
        number, handle, starts = t.branches[depth].node, t.branches[depth].handle, ALL_CHARACTERS
