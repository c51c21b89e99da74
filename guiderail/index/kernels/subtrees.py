"""Lets a walk of the trie take all the tokens below a node at once.

Each large subtree records which characters occur in it, and how deep it is. If the state at its node is
proved to read every text of those characters and that length, then it reads all of those tokens.
"""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.proofs import ANY_LENGTH, ascii_run
from guiderail.index.tables import NONE, ROW_MASK, Tables

_ANY_DEPTH = 2**20  # No token is this long, and a subtree with a wide character counts as deeper.


@kernel
def _prove_run(t: Tables, number: int, slot: int) -> None:
    low, high, length, row_count = ascii_run(t, number)
    dearest = 0
    for reached in t.frontier[:row_count]:
        dearest = max(dearest, state_cost(t, reached))
    run = t.runs[slot]
    run.row, run.low, run.high, run.dearest = number, low, high, dearest
    run.length = _ANY_DEPTH if length == ANY_LENGTH else length


@inlined
def subtree_cost(t: Tables, node: int, handle: int) -> int:
    """Return the highest cost below a node if the state is proved to read every token there, or NONE."""
    if t.nodes[node].subtree == NONE or handle > ROW_MASK:
        return NONE
    subtree, row = t.subtrees[t.nodes[node].subtree], t.rows[handle]
    if row.widest == NONE or row.open != NONE or subtree.low & ~row.low | subtree.high & ~row.high != 0:
        return NONE
    slot = handle & (len(t.runs) - 1)
    run = t.runs[slot]
    if run.row != handle:
        _prove_run(t, handle, slot)
    is_read = subtree.low & ~run.low | subtree.high & ~run.high == 0 and subtree.length <= run.length
    return int(run.dearest) if is_read else NONE
