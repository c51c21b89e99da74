"""Finds states that differ only in the counts of their loops, and so behave alike.

A counted loop such as `\\w{1,200}` has a state for each count. Its count matters only when it reaches the
loop's minimum or maximum. Between those, a state can stand for another, or a search can jump ahead.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.costs import least_iterations
from guiderail.index.kernels.decorators import kernel
from guiderail.index.kernels.item_sets import Item, get, intern, normalize, put, span_of
from guiderail.index.kernels.tokens import is_far_from_end
from guiderail.index.tables import NONE, Tables


@kernel
def representative(t: Tables, state_id: int) -> int:
    """Return a row with the same mask and costs: counts that no token can take to a bound are all alike."""
    state = t.item_sets[state_id]
    if state.count > len(t.draft):
        return state_id
    has_changed = False
    for index in range(state.count):
        tag, position, register, stack = get(t.items, state.start + index)
        region = t.positions[position].region
        if region != NONE and t.code[region] == op.LOOP:
            settled = least_iterations(
                t, region
            )  # a count that outputs reach, so σ is likely to have its state
            if settled < register < t.code[region + op.MOST] - t.longest - 1:
                register, has_changed = settled, True
        elif register > 0 and span_of(t, position) != NONE and is_far_from_end(t, region, register):
            register, has_changed = 0, True
        put(t.draft, index, Item(tag, position, register, stack))
    return intern(t, t.draft, normalize(t, t.draft, state.count)) if has_changed else state_id


@kernel
def jump_ahead(t: Tables, before: int, after: int, most: int) -> tuple[int, int]:
    """Given that some character leads from one row to the other, repeat that step up to `most` more times.

    Return the row reached and the number of steps. That is 0 unless the step only added one to some loops'
    counts. The jump stops short of each count's next bound, so every row on the way has the same positions.
    """
    old, new = t.item_sets[before], t.item_sets[after]
    if old.count != new.count or new.count > len(t.draft) or t.end_kinds:
        return after, 0
    steps = most
    for index in range(new.count):
        was, item = get(t.items, old.start + index), get(t.items, new.start + index)
        if item != was:
            loop = t.positions[item.position].region
            if (
                loop == NONE
                or t.code[loop] != op.LOOP
                or item != Item(was.tag, was.position, was.register + 1, was.stack)
            ):
                return after, 0
            least = least_iterations(t, loop)
            steps = min(
                steps, (least if was.register < least else t.code[loop + op.MOST]) - item.register - 2
            )
    if steps <= 0 or before == after:
        return after, 0
    for index in range(new.count):
        tag, position, register, stack = get(t.items, new.start + index)
        register += steps * (register - t.items[old.start + index].register)
        put(t.draft, index, Item(tag, position, register, stack))
    return intern(t, t.draft, normalize(t, t.draft, new.count)), steps
