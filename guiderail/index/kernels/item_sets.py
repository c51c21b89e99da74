"""Interns sets of items, so that equal sets have one number and are compared by that number.

An item is a position, the register that it carries, and its stack. The same tables hold three kinds of item
set, which the items' tags tell apart:

    - A state of the DFA has the items that can read next. Their tag is STATE_TAG, or YOUNG_TAG and below
      for the younger generations of `terminal_ends`.
    - A stack has the items that wait for a rule to return. Their tag is the position of that rule.
    - A set of seen members is the register of a SET. Its tag is SEEN_TAG.

Each item of a stack has a stack of its own, so stacks form a shared graph, and ambiguity costs no more than
it does in an Earley parser. When a set is first interned, this module also works out what later steps will
ask of it, such as the characters that a state allows and the costs of a stack. That makes a new set slower to
create and every later use faster. Sets are only ever added, so a number stays valid.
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
    check_room,
    describe_stack,
    ends_terminal,
    first_characters,
    is_greedy_at,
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
_SORT_FUEL = 8  # Sorting one item takes about as long as this many visits to positions.


class Item(NamedTuple):
    """The fields of an ITEM that identify it, in the order in which tables and state keys have them."""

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
    """Return whether `one` sorts before `other`.

    Registers are compared last, so that items that differ in nothing else are neighbours for `normalize`.
    """
    return (one.tag, one.position, one.stack, one.register) < (
        other.tag,
        other.position,
        other.stack,
        other.register,
    )


@kernel
def sort_items(items: Table, count: int) -> None:
    """Sort the first `count` items in place.

    This is Shell's sort, which needs no extra memory, and is a plain insertion sort for the few items that
    most sets have.
    """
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
        gap = 1 if gap == 2 else gap * 4 // 9  # The last pass must have the gap 1, which 2 would skip.


@inlined
def is_past_minimum(t: Tables, position: int, register: int) -> bool:
    """Return whether the register is a count that only its region's maximum still restricts.

    Of two such counts at one position, the lower allows all that the higher does. A BOUND has no minimum. In
    a LOOP, the iteration that is under way counts toward the minimum.
    """
    header = t.positions[position].region
    if header == NONE:
        return False
    word = t.code[header]
    return bool(word == op.BOUND or (word == op.LOOP and register + 1 >= least_iterations(t, header)))


@inlined
def span_of(t: Tables, position: int) -> int:
    """Return the BOUND that counts the tokens read at this position, which is called a span, or NONE."""
    header = int(t.positions[position].region)
    is_span = header != NONE and t.code[header] == op.BOUND and t.code[header + op.UNIT] >= op.TOKENS
    return header if is_span else NONE


@kernel
def normalize(t: Tables, items: Table, count: int) -> int:
    """Sort the first `count` items in place, drop the redundant ones, and return how many remain.

    An item is redundant if it is a duplicate, or if it differs from another only by a higher count where both
    are past the minimum.
    """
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
    """Rebuild the hash chains for `size` buckets, a power of two. Item sets and masks share the buckets."""
    t.bucket_count = size
    for index in range(size):
        t.buckets[index].item_set = t.buckets[index].mask = NONE
    for number in range(1, t.item_set_count):  # ROOT is in no chain, as `intern` returns it directly.
        bucket = t.buckets[t.item_sets[number].hash & (size - 1)]
        t.item_sets[number].chain, bucket.item_set = bucket.item_set, number
    for number in range(t.mask_count):
        bucket = t.buckets[t.masks[number].hash & (size - 1)]
        t.masks[number].chain, bucket.mask = bucket.mask, number


@kernel
def start_item_sets(t: Tables) -> None:
    """Start the table of item sets with only ROOT, the empty set."""
    root = t.item_sets[ROOT]
    root.start = root.count = root.depth = root.shape = 0
    t.item_set_count = 1
    _rehash(t, _FIRST_BUCKETS)


@kernel
def _describe_state(t: Tables, number: int) -> None:
    """Fill in a new state's record: the characters that it allows, whether it accepts, and its flags.

    `broadest_class` becomes the number of its broadest class, and `open` the index of one of its OPEN
    items. Either is NONE if the state has no such thing.
    """
    item_set = t.item_sets[number]
    item_set.low = item_set.high = item_set.search_stamp = item_set.accepts = item_set.flags = 0
    item_set.wide = NO_WIDE
    # The cost, the edges, the plans and the mask are computed when they are first needed.
    item_set.cost = item_set.broadest_class = item_set.open = item_set.edges = item_set.wide_edges = (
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
                item_set.broadest_class, breadth = class_number, t.classes[class_number].breadth
            if word == op.OPEN:
                item_set.open = index


@inlined
def is_terminal_end(t: Tables, position: int) -> bool:
    return bool(t.code[position] == op.TERMINAL_END)


@kernel
def _describe_ends(t: Tables, number: int) -> None:
    """Add what can follow a new state's terminal ends to what it allows, and fill in its `terminal_info`.

    There, `greedy_low` and `greedy_high` get the ASCII characters that continue a terminal which takes the
    longest match, and `is_greedy_wide` says whether a wide character does. `taken_low` and `taken_high` get
    those of the ASCII characters with which such a terminal matches.
    """
    item_set, terminal_info = t.item_sets[number], t.terminal_info[number]
    terminal_info.greedy_low = terminal_info.greedy_high = terminal_info.taken_low = (
        terminal_info.taken_high
    ) = terminal_info.is_greedy_wide = 0
    terminal_info.lexer = UNKNOWN  # `terminal_walk` chooses it when a mask first needs it.
    for item in t.items[item_set.start : item_set.start + item_set.count]:
        if is_terminal_end(t, item.position):
            low, high, flags = first_characters(t, item.position, item.register, item.stack)
            item_set.low, item_set.high = item_set.low | low, item_set.high | high
            item_set.accepts |= flags & ACCEPTS != 0
            # A FIRST set does not say which wide characters it has, so a step must test each one.
            item_set.wide = MIXED_WIDE if flags & WIDE else item_set.wide
            item_set.flags |= (
                HAS_END | WIDE_AFTER_END * (flags & WIDE != 0) | EAGER_AFTER_END * (flags & EAGER != 0)
            )
            item_set.flags |= SPLITS * (
                t.code[item.position + op.KIND] == op.SPLITTING and item_set.broadest_class != NONE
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
    """For each rule that a new stack waits for, set the cost of finishing once that rule has returned.

    The cost is the least over the items that wait for the rule, and is stored in the first of them. Left
    recursion makes items wait on their own stack, and then the passes repeat until no cost falls.
    """
    item_set = t.item_sets[number]
    items = t.items[item_set.start : item_set.start + item_set.count]
    for item in items:
        item.cost = DEAD
    is_first_pass = is_cyclic = has_changed = True
    while is_cyclic and has_changed:
        is_cyclic = has_changed = False
        first = 0
        for index, item in enumerate(items):
            first = first if item.tag == items[first].tag else index
            is_cyclic |= item.stack == FRESH
            if is_first_pass or item.stack == FRESH:  # The other items' costs cannot change.
                below = number if item.stack == FRESH else item.stack
                cost = item_cost(t, item.position, item.register, below)
                if cost < items[first].cost:
                    items[first].cost, has_changed = cost, True
        is_first_pass = False


@kernel
def _add_item_set(t: Tables, items: Table, count: int, hashed: int) -> int:
    """Store a new item set, describe it according to its kind, and return its number."""
    number, start = t.item_set_count, t.item_count
    # All checks for room come before the set is added, so the call can be repeated once a table has grown.
    if number == len(t.item_sets):
        raise TableFull("item_sets")
    if start + count > len(t.items):
        raise TableFull("items")
    if t.end_kinds:
        check_room(t, start + count)
        if number >= len(t.terminal_info):
            raise TableFull("terminal_info")
    if number >= t.bucket_count:
        if 2 * t.bucket_count > len(t.buckets):
            raise TableFull("buckets")
        _rehash(t, 2 * t.bucket_count)
    depth = shape = 0
    for index in range(count):
        put(t.items, start + index, get(items, index))
        below = t.item_sets[max(items[index].stack, ROOT)]  # FRESH is negative, so it counts as ROOT here.
        depth = max(depth, below.depth)
        # The shape leaves out registers, so states that differ only in their counts share it.
        shape = int64(shape + mix(below.shape, items[index].position + 1))
    tag = items[0].tag
    if tag > STATE_TAG and depth >= t.max_stack_depth:  # Only the items of a stack have a positive tag.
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
    """Return the number of the set of the first `count` items, and add the set if it is new.

    The items must be sorted and distinct, as `normalize` leaves them.
    """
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
