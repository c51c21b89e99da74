"""Finds where a text passes a *mark*: a position at which one of a cursor's filters has something to do.

Filters enforce what an automaton cannot, such as that a string is a quote from a given text (see
`index/remembering`). A mark tells the filter when to act, such as at that string's opening `"`.

`watched` has a flag for each position, which is set for the marks. It is empty if the automaton has no marks,
and then none of this runs.
"""

from __future__ import annotations

from guiderail.index.kernels.classes import first_matched
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.steps import resumed_state, step
from guiderail.index.tables import HAS_END, ITEM_SET_MASK, LAST_BIT, NONE, ROOT, TableFull, Tables

# These are the only characters that a mark can read, so any other byte needs no search.
_QUOTE, _COLON, _BRACKET, _BRACE = b'":[{'


@kernel
def list_marks(t: Tables, handle: int, byte: int, count: int) -> int:
    """Append to `path[:count]` the marks at which a state reads a byte, and return the new count."""
    if handle > ITEM_SET_MASK or byte not in (_QUOTE, _COLON, _BRACKET, _BRACE):
        return count
    # A mark may also lie past one of the state's terminal ends. ROOT, the empty item set, means that there is
    # nothing to look at there.
    past_ends = (
        max(resumed_state(t, handle, byte, False), ROOT) if t.item_sets[handle].flags & HAS_END else ROOT
    )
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
    """Return a bit set in which bit `i` says that the state reads the token's byte `i` at a mark.

    All the bytes from LAST_BIT on share that bit. The result is 0 if the automaton has no marks.
    """
    start, bits = t.offsets[token], 0
    for index in range(start, t.offsets[token + 1] if len(t.watched) > 0 else start):
        byte = int(t.text[index])
        if list_marks(t, handle, byte, 0) > 0:
            bits |= 1 << min(index - start, LAST_BIT)
        handle = step(t, handle, byte)
        if handle == NONE:
            break
    return bits
