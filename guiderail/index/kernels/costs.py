"""What it costs to finish from a position, given its register and its stack.

Every cost is that of a real completion, spelled one character at a time, and some next character always
lowers it. That is all the budget needs: a cost need not be the least possible, though it mostly is.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import mix
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.tables import DEAD, NONE, ROOT, UNSURE, Tables

OPTIONAL, REQUIRED, REPEATABLE, LEADING = 0, 1, 2, 3  # the values of `Presence`


@inlined
def plus(left: int, right: int) -> int:
    return DEAD if left >= DEAD or right >= DEAD else min(left + right, UNSURE)


@inlined
def times(count: int, cost: int) -> int:
    if count <= 0 or cost == 0:
        return 0
    if cost >= DEAD:
        return DEAD
    return UNSURE if count >= UNSURE // cost else count * cost


@inlined
def least_iterations(t: Tables, loop: int) -> int:
    """A body that can be empty fills any minimum for free."""
    return int(t.code[loop + op.LEAST]) if t.positions[loop + op.LOOP_WIDTH].cost != 0 else 0


@inlined
def most_members(t: Tables, header: int) -> int:
    most = int(t.code[header + op.MOST])
    return most if t.positions[header + op.SET_WIDTH].cost < DEAD else min(most, 1)


@inlined
def member_cost(t: Tables, member: int) -> int:
    return int(t.positions[member + op.MEMBER_WIDTH].cost)


@inlined
def is_required(t: Tables, member: int) -> bool:
    presence = t.code[member + op.PRESENCE]
    return presence in (REQUIRED, LEADING)


@kernel
def occurrences(t: Tables, seen: int, member: int) -> int:
    item_set = t.item_sets[seen]
    low, high = int(item_set.start), item_set.start + item_set.count
    while low < high:
        middle = (low + high) >> 1
        if t.items[middle].position == member:
            return int(t.items[middle].register)
        if t.items[middle].position < member:
            low = middle + 1
        else:
            high = middle
    return 0


@kernel
def _cheapest_optional(t: Tables, header: int, seen: int, above: int) -> tuple[int, int]:
    """Return the least cost past `above` among unseen members that are not required, and its count."""
    least, count = DEAD, 0
    member = int(t.code[header + op.CHOOSER]) + 1
    while member != t.code[header + op.EXIT]:
        t.fuel -= 1
        cost = member_cost(t, member)
        if above < cost <= least and not is_required(t, member) and occurrences(t, seen, member) == 0:
            least, count = cost, 1 + count * (cost == least)
        member = t.code[member + op.NEXT_MEMBER]
    return least, count


@inlined
def tally_slot(t: Tables, header: int, seen: int) -> int:
    return mix(header, seen << 32) & (len(t.tallies) - 1)


@kernel
def tally(t: Tables, header: int, seen: int) -> int:
    """Return the slot of `tallies` that sums up a SET's members. It holds until the next call."""
    code, slot = t.code, tally_slot(t, header, seen)
    sums = t.tallies[slot]
    if sums.header == header and sums.seen == seen:
        return slot
    sums.header, sums.seen, sums.short = header, seen, code[header + op.LEAST]
    sums.total = sums.required = sums.cost = sums.max_cost = 0
    sums.barrier = code[header + op.EXIT]
    member = int(code[header + op.CHOOSER]) + 1
    while member != code[header + op.EXIT]:
        t.fuel -= 1
        count = occurrences(t, seen, member)
        sums.total += count
        sums.short -= count > 0
        if count == 0 and code[member + op.PRESENCE] == LEADING:
            sums.barrier = min(sums.barrier, member)
        if count == 0 and is_required(t, member):
            sums.required += 1
            sums.cost = plus(sums.cost, member_cost(t, member))
        member = code[member + op.NEXT_MEMBER]
    wanted, max_cost = sums.short - sums.required, -1
    while wanted > 0 and sums.cost < DEAD:
        max_cost, count = _cheapest_optional(t, header, seen, max_cost)
        sums.cost = plus(sums.cost, times(min(wanted, max(count, 1)), max_cost))
        sums.max_cost, wanted = max_cost, wanted - count
    return slot


@kernel
def missing_members(t: Tables, header: int, seen: int, adding: int) -> tuple[int, int]:
    """Return the cost and the number of the members that a SET needs, at its cheapest, after `adding`.

    The cost is DEAD if the SET has no room for `adding`, which may be NONE.
    """
    sums = t.tallies[tally(t, header, seen)]
    total, required, short, saved = sums.total, sums.required, sums.short, 0
    if adding != NONE:
        presence, is_seen = t.code[adding + op.PRESENCE], occurrences(t, seen, adding) > 0
        if member_cost(t, adding) >= DEAD or (is_seen and presence != REPEATABLE):
            return DEAD, 0
        total += 1
        if not is_seen:
            is_needed, saved = is_required(t, adding), member_cost(t, adding)
            required, short = required - is_needed, short - 1
            saved = saved if is_needed else min(saved, sums.max_cost)
    count = max(required, short)
    if total + count > most_members(t, header):
        return DEAD, count
    return sums.cost - saved if sums.cost < UNSURE else sums.cost if count > 0 else 0, count


@inlined
def may_take(t: Tables, header: int, seen: int, member: int) -> bool:
    if member > t.tallies[tally(t, header, seen)].barrier:
        return False
    cost, _ = missing_members(t, header, seen, member)
    return cost < DEAD


@kernel
def cheapest_member(t: Tables, header: int, seen: int) -> int:
    """Return the cost of the cheapest member that may come next, or DEAD."""
    best = DEAD
    member = int(t.code[header + op.CHOOSER]) + 1
    while member != t.code[header + op.EXIT]:
        if member_cost(t, member) < best and may_take(t, header, seen, member):
            best = member_cost(t, member)
        member = t.code[member + op.NEXT_MEMBER]
    return best


@kernel
def rule_cost(t: Tables, position: int, register: int) -> int:
    """Return the cost from a position to the end of its rule."""
    code, positions = t.code, t.positions
    cost, header = int(positions[position].cost), int(positions[position].region)
    if header == NONE:
        return cost
    if code[header] == op.LOOP:
        iterations = least_iterations(t, header) - register - 1
        cost = plus(cost, times(iterations, positions[header + op.LOOP_WIDTH].cost))
    elif code[header] != op.BOUND:
        member = NONE
        if code[header] == op.MEMBER:
            member, header = header, int(positions[header].region)
        members, separators = missing_members(t, header, register, member)
        if member == NONE:  # in a separator, which one more member must follow
            members = members if separators > 0 else cheapest_member(t, header, register)
            separators -= 1
        cost = plus(plus(cost, members), times(separators, positions[header + op.SET_WIDTH].cost))
    return plus(cost, positions[code[header + op.EXIT]].cost)


@inlined
def waiting_for(t: Tables, stack: int, rule: int) -> int:
    """Return the first of a stack's items that wait for a rule, or NONE."""
    item_set = t.item_sets[stack]
    low, high = int(item_set.start), item_set.start + item_set.count
    while low < high:
        middle = (low + high) >> 1
        if t.items[middle].tag < rule:
            low = middle + 1
        else:
            high = middle
    return low if low < item_set.start + item_set.count and t.items[low].tag == rule else NONE


@inlined
def stack_cost(t: Tables, stack: int, rule: int) -> int:
    """Return the cost of finishing once a rule has returned."""
    waiting = waiting_for(t, stack, rule)
    return 0 if stack == ROOT else DEAD if waiting == NONE else int(t.items[waiting].cost)


@kernel
def item_cost(t: Tables, position: int, register: int, stack: int) -> int:
    """Return the cost from a position to the end of the whole text."""
    t.fuel -= 1
    return plus(rule_cost(t, position, register), stack_cost(t, stack, t.positions[position].rule))
