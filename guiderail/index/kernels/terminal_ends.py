"""Reads a character in an automaton with pauses: by the terminals under way, and by those that it can start.

With the longest match, it is not known that a terminal has ended until none that was under way there can
match any more: `1e` may become `1e5`, or be `1` and the start of `else`. So both go on, as an older and a
younger generation, and when an older one matches, all younger ones are dropped.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.classes import first_matched
from guiderail.index.kernels.closure import ANY_WIDE, close, gather, push, resume, state_of_found
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.item_sets import Item, get, is_terminal_end, put
from guiderail.index.kernels.validation import width
from guiderail.index.tables import ASCII, HAS_END, STATE_TAG, YOUNG_TAG, TableFull, Tables


@inlined
def _push_past(t: Tables, position: int, register: int, stack: int, character: int) -> None:
    if first_matched(t, position, character) == character:
        push(t, position + width(t.code[position]), register, stack)


@kernel
def _push_resumed(t: Tables, number: int, character: int, is_taken: bool) -> None:
    if t.item_sets[number].flags & HAS_END:
        resume(t, number, character if character < ASCII else ANY_WIDE, is_taken)
        for item in t.found[: t.found_count]:
            _push_past(t, item.position, item.register, item.stack, character)


@kernel
def _add_generation(t: Tables, count: int) -> tuple[int, bool]:
    """Add what is pushed to the `count` survivors. Return their number, and whether a terminal matched."""
    gather(t)
    older, has_matched = count, False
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
            if count == len(t.survivors):
                raise TableFull("survivors")
            put(t.survivors, count, Item(tag, position, register, stack))
            count += 1
    return count, has_matched


@kernel
def step_past_ends(t: Tables, number: int, character: int) -> int:
    """Return the row after a character. Narrow `alike_low` and `alike_high` by what was tried past pauses."""
    state = t.item_sets[number]
    t.work_count = 0
    t.alike_low = t.alike_high = -1
    if t.end_kinds >> op.GREEDY == 0:
        _push_resumed(t, number, character, False)
        for item in t.items[state.start : state.start + state.count]:
            _push_past(t, item.position, item.register, item.stack, character)
        return close(t)
    count, is_taken = 0, False
    for index in range(state.start + state.count - 1, state.start - 1, -1):  # the oldest first
        item = t.items[index]
        _push_past(t, item.position, item.register, item.stack, character)
        if t.work_count > 0 and (index == state.start or t.items[index - 1].tag != item.tag):
            count, is_taken = _add_generation(t, count)
            if is_taken:
                break
    _push_resumed(t, number, character, is_taken)
    count, _ = _add_generation(t, count)
    if count > len(t.found):
        raise TableFull("found")
    for index in range(count):
        put(t.found, index, get(t.survivors, index))
    t.found_count = count
    return state_of_found(t)
