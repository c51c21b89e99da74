"""From some positions to a state: follows every move that reads no character.

A rule is started once per step however many items call it, on a stack that is FRESH until all its callers
are known. A rule that can be empty lets its callers go on at once (Aycock and Horspool), so a RETURN to a
FRESH stack does nothing. A call that ends its own rule takes over that rule's stack, so right recursion
does not deepen it. Rules that wait on each other (left recursion) share one stack, as in an Earley set.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import mix
from guiderail.index.kernels.costs import REPEATABLE, cheapest_member, least_turns, may_take, missing_members
from guiderail.index.kernels.jit import inlined, kernel
from guiderail.index.kernels.rows import Key, get, intern, is_past_minimum, normalize, put, sort_items
from guiderail.index.kernels.tables import (
    DEAD,
    FRESH,
    NONE,
    ROOT,
    SEEN_TAG,
    STATE_TAG,
    Overworked,
    PastLimit,
    TableFull,
    Tables,
)
from guiderail.index.kernels.validation import is_reader

_ANY_COUNT = -1  # stands for every register that is past its minimum


@inlined
def push(t: Tables, position: int, register: int, stack: int) -> None:
    """Add a position to those that `close` starts from, unless it cannot be finished."""
    place = t.places[position]
    if place.cost >= DEAD or (place.ticks > 0 and register + place.ticks > t.code[place.region + op.MOST]):
        return
    t.effort -= 1
    if t.effort < 0:
        raise Overworked
    if t.work_count == len(t.work):
        raise TableFull("work")
    put(t.work, t.work_count, (STATE_TAG, position, stack, register))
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
def _keep(t: Tables, position: int, register: int, stack: int) -> None:
    if t.found_count == len(t.found):
        raise TableFull("found")
    put(t.found, t.found_count, (STATE_TAG, position, stack, register))
    t.found_count += 1


@inlined
def _draft(t: Tables, count: int, key: Key) -> int:
    if count == len(t.draft):
        raise TableFull("draft")
    put(t.draft, count, key)
    return count + 1


@kernel
def _call(t: Tables, position: int, register: int, stack: int) -> None:
    rule, resume = int(t.code[position + 1]), position + 2
    while t.code[resume] == op.JUMP:
        resume = t.code[resume + 1]
    if t.call_count == len(t.calls):
        raise TableFull("calls")
    put(t.calls, t.call_count, (rule, resume, stack, register))
    t.call_count += 1
    t.places[rule].stack = FRESH
    push(t, rule, 0, FRESH)
    if t.places[rule].cost == 0:
        push(t, resume, register, stack)


@kernel
def _return(t: Tables, position: int, stack: int) -> None:
    rule = t.places[position].rule
    if rule == 0:
        _keep(t, position, 0, ROOT)  # the mark of an accepting state
    elif stack != FRESH:
        row = t.rows[stack]
        for index in range(row.start, row.start + row.count):
            item = t.items[index]
            if item.tag == rule:
                push(t, item.position, item.register, stack if item.stack == FRESH else item.stack)


@kernel
def _turn(t: Tables, loop: int, turns: int, stack: int) -> None:
    least, most = least_turns(t, loop), t.code[loop + op.MOST]
    if turns >= least:
        push(t, t.code[loop + op.EXIT], 0, stack)
    if turns < most:
        # With no maximum, all counts past the minimum are alike.
        count = turns if most != op.UNBOUNDED else min(turns, max(least - 1, 0))
        push(t, loop + op.LOOP_WIDTH, count, stack)


@kernel
def _choose(t: Tables, header: int, seen: int, stack: int) -> None:
    member = int(t.code[header + op.CHOOSER]) + 1
    while member != t.code[header + op.EXIT]:
        if may_take(t, header, seen, member):
            push(t, member + op.MEMBER_WIDTH, seen, stack)
        member = t.code[member + op.NEXT_MEMBER]


@kernel
def _leave_if_whole(t: Tables, header: int, seen: int, stack: int) -> None:
    if missing_members(t, header, seen, NONE)[1] == 0:
        push(t, t.code[header + op.EXIT], 0, stack)


@kernel
def _with_member(t: Tables, header: int, seen: int, member: int) -> int:
    """Return the set of members seen after one more. What no bound depends on is not recorded."""
    code = t.code
    is_counted = code[header + op.MOST] != op.UNBOUNDED
    if code[member + op.PRESENCE] == REPEATABLE and not is_counted and code[header + op.LEAST] == 0:
        return seen
    row = t.rows[seen]
    count, occurrences = 0, 1
    for index in range(row.start, row.start + row.count):
        if t.items[index].position != member:
            count = _draft(t, count, get(t.items, index))
        elif is_counted:
            occurrences += t.items[index].register
    count = _draft(t, count, (SEEN_TAG, member, ROOT, occurrences))
    sort_items(t.draft, count)
    return intern(t, t.draft, count)


@kernel
def _follow_region(t: Tables, position: int, register: int, stack: int) -> None:
    word, region = t.code[position], int(t.places[position].region)
    if word == op.AGAIN:
        _turn(t, region, register + 1, stack)
    elif word == op.LOOP:
        _turn(t, position, 0, stack)
    elif word == op.BOUND:
        push(t, position + op.LOOP_WIDTH, 0, stack)
    elif word == op.TICK:
        push(t, position + 1, register + 1, stack)
    elif word == op.SPEND:
        push(t, position + 1, register | 1, stack)
    elif word == op.LEAVE:
        push(t, position + 1, 0, stack)
    elif word == op.SET:
        _leave_if_whole(t, position, ROOT, stack)
        _choose(t, position, ROOT, stack)
    elif word == op.CHOOSE:
        _choose(t, region, register, stack)
    elif word == op.MARK:
        header = int(t.places[region].region)
        seen = _with_member(t, header, register, region)
        _leave_if_whole(t, header, seen, stack)
        if cheapest_member(t, header, seen) < DEAD:
            push(t, header + op.SET_WIDTH, seen, stack)


@kernel
def _draft_callers(t: Tables, start: int, stop: int, count: int) -> tuple[int, bool]:
    """Add `calls[start:stop]` to the draft. Return its size, and whether all their stacks are known."""
    is_known = True
    for index in range(start, stop):
        callee, position, stack, register = get(t.calls, index)
        rule = t.places[position].rule
        if stack == FRESH:
            stack = t.places[rule].stack
            is_known &= stack != FRESH
        if stack == FRESH or rule == 0 or t.code[position] != op.RETURN:
            count = _draft(t, count, (callee, position, stack, register))
            continue
        row = t.rows[stack]
        for waiting in range(row.start, row.start + row.count):
            tag, resume, below, counter = get(t.items, waiting)
            if tag == rule:
                count = _draft(t, count, (callee, resume, stack if below == FRESH else below, counter))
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
            if t.places[rule].stack == FRESH:
                count, is_known = _draft_callers(t, start, stop, shared)
                if is_known:
                    own = t.draft[shared:]
                    t.places[rule].stack = intern(t, own, normalize(t, own, count - shared))
                    has_progressed = True
                else:
                    shared = count
            start = stop
        if shared == 0:
            return
    stack = intern(t, t.draft, normalize(t, t.draft, shared))
    for index in range(total):
        if t.places[calls[index].tag].stack == FRESH:
            t.places[calls[index].tag].stack = stack


@kernel
def close(t: Tables) -> int:
    """Return the row of the state that the pushed positions lead to, or NONE if there is none."""
    code = t.code
    t.stamp += 1
    t.found_count = t.call_count = t.visit_count = 0
    while t.work_count > 0:
        t.work_count -= 1
        _, position, stack, register = get(t.work, t.work_count)
        word = code[position]
        if is_reader(word):
            _keep(t, position, register, stack)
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
    if t.found_count == 0:
        return NONE
    if t.call_count > 0:
        _resolve_stacks(t)
        if t.effort < 0:
            raise Overworked
        for item in t.found[: t.found_count]:
            if item.stack == FRESH:
                item.stack = t.places[t.places[item.position].rule].stack
    return intern(t, t.found, normalize(t, t.found, t.found_count))
