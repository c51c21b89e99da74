"""Links an automaton to a vocabulary: finds each position's cost and, in a grammar, its FIRST set.

An automaton depends on no vocabulary, but its costs do. A position is DEAD if every way on from it needs a
character that no token holds. The closure never enters such a position.

Costs are a fixed point. Each starts as DEAD and is recomputed from those of its successors, in passes from
the last word to the first, until a pass changes nothing. Jumps and calls mostly lead forward, so two or three
passes settle nearly every automaton, and no worklist or table of predecessors is needed. An automaton that
needs very many passes is refused. FIRST sets are settled in the same way.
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

_MOST_VISITS = 200_000_000  # This many visits to positions take about a second.


@kernel
def _region_cost(t: Tables, header: int) -> int:
    """Return the cost from the instruction that opens a region, through that region and on from its exit."""
    code, positions = t.code, t.positions
    body = positions[header + width(code[header])]  # In a SET, this is the separator.
    if code[header] == op.LOOP:
        cost = times(least_iterations(t, header), body.cost)
    elif code[header] == op.BOUND:
        cost = body.cost if body.ticks <= code[header + op.MOST] else DEAD
    else:
        # The members' costs are still falling, so a tally from an earlier pass must not be used.
        t.tallies[tally_slot(t, header, ROOT)].header = NONE
        members, count = missing_members(t, header, ROOT, NONE)
        cost = plus(members, times(count - 1, body.cost))
    return plus(cost, positions[code[header + op.EXIT]].cost)


@inlined
def _relaxed(t: Tables, position: int) -> tuple[int, int]:
    """Return a position's ticks and cost as computed from the current values of its successors.

    The ticks are the fewest TICKs on the way to the end of a BOUND. A fork prefers fewer ticks to a lower
    cost, because a way with too many ticks does not match at all. This also updates `may_dead_end` and
    `trusts_open`.
    """
    code, positions = t.code, t.positions
    word = code[position]
    if word >= op.OPEN:
        # The usual instruction is an ASCII character that is a token by itself, which needs no search.
        cost, _ = (1, 0) if 0 <= word < ASCII and t.ranks[word] != NONE else cheapest(t, position)
        if cost != 1:
            t.may_dead_end |= cost == UNSURE
            # The promise of an OPEN is relied on only if some character of its class is a token by itself.
            t.trusts_open &= word != op.OPEN
        after = positions[position + width(word)]
        return int(after.ticks), plus(cost, after.cost)
    # A BREAK reads nothing, but it costs 1 so that no rule with a BREAK counts as able to be empty.
    if word == op.TOKEN or word == op.BREAK:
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
    # A MEMBER is never run: the closure goes straight to the instruction after it. All the other remaining
    # instructions but FAIL end a rule or a part of a region, which is where a position's cost stops.
    return 0, DEAD if word == op.FAIL or word == op.MEMBER else 0


@kernel
def settle_costs(t: Tables) -> None:
    """Write each position's `cost` and `ticks`, and the automaton's `may_dead_end` and `trusts_open`.

    `read_structure` must have set every cost to DEAD.
    """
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
    """Write each position's FIRST set, and the flags that depend on the automaton's kinds of terminal end.

    The costs must already be settled.
    """
    # The tables for terminal ends are allocated only if the automaton's format says that it has some.
    if len(t.terminal_masks) == 0:
        raise Malformed("only its formats 3 and 4 have terminal ends")
    t.commits = t.end_kinds >> op.COMMITTING & 1
    t.has_unsure_costs = t.end_kinds >> op.GREEDY_UNSURE != 0
    # The end of a lazy terminal drops the other terminals, which can break the promise of an OPEN in one.
    t.trusts_open &= not t.commits
    forget_terminal_masks(t)
    clear_first_sets(t)
    for _ in range(4 + _MOST_VISITS // (4 * len(t.positions) + 100)):
        if not relax_first_sets(t):
            return
    raise PastLimit("max_automaton_size", "the work of finding what the automaton's rules start with")
