"""Finds states that differ only in the counts of their loops, and so behave alike.

A counted loop such as `\\w{1,200}` has a state for each count, but the count matters only when it reaches the
loop's minimum or maximum. This saves work in two ways. The states whose counts no token can take to a bound
share a *representative*, so their mask is computed once. And the search for a proof can jump over the
iterations between the bounds, instead of making a state for each.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.costs import least_iterations
from guiderail.index.kernels.decorators import kernel
from guiderail.index.kernels.item_sets import Item, get, intern, normalize, put, span_of
from guiderail.index.kernels.tokens import is_far_from_end
from guiderail.index.kernels.validation import width
from guiderail.index.tables import NONE, Tables

# These bound the work of checking a jump. `draft` always has room for that many items.
_MOST_JUMPED_ITEMS, _LONGEST_BODY = 32, 128


@kernel
def representative(t: Tables, state_id: int) -> int:
    """Return a state with the same mask and costs as this one, which many other states share.

    Each register that no single token can take to a bound is replaced by one fixed value. If there is no such
    register, or the state does not fit in `draft`, the state represents itself.
    """
    state = t.item_sets[state_id]
    if state.count > len(t.draft):
        return state_id
    has_changed = False
    for index in range(state.count):
        tag, position, register, stack = get(t.items, state.start + index)
        region = t.positions[position].region
        if region != NONE and t.code[region] == op.LOOP:
            # The minimum is a count that real outputs reach, so the index is likely to have its state
            # already.
            settled = least_iterations(t, region)
            if settled < register < t.code[region + op.MOST] - t.longest - 1:
                register, has_changed = settled, True
        elif register > 0 and span_of(t, position) != NONE and is_far_from_end(t, region, register):
            # This register counts the tokens of a span, and the span is far from its limit.
            register, has_changed = 0, True
        put(t.draft, index, Item(tag, position, register, stack))
    return intern(t, t.draft, normalize(t, t.draft, state.count)) if has_changed else state_id


@kernel
def _advances_together(t: Tables, before: int, after: int, loop: int) -> bool:
    """Return whether every item in a loop gained one iteration in a step, and the loop calls no rule.

    A call would hide some of the loop's counts in a stack.
    """
    old, new = t.item_sets[before], t.item_sets[after]
    for index in range(new.count):
        was, item = t.items[old.start + index], t.items[new.start + index]
        if t.positions[item.position].region == loop and item.register != was.register + 1:
            return False
    position, stop = loop + op.LOOP_WIDTH, t.code[loop + op.EXIT]
    if stop - position > _LONGEST_BODY:
        return False
    while position < stop and t.code[position] != op.CALL:
        position += width(t.code[position])
    return bool(position >= stop)


@kernel
def jump_ahead(t: Tables, before: int, after: int, most: int) -> tuple[int, int]:
    """Given that some character leads from `before` to `after`, repeat that step up to `most` more times.

    Return the state reached and the number of steps. That number is 0 unless the step did nothing but add one
    to all the counts of some loops. Away from its bounds, a loop treats every count alike, so the same
    character then does the same again. The jump therefore stops short of each loop's next bound.

    It is not enough that some of a loop's counts rose. In `(aa?){9}`, two items take turns to advance.
    """
    old, new = t.item_sets[before], t.item_sets[after]
    if old.count != new.count or new.count > _MOST_JUMPED_ITEMS or t.end_kinds:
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
                or not _advances_together(t, before, after, loop)
            ):
                return after, 0
            # The next bound is the loop's minimum if that is still ahead, and otherwise its maximum.
            least = least_iterations(t, loop)
            steps = min(
                steps, (least if was.register < least else t.code[loop + op.MOST]) - item.register - 2
            )
    if steps <= 0 or before == after:
        return after, 0
    for index in range(new.count):
        tag, position, register, stack = get(t.items, new.start + index)
        # The difference is 1 for a register that the step advanced, and 0 for any other.
        register += steps * (register - t.items[old.start + index].register)
        put(t.draft, index, Item(tag, position, register, stack))
    return intern(t, t.draft, normalize(t, t.draft, new.count)), steps
