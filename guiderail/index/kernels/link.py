"""Fits an automaton to a vocabulary: finds each position's cost, and so which positions are dead.

Costs are a fixed point, found by passes from the last word to the first. Jumps and calls mostly lead
forward, so two or three passes settle nearly every automaton.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.classes import cheapest
from guiderail.index.kernels.costs import least_iterations, missing_members, plus, tally_slot, times
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import clear_first_sets, relax_first_sets
from guiderail.index.kernels.terminal_masks import forget_terminal_masks
from guiderail.index.kernels.validation import width
from guiderail.index.tables import (
    ASCII,
    DEAD,
    NONE,
    OPERAND,
    ROOT,
    UNSURE,
    Malformed,
    PastLimit,
    Tables,
)

_MOST_VISITS = 200_000_000  # about a second


@kernel
def _region_cost(t: Tables, header: int) -> int:
    code, positions = t.code, t.positions
    body = positions[header + width(code[header])]
    if code[header] == op.LOOP:
        cost = times(least_iterations(t, header), body.cost)
    elif code[header] == op.BOUND:
        cost = body.cost if body.ticks <= code[header + op.MOST] else DEAD
    else:
        t.tallies[tally_slot(t, header, ROOT)].header = NONE  # the members' costs are still falling
        members, count = missing_members(t, header, ROOT, NONE)
        cost = plus(members, times(count - 1, body.cost))
    return plus(cost, positions[code[header + op.EXIT]].cost)


@inlined
def _relaxed(t: Tables, position: int) -> tuple[int, int]:
    """Return a position's ticks and cost from those of its successors. Fewer ticks come first."""
    code, positions = t.code, t.positions
    word = code[position]
    if word >= op.OPEN:
        cost, _ = (1, 0) if 0 <= word < ASCII and t.ranks[word] != NONE else cheapest(t, position)
        if cost != 1:
            t.may_dead_end |= cost == UNSURE
            t.trusts_open &= word != op.OPEN
        after = positions[position + width(word)]
        return int(after.ticks), plus(cost, after.cost)
    if word == op.TOKEN or word == op.BREAK:  # a BREAK has a cost so that no rule with one counts as empty
        after = positions[position + width(word)]
        is_empty = word == op.TOKEN and code[position + 1] == code[position + 2]
        return int(after.ticks), DEAD if is_empty else plus(1, after.cost)
    if word == op.FORK or word == op.JUMP:
        there = positions[code[position + 1]]
        if word == op.FORK:
            after = positions[position + 2]
            if there.cost >= DEAD or (
                after.cost < DEAD and (after.ticks, after.cost) < (there.ticks, there.cost)
            ):
                return int(after.ticks), after.cost
        return int(there.ticks), there.cost
    if word == op.CALL:
        after = positions[position + 2]
        return int(after.ticks), plus(positions[code[position + 1]].cost, after.cost)
    if word == op.TERMINAL_END:
        after = positions[position + op.TERMINAL_END_WIDTH]
        return int(after.ticks), plus(code[position + op.CHARGE], after.cost)
    if word == op.RULE or word == op.TICK or word == op.SPEND:
        after = positions[position + 1]
        return int(after.ticks + (word == op.TICK)), after.cost
    if word == op.LOOP or word == op.BOUND or word == op.SET:
        return 0, _region_cost(t, position)
    return 0, DEAD if word == op.FAIL or word == op.MEMBER else 0


@kernel
def settle_costs(t: Tables) -> None:
    positions = t.positions
    t.may_dead_end, t.trusts_open = t.has_stranded_bytes, 1
    for sums in t.tallies:
        sums.header = NONE
    for _ in range(4 + _MOST_VISITS // (len(positions) + 100)):
        has_changed = False
        for position in range(len(positions) - 1, -1, -1):
            position_info = positions[position]
            if position_info.region != OPERAND:
                ticks, cost = _relaxed(t, position)
                if cost < DEAD and (cost != position_info.cost or ticks != position_info.ticks):
                    position_info.ticks, position_info.cost = ticks, cost
                    has_changed = True
        if not has_changed:
            return
    raise PastLimit("max_automaton_size", "the work of finding the automaton's shortest matches")


@kernel
def settle_first_sets(t: Tables) -> None:
    if len(t.terminal_masks) == 0:
        raise Malformed("only its formats 3 and 4 have pauses")
    t.commits = t.end_kinds >> op.COMMITTING & 1
    t.has_unsure_costs = t.end_kinds >> op.GREEDY_UNSURE != 0
    t.trusts_open &= not t.commits
    forget_terminal_masks(t)
    clear_first_sets(t)
    for _ in range(4 + _MOST_VISITS // (4 * len(t.positions) + 100)):
        if not relax_first_sets(t):
            return
    raise PastLimit("max_automaton_size", "the work of finding what the automaton's rules start with")
