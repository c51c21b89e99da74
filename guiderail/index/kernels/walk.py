"""Finds the tokens that a state allows by a depth-first walk of the vocabulary's trie.

The walk steps the state along each edge of the trie, so tokens with a common prefix share the work of reading
it. A trie node and a state each keep their next ASCII characters as a bit set, and one AND of the two gives
the children to visit. A state that allows little therefore takes time in proportion to what it allows, and
not to the size of the vocabulary. For a state that allows much, see `slices` and `subtrees`.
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
    """Set a token's bit in `mask`, and append the token to `allowed`."""
    t.mask[token >> 5] |= 1 << (token & 31)
    t.allowed[t.allowed_count] = token
    t.allowed_count += 1


@inlined
def enter(t: Tables, node_id: int, handle: int, mode: int, depth: int) -> int:
    """Allow the tokens that end at a trie node, if the mode admits `handle`, the state after their bytes.

    If the node has children, it is pushed on `branches`, the walk's stack, which has `depth` entries. Return
    the stack's new depth.
    """
    node = t.nodes[node_id]
    token = int(node.token)
    while token != NONE:
        if mode == MASK_ONLY or admits(t, handle, mode):
            allow_token(t, token)
        # Several tokens may have the same bytes. The node's flag saves a load in the usual case of one.
        token = t.next_duplicate[token] if node.has_duplicate else NONE
    if node.count == 0:
        return depth
    if depth == len(t.branches):
        raise TableFull("branches")
    t.branches[depth].node, t.branches[depth].handle = node_id, handle
    return depth + 1


@kernel
def _allow_subtree(t: Tables, node_id: int, handle: int, mode: int) -> bool:
    """Allow every token below a node and return True, if the state is proved to read them all.

    Under a budget, the highest cost on the way must fit too. The tokens are added to `mask` but not to
    `allowed`, so this sets `has_unlisted`. It also raises `horizon`.
    """
    if (
        mode == WITH_STATES
        or t.checks_token_ends
        or (mode == WITHIN_BUDGET and (t.reads_tokens or t.has_unsure_costs))
    ):
        return False  # These cases need the state after each token, which a proof does not give.
    cost = subtree_cost(t, node_id, handle)
    if cost == NONE or (mode == WITHIN_BUDGET and cost > t.most_need):
        return False
    subtree, mask = t.subtrees[t.nodes[node_id].subtree], t.mask
    for token in t.trie_order[subtree.start : subtree.stop]:
        mask[token >> 5] |= 1 << (token & 31)
    t.horizon, t.has_unlisted = max(t.horizon, cost), 1
    return True


@kernel
def walk(t: Tables, node_id: int, handle: int, starts: Characters, mode: int) -> None:
    """Add to `mask` the tokens below a trie node that can be read on from `handle`, the state at that node.

    Only the node's children whose characters are in `starts` are followed. Deeper nodes have no such limit.
    """
    nodes = t.nodes
    depth = 0
    while True:
        node, state = nodes[node_id], t.item_sets[handle & ITEM_SET_MASK]
        if node.subtree != NONE and starts == ALL_CHARACTERS and _allow_subtree(t, node_id, handle, mode):
            starts = NO_CHARACTERS  # The subtree is done, so skip the wide children below too.
        elif handle <= ITEM_SET_MASK:
            # The state is between characters, so an ASCII byte may come next.
            low, high = node.low & state.low & starts.low, node.high & state.high & starts.high
            while low | high != 0:
                character = lowest(low, high)
                low, high = without_lowest(low, high)
                # Children are stored in order of their bytes, so a child's index is its rank in the bit set.
                child = node.first + count_below(node.low, node.high, character)
                # Making a state is the slow part. A leaf's state is not made unless the mode wants it, as the
                # bit set has already shown that the character is allowed.
                after = handle
                if mode != MASK_ONLY or nodes[child].count != 0:
                    after = t.edges[ascii_edge(t, handle, character)].target
                if after != NONE:
                    depth = enter(t, child, after, mode, depth)
        if state.wide != NO_WIDE and starts.wide != NO_WIDE:
            # The children for the bytes of wide characters come after all the ASCII ones.
            first_wide = node.first + count_bits(node.low) + count_bits(node.high)
            for child in range(first_wide, node.first + node.count):
                byte = nodes[child].byte
                # A continuation byte can be read only inside a character, and any other byte only outside.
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
