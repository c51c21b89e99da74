"""Finds where a text passes a *mark*: a position at which one of a cursor's filters has something to do.

`watched` has a flag for each position. It is empty if the automaton has no marks, and then none of this runs.
"""

from __future__ import annotations

from guiderail.index.kernels.classes import first_matched
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.steps import resumed, step
from guiderail.index.tables import HAS_END, ITEM_SET_MASK, LAST_BIT, NONE, ROOT, TableFull, Tables

# The only characters that a mark can read.
_QUOTE, _COLON, _BRACKET, _BRACE = b'":[{'


@kernel
def list_marks(t: Tables, handle: int, byte: int, count: int) -> int:
    """Add the marks at which a state reads a byte to the `count` entries of `path`. Return the new count."""
    if handle > ITEM_SET_MASK or byte not in (_QUOTE, _COLON, _BRACKET, _BRACE):
        return count
    past_ends = max(resumed(t, handle, byte, False), ROOT) if t.item_sets[handle].flags & HAS_END else ROOT
    for state_id in (handle, past_ends):
        state = t.item_sets[state_id]
        for item in t.items[state.start : state.start + state.count]:
            if t.watched[item.position] and first_matched(t, item.position, byte) == byte:
                if count == len(t.path):
                    raise TableFull("path")
                t.path[count] = item.position
                count += 1
    return count


@inlined
def marks_passed(t: Tables, handle: int, token: int) -> int:
    """Return a bit for each of a token's bytes that the state reads at a mark. Far bytes share the last."""
    start, bits = t.offsets[token], 0
    for index in range(start, t.offsets[token + 1] if len(t.watched) > 0 else start):
        byte = int(t.text[index])
        if list_marks(t, handle, byte, 0) > 0:
            bits |= 1 << min(index - start, LAST_BIT)
        handle = step(t, handle, byte)
        if handle == NONE:
            break
    return bits
