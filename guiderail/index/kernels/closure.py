"""From some positions to a state: follows every move that reads no character.

A rule is started once per step however many items call it, on a stack that is FRESH until all its callers
are known. A rule that can be empty lets its callers go on at once (Aycock and Horspool), so a RETURN to a
FRESH stack does nothing. A call that ends its own rule takes over that rule's stack, so right recursion
does not deepen it. Rules that wait on each other (left recursion) share one stack, as in an Earley set.

It stops at a TERMINAL_END. `resume` goes on from there, but only toward the readers of what is wanted.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import has, int64, mix
from guiderail.index.kernels.costs import (
    REPEATABLE,
    cheapest_member,
    least_iterations,
    may_take,
    missing_members,
    waiting_for,
)
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import EAGER, WIDE, first_characters, is_greedy_at, leaves_grammar
from guiderail.index.kernels.item_sets import (
    Item,
    get,
    intern,
    is_past_minimum,
    is_terminal_end,
    normalize,
    put,
    sort_items,
)
from guiderail.index.kernels.validation import is_consuming
from guiderail.index.tables import (
    ASCII,
    DEAD,
    EAGER_AFTER_END,
    FRESH,
    NONE,
    ROOT,
    SEEN_TAG,
    STATE_TAG,
    OutOfFuel,
    PastLimit,
    TableFull,
    Tables,
)

_ANY_COUNT = -1  # stands for every register that is past its minimum
# What `resume` may want in place of an ASCII character.
ANY_WIDE, ANY_CHARACTER, _ANY_EAGER = ASCII, ASCII + 1, ASCII + 2


@inlined
def push(t: Tables, position: int, register: int, stack: int) -> None:
    """Add a position to those that `close` starts from, unless it cannot be finished."""
    position_info = t.positions[position]
    if position_info.cost >= DEAD or (
        position_info.ticks > 0 and register + position_info.ticks > t.code[position_info.region + op.MOST]
    ):
        return
    t.fuel -= 1
    if t.fuel < 0:
        raise OutOfFuel
    if t.work_count == len(t.work):
        raise TableFull("work")
    put(t.work, t.work_count, Item(STATE_TAG, position, register, stack))
    t.work_count += 1


@inlined
def _is_new(t: Tables, position: int, register: int, stack: int) -> bool:
    """Record a visit, and say whether it can reach anything that earlier ones in this step could not."""
    visits = t.visits
    kind = _ANY_COUNT if is_past_minimum(t, position, register) else register
    slot = mix(position << 32 ^ kind, stack << 8)
    while True:
        slot &= len(visits) - 1
        visit = visits[slot]
        if visit.stamp != t.stamp:
            break
        if visit.position == position and visit.kind == kind and visit.stack == stack:
            if visit.register <= register:
                return False
            visit.register = register
            return True
        slot += 1
    t.visit_count += 1
    if t.visit_count > t.max_state_size:
        raise PastLimit("max_state_size", "the number of positions in one state")
    if 2 * t.visit_count > len(visits):
        raise TableFull("visits")
    visit.stamp, visit.position, visit.kind = t.stamp, position, kind
    visit.stack, visit.register = stack, register
    return True


@inlined
def _add_found(t: Tables, position: int, register: int, stack: int) -> None:
    if t.found_count == len(t.found):
        raise TableFull("found")
    put(t.found, t.found_count, Item(STATE_TAG, position, register, stack))
    t.found_count += 1


@inlined
def _add_to_draft(t: Tables, count: int, item: Item) -> int:
    if count == len(t.draft):
        raise TableFull("draft")
    put(t.draft, count, item)
    return count + 1


@kernel
def _call(t: Tables, position: int, register: int, stack: int) -> None:
    rule, after = int64(t.code[position + 1]), position + 2
    while t.code[after] == op.JUMP:
        after = t.code[after + 1]
    if t.call_count == len(t.calls):
        raise TableFull("calls")
    put(t.calls, t.call_count, Item(rule, after, register, stack))
    t.call_count += 1
    t.positions[rule].stack = FRESH
    push(t, rule, 0, FRESH)
    if t.positions[rule].cost == 0:
        push(t, after, register, stack)


@kernel
def _return(t: Tables, position: int, stack: int) -> None:
    rule = t.positions[position].rule
    if rule == 0:
        _add_found(t, position, 0, ROOT)  # the mark of an accepting state
    elif stack != FRESH:
        index, stop = waiting_for(t, stack, rule), t.item_sets[stack].start + t.item_sets[stack].count
        while NONE != index < stop and t.items[index].tag == rule:
            item, index = t.items[index], index + 1
            push(t, item.position, item.register, stack if item.stack == FRESH else item.stack)


@kernel
def _iterate(t: Tables, loop: int, iterations: int, stack: int) -> None:
    least, most = least_iterations(t, loop), t.code[loop + op.MOST]
    if iterations >= least:
        push(t, t.code[loop + op.EXIT], 0, stack)
    if iterations < most:
        # With no maximum, all counts past the minimum are alike.
        count = iterations if most != op.UNBOUNDED else min(iterations, max(least - 1, 0))
        push(t, loop + op.LOOP_WIDTH, count, stack)


@kernel
def _choose(t: Tables, header: int, seen: int, stack: int) -> None:
    member = int(t.code[header + op.CHOOSER]) + 1
    while member != t.code[header + op.EXIT]:
        if may_take(t, header, seen, member):
            push(t, member + op.MEMBER_WIDTH, seen, stack)
        member = t.code[member + op.NEXT_MEMBER]


@kernel
def _leave_if_complete(t: Tables, header: int, seen: int, stack: int) -> None:
    _, missing = missing_members(t, header, seen, NONE)
    if missing == 0:
        push(t, t.code[header + op.EXIT], 0, stack)


@kernel
def _with_member(t: Tables, header: int, seen: int, member: int) -> int:
    """Return the set of members seen after one more. What no bound depends on is not recorded."""
    code = t.code
    is_counted = code[header + op.MOST] != op.UNBOUNDED
    if code[member + op.PRESENCE] == REPEATABLE and not is_counted and code[header + op.LEAST] == 0:
        return seen
    item_set = t.item_sets[seen]
    count, occurrences = 0, 1
    for index in range(item_set.start, item_set.start + item_set.count):
        if t.items[index].position != member:
            count = _add_to_draft(t, count, get(t.items, index))
        elif is_counted:
            occurrences += t.items[index].register
    count = _add_to_draft(t, count, Item(SEEN_TAG, member, occurrences, ROOT))
    sort_items(t.draft, count)
    return intern(t, t.draft, count)


@kernel
def _follow_region(t: Tables, position: int, register: int, stack: int) -> None:
    word, region = t.code[position], int(t.positions[position].region)
    if word == op.AGAIN:
        _iterate(t, region, register + 1, stack)
    elif word == op.LOOP:
        _iterate(t, position, 0, stack)
    elif word == op.BOUND:
        push(t, position + op.LOOP_WIDTH, 0, stack)
    elif word == op.TICK:
        push(t, position + 1, register + 1, stack)
    elif word == op.SPEND:
        push(t, position + 1, register | 1, stack)
    elif word == op.LEAVE:
        push(t, position + 1, 0, stack)
    elif word == op.SET:
        _leave_if_complete(t, position, ROOT, stack)
        _choose(t, position, ROOT, stack)
    elif word == op.CHOOSE:
        _choose(t, region, register, stack)
    elif word == op.MEMBER_END:
        header = int(t.positions[region].region)
        seen = _with_member(t, header, register, region)
        _leave_if_complete(t, header, seen, stack)
        if cheapest_member(t, header, seen) < DEAD:
            push(t, header + op.SET_WIDTH, seen, stack)


@kernel
def _draft_callers(t: Tables, start: int, stop: int, count: int) -> tuple[int, bool]:
    """Add `calls[start:stop]` to the draft. Return its size, and whether all their stacks are known."""
    is_known = True
    for index in range(start, stop):
        callee, position, register, stack = get(t.calls, index)
        caller = t.positions[position].rule
        if stack == FRESH:
            stack = t.positions[caller].stack
            is_known &= stack != FRESH
        if stack == FRESH or caller == 0 or t.code[position] != op.RETURN:
            count = _add_to_draft(t, count, Item(callee, position, register, stack))
            continue
        waiting, end = waiting_for(t, stack, caller), t.item_sets[stack].start + t.item_sets[stack].count
        while NONE != waiting < end and t.items[waiting].tag == caller:
            _, after, after_register, below = get(t.items, waiting)
            # In `e: e "+" e`, the last `e` has the first one's left recursion too, so need not name the
            # stack that it came from.
            is_own = callee == caller == t.positions[after].rule
            below = stack if below == FRESH and not is_own else below
            count = _add_to_draft(t, count, Item(callee, after, after_register, below))
            waiting += 1
    return count, is_known


@kernel
def _resolve_stacks(t: Tables) -> None:
    """Intern the stack of each rule started in this step, callers before callees."""
    calls, total = t.calls, t.call_count
    sort_items(calls, total)
    has_progressed = True
    while has_progressed:
        has_progressed, shared = False, 0  # the draft's first `shared` items are of unresolved rules
        start = 0
        while start < total:
            rule, stop = calls[start].tag, start + 1
            while stop < total and calls[stop].tag == rule:
                stop += 1
            if t.positions[rule].stack == FRESH:
                count, is_known = _draft_callers(t, start, stop, shared)
                if is_known:
                    own = t.draft[shared:]
                    t.positions[rule].stack = intern(t, own, normalize(t, own, count - shared))
                    has_progressed = True
                else:
                    shared = count
            start = stop
        if shared == 0:
            return
    stack = intern(t, t.draft, normalize(t, t.draft, shared))
    for index in range(total):
        if t.positions[calls[index].tag].stack == FRESH:
            t.positions[calls[index].tag].stack = stack


@inlined
def _leads_to(t: Tables, wanted: int, position: int, register: int, stack: int) -> bool:
    low, high, flags = first_characters(t, position, register, stack)
    if wanted == ANY_CHARACTER:
        return low | high | flags & WIDE != 0
    if wanted >= ASCII:
        return flags & (WIDE if wanted == ANY_WIDE else EAGER) != 0
    if not has(low, high, wanted):
        t.alike_low, t.alike_high = t.alike_low & ~low, t.alike_high & ~high
        return False
    if t.code[position] >= op.OPEN:
        t.alike_low, t.alike_high = t.alike_low & low, t.alike_high & high
    return True


@kernel
def _gather(t: Tables, wanted: int) -> None:
    """Set `found` to the readers that the pushed positions lead to. Pass pauses if something is `wanted`."""
    code = t.code
    t.stamp += 1
    t.found_count = t.call_count = t.visit_count = 0
    while t.work_count > 0:
        t.work_count -= 1
        _, position, register, stack = get(t.work, t.work_count)
        word = code[position]
        if wanted != NONE and not _leads_to(t, wanted, position, register, stack):
            continue
        if word == op.TERMINAL_END:
            if code[position + op.KIND] != op.EXITING if wanted == NONE else leaves_grammar(t, position):
                _add_found(t, position, register, stack)
            elif _is_new(t, position, register, stack):
                push(t, position + op.TERMINAL_END_WIDTH, register, stack)
        elif is_consuming(word):
            _add_found(t, position, register, stack)
        elif word == op.JUMP:
            push(t, code[position + 1], register, stack)
        elif not _is_new(t, position, register, stack):
            continue
        elif word == op.FORK:
            push(t, code[position + 1], register, stack)
            push(t, position + 2, register, stack)
        elif word == op.RULE:
            push(t, position + 1, register, stack)
        elif word == op.CALL:
            _call(t, position, register, stack)
        elif word == op.RETURN:
            _return(t, position, stack)
        else:
            _follow_region(t, position, register, stack)
    if t.found_count > 0 and t.call_count > 0:
        _resolve_stacks(t)
        if t.fuel < 0:
            raise OutOfFuel
        for item in t.found[: t.found_count]:
            if item.stack == FRESH:
                item.stack = t.positions[t.positions[item.position].rule].stack


@inlined
def found_item_set(t: Tables) -> int:
    return NONE if t.found_count == 0 else intern(t, t.found, normalize(t, t.found, t.found_count))


@kernel
def resume(t: Tables, number: int, wanted: int, is_taken: bool) -> None:
    """Set `found` to the readers of `wanted` past a row's pauses; if it `is_taken`, not past greedy ones."""
    item_set = t.item_sets[number]
    t.work_count = 0
    for item in t.items[item_set.start : item_set.start + item_set.count]:
        if is_terminal_end(t, item.position) and not (
            is_taken and t.code[item.position + op.KIND] == op.GREEDY
        ):
            push(t, item.position, item.register, item.stack)
    _gather(t, wanted)


@inlined
def _commits(t: Tables, position: int) -> bool:
    return is_terminal_end(t, position) and t.code[position + op.KIND] == op.COMMITTING


@kernel
def _commit(t: Tables) -> None:
    """If a lazy terminal has been found to end, drop all others."""
    has_ended, kept = False, 0
    for item in t.found[: t.found_count]:
        has_ended |= _commits(t, item.position)
    for index in range(t.found_count):
        position = t.found[index].position
        if not has_ended or _commits(t, position) or not is_greedy_at(t, position):
            put(t.found, kept, get(t.found, index))
            kept += 1
    t.found_count = kept


@kernel
def _with_eager(t: Tables, number: int) -> int:
    """Return the row with the tokens that can follow its pauses, and all that can follow its grammar."""
    resume(t, number, _ANY_EAGER, False)
    item_set = t.item_sets[number]
    for items in (t.found[: t.found_count], t.items[item_set.start : item_set.start + item_set.count]):
        for item in items:
            push(t, item.position, item.register, item.stack)
    _gather(t, NONE)
    return found_item_set(t)


@kernel
def gather(t: Tables) -> None:
    """Set `found` to the items that the pushed positions lead to."""
    _gather(t, NONE)
    if t.commits:
        _commit(t)


@kernel
def state_of_found(t: Tables) -> int:
    number = found_item_set(t)
    return (
        _with_eager(t, number) if number != NONE and t.item_sets[number].flags & EAGER_AFTER_END else number
    )


@inlined
def close(t: Tables) -> int:
    """Return the row of the state that the pushed positions lead to, or NONE if there is none."""
    gather(t)
    return state_of_found(t)
