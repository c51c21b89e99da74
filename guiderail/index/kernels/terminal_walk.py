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
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import EMPTY_FIRST_SET, FirstSet, breadth_at, either, item_first_set
from guiderail.index.kernels.item_sets import Item, intern, is_terminal_end, put, span_of
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.terminal_masks import (
    ANY_SLACK,
    EXIT_IS_WIDE,
    EXIT_LENGTH,
    EXIT_NODE,
    EXIT_PATH,
    allow_terminal_mask,
    find_terminal_mask,
)
from guiderail.index.kernels.walk import enter
from guiderail.index.tables import (
    ASCII,
    ITEM_SET_MASK,
    MASK_ONLY,
    NO_WIDE,
    NONE,
    ROOT,
    SPLITS,
    STATE_TAG,
    UNKNOWN,
    UNSURE,
    WITH_HORIZON,
    WITHIN_BUDGET,
    Tables,
)


@kernel
def _choose_lexer(t: Tables, state_id: int) -> None:
    """Note the row's broadest reader as a row of its own, and the cost of finishing after its rule."""
    state, terminal_info = t.item_sets[state_id], t.terminal_info[state_id]
    best, register, reaches_wide = EMPTY_FIRST_SET, 0, t.reaches_wide
    for item in t.items[state.start : state.start + state.count]:
        reaches_wide |= t.first_sets[item.position].reaches_wide
        first_set = EMPTY_FIRST_SET
        if is_terminal_end(t, item.position):
            first_set = item_first_set(t, item.position, item.register, item.stack)
            low, high, wide = matched(t, max(first_set.broadest, 0))
            if low & terminal_info.greedy_low | high & terminal_info.greedy_high != 0 or (
                wide and terminal_info.is_greedy_wide
            ):
                continue
        elif item.tag == STATE_TAG and breadth_at(t, item.position) > 0 and span_of(t, item.position) == NONE:
            broadest_cost = item_cost(t, item.position, item.register, item.stack)
            first_set = FirstSet(0, 0, 0, int64(item.position), broadest_cost)
        chosen = either(t, best, first_set)
        if chosen.broadest != best.broadest or chosen.broadest_cost != best.broadest_cost:
            register = 0 if is_terminal_end(t, item.position) else item.register
        best = chosen
    lexer = NONE
    if best.broadest != NONE and best.broadest_cost < UNSURE:
        put(t.draft, 0, Item(STATE_TAG, best.broadest, register, ROOT))
        lexer = representative(t, intern(t, t.draft, 1))
        terminal_info.beyond = best.broadest_cost - rule_cost(t, best.broadest, register)
    terminal_info.lexer, terminal_info.reaches_wide = lexer, reaches_wide


@inlined
def _splits(t: Tables, handle: int, byte: int) -> bool:
    return bool(byte < ASCII and t.item_sets[handle & ITEM_SET_MASK].flags & SPLITS != 0)


@inlined
def _is_too_costly(t: Tables, handle: int, after: int, most: int) -> bool:
    return state_cost(t, after) > most and state_cost(t, after) >= state_cost(t, handle)


@kernel
def is_barred(t: Tables, handle: int, token: int, most: int) -> bool:
    """Whether a token passes a state that splits a name and costs over `most`, and gets no nearer by it."""
    for byte in t.text[t.offsets[token] : t.offsets[token + 1]]:
        after = step(t, handle, byte)
        if after == NONE:
            break
        if _splits(t, after, byte) and _is_too_costly(t, handle, after, most):
            return True
        handle = after
    return False


@kernel
def _step(t: Tables, handle: int, byte: int, mode: int) -> int:
    after = step(t, handle, byte)
    if mode != MASK_ONLY and after != NONE and _splits(t, after, byte):
        t.horizon = max(t.horizon, state_cost(t, after))
        if mode == WITHIN_BUDGET and _is_too_costly(t, handle, after, t.most_need):
            return NONE
    return after


@kernel
def _visit(t: Tables, child: int, handle: int, mode: int, depth: int) -> int:
    """Enter a node from its parent's state. The state after a leaf is not made unless it is wanted."""
    node, state = t.nodes[child], t.item_sets[handle & ITEM_SET_MASK]
    if node.byte < ASCII and (state.low if node.byte < 64 else state.high) >> (node.byte & 63) & 1 == 0:
        return depth
    skips_step = mode == MASK_ONLY and node.count == 0 and node.byte < ASCII and handle <= ITEM_SET_MASK
    after = handle if skips_step else _step(t, handle, node.byte, mode)
    return depth if after == NONE else enter(t, child, after, mode, depth)


@kernel
def _terminal_mask_for(t: Tables, node_id: int, state_id: int, mode: int) -> int:
    terminal_info = t.terminal_info[state_id]
    if terminal_info.lexer == UNKNOWN:
        _choose_lexer(t, state_id)
    slack = t.most_need - terminal_info.beyond
    if terminal_info.lexer == NONE or (mode == WITHIN_BUDGET and (slack < 0 or t.has_unsure_costs)):
        return NONE
    slot = find_terminal_mask(t, node_id, terminal_info.lexer, ANY_SLACK)
    if mode == WITHIN_BUDGET and t.terminal_masks[slot].max_cost > slack:
        return find_terminal_mask(t, node_id, terminal_info.lexer, slack)
    if mode == WITH_HORIZON:
        t.horizon = max(t.horizon, terminal_info.beyond + t.terminal_masks[slot].max_cost)
    return slot


@kernel
def _take_exits(t: Tables, slot: int, state_id: int, mode: int, depth: int) -> int:
    pool, at = t.terminal_pool, t.terminal_masks[slot].exits
    while at < t.terminal_masks[slot].tokens:
        length = pool[at + EXIT_LENGTH]
        if t.terminal_info[state_id].reaches_wide or not pool[at + EXIT_IS_WIDE]:
            handle = state_id
            for index in range(length - 1):
                handle = NONE if handle == NONE else _step(t, handle, pool[at + EXIT_PATH + index], mode)
            if handle != NONE:
                depth = _visit(t, pool[at + EXIT_NODE], handle, mode, depth)
        at += EXIT_PATH + length
    return depth


@kernel
def walk_by_terminals(t: Tables, handle: int, starts: Characters, mode: int) -> None:
    """Allow the tokens that the state can read, of those that begin with one of `starts`."""
    node_id = depth = 0
    while True:
        node, state = t.nodes[node_id], t.item_sets[handle & ITEM_SET_MASK]
        may_use_mask = (
            handle <= ITEM_SET_MASK and starts == ALL_CHARACTERS and not t.is_exact and not t.commits
        )
        slot = _terminal_mask_for(t, node_id, handle, mode) if may_use_mask else NONE
        if slot != NONE:
            allow_terminal_mask(t, slot)
            depth = _take_exits(t, slot, handle, mode, depth)
        else:
            low, high = node.low & state.low & starts.low, node.high & state.high & starts.high
            while low | high != 0:
                child = node.first + count_below(node.low, node.high, lowest(low, high))
                low, high = without_lowest(low, high)
                depth = _visit(t, child, handle, mode, depth)
            if state.wide != NO_WIDE and starts.wide != NO_WIDE:
                first_wide = node.first + count_bits(node.low) + count_bits(node.high)
                for child in range(first_wide, node.first + node.count):
                    depth = _visit(t, child, handle, mode, depth)
        if depth == 0:
            return
        depth -= 1
        node_id, handle, starts = t.branches[depth].node, t.branches[depth].handle, ALL_CHARACTERS
