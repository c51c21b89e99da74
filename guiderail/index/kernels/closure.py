"""Computes the epsilon closure: from some items to the state that they reach without reading anything.

A caller sets `work_count` to 0, calls `push` for each starting item, and then calls `close`. The closure
follows forks, jumps, calls, returns and the instructions of regions, and collects the consuming instructions
at which it stops. For `a(b|c)`, the closure of the position after `a` is the two items at `b` and `c`.

Calls are handled as an Earley parser handles prediction, so that an ambiguous or recursive grammar does not
multiply stacks:

    - A rule is started once per step, however many items call it. Its items carry the placeholder stack
      FRESH until all its callers are known, and `_resolve_stacks` then interns the real stack.
    - If a rule can match the empty text, its callers go on at once (Aycock and Horspool). A RETURN to a
      FRESH stack therefore has nothing left to do.
    - A tail call takes over the stack of the calling rule, so right recursion does not deepen the stack.
    - Rules that wait for each other (left recursion) share one stack, as they would share an Earley set.

The closure also stops at each TERMINAL_END, which postpones the parser's work until a character is really
read. `resume` goes on from there, and uses FIRST sets to visit only the positions that lead to that
character.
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
    Table,
    TableFull,
    Tables,
)

# In `visits`, this stands for every register that is past its minimum.
_ANY_COUNT = -1
# Besides one ASCII character, `resume` can look for any wide character, for any character at all, or for the
# instructions that `first_sets` calls EAGER.
ANY_WIDE, ANY_CHARACTER, _ANY_EAGER = ASCII, ASCII + 1, ASCII + 2


@inlined
def push(t: Tables, position: int, register: int, stack: int) -> None:
    """Add an item to `work`, the list that the closure starts from, unless the item has no way to finish."""
    position_info = t.positions[position]
    # The second test drops an item in a BOUND that cannot reach LEAVE with the TICKs that it has left.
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
    """Record a visit to an item, and return whether it can reach anything that earlier visits could not.

    `visits` is a hash table with linear probing. An entry counts only if it has the current closure's
    `stamp`, so the table need not be cleared between closures.
    """
    visits = t.visits
    # All counts past the minimum share one entry, which keeps the lowest. A lower count allows all that a
    # higher one does, so only a lower one is worth another visit.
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
    # The table is kept at most half full, so that probes are short and always end at a free slot.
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
    """Write an item after the first `count` items of `draft`, and return the new count."""
    if count == len(t.draft):
        raise TableFull("draft")
    put(t.draft, count, item)
    return count + 1


@kernel
def _call(t: Tables, position: int, register: int, stack: int) -> None:
    """Follow a CALL: record the caller in `calls`, and start the called rule on a FRESH stack."""
    rule, after = int64(t.code[position + 1]), position + 2
    # Jumps are skipped so that `_draft_callers` can recognize a tail call by the RETURN that follows it.
    while t.code[after] == op.JUMP:
        after = t.code[after + 1]
    if t.call_count == len(t.calls):
        raise TableFull("calls")
    put(t.calls, t.call_count, Item(rule, after, register, stack))
    t.call_count += 1
    t.positions[rule].stack = FRESH
    push(t, rule, 0, FRESH)
    # A rule of cost 0 can match the empty text, so the caller also goes on at once.
    if t.positions[rule].cost == 0:
        push(t, after, register, stack)


@kernel
def _return(t: Tables, position: int, stack: int) -> None:
    """Follow a RETURN: push each item of the stack that waits for this rule."""
    rule = t.positions[position].rule
    if rule == 0:
        # The first rule is the whole constraint. Its RETURN stays in the state to mark it as accepting.
        _add_found(t, position, 0, ROOT)
    elif stack != FRESH:
        index, stop = waiting_for(t, stack, rule), t.item_sets[stack].start + t.item_sets[stack].count
        while NONE != index < stop and t.items[index].tag == rule:
            item, index = t.items[index], index + 1
            # Within an interned stack, FRESH means that same stack.
            push(t, item.position, item.register, stack if item.stack == FRESH else item.stack)


@kernel
def _iterate(t: Tables, loop: int, iterations: int, stack: int) -> None:
    """Push the ways on from a LOOP that has finished so many iterations: its exit, its body, or both."""
    least, most = least_iterations(t, loop), t.code[loop + op.MOST]
    if iterations >= least:
        push(t, t.code[loop + op.EXIT], 0, stack)
    if iterations < most:
        # With no maximum, all counts past the minimum behave alike. Capping the count keeps the number of
        # states finite.
        count = iterations if most != op.UNBOUNDED else min(iterations, max(least - 1, 0))
        push(t, loop + op.LOOP_WIDTH, count, stack)


@kernel
def _choose(t: Tables, header: int, seen: int, stack: int) -> None:
    """Push the start of each member that may come next in a SET, given the set of seen members."""
    member = int(t.code[header + op.CHOOSER]) + 1
    while member != t.code[header + op.EXIT]:
        if may_take(t, header, seen, member):
            push(t, member + op.MEMBER_WIDTH, seen, stack)
        member = t.code[member + op.NEXT_MEMBER]


@kernel
def _leave_if_complete(t: Tables, header: int, seen: int, stack: int) -> None:
    """Push the exit of a SET if it lacks no member, given the set of seen members."""
    _, missing = missing_members(t, header, seen, NONE)
    if missing == 0:
        push(t, t.code[header + op.EXIT], 0, stack)


@kernel
def _with_member(t: Tables, header: int, seen: int, member: int) -> int:
    """Return the number of the set of seen members after one more occurrence of `member`.

    Each item of that set has a MEMBER's position, and its number of occurrences as the register. What no
    bound depends on is not recorded, so that more states are equal: occurrences are counted only if the SET
    has a maximum, and a repeatable member is left out if the SET has neither bound.
    """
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
    """Follow an instruction that opens, divides or closes a region, or that changes its register."""
    word, region = t.code[position], int(t.positions[position].region)
    if word == op.AGAIN:
        _iterate(t, region, register + 1, stack)
    elif word == op.LOOP:
        _iterate(t, position, 0, stack)
    elif word == op.BOUND:
        push(t, position + op.LOOP_WIDTH, 0, stack)  # A BOUND is as wide as a LOOP.
    elif word == op.TICK:
        push(t, position + 1, register + 1, stack)
    elif word == op.SPEND:
        push(t, position + 1, register | 1, stack)  # The low bit says that the current token is spent.
    elif word == op.LEAVE:
        push(t, position + 1, 0, stack)
    elif word == op.SET:
        # No member has been seen yet, and the first one has no separator before it.
        _leave_if_complete(t, position, ROOT, stack)
        _choose(t, position, ROOT, stack)
    elif word == op.CHOOSE:
        _choose(t, region, register, stack)
    elif word == op.MEMBER_END:
        # Inside a member, `region` is the MEMBER instruction, whose own region is the SET.
        header = int(t.positions[region].region)
        seen = _with_member(t, header, register, region)
        _leave_if_complete(t, header, seen, stack)
        # The separator comes right after the SET instruction. It is entered only if a member can follow it.
        if cheapest_member(t, header, seen) < DEAD:
            push(t, header + op.SET_WIDTH, seen, stack)


@kernel
def _draft_callers(t: Tables, start: int, stop: int, count: int) -> tuple[int, bool]:
    """Add the callers in `calls[start:stop]` to the first `count` items of `draft`, to make a callee's stack.

    Return the new size of the draft, and whether the stacks of all those callers are already known.
    """
    is_known = True
    for index in range(start, stop):
        callee, position, register, stack = get(t.calls, index)
        caller = t.positions[position].rule
        # A caller that was itself started in this step has its rule's stack, which may not be resolved yet.
        if stack == FRESH:
            stack = t.positions[caller].stack
            is_known &= stack != FRESH
        if stack == FRESH or caller == 0 or t.code[position] != op.RETURN:
            count = _add_to_draft(t, count, Item(callee, position, register, stack))
            continue
        # This is a tail call. Whatever waited for the caller waits for the callee instead.
        waiting, end = waiting_for(t, stack, caller), t.item_sets[stack].start + t.item_sets[stack].count
        while NONE != waiting < end and t.items[waiting].tag == caller:
            _, after, after_register, below = get(t.items, waiting)
            # FRESH means the stack that holds the item, so a copy in another stack must name the original.
            # The exception is a rule's own left recursion. In `e: e "+" e`, the last `e` has the same
            # left-recursive items as the first, so it can keep FRESH and the stack does not deepen.
            is_own = callee == caller == t.positions[after].rule
            below = stack if below == FRESH and not is_own else below
            count = _add_to_draft(t, count, Item(callee, after, after_register, below))
            waiting += 1
    return count, is_known


@kernel
def _resolve_stacks(t: Tables) -> None:
    """Intern the stack of each rule that was started in this step, and write it to `positions[rule].stack`.

    A rule's stack refers to those of its callers, so each pass resolves the rules whose callers are all
    resolved. The rules that remain when a pass makes no progress are left-recursive, or are called from one
    that is. They all share one stack, in which FRESH means that stack itself.
    """
    calls, total = t.calls, t.call_count
    sort_items(calls, total)  # A call's tag is its callee, so this groups the calls by rule.
    has_progressed = True
    while has_progressed:
        # The first `shared` items of the draft are the callers of rules that this pass could not resolve.
        has_progressed, shared = False, 0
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
    """Return whether the item's FIRST set has what is `wanted`.

    For an ASCII character, also narrow `alike_low` and `alike_high` to the characters for which the closure
    would find the same items, so that one edge can serve them all.
    """
    low, high, flags = first_characters(t, position, register, stack)
    if wanted == ANY_CHARACTER:
        return low | high | flags & WIDE != 0
    if wanted >= ASCII:
        return flags & (WIDE if wanted == ANY_WIDE else EAGER) != 0
    if not has(low, high, wanted):
        t.alike_low, t.alike_high = t.alike_low & ~low, t.alike_high & ~high
        return False
    # Only an instruction that reads a character narrows the set here. For any other, the positions that
    # follow it are tested next, and they do the narrowing.
    if t.code[position] >= op.OPEN:
        t.alike_low, t.alike_high = t.alike_low & low, t.alike_high & high
    return True


@kernel
def _gather(t: Tables, wanted: int) -> None:
    """Empty the `work` list, and set `found` to the items at which the closure stops.

    If `wanted` is NONE, the closure stops at terminal ends. Otherwise it goes past them, and drops every item
    that cannot lead to what is wanted. `found` is not sorted and may have duplicates.
    """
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
            # A plain closure stops at every terminal end but the grammar's exit. A resumed one stops only at
            # an exit into a larger constraint, from which `_with_eager` goes on with a plain closure.
            if code[position + op.KIND] != op.EXITING if wanted == NONE else leaves_grammar(t, position):
                _add_found(t, position, register, stack)
            elif _is_new(t, position, register, stack):
                push(t, position + op.TERMINAL_END_WIDTH, register, stack)
        elif is_consuming(word):
            _add_found(t, position, register, stack)
        elif word == op.JUMP:
            # A JUMP needs no entry in `visits`. A cycle of jumps alone is DEAD, so `push` never enters one.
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
        # Sorting and interning the stacks spends fuel without checking it.
        if t.fuel < 0:
            raise OutOfFuel
        for item in t.found[: t.found_count]:
            if item.stack == FRESH:
                item.stack = t.positions[t.positions[item.position].rule].stack


@inlined
def found_item_set(t: Tables) -> int:
    """Intern the items in `found`, and return the number of their item set, or NONE if there are none."""
    return NONE if t.found_count == 0 else intern(t, t.found, normalize(t, t.found, t.found_count))


@kernel
def resume(t: Tables, number: int, wanted: int, is_taken: bool) -> None:
    """Set `found` to the consuming instructions past a state's terminal ends that can read what is `wanted`.

    `is_taken` says that a terminal under way matches a longer text with this character. The longest match
    then rules out what follows a GREEDY terminal end, so those ends are skipped. This overwrites `work`.
    """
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
    """If `found` has the end of a lazy terminal, remove the items of all other terminals under way."""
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
def add_survivor(t: Tables, count: int, tag: int, position: int, register: int, stack: int) -> int:
    """Write an item after the first `count` items of `survivors`, and return the new count."""
    if count == len(t.survivors):
        raise TableFull("survivors")
    put(t.survivors, count, Item(tag, position, register, stack))
    return count + 1


@kernel
def add_to_found(t: Tables, items: Table, start: int, count: int) -> None:
    """Add some of a table's items to `found` as they are. Unlike `push`, this keeps their generations."""
    if t.found_count + count > len(t.found):
        raise TableFull("found")
    for index in range(count):
        put(t.found, t.found_count + index, get(items, start + index))
    t.found_count += count


@kernel
def _with_eager(t: Tables, number: int) -> int:
    """Return the state extended with the EAGER instructions that lie past its terminal ends.

    Those are the instructions that read a token or a token's end, and everything that can follow the grammar.
    A state holds them directly, because a step resumes past terminal ends only to read a character.

    Within the grammar, they join the generation that has the ends, which is the youngest, and so is sorted
    first. What follows the grammar joins the oldest, because no longer match may drop it.
    """
    resume(t, number, _ANY_EAGER, False)
    item_set = t.item_sets[number]
    youngest, count = t.items[item_set.start].tag, 0
    for item in t.found[: t.found_count]:
        if is_terminal_end(t, item.position):
            push(t, item.position, item.register, item.stack)
        else:
            count = add_survivor(t, count, youngest, item.position, item.register, item.stack)
    _gather(t, NONE)
    add_to_found(t, t.survivors, 0, count)
    add_to_found(t, t.items, item_set.start, item_set.count)
    return found_item_set(t)


@kernel
def gather_items(t: Tables) -> None:
    """Set `found` to the items that the pushed ones lead to, without interning them."""
    _gather(t, NONE)
    if t.commits:
        _commit(t)


@kernel
def state_of_found(t: Tables) -> int:
    """Return the number of the state that the items in `found` make, or NONE if there are none."""
    number = found_item_set(t)
    return (
        _with_eager(t, number) if number != NONE and t.item_sets[number].flags & EAGER_AFTER_END else number
    )


@inlined
def close(t: Tables) -> int:
    """Return the number of the state that the pushed items lead to, or NONE if there is none."""
    gather_items(t)
    return state_of_found(t)
