"""Walks the vocabulary's trie for an automaton that has terminal ends, which is to say a grammar.

This is the walk of `walk`, with one shortcut. Wherever the state has a broad consuming instruction, a cached
terminal mask gives the tokens that stay inside that terminal, and the walk goes on only from the mask's exits
(see `terminal_masks`).

In some grammars two names can touch with nothing between them, so a name can *split*: after each letter it
may go on, or end and let another begin. Nearly every token then leads to a state of its own, and planning
each of those would take seconds. So once the budget is below the cost of such a state, only a character that
lowers the cost may lead into it. This may refuse a token that a plan would have fitted into the budget.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import count_below, count_bits, int64, lowest, without_lowest
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.classes import ALL_CHARACTERS, Characters, matched
from guiderail.index.kernels.costs import item_cost, rule_cost
from guiderail.index.kernels.counts import representative
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import EMPTY_FIRST_SET, FirstSet, breadth_at, item_first_set, union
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
    """Choose the lexer for a state's terminal masks, and record it in the state's `terminal_info`.

    `lexer` is the state's broadest consuming instruction as a state of its own, or NONE if none will do. The
    instruction may be one of the state's own, or in the FIRST set of one of its terminal ends. `beyond` is
    the cost of finishing after that instruction's rule. `reaches_wide` says whether ASCII word characters may
    lead from the state to a wide character.
    """
    state, terminal_info = t.item_sets[state_id], t.terminal_info[state_id]
    best, register, reaches_wide = EMPTY_FIRST_SET, 0, t.reaches_wide
    for item in t.items[state.start : state.start + state.count]:
        reaches_wide |= t.first_sets[item.position].reaches_wide
        first_set = EMPTY_FIRST_SET
        if is_terminal_end(t, item.position):
            first_set = item_first_set(t, item.position, item.register, item.stack)
            low, high, wide = matched(t, max(first_set.broadest, 0))
            # With the longest match, a terminal that is under way may take these characters, so the next
            # terminal is not sure to get them.
            if low & terminal_info.greedy_low | high & terminal_info.greedy_high != 0 or (
                wide and terminal_info.is_greedy_wide
            ):
                continue
        elif item.tag == STATE_TAG and breadth_at(t, item.position) > 0 and span_of(t, item.position) == NONE:
            # The test above leaves out items of a younger generation, which the longest match may yet drop,
            # and items in a span, which depend on where tokens end.
            broadest_cost = item_cost(t, item.position, item.register, item.stack)
            first_set = FirstSet(0, 0, 0, int64(item.position), broadest_cost)
        chosen = union(t, best, first_set)
        if chosen.broadest != best.broadest or chosen.broadest_cost != best.broadest_cost:
            # An instruction that lies past a terminal end starts with its register at 0.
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
    """Return whether `handle`, the state after `byte`, is one where a name can split. Only ASCII counts."""
    return bool(byte < ASCII and t.item_sets[handle & ITEM_SET_MASK].flags & SPLITS != 0)


@inlined
def _is_too_costly(t: Tables, handle: int, after: int, most: int) -> bool:
    """Return whether the step from `handle` to `after` does not lower the cost, and ends above `most`."""
    return state_cost(t, after) > most and state_cost(t, after) >= state_cost(t, handle)


@kernel
def is_barred(t: Tables, handle: int, token: int, most: int) -> bool:
    """Return whether a budget of `most` refuses a token because of a state that the token passes through.

    That is a state where a name can split, which costs more than `most` and no less than the state before it.
    `_step` applies the same rule to a mask, and the two must agree.
    """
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
    """Return the handle after a byte, or NONE if it is refused or the budget bars it (see `is_barred`)."""
    after = step(t, handle, byte)
    if mode != MASK_ONLY and after != NONE and _splits(t, after, byte):
        # A budget below this cost may change the mask, so the horizon must include it, even in the middle of
        # a token.
        t.horizon = max(t.horizon, state_cost(t, after))
        if mode == WITHIN_BUDGET and _is_too_costly(t, handle, after, t.most_need):
            return NONE
    return after


@kernel
def _visit(t: Tables, child: int, handle: int, mode: int, depth: int) -> int:
    """Step from `handle`, the state at a node's parent, and `enter` the node. Return the new depth."""
    node, state = t.nodes[child], t.item_sets[handle & ITEM_SET_MASK]
    if node.byte < ASCII and (state.low if node.byte < 64 else state.high) >> (node.byte & 63) & 1 == 0:
        return depth
    # The state after a leaf is not made unless the mode wants it. The test above has already shown that the
    # character is allowed.
    skips_step = mode == MASK_ONLY and node.count == 0 and node.byte < ASCII and handle <= ITEM_SET_MASK
    after = handle if skips_step else _step(t, handle, node.byte, mode)
    return depth if after == NONE else enter(t, child, after, mode, depth)


@kernel
def _terminal_mask_for(t: Tables, node_id: int, state_id: int, mode: int) -> int:
    """Return the slot of the terminal mask that a state can use below a trie node, or else NONE.

    In the mode WITH_HORIZON, this also raises `horizon` to a bound on the costs after the mask's tokens.
    """
    terminal_info = t.terminal_info[state_id]
    if terminal_info.lexer == UNKNOWN:
        _choose_lexer(t, state_id)
    # The lexer may use what is left of the budget after paying for all that follows its rule.
    slack = t.most_need - terminal_info.beyond
    if terminal_info.lexer == NONE or (mode == WITHIN_BUDGET and (slack < 0 or t.has_unsure_costs)):
        return NONE
    # The mask with no limit is shared by all budgets, so it is used whenever its highest cost fits.
    slot = find_terminal_mask(t, node_id, terminal_info.lexer, ANY_SLACK)
    if mode == WITHIN_BUDGET and t.terminal_masks[slot].max_cost > slack:
        return find_terminal_mask(t, node_id, terminal_info.lexer, slack)
    if mode == WITH_HORIZON:
        t.horizon = max(t.horizon, terminal_info.beyond + t.terminal_masks[slot].max_cost)
    return slot


@kernel
def _take_exits(t: Tables, slot: int, state_id: int, mode: int, depth: int) -> int:
    """Step the whole state along the path to each exit of a terminal mask, and visit the exit's node.

    Return the new depth of the walk's stack.
    """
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
    """Add to `mask` the tokens that the state can read, of those that begin with one of `starts`."""
    node_id = depth = 0
    while True:
        node, state = t.nodes[node_id], t.item_sets[handle & ITEM_SET_MASK]
        # A terminal mask starts between characters, includes every first character, and does not check the
        # ends of tokens. It is also wrong where a lazy terminal can end (`commits`), as that drops the other
        # terminals that are under way.
        may_use_mask = (
            handle <= ITEM_SET_MASK and starts == ALL_CHARACTERS and not t.checks_token_ends and not t.commits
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
