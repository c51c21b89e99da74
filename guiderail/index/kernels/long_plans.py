"""Computes a state's need without building states, for automata in which `plans` would build too many.

That happens when completions are very long, as in `a{100000}`, or when a large SET lets its members come in
very many orders. Here, `completion` spells each of the state's items to the end of its rule by reading the
code. The same is then done for each item that waits for that rule, and so on down the stack. A token may
reach across the end of a rule, so `returns` carries the tokens under way from a rule to its callers.

The need is the fewest tokens over *all* those ways, and this is what makes it safe for a budget. After the
first token of the best way, the rest of that way is also a way of the state reached, with no more cuts,
whatever else that state holds. So a state that needs n tokens has a token to one that needs at most n - 1,
and no need is above the state's cost.
"""

from __future__ import annotations

from guiderail.automata.opcodes import OPEN, SPEND, TOKEN
from guiderail.index.kernels.classes import cheapest_wide, first_matched, names_text
from guiderail.index.kernels.completion import choose_ways, complete_rule
from guiderail.index.kernels.costs import item_cost
from guiderail.index.kernels.decorators import kernel
from guiderail.index.kernels.spelling import add_spelling, spell
from guiderail.index.kernels.steps import bytes_to_come, pending_range
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    FRESH,
    ITEM_SET_MASK,
    NONE,
    OPERAND,
    ROOT,
    UNSURE,
    OutOfFuel,
    TableFull,
    Tables,
)

# `plans` builds a state for each character, and does so again for each member that may come next. These are
# the most that it is used for: the length of a completion, the members of a SET, and the product of the two.
MOST_CHARACTERS, MOST_MEMBERS, _MOST_STATES = 16_384, 40, 32_768
_UNDECIDED, _SHORT, _LONG = 0, 1, 2  # These are the values of `plan_kind`.


@kernel
def _can_plan_from_code(t: Tables) -> bool:
    """Return whether the code alone says where a token leads.

    It does not if the automaton has terminal ends, or if a token of ordinary text is also read by its id.
    """
    position = 0
    while position < len(t.code):
        word = t.code[position]
        # The only opcode below SPEND is TERMINAL_END.
        if word < SPEND or (word == TOKEN and names_text(t, position)):
            return False
        position += width(word)
    return True


@kernel
def has_long_plans(t: Tables) -> bool:
    """Return whether this automaton's needs come from this module, and prepare `pieces` if they do.

    This is decided when a budget first asks, so that an index with no budget pays nothing, and is kept in
    `plan_kind`.
    """
    if t.plan_kind == _UNDECIDED:
        # Deciding visits every position. A brief call keeps the GIL, so if it lacks the fuel for that, it
        # gives up and is retried as a long call. The second comparison exempts a call that has nearly all of
        # `max_step_work`, as a retry would have no more.
        if t.fuel < len(t.positions) < t.max_step_work - t.fuel:
            raise OutOfFuel
        longest = 0
        for position_info in t.positions:
            longest = max(
                longest,
                position_info.cost if position_info.region != OPERAND and position_info.cost < UNSURE else 0,
            )
        is_long = longest > MOST_CHARACTERS or longest * t.largest_set > _MOST_STATES
        t.plan_kind = (
            _LONG if (is_long or t.largest_set > MOST_MEMBERS) and _can_plan_from_code(t) else _SHORT
        )
        if t.plan_kind == _LONG:
            choose_ways(t)
    return t.plan_kind == _LONG


@kernel
def _add_return(t: Tables, stack: int, rule: int, node: int, before: int) -> None:
    """Record in `returns` that a rule can return to a stack while a token has reached `node` of the trie.

    `before` is the number of tokens before that one. Only the lowest count is kept for each stack, rule and
    node, and an entry that is added or lowered is marked `is_new`.
    """
    index = 0
    while index < t.return_count:
        known = t.returns[index]
        if known.stack == stack and known.rule == rule and known.node == node:
            if known.before <= before:
                return
            break
        index += 1
    if index == len(t.returns):
        raise TableFull("returns")
    t.return_count = max(t.return_count, index + 1)
    added = t.returns[index]
    added.stack, added.rule, added.node, added.before, added.is_new = stack, rule, node, before, 1


@kernel
def _complete(t: Tables, position: int, register: int, stack: int) -> int:
    """Spell from an item to the end of its rule, and return the count of tokens if the whole text ends there.

    Otherwise return UNSURE. If the rule was finished, its spellings are then in `returns` for its callers.
    """
    rule = t.positions[position].rule
    if not complete_rule(t, position, register):
        return UNSURE
    if stack == ROOT:
        return t.spelled
    # An entry at the root of the trie stands for a token that ends exactly where the rule does.
    add_spelling(t, 0, t.spelled)
    for spelling in t.spellings[: t.spelling_count]:
        if spelling.before < UNSURE:
            _add_return(t, stack, rule, spelling.node, spelling.before)
    return UNSURE


@kernel
def _next_return(t: Tables) -> tuple[int, int]:
    """Return the stack and the rule of the next new return to go on from, or NONE twice.

    A stack is interned after the stacks below it, so it has a higher number. Taking the highest first
    therefore visits each stack once, or until it settles if it is left-recursive. Nothing can reach a higher
    stack after that, so the returns to those are dropped.
    """
    stack = rule = NONE
    for known in t.returns[: t.return_count]:
        if known.is_new and known.stack > stack:
            stack, rule = known.stack, known.rule
    kept = 0
    for index in range(t.return_count):
        if t.returns[index].stack <= stack:
            t.returns[kept] = t.returns[index]
            kept += 1
    t.return_count = kept
    return stack, rule


@kernel
def _restore_spellings(t: Tables, stack: int, rule: int) -> None:
    """Set `spellings` and `spelled` to what `returns` has for a rule's return to a stack."""
    t.spelling_count, t.spelled = 0, UNSURE
    for known in t.returns[: t.return_count]:
        if known.stack == stack and known.rule == rule and known.node == 0:
            t.spelled = known.before
        elif known.stack == stack and known.rule == rule:
            add_spelling(t, known.node, known.before)


@kernel
def _start_spelling(t: Tables, handle: int, position: int) -> int:
    """Begin a new text for the item at `position`, and spell the rest of the handle's pending character.

    Return the position to go on from, or NONE if the item cannot read that character.
    """
    t.spelling_count = t.spelled = 0
    if handle <= ITEM_SET_MASK:
        return position
    first, last = pending_range(handle)
    if t.code[position] < OPEN or first_matched(t, position, first) > last:
        return NONE
    own, character = cheapest_wide(t, position, first, last)
    spell(t, character if own < UNSURE else first_matched(t, position, first), bytes_to_come(handle))
    return position + width(t.code[position])


@kernel
def long_need(t: Tables, handle: int) -> int:
    """Return the fewest tokens over all the handle's ways to finish, or UNSURE if none is known."""
    item_set, need = t.item_sets[handle & ITEM_SET_MASK], UNSURE
    t.return_count = 0
    for item in t.items[item_set.start : item_set.start + item_set.count]:
        position = _start_spelling(t, handle, item.position)
        if position != NONE and item_cost(t, item.position, item.register, item.stack) < UNSURE:
            need = min(need, _complete(t, position, item.register, item.stack))
    while True:
        stack, rule = _next_return(t)
        if stack == NONE:
            return need
        # The marks are cleared first, so that a left-recursive caller can set them again.
        for known in t.returns[: t.return_count]:
            known.is_new &= known.stack != stack or known.rule != rule
        item_set = t.item_sets[stack]
        for item in t.items[item_set.start : item_set.start + item_set.count]:
            if item.tag == rule:
                _restore_spellings(t, stack, rule)
                below = stack if item.stack == FRESH else item.stack
                need = min(need, _complete(t, item.position, item.register, below))
