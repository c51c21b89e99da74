"""Reads one character in an automaton that has terminal ends.

The character may continue a terminal that is under way, or start a new terminal past one of the state's
terminal ends. Without the longest match, the next state is just the union of the two.

With the longest match, it is not known that a terminal has ended until no terminal that was under way at that
point can match any more: `1e` may become `1e5`, or it may be `1` and the start of `else`. The engine cannot
look ahead or backtrack, so it keeps both readings in the state. The items that continue the number are an
older *generation*, and those that assume that it ended after `1` are a younger one. When a terminal of an
older generation matches, all younger generations are dropped.

An item's tag is its generation: STATE_TAG for the oldest, then YOUNG_TAG, and one less for each after that.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.classes import first_matched
from guiderail.index.kernels.closure import (
    ANY_WIDE,
    add_survivor,
    add_to_found,
    close,
    gather_items,
    push,
    resume,
    state_of_found,
)
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.item_sets import Item, get, is_terminal_end
from guiderail.index.kernels.validation import width
from guiderail.index.tables import ASCII, HAS_END, STATE_TAG, YOUNG_TAG, Tables


@inlined
def _push_past(t: Tables, position: int, register: int, stack: int, character: int) -> None:
    """Push the item's successor if its instruction matches the character."""
    if first_matched(t, position, character) == character:
        push(t, position + width(t.code[position]), register, stack)


@kernel
def _push_resumed(t: Tables, number: int, character: int, is_taken: bool) -> None:
    """Push the successors of the items that read the character past the state's terminal ends.

    `resume` overwrites `work`, so this must come before any other push for the same closure.
    """
    if t.item_sets[number].flags & HAS_END:
        resume(t, number, character if character < ASCII else ANY_WIDE, is_taken)
        for item in t.found[: t.found_count]:
            _push_past(t, item.position, item.register, item.stack, character)


@kernel
def add_generation(t: Tables, count: int) -> tuple[int, bool]:
    """Close the pushed items, and add them to the first `count` of `survivors` as the youngest generation.

    Return the new number of survivors, and whether a terminal that takes the longest match ends in this
    generation. An item that an older generation already has is not added again.
    """
    gather_items(t)
    older, has_matched = count, False
    # The `min` skips -1, which is SEEN_TAG.
    tag = STATE_TAG if count == 0 else min(t.survivors[count - 1].tag - 1, YOUNG_TAG)
    for index in range(t.found_count):
        _, position, register, stack = get(t.found, index)
        has_matched |= is_terminal_end(t, position) and t.code[position + op.KIND] >= op.GREEDY
        is_new = True
        t.fuel -= older
        for other in range(older):
            survivor = get(t.survivors, other)
            is_new &= survivor != Item(survivor.tag, position, register, stack)
        if is_new:
            count = add_survivor(t, count, tag, position, register, stack)
    return count, has_matched


@kernel
def state_of_survivors(t: Tables, count: int) -> int:
    """Return the state that the first `count` of `survivors` make, or NONE if there are none."""
    t.found_count = 0
    add_to_found(t, t.survivors, 0, count)
    return state_of_found(t)


@kernel
def step_past_ends(t: Tables, number: int, character: int) -> int:
    """Return the state after a character, or NONE.

    This also sets `alike_low` and `alike_high` to the ASCII characters that would have gone the same way past
    the terminal ends. The caller must narrow those by the state's own items.
    """
    state = t.item_sets[number]
    t.work_count = 0
    t.alike_low = t.alike_high = -1
    # `end_kinds` has a bit for each kind. With none of the kind GREEDY or above, no generations are needed.
    if t.end_kinds >> op.GREEDY == 0:
        _push_resumed(t, number, character, False)
        for item in t.items[state.start : state.start + state.count]:
            _push_past(t, item.position, item.register, item.stack, character)
        return close(t)
    count, is_taken = 0, False
    # Items are sorted by tag and younger tags are lower, so going backward takes the oldest generation first.
    for index in range(state.start + state.count - 1, state.start - 1, -1):
        item = t.items[index]
        _push_past(t, item.position, item.register, item.stack, character)
        # A generation is closed once its last item has been tried.
        if t.work_count > 0 and (index == state.start or t.items[index - 1].tag != item.tag):
            count, is_taken = add_generation(t, count)
            if is_taken:
                break  # This is a longer match, so the younger generations are dropped.
    # What starts past the old state's ends is the youngest generation. After a longer match, `resume` skips
    # every GREEDY end, so those of the dropped generations add nothing. It need not skip the higher kinds: a
    # COMMITTING end leaves no terminal that could match more, and the others only come at the grammar's exit.
    _push_resumed(t, number, character, is_taken)
    count, _ = add_generation(t, count)
    return state_of_survivors(t, count)
