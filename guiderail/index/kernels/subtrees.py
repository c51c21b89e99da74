"""Lets a walk of the trie take all the tokens below a node at once.

Each large subtree records which characters occur in it, and how deep it is. If the state at its node is
proved to read every text of those characters and that length, then it reads all of those tokens.
"""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.proofs import ANY_LENGTH, ascii_run
from guiderail.index.tables import ITEM_SET_MASK, NONE, Tables

_ANY_DEPTH = 2**20  # No token is this long, and a subtree with a wide character counts as deeper.


@kernel
def _prove_run(t: Tables, state_id: int, slot: int) -> None:
    low, high, length, item_set_count = ascii_run(t, state_id)
    max_cost = 0
    for reached in t.frontier[:item_set_count]:
        max_cost = max(max_cost, state_cost(t, reached))
    run = t.runs[slot]
    run.item_set, run.low, run.high, run.max_cost = state_id, low, high, max_cost
    run.length = _ANY_DEPTH if length == ANY_LENGTH else length


@inlined
def subtree_cost(t: Tables, node_id: int, handle: int) -> int:
    """Return the highest cost below a node if the state is proved to read every token there, or NONE."""
    if t.nodes[node_id].subtree == NONE or handle > ITEM_SET_MASK:
        return NONE
    subtree, state = t.subtrees[t.nodes[node_id].subtree], t.item_sets[handle]
    if (
        state.widest == NONE
        or state.open != NONE
        or subtree.low & ~state.low | subtree.high & ~state.high != 0
    ):
        return NONE
    slot = handle & (len(t.runs) - 1)
    run = t.runs[slot]
    if run.item_set != handle:
        _prove_run(t, handle, slot)
    is_read = subtree.low & ~run.low | subtree.high & ~run.high == 0 and subtree.length <= run.length
    return int(run.max_cost) if is_read else NONE
