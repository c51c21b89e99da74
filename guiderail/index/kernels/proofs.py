"""Proves that a state allows every text over one class, which is what a slice rests on.

A short breadth-first search follows the characters of the state's widest class. It finds how long such a
text may be, and collects the *exits*: the other characters that any state on the way allows. The class is
the constraint's own, so `\\w`, hex digits and JSON strings all gain, with no fixed list of slices.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.opcodes import ALPHABET
from guiderail.index.kernels.bits import count_bits, int64, lowest
from guiderail.index.kernels.classes import (
    ALL_CHARACTERS,
    LETTERS,
    NO_CHARACTERS,
    Characters,
    first_from,
    matched,
    members_of,
    overlap,
    wide_bounds,
)
from guiderail.index.kernels.costs import item_cost
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.modes import admits
from guiderail.index.kernels.steps import ascii_edge, wide_step
from guiderail.index.tables import (
    ALL_WIDE,
    ASCII,
    NO_WIDE,
    NONE,
    PAUSED_WIDE,
    QUICK,
    ROUGH,
    SLICE_DEPTH,
    WITHIN,
    Tables,
)

ANY_LENGTH = SLICE_DEPTH + 1
_FEW_EXITS = 8
_IDEOGRAPH = 0x4E00
_MOST_SPLITS = 4


class Proof(NamedTuple):
    """A state reads every text of up to `length` characters from `run`."""

    run: Characters
    length: int
    is_cut: bool  # whether it reads no longer one
    no_exits: Characters  # every character but the exits
    is_admitted: bool  # whether the budget admits all the states on the way; if not, it admits none of them


class Treatment(NamedTuple):
    """What a row does with the characters of a wide kind."""

    is_alike: bool
    is_allowed: bool  # whether it treats them alike, and reads them
    wide: int  # the same kind if they are alike, and else one to try in its place


class _Outcome(NamedTuple):
    """Of one search. The first three fields are a proof's, and mean nothing if `is_split`."""

    length: int
    is_cut: bool
    no_exits: Characters
    row_count: int  # how many of `frontier` it went through
    is_split: bool  # whether some state splits the run's wide characters
    wide_to_try: int


NO_PROOF = Proof(NO_CHARACTERS, 0, False, NO_CHARACTERS, False)


@inlined
def any_wide(t: Tables, wide: int) -> int:
    """Return a character of a wide kind."""
    return ASCII if wide <= 0 else first_from(wide_bounds(t, wide), ASCII)


@kernel
def treatment(t: Tables, number: int, wide: int) -> Treatment:
    """Where a class splits the kind, it is the one to try if it holds most scripts, as `.` and `\\S` do."""
    row = t.rows[number]
    if wide == NO_WIDE or row.wide == NO_WIDE or row.wide == wide:
        return Treatment(True, wide != NO_WIDE and row.wide == wide, wide)
    is_allowed = False
    for item in t.items[row.start : row.start + row.count]:
        any_matched, all_matched = overlap(t, wide, item.position)
        if any_matched and not all_matched:
            own = matched(t, item.position).wide
            is_broad = own > 0 and first_from(wide_bounds(t, own), _IDEOGRAPH) == _IDEOGRAPH
            return Treatment(False, False, own if is_broad else NO_WIDE)
        is_allowed |= all_matched
    return Treatment(True, is_allowed, wide)


@kernel
def _search(t: Tables, start: int, run: Characters) -> _Outcome:
    low, high, wide = run
    frontier = t.frontier
    base = t.stamp + 1  # a row's mark is this plus its depth
    t.stamp += SLICE_DEPTH + 2
    frontier[0], t.rows[start].mark = start, base
    layer, count, depth = 0, 1, 0
    exit_low, exit_high, no_exits_wide = 0, 0, ALL_WIDE
    is_layered = True  # whether each row is met at one depth only
    while layer < count:
        stop = count
        all_allow, none_allows = True, True
        for number in frontier[layer:stop]:
            row = t.rows[number]
            if row.sees & PAUSED_WIDE:
                return _Outcome(0, False, ALL_CHARACTERS, 0, False, wide)
            exit_low, exit_high = exit_low | row.low & ~low, exit_high | row.high & ~high
            is_alike, shares_wide, wide_to_try = treatment(t, number, wide)
            if not is_alike:
                return _Outcome(0, False, ALL_CHARACTERS, 0, True, wide_to_try)
            if row.wide != NO_WIDE and row.wide != wide:
                no_exits_wide = NO_WIDE if wide == ALL_WIDE else wide
            all_allow &= row.low & low == low and row.high & high == high and (wide == NO_WIDE or shares_wide)
            may_read_wide = wide != NO_WIDE and row.wide != NO_WIDE
            none_allows &= row.low & low == 0 and row.high & high == 0 and not may_read_wide
        no_exits = Characters(~exit_low, ~exit_high, no_exits_wide)
        if not all_allow or depth == SLICE_DEPTH:
            return _Outcome(depth, is_layered and none_allows, no_exits, stop, False, wide)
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
                    return _Outcome(depth, False, no_exits, stop, False, wide)
                if t.rows[target].mark < base:
                    t.rows[target].mark, frontier[count] = base + depth + 1, target
                    count += 1
                is_layered &= t.rows[target].mark == base + depth + 1
        layer, depth = stop, depth + 1
    return _Outcome(ANY_LENGTH, True, Characters(~exit_low, ~exit_high, no_exits_wide), count, False, wide)


@kernel
def _promised(t: Tables, number: int, mode: int) -> Proof:
    """Return what the row's OPEN instruction promises, which saves a search of every word it leaves out."""
    item = t.items[t.rows[number].open]
    members = t.classes[t.code[item.position + ALPHABET]]
    run = Characters(members.low, members.high, ALL_WIDE if members.wide == ALL_WIDE else NO_WIDE)
    if mode == ROUGH:
        t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    return Proof(run, ANY_LENGTH, True, run, True)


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
    return Characters(low, high, int64(members.wide))


@kernel
def prove(t: Tables, number: int, mode: int, by_promise_only: bool) -> Proof:
    """Return a proof for the row, or NO_PROOF if there is none worth a slice."""
    if t.rows[number].open != NONE and t.trusts_open and mode != WITHIN:
        return _promised(t, number, mode)
    if by_promise_only:
        return NO_PROOF
    widest, run = members_of(t, t.rows[number].widest), _widest_run(t, number)
    splits = 0
    while True:  # ask for less until the search goes through
        found = _search(t, number, run)
        is_widened = run.low != widest.low or run.high != widest.high
        if found.is_split:
            splits += 1
            run = Characters(run.low, run.high, found.wide_to_try if splits < _MOST_SPLITS else NO_WIDE)
        elif found.length < SLICE_DEPTH and not found.is_cut and is_widened:
            run = widest
        else:
            break
    admitted = found.row_count if mode == QUICK else 0
    for index in range(found.row_count - admitted):
        admitted += admits(t, t.frontier[index], mode)
    if (found.length < 2 and not found.is_cut) or 0 < admitted < found.row_count:
        return NO_PROOF
    return Proof(run, found.length, found.is_cut, found.no_exits, admitted > 0)
