"""Proves that a state allows every text over one class, which is what a slice rests on.

A short breadth-first search follows the characters of the state's widest class. It finds how long such a
text may be, and collects the *exits*: the other characters that any state on the way allows. The class is
the constraint's own, so `\\w`, hex digits and JSON strings all gain, with no fixed list of slices.
"""

from __future__ import annotations

from guiderail.automata.opcodes import ALPHABET
from guiderail.index.kernels.bits import count_bits, lowest
from guiderail.index.kernels.classes import LETTERS, class_bounds, first_from, matched, overlap
from guiderail.index.kernels.costs import item_cost
from guiderail.index.kernels.jit import inlined, kernel
from guiderail.index.kernels.modes import QUICK, ROUGH, WITHIN, admits
from guiderail.index.kernels.steps import ascii_edge, wide_step
from guiderail.index.kernels.tables import ALL_WIDE, ASCII, NO_WIDE, NONE, PAUSED_WIDE, SLICE_DEPTH, Tables

Characters = tuple[int, int, int]  # low, high, and a wide kind
# The class; the length up to which the state reads every text over it; whether it reads no longer one; the
# exits; and whether the budget admits all the states on the way (the only alternative is none of them).
# Among the exits, a class's wide kind stands for the wide characters outside it.
Proof = tuple[Characters, int, bool, Characters, bool]

ANY_LENGTH = SLICE_DEPTH + 1
NO_CHARACTERS = (0, 0, NO_WIDE)
NO_PROOF = (NO_CHARACTERS, 0, False, NO_CHARACTERS, False)
_FEW_EXITS = 8
_IDEOGRAPH = 0x4E00
_MOST_MISMATCHES = 4
_MISMATCH = -1  # as a length: some state splits the class's wide characters, and the exits name a kind to try


@inlined
def any_wide(t: Tables, wide: int) -> int:
    """Return a character of a wide kind."""
    return ASCII if wide <= 0 else first_from(class_bounds(t, wide - 1), ASCII)


@kernel
def treated_alike(t: Tables, number: int, wide: int) -> tuple[int, bool]:
    """Return `wide` if the row treats all its characters alike, and whether it allows them.

    If it does not, return a kind to try next: the class that splits it, if that holds most scripts (as `.`
    and `\\S` do), or else NO_WIDE.
    """
    row = t.rows[number]
    if wide == NO_WIDE or row.wide == NO_WIDE or row.wide == wide:
        return wide, wide != NO_WIDE and row.wide == wide
    is_allowed = False
    for item in t.items[row.start : row.start + row.count]:
        any_matched, all_matched = overlap(t, wide, item.position)
        if any_matched and not all_matched:
            own = matched(t, item.position)[2]
            is_broad = own > 0 and first_from(class_bounds(t, own - 1), _IDEOGRAPH) == _IDEOGRAPH
            return own if is_broad else NO_WIDE, False
        is_allowed |= all_matched
    return wide, is_allowed


@kernel
def _search(t: Tables, start: int, run: Characters) -> tuple[int, bool, Characters, int]:
    """Return a proof's length, cut and exits, and how many rows of `frontier` it went through."""
    low, high, wide = run
    frontier = t.frontier
    base = t.stamp + 1  # a row's mark is this plus its depth
    t.stamp += SLICE_DEPTH + 2
    frontier[0], t.rows[start].mark = start, base
    layer, count, depth = 0, 1, 0
    exit_low = exit_high = exit_wide = 0
    is_layered = True  # whether each row is met at one depth only
    while layer < count:
        stop = count
        all_allow, none_allows = True, True
        for number in frontier[layer:stop]:
            row = t.rows[number]
            if row.sees & PAUSED_WIDE:
                return 0, False, NO_CHARACTERS, 0
            exit_low, exit_high = exit_low | row.low & ~low, exit_high | row.high & ~high
            alike, shares_wide = treated_alike(t, number, wide)
            if alike != wide:
                return _MISMATCH, False, (0, 0, alike), 0
            if row.wide != NO_WIDE and row.wide != wide:
                exit_wide = ALL_WIDE if wide == NO_WIDE else wide
            all_allow &= row.low & low == low and row.high & high == high and (wide == NO_WIDE or shares_wide)
            may_read_wide = wide != NO_WIDE and row.wide != NO_WIDE
            none_allows &= row.low & low == 0 and row.high & high == 0 and not may_read_wide
        exits = (exit_low, exit_high, exit_wide)
        if not all_allow or depth == SLICE_DEPTH:
            return depth, is_layered and none_allows, exits, stop
        for number in frontier[layer:stop]:
            left_low, left_high, left_wide = run
            while left_low | left_high | left_wide != 0:
                if left_low | left_high != 0:
                    edge = t.edges[ascii_edge(t, number, lowest(left_low, left_high))]
                    left_low, left_high = left_low & ~edge.low, left_high & ~edge.high
                    target = int(edge.target)
                else:
                    left_wide, target = NO_WIDE, wide_step(t, number, any_wide(t, wide))
                if target == NONE or count == len(frontier):
                    return depth, False, exits, stop
                if t.rows[target].mark < base:
                    t.rows[target].mark, frontier[count] = base + depth + 1, target
                    count += 1
                is_layered &= t.rows[target].mark == base + depth + 1
        layer, depth = stop, depth + 1
    return ANY_LENGTH, True, (exit_low, exit_high, exit_wide), count


@kernel
def _promised(t: Tables, number: int, mode: int) -> Proof:
    """Return what the row's OPEN instruction promises, which saves a search of every word it leaves out."""
    item = t.items[t.rows[number].open]
    members = t.classes[t.code[item.position + ALPHABET]]
    wide = ALL_WIDE if members.wide == ALL_WIDE else NO_WIDE
    if mode == ROUGH:
        t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    exits = (~members.low, ~members.high, NO_WIDE if wide == ALL_WIDE else ALL_WIDE)
    return (members.low, members.high, wide), ANY_LENGTH, True, exits, True


@kernel
def _widest_run(t: Tables, number: int) -> Characters:
    """Return the row's widest class, with any other characters after which it allows as much again.

    An intersection or a complement cuts one class into many, which would each make a poor slice alone.
    """
    row = t.rows[number]
    members = t.classes[row.widest]
    low, high = members.low, members.high
    left_low, left_high = row.low & ~low, row.high & ~high
    is_cut_up = count_bits(left_low) + count_bits(left_high) > _FEW_EXITS or left_high & LETTERS != 0
    while is_cut_up and left_low | left_high != 0:
        edge = t.edges[ascii_edge(t, number, lowest(left_low, left_high))]
        left_low, left_high = left_low & ~edge.low, left_high & ~edge.high
        after = t.rows[max(edge.target, 0)]
        if edge.target != NONE and row.low & ~after.low == 0 and row.high & ~after.high == 0:
            low, high = low | edge.low, high | edge.high
    return low, high, int(members.wide)


@kernel
def prove(t: Tables, number: int, mode: int, by_promise_only: bool) -> Proof:
    """Return a proof for the row, or NO_PROOF if there is none worth a slice."""
    if t.rows[number].open != NONE and t.trusts_open and mode != WITHIN:
        return _promised(t, number, mode)
    if by_promise_only:
        return NO_PROOF
    members = t.classes[t.rows[number].widest]
    run = _widest_run(t, number)
    mismatches = 0
    while True:  # ask for less until the search goes through
        length, is_cut, exits, count = _search(t, number, run)
        if length == _MISMATCH:
            mismatches += 1
            run = (run[0], run[1], exits[2] if mismatches < _MOST_MISMATCHES else NO_WIDE)
        elif length < SLICE_DEPTH and not is_cut and run[:2] != (members.low, members.high):
            run = (members.low, members.high, int(members.wide))
        else:
            break
    admitted = count if mode == QUICK else 0
    for index in range(count - admitted):
        admitted += admits(t, t.frontier[index], mode)
    if (length < 2 and not is_cut) or 0 < admitted < count:
        return NO_PROOF
    return run, length, is_cut, exits, admitted > 0
