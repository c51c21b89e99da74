"""What can be read first from a position: its *heads*, which a parser would call its FIRST set.

A state stops at each PAUSE, so that the parser's work past a terminal's end is done only for a character that
is really read. Heads say what such a state allows all the same, and prune that work. They compose as costs
do: a position's reach to the end of its region or rule, and a stack holds those of what comes after.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.classes import matched
from guiderail.index.kernels.costs import least_turns, plus, rule_cost, stack_cost, waiting_for
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    DEAD,
    FRESH,
    NO_WIDE,
    NONE,
    OPERAND,
    HeadsTable,
    TableFull,
    Tables,
)


class Heads(NamedTuple):
    low: int  # the ASCII characters
    high: int
    flags: int
    broad: int  # the position of the broadest reader, or NONE
    via: int  # the cost of finishing through that reader


WIDE = 1  # some wide character
ENDS = 2  # the region or the rule can end
ACCEPTS = 4  # the whole text can end
EAGER = 8  # a token, a token's end or the grammar's exit, which a state holds outright
MATCHES = 16  # a terminal that takes the longest match ends here
NO_HEADS = Heads(0, 0, 0, NONE, 0)
WORD_LOW, WORD_HIGH = 0x03FF000000000000, 0x07FFFFFE87FFFFFE  # ASCII's digits, and its letters with `_`


@inlined
def _get(table: HeadsTable, index: int) -> Heads:
    heads = table[index]
    return Heads(heads.low, heads.high, int64(heads.flags), int64(heads.broad), heads.via)


@inlined
def _put(table: HeadsTable, index: int, value: Heads) -> None:
    heads = table[index]
    heads.low, heads.high, heads.flags, heads.broad, heads.via = value


@inlined
def breadth_at(t: Tables, position: int) -> int:
    return int(t.classes[t.code[position + 1]].breadth) if op.OPEN <= t.code[position] < 0 else 0


@kernel
def either(t: Tables, one: Heads, other: Heads) -> Heads:
    broad, via = one.broad, one.via
    if other.broad != NONE and (
        broad == NONE
        or (-breadth_at(t, other.broad), other.via, other.broad) < (-breadth_at(t, broad), via, broad)
    ):
        broad, via = other.broad, other.via
    return Heads(one.low | other.low, one.high | other.high, one.flags | other.flags, broad, via)


@inlined
def _before(heads: Heads, cost: int) -> Heads:
    """Return the heads of a part that something of this cost follows."""
    via = plus(heads.via, cost) if heads.broad != NONE else 0
    return Heads(heads.low, heads.high, heads.flags & ~ENDS, heads.broad, via)


@kernel
def rule_heads(t: Tables, position: int, register: int) -> Heads:
    """Return the heads from a position to the end of its rule."""
    own, header = _get(t.heads, position), int(t.places[position].region)
    if header == NONE or t.code[header] not in (op.LOOP, op.BOUND):
        return own
    beyond = rule_cost(t, position, register) - t.places[position].cost
    heads = _before(own, beyond)
    if register > 0 and own.broad != NONE and t.places[own.broad].region == header:
        heads = Heads(heads.low, heads.high, heads.flags, NONE, 0)  # its count would not start from 0
    if own.flags & ENDS:
        is_loop = t.code[header] == op.LOOP
        if is_loop and register + 1 < t.code[header + op.MOST]:
            turn = _before(_get(t.heads, header + op.LOOP_WIDTH), beyond)
            is_counted = turn.broad != NONE and t.places[turn.broad].region == header
            broad = NONE if is_counted else turn.broad
            heads = either(t, heads, Heads(turn.low, turn.high, turn.flags, broad, turn.via))
        if not is_loop or register + 1 >= least_turns(t, header):
            heads = either(t, heads, _get(t.heads, t.code[header + op.EXIT]))
    return heads


@kernel
def item_heads(t: Tables, position: int, register: int, stack: int) -> Heads:
    """Return the heads from a position to the end of the whole text."""
    own, rule = rule_heads(t, position, register), t.places[position].rule
    heads = _before(own, stack_cost(t, stack, rule))
    waiting = waiting_for(t, stack, rule) if own.flags & ENDS else NONE
    return heads if waiting == NONE else either(t, heads, _get(t.stack_heads, waiting))


@inlined
def first_characters(t: Tables, position: int, register: int, stack: int) -> tuple[int, int, int]:
    """Return `low`, `high` and `flags` of an item's heads. On a FRESH stack, they stop at its rule's end."""
    heads = t.heads[position]
    low, high, flags = int(heads.low), int(heads.high), int(heads.flags)
    if flags & ENDS and t.places[position].region != NONE:
        low, high, flags, _, _ = rule_heads(t, position, register)
    if flags & ENDS and stack != FRESH:
        waiting = waiting_for(t, stack, t.places[position].rule)
        if waiting != NONE:
            after = t.stack_heads[waiting]
            return low | after.low, high | after.high, flags | after.flags
    return low, high, flags


@inlined
def make_room(t: Tables, items: int) -> None:
    if items > len(t.stack_heads):
        raise TableFull("stack_heads")


@kernel
def describe_stack(t: Tables, number: int) -> None:
    """Give the first of the items that wait for each rule the heads of them all. The stack has its costs."""
    row = t.rows[number]
    for index in range(row.start, row.start + row.count):
        _put(t.stack_heads, index, NO_HEADS)
    is_cyclic = has_changed = True
    while is_cyclic and has_changed:
        is_cyclic = has_changed = False
        first = int(row.start)
        t.effort -= row.count
        for index in range(row.start, row.start + row.count):
            item = t.items[index]
            first = first if item.tag == t.items[first].tag else index
            is_cyclic |= item.stack == FRESH
            below = number if item.stack == FRESH else item.stack
            known = _get(t.stack_heads, first)
            heads = either(t, known, item_heads(t, item.position, item.register, below))
            has_changed |= heads != known
            _put(t.stack_heads, first, heads)


@inlined
def leaves_grammar(t: Tables, position: int) -> bool:
    """Whether this PAUSE ends a grammar that is part of something larger."""
    is_last = t.places[position].rule == 0 and t.code[position + op.PAUSE_WIDTH] == op.RETURN
    return bool(t.code[position + op.KIND] == op.EXITING and not is_last)


@kernel
def _relaxed(t: Tables, position: int) -> Heads:
    code, place = t.code, t.places[position]
    word = code[position]
    after = position + width(word)
    if place.cost >= DEAD or (place.ticks > 0 and place.ticks > code[place.region + op.MOST]):
        return NO_HEADS
    if word >= op.OPEN:
        low, high, wide = matched(t, position)
        is_broad = breadth_at(t, position) > 0 and code[after] != op.SPEND
        return Heads(
            low, high, WIDE * (wide != NO_WIDE), position if is_broad else NONE, place.cost * is_broad
        )
    if word in (op.TOKEN, op.BREAK) or (word == op.PAUSE and leaves_grammar(t, position)):
        return Heads(0, 0, EAGER, NONE, 0)
    if word in (op.FORK, op.JUMP):
        there = _get(t.heads, code[position + 1])
        return there if word == op.JUMP else either(t, there, _get(t.heads, after))
    if word == op.CALL:
        callee = _get(t.heads, code[position + 1])
        heads = _before(callee, t.places[after].cost)
        return either(t, heads, _get(t.heads, after)) if callee.flags & ENDS else heads
    if word in (op.LOOP, op.BOUND):
        heads = rule_heads(t, after, 0) if word == op.BOUND or code[position + op.MOST] > 0 else NO_HEADS
        may_skip = word == op.LOOP and least_turns(t, position) == 0
        return either(t, heads, _get(t.heads, code[position + op.EXIT])) if may_skip else heads
    if word in (op.RETURN, op.AGAIN, op.LEAVE):
        return Heads(0, 0, ACCEPTS if word == op.RETURN and place.rule == 0 else ENDS, NONE, 0)
    if word == op.PAUSE and code[position + op.KIND] >= op.GREEDY:
        low, high, flags, broad, via = _get(t.heads, after)
        return Heads(low, high, flags | MATCHES, broad, via)
    return _get(t.heads, after) if word in (op.RULE, op.PAUSE, op.TICK, op.SPEND) else NO_HEADS


@kernel
def _reaches_wide(t: Tables, position: int) -> bool:
    """Whether ASCII word characters alone can lead from here to a wide one, before any rule returns."""
    code, heads = t.code, t.heads
    word = code[position]
    if word == op.RETURN:
        return False
    onward = heads[position + width(word)].reaches_wide != 0
    if word >= op.OPEN:
        low, high, wide = matched(t, position)
        return wide != NO_WIDE or (onward and low & WORD_LOW | high & WORD_HIGH != 0)
    if word in (op.FORK, op.JUMP, op.CALL):
        return bool(heads[code[position + 1]].reaches_wide or (onward and word == op.FORK))
    if word == op.LOOP:
        return bool(onward or heads[code[position + op.EXIT]].reaches_wide)
    if word == op.AGAIN:
        return bool(heads[t.places[position].region].reaches_wide)
    return bool(onward or op.MARK <= word <= op.SET)


@kernel
def relax_heads(t: Tables) -> bool:
    """Make one pass over the code toward the fixed point, and say whether anything changed."""
    has_changed = False
    for position in range(len(t.places) - 1, -1, -1):
        place, word, own = t.places[position], t.code[position], t.heads[position]
        if place.region == OPERAND:
            continue
        heads, reaches_wide = _relaxed(t, position), _reaches_wide(t, position)
        has_changed |= heads != _get(t.heads, position) or reaches_wide != own.reaches_wide
        _put(t.heads, position, heads)
        own.reaches_wide = reaches_wide
        if word in (op.CALL, op.PAUSE):
            t.reaches_wide |= t.heads[position + width(word)].reaches_wide
        is_greedy = word == op.PAUSE and t.code[position + op.KIND] >= op.GREEDY
        if is_greedy or (word == op.CALL and t.heads[place.rule].is_greedy):
            rule = t.heads[place.rule if is_greedy else t.code[position + 1]]
            has_changed |= rule.is_greedy == 0
            rule.is_greedy = 1
    return has_changed


@kernel
def clear_heads(t: Tables) -> None:
    if len(t.heads) < len(t.code):
        raise TableFull("heads")
    t.reaches_wide = 0
    for position in range(len(t.code)):
        _put(t.heads, position, NO_HEADS)
        t.heads[position].reaches_wide = t.heads[position].is_greedy = 0


@inlined
def is_greedy_at(t: Tables, position: int) -> bool:
    """Whether a character that is read here keeps other terminals from ending before it."""
    return bool(t.heads[t.places[position].rule].is_greedy != 0)


@inlined
def ends_terminal(t: Tables, reader: int, register: int) -> bool:
    """Whether a terminal that takes the longest match can end with this reader's character."""
    return rule_heads(t, reader + width(t.code[reader]), register).flags & MATCHES != 0
