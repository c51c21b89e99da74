"""Interned sets of items. A state, a stack and a set of members seen are each one row.

An item is a position, its register and its stack. A stack is the set of items that wait for a rule to
return, each with a stack of its own, so stacks form a shared graph and ambiguity costs no more than it
does an Earley parser. Equal sets are one row, so comparing stacks is comparing numbers.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import int64, mix
from guiderail.index.kernels.classes import matched, names_text
from guiderail.index.kernels.costs import item_cost, least_iterations
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import (
    ACCEPTS,
    EAGER,
    WIDE,
    describe_stack,
    ends_terminal,
    first_characters,
    is_greedy_at,
    make_room,
)
from guiderail.index.tables import (
    COUNTS,
    DEAD,
    EAGER_AFTER_END,
    FRESH,
    HAS_END,
    MIXED_WIDE,
    NAMES,
    NAMES_TEXT,
    NO_WIDE,
    NONE,
    ROOT,
    SEEN_TAG,
    SPLITS,
    STATE_TAG,
    UNKNOWN,
    WAITS,
    WIDE_AFTER_END,
    YOUNG_TAG,
    PastLimit,
    Table,
    TableFull,
    Tables,
)

_FIRST_BUCKETS = 256
_SORT_FUEL = 8  # visits that take as long as sorting one item


class Item(NamedTuple):
    """The fields of an ITEM that make it what it is, in the order that tables and state keys have them."""

    tag: int
    position: int
    register: int
    stack: int


@inlined
def get(items: Table, index: int) -> Item:
    cell = items[index]
    return Item(int64(cell.tag), int64(cell.position), int64(cell.register), int64(cell.stack))


@inlined
def put(items: Table, index: int, item: Item) -> None:
    cell = items[index]
    cell.tag, cell.position, cell.register, cell.stack = item


@inlined
def _precedes(one: Item, other: Item) -> bool:
    """Registers are compared last, so that items that differ in nothing else are neighbours."""
    return (one.tag, one.position, one.stack, one.register) < (
        other.tag,
        other.position,
        other.stack,
        other.register,
    )


@kernel
def sort_items(items: Table, count: int) -> None:
    """Shell's sort: in place, and plain insertion for the few items that most sets have."""
    gap = 1
    while gap < count // 8:
        gap = gap * 9 // 4 + 1
    while gap > 0:
        for index in range(gap, count):
            item = get(items, index)
            while index >= gap and _precedes(item, get(items, index - gap)):
                put(items, index, get(items, index - gap))
                index -= gap
            put(items, index, item)
        gap = 1 if gap == 2 else gap * 4 // 9


@inlined
def is_past_minimum(t: Tables, position: int, register: int) -> bool:
    """Whether only a maximum still concerns this counter. Of two such counts, the lower allows more."""
    header = t.positions[position].region
    if header == NONE:
        return False
    word = t.code[header]
    return bool(word == op.BOUND or (word == op.LOOP and register + 1 >= least_iterations(t, header)))


@inlined
def span_of(t: Tables, position: int) -> int:
    """Return the region that counts the tokens read at this position, or NONE."""
    header = int(t.positions[position].region)
    is_span = header != NONE and t.code[header] == op.BOUND and t.code[header + op.UNIT] >= op.TOKENS
    return header if is_span else NONE


@kernel
def normalize(t: Tables, items: Table, count: int) -> int:
    """Sort items, and drop those that another makes needless. Return how many remain."""
    sort_items(items, count)
    t.fuel -= _SORT_FUEL * count
    kept = min(count, 1)
    for index in range(1, count):
        item, last = get(items, index), get(items, kept - 1)
        is_alike = (item.tag, item.position, item.stack) == (last.tag, last.position, last.stack)
        if not (
            is_alike and (item.register == last.register or is_past_minimum(t, last.position, last.register))
        ):
            put(items, kept, item)
            kept += 1
    return kept


@kernel
def _rehash(t: Tables, size: int) -> None:
    t.bucket_count = size
    for index in range(size):
        t.buckets[index].item_set = t.buckets[index].mask = NONE
    for number in range(1, t.item_set_count):
        bucket = t.buckets[t.item_sets[number].hash & (size - 1)]
        t.item_sets[number].chain, bucket.item_set = bucket.item_set, number
    for number in range(t.mask_count):
        bucket = t.buckets[t.masks[number].hash & (size - 1)]
        t.masks[number].chain, bucket.mask = bucket.mask, number


@kernel
def start_item_sets(t: Tables) -> None:
    root = t.item_sets[ROOT]
    root.start = root.count = root.depth = root.shape = 0
    t.item_set_count = 1
    _rehash(t, _FIRST_BUCKETS)


@kernel
def _describe_state(t: Tables, number: int) -> None:
    item_set = t.item_sets[number]
    item_set.low = item_set.high = item_set.search_stamp = item_set.accepts = item_set.flags = 0
    item_set.wide = NO_WIDE
    item_set.cost = item_set.widest = item_set.open = item_set.edges = item_set.wide_edges = (
        item_set.plans
    ) = item_set.mask = item_set.token_edges = NONE
    breadth = 0
    for index in range(item_set.start, item_set.start + item_set.count):
        position = t.items[index].position
        low, high, wide = matched(t, position)
        item_set.low |= low
        item_set.high |= high
        if wide != NO_WIDE:
            item_set.wide = wide if item_set.wide == NO_WIDE or item_set.wide == wide else MIXED_WIDE
        if t.reads_tokens and span_of(t, position) != NONE:
            item_set.flags |= COUNTS
        word = t.code[position]
        if word == op.RETURN:
            item_set.accepts = 1
        elif word == op.TOKEN:
            item_set.flags |= NAMES | NAMES_TEXT * names_text(t, position)
        elif word == op.BREAK:
            item_set.flags |= WAITS
        elif word in (op.CLASS, op.OPEN):
            class_number = t.code[position + 1]
            if t.classes[class_number].breadth > breadth:
                item_set.widest, breadth = class_number, t.classes[class_number].breadth
            if word == op.OPEN:
                item_set.open = index


@inlined
def is_terminal_end(t: Tables, position: int) -> bool:
    return bool(t.code[position] == op.TERMINAL_END)


@kernel
def _describe_ends(t: Tables, number: int) -> None:
    """Add what can follow the row's pauses to what it allows."""
    item_set, terminal_info = t.item_sets[number], t.terminal_info[number]
    terminal_info.greedy_low = terminal_info.greedy_high = terminal_info.taken_low = (
        terminal_info.taken_high
    ) = terminal_info.is_greedy_wide = 0
    terminal_info.lexer = UNKNOWN
    for item in t.items[item_set.start : item_set.start + item_set.count]:
        if is_terminal_end(t, item.position):
            low, high, flags = first_characters(t, item.position, item.register, item.stack)
            item_set.low, item_set.high = item_set.low | low, item_set.high | high
            item_set.accepts |= flags & ACCEPTS != 0
            item_set.wide = MIXED_WIDE if flags & WIDE else item_set.wide
            item_set.flags |= (
                HAS_END | WIDE_AFTER_END * (flags & WIDE != 0) | EAGER_AFTER_END * (flags & EAGER != 0)
            )
            item_set.flags |= SPLITS * (
                t.code[item.position + op.KIND] == op.SPLITTING and item_set.widest != NONE
            )
        elif is_greedy_at(t, item.position):
            low, high, wide = matched(t, item.position)
            terminal_info.greedy_low, terminal_info.greedy_high = (
                terminal_info.greedy_low | low,
                terminal_info.greedy_high | high,
            )
            terminal_info.is_greedy_wide |= wide != NO_WIDE
            if low | high != 0 and ends_terminal(t, item.position, item.register):
                terminal_info.taken_low, terminal_info.taken_high = (
                    terminal_info.taken_low | low,
                    terminal_info.taken_high | high,
                )


@kernel
def _set_stack_costs(t: Tables, number: int) -> None:
    """Set the stack's costs. Left recursion makes items wait on their own stack, so relax until settled."""
    item_set = t.item_sets[number]
    items = t.items[item_set.start : item_set.start + item_set.count]
    for item in items:
        item.cost = DEAD
    is_cyclic = has_changed = True
    while is_cyclic and has_changed:
        is_cyclic = has_changed = False
        first = 0
        for index, item in enumerate(items):
            first = first if item.tag == items[first].tag else index
            is_cyclic |= item.stack == FRESH
            cost = item_cost(t, item.position, item.register, number if item.stack == FRESH else item.stack)
            if cost < items[first].cost:
                items[first].cost, has_changed = cost, True


@kernel
def _add_item_set(t: Tables, items: Table, count: int, hashed: int) -> int:
    number, start = t.item_set_count, t.item_count
    if number == len(t.item_sets):
        raise TableFull("item_sets")
    if start + count > len(t.items):
        raise TableFull("items")
    if t.end_kinds:
        make_room(t, start + count)
        if number >= len(t.terminal_info):
            raise TableFull("terminal_info")
    if number >= t.bucket_count:
        if 2 * t.bucket_count > len(t.buckets):
            raise TableFull("buckets")
        _rehash(t, 2 * t.bucket_count)
    depth = shape = 0
    for index in range(count):
        put(t.items, start + index, get(items, index))
        below = t.item_sets[max(items[index].stack, ROOT)]
        depth = max(depth, below.depth)
        shape = int64(shape + mix(below.shape, items[index].position + 1))
    tag = items[0].tag
    if tag > STATE_TAG and depth >= t.max_stack_depth:
        raise PastLimit("max_stack_depth", "the number of rules open at once")
    item_set, bucket = t.item_sets[number], t.buckets[hashed & (t.bucket_count - 1)]
    item_set.hash, item_set.shape, item_set.start, item_set.count, item_set.depth = (
        hashed,
        shape,
        start,
        count,
        depth + 1,
    )
    item_set.chain, bucket.item_set = bucket.item_set, number
    t.item_set_count, t.item_count = number + 1, start + count
    if tag == STATE_TAG or tag <= YOUNG_TAG:
        _describe_state(t, number)
        if t.end_kinds:
            _describe_ends(t, number)
    elif tag != SEEN_TAG:
        _set_stack_costs(t, number)
        if t.end_kinds:
            describe_stack(t, number)
    return number


@kernel
def intern(t: Tables, items: Table, count: int) -> int:
    """Return the row of the first `count` items, which are sorted and distinct."""
    if count == 0:
        return ROOT
    hashed = count
    for index in range(count):
        tag, position, register, stack = get(items, index)
        hashed = mix(mix(hashed, tag << 32 ^ position), stack << 32 ^ register)
    number = int(t.buckets[hashed & (t.bucket_count - 1)].item_set)
    while number != NONE:
        item_set = t.item_sets[number]
        if item_set.hash == hashed and item_set.count == count:
            same = 0
            while same < count and get(t.items, item_set.start + same) == get(items, same):
                same += 1
            if same == count:
                return number
        number = item_set.chain
    return _add_item_set(t, items, count, hashed)
