"""Lets a walk of the trie take all the tokens below a node at once.

Each large subtree records which characters occur in it, and how deep it is. If the state at its node is
proved to read every text of those characters up to that length, then it reads all of those tokens. For
example, once `[a-z]+` has read `inter`, a subtree whose tokens have only letters needs no walk.

This helps where no slice applies, such as below the trie's first level. It uses ASCII runs only (see
`proofs`), so a subtree with a wide character is always walked. Recent proofs are cached in `runs`.
"""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.proofs import ANY_LENGTH, ascii_run
from guiderail.index.tables import ITEM_SET_MASK, NONE, Tables

# The length of a run with no limit. No token is this long, but a subtree with a wide character records a
# greater length still, so that it never passes the test.
_ANY_DEPTH = 2**20


@kernel
def _prove_run(t: Tables, state_id: int, slot: int) -> None:
    """Find the state's ASCII run and the highest cost along it, and store them in `runs[slot]`."""
    low, high, length, item_set_count = ascii_run(t, state_id)
    max_cost = 0
    for reached in t.frontier[:item_set_count]:
        max_cost = max(max_cost, state_cost(t, reached))
    run = t.runs[slot]
    run.item_set, run.low, run.high, run.max_cost = state_id, low, high, max_cost
    run.length = _ANY_DEPTH if length == ANY_LENGTH else length


@inlined
def subtree_cost(t: Tables, node_id: int, handle: int) -> int:
    """Return a bound on the costs below a trie node if the state is proved to read every token there.

    Otherwise return NONE. `handle` is the state after the node's own bytes.
    """
    if t.nodes[node_id].subtree == NONE or handle > ITEM_SET_MASK:
        return NONE
    subtree, state = t.subtrees[t.nodes[node_id].subtree], t.item_sets[handle]
    # Rule out what can be ruled out without a search. A state with an OPEN instruction is skipped because its
    # search would be long (see `proofs._promised`).
    if (
        state.broadest_class == NONE
        or state.open != NONE
        or subtree.low & ~state.low | subtree.high & ~state.high != 0
    ):
        return NONE
    # `runs` is a direct-mapped cache, and its length is a power of two.
    slot = handle & (len(t.runs) - 1)
    run = t.runs[slot]
    if run.item_set != handle:
        _prove_run(t, handle, slot)
    is_read = subtree.low & ~run.low | subtree.high & ~run.high == 0 and subtree.length <= run.length
    return int(run.max_cost) if is_read else NONE
