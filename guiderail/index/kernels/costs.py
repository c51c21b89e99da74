"""Computes the cost of an item: the length in characters of its cheapest way to finish.

A character that has no token of its own counts once for each of its bytes, so a cost is also a number of
tokens that is enough to finish. DEAD means that there is no way to finish. UNSURE means that no way is known
except through a character that only longer tokens hold.

A cost is the sum of three parts. `link` stores the cost from each position to the end of its region or rule.
`rule_cost` adds what the register still demands, and `stack_cost` adds what follows the rule's return. For
example, before the second `b` in `(ab){3}c`, the position's own cost is 1, the missing iteration adds 2, and
`c` adds 1. No part takes a search through states.

Every cost is that of a real completion, spelled one character at a time, and some next character always
lowers it. That is all that the token budget needs, so a cost does not have to be the least possible, though
it mostly is.

In this module, `header` is the position of the instruction that opens a region, `member` is the position of a
MEMBER, and `seen` is the number of a set of seen members.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import mix
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.tables import DEAD, NONE, ROOT, UNSURE, Tables

OPTIONAL, REQUIRED, REPEATABLE, LEADING = 0, 1, 2, 3  # These are the values of `Presence`.


@inlined
def plus(left: int, right: int) -> int:
    """Return the sum of two costs. It is DEAD if either is, and otherwise it saturates at UNSURE."""
    return DEAD if left >= DEAD or right >= DEAD else min(left + right, UNSURE)


@inlined
def times(count: int, cost: int) -> int:
    """Return the cost of `count` repeats, saturating as `plus` does. No repeats cost 0, even of DEAD."""
    if count <= 0 or cost == 0:
        return 0
    if cost >= DEAD:
        return DEAD
    return UNSURE if count >= UNSURE // cost else count * cost


@inlined
def least_iterations(t: Tables, loop: int) -> int:
    """Return a LOOP's minimum, or 0 if its body can be empty, because empty iterations meet any minimum."""
    return int(t.code[loop + op.LEAST]) if t.positions[loop + op.LOOP_WIDTH].cost != 0 else 0


@inlined
def most_members(t: Tables, header: int) -> int:
    """Return how many members a SET can have. That is at most one if its separator matches nothing."""
    most = int(t.code[header + op.MOST])
    return most if t.positions[header + op.SET_WIDTH].cost < DEAD else min(most, 1)


@inlined
def member_cost(t: Tables, member: int) -> int:
    """Return the cost of one member of a SET, from its start to its MEMBER_END."""
    return int(t.positions[member + op.MEMBER_WIDTH].cost)


@inlined
def is_required(t: Tables, member: int) -> bool:
    presence = t.code[member + op.PRESENCE]
    return presence in (REQUIRED, LEADING)


@kernel
def occurrences(t: Tables, seen: int, member: int) -> int:
    """Return the count that a set of seen members has for a member, or 0. The set is sorted by position."""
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
    """Return the least cost greater than `above` among unseen optional members, and how many have it.

    A repeatable member counts as optional. The cost is DEAD if no such member can be matched.
    """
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
    """Return the one slot of `tallies` in which a SET with these seen members can be cached."""
    return mix(header, seen << 32) & (len(t.tallies) - 1)


@kernel
def tally(t: Tables, header: int, seen: int) -> int:
    """Sum up what a SET has and still lacks, and return the slot of `tallies` that holds the sums.

    The sums take a pass over all members and are asked for once per member, so they are cached. The next call
    may overwrite the slot. `tables.TALLY` describes the fields.
    """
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
    # If the required members do not reach the SET's minimum, the cheapest optional ones make up the rest.
    wanted, max_cost = sums.short - sums.required, -1
    while wanted > 0 and sums.cost < DEAD:
        max_cost, count = _cheapest_optional(t, header, seen, max_cost)
        # If the members run out, the count is 0 and `max_cost` is DEAD. The `max` then makes the sum DEAD.
        sums.cost = plus(sums.cost, times(min(wanted, max(count, 1)), max_cost))
        sums.max_cost, wanted = max_cost, wanted - count
    return slot


@kernel
def missing_members(t: Tables, header: int, seen: int, adding: int) -> tuple[int, int]:
    """Return the least cost and the number of the members that a SET still needs after `adding`.

    `adding` is a member to count as seen, or NONE. The cost leaves out separators. It is DEAD if that member
    cannot be added, or if the SET's maximum leaves no room for the members that are still needed.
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
            # An optional member was either one of those in the sum, or it replaces the costliest of them.
            saved = saved if is_needed else min(saved, sums.max_cost)
    count = max(required, short)
    if total + count > most_members(t, header):
        return DEAD, count
    # Nothing can be subtracted from a saturated cost, so that stays as it is while any member is missing.
    return sums.cost - saved if sums.cost < UNSURE else sums.cost if count > 0 else 0, count


@inlined
def may_take(t: Tables, header: int, seen: int, member: int) -> bool:
    """Return whether a member may come next in a SET, and leave the SET a way to finish."""
    # A LEADING member that is still missing must come before every member that is listed after it.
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
    """Return the cost from a position to the end of its rule, given its register."""
    code, positions = t.code, t.positions
    cost, header = int(positions[position].cost), int(positions[position].region)
    if header == NONE:
        return cost
    if code[header] == op.LOOP:
        # The position's own cost already covers the iteration that is under way.
        iterations = least_iterations(t, header) - register - 1
        cost = plus(cost, times(iterations, positions[header + op.LOOP_WIDTH].cost))
    elif code[header] != op.BOUND:
        # The position is in a SET: either within a member, or else in the separator.
        member = NONE
        if code[header] == op.MEMBER:
            member, header = header, int(positions[header].region)
        # Each missing member has a separator before it, so the two counts are the same.
        members, separators = missing_members(t, header, register, member)
        # In a separator, one more member must follow even if none is missing. The position's own cost already
        # covers this separator.
        if member == NONE:
            members = members if separators > 0 else cheapest_member(t, header, register)
            separators -= 1
        cost = plus(plus(cost, members), times(separators, positions[header + op.SET_WIDTH].cost))
    return plus(cost, positions[code[header + op.EXIT]].cost)


@inlined
def waiting_for(t: Tables, stack: int, rule: int) -> int:
    """Return the index in `items` of the first of a stack's items that wait for a rule, or NONE.

    A stack is sorted by tag, and the tag is the rule, so the other items that wait for it come right after.
    """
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
    """Return the cost of finishing once a rule has returned to this stack."""
    waiting = waiting_for(t, stack, rule)
    return 0 if stack == ROOT else DEAD if waiting == NONE else int(t.items[waiting].cost)


@kernel
def item_cost(t: Tables, position: int, register: int, stack: int) -> int:
    """Return the cost from an item to the end of the whole text. Its stack must not be FRESH."""
    t.fuel -= 1
    return plus(rule_cost(t, position, register), stack_cost(t, stack, t.positions[position].rule))
