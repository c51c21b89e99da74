"""Computes FIRST sets: the characters that can be read first from a position.

A state stops at each TERMINAL_END, so that the parser's work past it is done only for a character that is
really read. FIRST sets say what such a state allows without doing that work, and they prune the work when it
is done. For example, at the end of NAME in `NAME ("," NAME)* ")"`, the FIRST set is the comma and the
parenthesis. Only an automaton with terminal ends has FIRST sets.

They are stored in parts, as costs are. `first_sets[position]` looks only as far as the end of the position's
region or rule, so it depends on no register or stack, and linking finds it as a fixed point. If it has the
flag ENDS, `rule_first_set` adds what the register lets follow the region, and `item_first_set` adds what
follows the rule, which each stack keeps in `stack_first_sets`.

ASCII characters are kept as bits, but all wide characters share one flag, which keeps a FIRST set to a few
words. A FIRST set also names its broadest consuming instruction, for which `terminal_walk` looks up a
terminal mask.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.classes import matched
from guiderail.index.kernels.costs import least_iterations, plus, rule_cost, stack_cost, waiting_for
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    DEAD,
    FRESH,
    NO_WIDE,
    NONE,
    OPERAND,
    FirstSetTable,
    TableFull,
    Tables,
)


class FirstSet(NamedTuple):
    low: int  # `low` and `high` are the ASCII characters, as in `bits`.
    high: int
    flags: int
    broadest: int  # This is the position of the consuming instruction with the broadest class, or NONE.
    broadest_cost: int  # This is the cost of finishing by way of that instruction.


WIDE = 1  # Some wide character can be read first.
ENDS = 2  # The region or the rule can end without reading anything.
ACCEPTS = 4  # The whole text can end here.
# A token, a token's end or the grammar's exit can come first. A state holds those directly, and does not
# leave them behind a terminal end.
EAGER = 8
MATCHES = 16  # A terminal that takes the longest match can end here.
EMPTY_FIRST_SET = FirstSet(0, 0, 0, NONE, 0)
# These are the ASCII word characters: the digits in the low word, and the letters and `_` in the high word.
WORD_LOW, WORD_HIGH = 0x03FF000000000000, 0x07FFFFFE87FFFFFE


@inlined
def _get(table: FirstSetTable, index: int) -> FirstSet:
    first_set = table[index]
    return FirstSet(
        first_set.low,
        first_set.high,
        int64(first_set.flags),
        int64(first_set.broadest),
        first_set.broadest_cost,
    )


@inlined
def _put(table: FirstSetTable, index: int, value: FirstSet) -> None:
    first_set = table[index]
    first_set.low, first_set.high, first_set.flags, first_set.broadest, first_set.broadest_cost = value


@inlined
def breadth_at(t: Tables, position: int) -> int:
    """Return the breadth of the class that a CLASS or OPEN reads, or 0 for any other instruction."""
    return int(t.classes[t.code[position + 1]].breadth) if op.OPEN <= t.code[position] < 0 else 0


@kernel
def union(t: Tables, one: FirstSet, other: FirstSet) -> FirstSet:
    """Return the union of two FIRST sets.

    Of their broadest instructions it keeps the broader, then the cheaper, then the earlier, so the result
    does not depend on the order of the arguments.
    """
    broadest, broadest_cost = one.broadest, one.broadest_cost
    if other.broadest != NONE and (
        broadest == NONE
        or (-breadth_at(t, other.broadest), other.broadest_cost, other.broadest)
        < (-breadth_at(t, broadest), broadest_cost, broadest)
    ):
        broadest, broadest_cost = other.broadest, other.broadest_cost
    return FirstSet(
        one.low | other.low, one.high | other.high, one.flags | other.flags, broadest, broadest_cost
    )


@inlined
def _followed_by(first_set: FirstSet, cost: int) -> FirstSet:
    """Return a part's FIRST set as seen from a larger whole, in which something of this cost follows it.

    ENDS is cleared because the end of the part is not the end of the whole. If the part can be empty, the
    caller must add the FIRST set of what follows.
    """
    broadest_cost = plus(first_set.broadest_cost, cost) if first_set.broadest != NONE else 0
    return FirstSet(first_set.low, first_set.high, first_set.flags & ~ENDS, first_set.broadest, broadest_cost)


@kernel
def rule_first_set(t: Tables, position: int, register: int) -> FirstSet:
    """Return the FIRST set from a position to the end of its rule, given its register."""
    own, header = _get(t.first_sets, position), int(t.positions[position].region)
    if header == NONE or t.code[header] not in (op.LOOP, op.BOUND):
        return own
    beyond = rule_cost(t, position, register) - t.positions[position].cost
    first_set = _followed_by(own, beyond)
    # `terminal_walk` runs the broadest instruction with the register 0. One whose count in this region would
    # not start from 0 is therefore dropped, both here and for the next iteration below.
    if register > 0 and own.broadest != NONE and t.positions[own.broadest].region == header:
        first_set = FirstSet(first_set.low, first_set.high, first_set.flags, NONE, 0)
    if own.flags & ENDS:
        is_loop = t.code[header] == op.LOOP
        if is_loop and register + 1 < t.code[header + op.MOST]:
            iteration = _followed_by(_get(t.first_sets, header + op.LOOP_WIDTH), beyond)
            is_counted = iteration.broadest != NONE and t.positions[iteration.broadest].region == header
            broadest = NONE if is_counted else iteration.broadest
            first_set = union(
                t,
                first_set,
                FirstSet(iteration.low, iteration.high, iteration.flags, broadest, iteration.broadest_cost),
            )
        if not is_loop or register + 1 >= least_iterations(t, header):
            first_set = union(t, first_set, _get(t.first_sets, t.code[header + op.EXIT]))
    return first_set


@kernel
def item_first_set(t: Tables, position: int, register: int, stack: int) -> FirstSet:
    """Return the FIRST set from an item to the end of the whole text. Its stack must not be FRESH."""
    own, rule = rule_first_set(t, position, register), t.positions[position].rule
    first_set = _followed_by(own, stack_cost(t, stack, rule))
    waiting = waiting_for(t, stack, rule) if own.flags & ENDS else NONE
    return first_set if waiting == NONE else union(t, first_set, _get(t.stack_first_sets, waiting))


@inlined
def first_characters(t: Tables, position: int, register: int, stack: int) -> tuple[int, int, int]:
    """Return `low`, `high` and `flags` of an item's FIRST set.

    This is the quick form of `item_first_set` for the closure, which has no use for the broadest instruction.
    A FRESH stack is not known yet, so on one the result stops at the end of the item's rule.
    """
    first_set = t.first_sets[position]
    low, high, flags = int(first_set.low), int(first_set.high), int(first_set.flags)
    if flags & ENDS and t.positions[position].region != NONE:
        low, high, flags, _, _ = rule_first_set(t, position, register)
    if flags & ENDS and stack != FRESH:
        waiting = waiting_for(t, stack, t.positions[position].rule)
        if waiting != NONE:
            after = t.stack_first_sets[waiting]
            return low | after.low, high | after.high, flags | after.flags
    return low, high, flags


@inlined
def check_room(t: Tables, items: int) -> None:
    """Raise `TableFull` unless `stack_first_sets` has an entry for each of so many items."""
    if items > len(t.stack_first_sets):
        raise TableFull("stack_first_sets")


@kernel
def describe_stack(t: Tables, number: int) -> None:
    """For each rule that a new stack waits for, store the FIRST set of what follows that rule's return.

    It is the union over the items that wait for the rule, and goes in `stack_first_sets` at the index of the
    first of them. Left recursion makes items wait on their own stack, and then the passes repeat until
    nothing changes. The stack's costs must already be set.
    """
    item_set = t.item_sets[number]
    for index in range(item_set.start, item_set.start + item_set.count):
        _put(t.stack_first_sets, index, EMPTY_FIRST_SET)
    is_first_pass = is_cyclic = has_changed = True
    while is_cyclic and has_changed:
        is_cyclic = has_changed = False
        first = int(item_set.start)
        t.fuel -= item_set.count
        for index in range(item_set.start, item_set.start + item_set.count):
            item = t.items[index]
            first = first if item.tag == t.items[first].tag else index
            is_cyclic |= item.stack == FRESH
            if is_first_pass or item.stack == FRESH:  # The other items' FIRST sets cannot change.
                below = number if item.stack == FRESH else item.stack
                known = _get(t.stack_first_sets, first)
                first_set = union(t, known, item_first_set(t, item.position, item.register, below))
                has_changed |= first_set != known
                _put(t.stack_first_sets, first, first_set)
        is_first_pass = False


@inlined
def leaves_grammar(t: Tables, position: int) -> bool:
    """Return whether this TERMINAL_END ends a grammar that is part of a larger constraint."""
    is_last = t.positions[position].rule == 0 and t.code[position + op.TERMINAL_END_WIDTH] == op.RETURN
    return bool(t.code[position + op.KIND] == op.EXITING and not is_last)


@kernel
def _relaxed(t: Tables, position: int) -> FirstSet:
    """Return a position's FIRST set as computed from the current FIRST sets of its successors."""
    code, position_info = t.code, t.positions[position]
    word = code[position]
    after = position + width(word)
    # The closure never enters a position that cannot finish, so such a position contributes nothing.
    if position_info.cost >= DEAD or (
        position_info.ticks > 0 and position_info.ticks > code[position_info.region + op.MOST]
    ):
        return EMPTY_FIRST_SET
    if word >= op.OPEN:
        low, high, wide = matched(t, position)
        # A SPEND follows each character of a span, and terminal masks do not count tokens.
        is_broad = breadth_at(t, position) > 0 and code[after] != op.SPEND
        return FirstSet(
            low, high, WIDE * (wide != NO_WIDE), position if is_broad else NONE, position_info.cost * is_broad
        )
    if word in (op.TOKEN, op.BREAK) or (word == op.TERMINAL_END and leaves_grammar(t, position)):
        return FirstSet(0, 0, EAGER, NONE, 0)
    if word in (op.FORK, op.JUMP):
        there = _get(t.first_sets, code[position + 1])
        return there if word == op.JUMP else union(t, there, _get(t.first_sets, after))
    if word == op.CALL:
        callee = _get(t.first_sets, code[position + 1])
        first_set = _followed_by(callee, t.positions[after].cost)
        return union(t, first_set, _get(t.first_sets, after)) if callee.flags & ENDS else first_set
    if word in (op.LOOP, op.BOUND):
        first_set = (
            rule_first_set(t, after, 0)
            if word == op.BOUND or code[position + op.MOST] > 0
            else EMPTY_FIRST_SET
        )
        may_skip = word == op.LOOP and least_iterations(t, position) == 0
        return union(t, first_set, _get(t.first_sets, code[position + op.EXIT])) if may_skip else first_set
    if word in (op.RETURN, op.AGAIN, op.LEAVE):
        return FirstSet(0, 0, ACCEPTS if word == op.RETURN and position_info.rule == 0 else ENDS, NONE, 0)
    if word == op.TERMINAL_END and code[position + op.KIND] >= op.GREEDY:
        low, high, flags, broadest, broadest_cost = _get(t.first_sets, after)
        return FirstSet(low, high, flags | MATCHES, broadest, broadest_cost)
    return (
        _get(t.first_sets, after)
        if word in (op.RULE, op.TERMINAL_END, op.TICK, op.SPEND)
        else EMPTY_FIRST_SET
    )


@kernel
def _reaches_wide(t: Tables, position: int) -> bool:
    """Return whether ASCII word characters alone can lead from here to a wide one, before a rule returns.

    This is one relaxation step, which reads the current `reaches_wide` of the position's successors.
    """
    code, first_sets = t.code, t.first_sets
    word = code[position]
    if word == op.RETURN:
        return False
    onward = first_sets[position + width(word)].reaches_wide != 0
    if word >= op.OPEN:
        low, high, wide = matched(t, position)
        return wide != NO_WIDE or (onward and low & WORD_LOW | high & WORD_HIGH != 0)
    if word in (op.FORK, op.JUMP, op.CALL):
        return bool(first_sets[code[position + 1]].reaches_wide or (onward and word == op.FORK))
    if word == op.LOOP:
        return bool(onward or first_sets[code[position + op.EXIT]].reaches_wide)
    if word == op.AGAIN:
        return bool(first_sets[t.positions[position].region].reaches_wide)
    # The instructions of a SET are not analysed. They get True, which is the safe answer.
    return bool(onward or op.MEMBER_END <= word <= op.SET)


@kernel
def relax_first_sets(t: Tables) -> bool:
    """Make one backward pass over the code toward the fixed point, and return whether anything changed.

    It updates each position's entry in `first_sets`, and the automaton's own `reaches_wide`.
    """
    has_changed = False
    for position in range(len(t.positions) - 1, -1, -1):
        position_info, word, own = t.positions[position], t.code[position], t.first_sets[position]
        if position_info.region == OPERAND:
            continue
        first_set, reaches_wide = _relaxed(t, position), _reaches_wide(t, position)
        has_changed |= first_set != _get(t.first_sets, position) or reaches_wide != own.reaches_wide
        _put(t.first_sets, position, first_set)
        own.reaches_wide = reaches_wide
        # A position's `reaches_wide` does not see past a return, so one flag for the whole automaton covers
        # all the positions that follow a call or a terminal end.
        if word in (op.CALL, op.TERMINAL_END):
            t.reaches_wide |= t.first_sets[position + width(word)].reaches_wide
        # A rule is greedy if it has a terminal end that takes the longest match, or if a greedy rule calls
        # it.
        is_greedy = word == op.TERMINAL_END and t.code[position + op.KIND] >= op.GREEDY
        if is_greedy or (word == op.CALL and t.first_sets[position_info.rule].is_greedy):
            rule_entry = t.first_sets[position_info.rule if is_greedy else t.code[position + 1]]
            has_changed |= rule_entry.is_greedy == 0
            rule_entry.is_greedy = 1
    return has_changed


@kernel
def clear_first_sets(t: Tables) -> None:
    """Empty every position's FIRST set, which is where the search for the fixed point starts."""
    if len(t.first_sets) < len(t.code):
        raise TableFull("first_sets")
    t.reaches_wide = 0
    for position in range(len(t.code)):
        _put(t.first_sets, position, EMPTY_FIRST_SET)
        t.first_sets[position].reaches_wide = t.first_sets[position].is_greedy = 0


@inlined
def is_greedy_at(t: Tables, position: int) -> bool:
    """Return whether the position is in a greedy rule.

    A character that is read in such a rule can keep other terminals from ending before that character.
    """
    return bool(t.first_sets[t.positions[position].rule].is_greedy != 0)


@inlined
def ends_terminal(t: Tables, position: int, register: int) -> bool:
    """Return whether a terminal that takes the longest match can end right after this instruction."""
    return rule_first_set(t, position + width(t.code[position]), register).flags & MATCHES != 0
