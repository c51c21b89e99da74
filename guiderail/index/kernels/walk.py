"""The walk of the vocabulary's trie.

It meets only the children that a state allows, by one AND of two bit sets, so a narrow state costs what it
allows and not what the vocabulary holds.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import count_below, count_bits, lowest, without_lowest
from guiderail.index.kernels.classes import ALL_CHARACTERS, NO_CHARACTERS, Characters
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.modes import admits
from guiderail.index.kernels.steps import ascii_edge, step_within_character
from guiderail.index.kernels.subtrees import subtree_cost
from guiderail.index.tables import (
    ITEM_SET_MASK,
    MASK_ONLY,
    NO_WIDE,
    NONE,
    WITH_STATES,
    WITHIN_BUDGET,
    TableFull,
    Tables,
)


@inlined
def allow_token(t: Tables, token: int) -> None:
    t.mask[token >> 5] |= 1 << (token & 31)
    t.allowed[t.allowed_count] = token
    t.allowed_count += 1


@inlined
def enter(t: Tables, node_id: int, handle: int, mode: int, depth: int) -> int:
    """Allow a node's tokens, and stack the node if it has children. Return the stack's depth."""
    node = t.nodes[node_id]
    token = int(node.token)
    while token != NONE:
        if mode == MASK_ONLY or admits(t, handle, mode):
            allow_token(t, token)
        token = t.next_duplicate[token] if node.has_duplicate else NONE
    if node.count == 0:
        return depth
    if depth == len(t.branches):
        raise TableFull("branches")
    t.branches[depth].node, t.branches[depth].handle = node_id, handle
    return depth + 1


@kernel
def _allow_subtree(t: Tables, node_id: int, handle: int, mode: int) -> bool:
    """Allow every token below a node and return True, if the state is proved to read them all."""
    if (
        mode == WITH_STATES
        or t.is_exact
        or (mode == WITHIN_BUDGET and (t.reads_tokens or t.has_unsure_costs))
    ):
        return False  # Each token's own state is needed.
    cost = subtree_cost(t, node_id, handle)
    if cost == NONE or (mode == WITHIN_BUDGET and cost > t.most_need):
        return False
    subtree, mask = t.subtrees[t.nodes[node_id].subtree], t.mask
    for token in t.trie_order[subtree.start : subtree.stop]:
        mask[token >> 5] |= 1 << (token & 31)
    t.horizon, t.is_sliced = max(t.horizon, cost), 1
    return True


@kernel
def walk(t: Tables, node_id: int, handle: int, starts: Characters, mode: int) -> None:
    """Allow the tokens below a trie node that the state can read, through the children in `starts` only."""
    nodes = t.nodes
    depth = 0
    while True:
        node, state = nodes[node_id], t.item_sets[handle & ITEM_SET_MASK]
        if node.subtree != NONE and starts == ALL_CHARACTERS and _allow_subtree(t, node_id, handle, mode):
            starts = NO_CHARACTERS
        elif handle <= ITEM_SET_MASK:
            low, high = node.low & state.low & starts.low, node.high & state.high & starts.high
            while low | high != 0:
                character = lowest(low, high)
                low, high = without_lowest(low, high)
                child = node.first + count_below(node.low, node.high, character)
                after = handle  # the state after a leaf is not made unless it is wanted
                if mode != MASK_ONLY or nodes[child].count != 0:
                    after = t.edges[ascii_edge(t, handle, character)].target
                if after != NONE:
                    depth = enter(t, child, after, mode, depth)
        if state.wide != NO_WIDE and starts.wide != NO_WIDE:
            first_wide = node.first + count_bits(node.low) + count_bits(node.high)
            for child in range(first_wide, node.first + node.count):
                byte = nodes[child].byte
                is_continuation = byte & 0xC0 == 0x80
                after = (
                    step_within_character(t, handle, byte)
                    if is_continuation == (handle > ITEM_SET_MASK)
                    else NONE
                )
                if after != NONE:
                    depth = enter(t, child, after, mode, depth)
        if depth == 0:
            return
        depth -= 1
        node_id, handle, starts = t.branches[depth].node, t.branches[depth].handle, ALL_CHARACTERS
