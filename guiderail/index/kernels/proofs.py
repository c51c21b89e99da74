"""Proves that a state allows every text over one class, which is what a slice rests on.

A short breadth-first search follows the characters of the state's widest class. It finds how long such a
text may be, and collects the *exits*: the other characters that any state on the way allows. The class is
the constraint's own, so `\\w`, hex digits and JSON strings all gain, with no fixed list of slices.

Rare characters that behave unlike the rest of the class, as `.` does in `[^/]+\\.\\w+`, are dropped from it
and become exits. Running their few tokens singly is cheaper than following all the states that they lead to.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.opcodes import ALPHABET
from guiderail.index.kernels.bits import count_bits, int64, lowest, without_lowest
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
from guiderail.index.kernels.counts import jump_ahead
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.modes import admits
from guiderail.index.kernels.steps import ascii_edge, wide_step
from guiderail.index.tables import (
    ALL_WIDE,
    ASCII,
    MASK_ONLY,
    NO_WIDE,
    NONE,
    SLICE_DEPTH,
    WIDE_AFTER_END,
    WITH_HORIZON,
    WITHIN_BUDGET,
    Tables,
)

ANY_LENGTH = SLICE_DEPTH + 1
_MOST_LAYERS = 32  # of a search, which makes new states for each
_FEW_EXITS = 8
_IDEOGRAPH = 0x4E00
_MOST_SPLITS = 4
_RARE_SHARE = 8  # Characters are rare if the tails that hold them are at most a mask's words divided by this.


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
    """Of one search. The first four fields are a proof's, and mean nothing if `is_split`."""

    run: Characters
    length: int
    is_cut: bool
    no_exits: Characters
    item_set_count: int  # how many of `frontier` it went through
    is_split: bool  # whether some state splits the run's wide characters
    wide_to_try: int


NO_PROOF = Proof(NO_CHARACTERS, 0, False, NO_CHARACTERS, False)


@inlined
def any_wide(t: Tables, wide: int) -> int:
    """Return a character of a wide kind."""
    return ASCII if wide <= 0 else first_from(wide_bounds(t, wide), ASCII)


@inlined
def step_by_kind(t: Tables, state_id: int, wide: int) -> int:
    """Return the row after any character of a wide kind, all of which the row reads alike."""
    state = t.item_sets[state_id]
    if state.wide == wide and state.wide_edges != NONE and not t.end_kinds:
        return int(t.edges[state.wide_edges].target)  # Such a row has only this one wide edge.
    return wide_step(t, state_id, any_wide(t, wide))


@kernel
def treatment(t: Tables, state_id: int, wide: int) -> Treatment:
    """Where a class splits the kind, it is the one to try if it holds most scripts, as `.` and `\\S` do."""
    state = t.item_sets[state_id]
    if wide == NO_WIDE or state.wide == NO_WIDE or state.wide == wide:
        return Treatment(True, wide != NO_WIDE and state.wide == wide, wide)
    is_allowed = False
    for item in t.items[state.start : state.start + state.count]:
        any_matched, all_matched = overlap(t, wide, item.position)
        if any_matched and not all_matched:
            own = matched(t, item.position).wide
            is_broad = own > 0 and first_from(wide_bounds(t, own), _IDEOGRAPH) == _IDEOGRAPH
            return Treatment(False, False, own if is_broad else NO_WIDE)
        is_allowed |= all_matched
    return Treatment(True, is_allowed, wide)


@kernel
def _is_rare(t: Tables, low: int, high: int, most: int) -> bool:
    """Whether these ASCII characters occur in at most `most` tails, counting a tail once for each."""
    while low | high != 0 and most >= 0:
        most -= t.holder_counts[lowest(low, high)]
        low, high = without_lowest(low, high)
    return most >= 0


@kernel
def _search(t: Tables, start: int, run: Characters, most_singles: int, may_jump: bool) -> _Outcome:
    """Follow the run from a row. Characters that are rare, by `most_singles`, may be dropped from it.

    If it `may_jump`, it skips the rows in the middle of a counted loop. None costs more than those before.
    """
    low, high, wide = run
    frontier = t.frontier
    base = t.stamp + 1  # a row's mark is this plus its depth
    t.stamp += SLICE_DEPTH + 2
    frontier[0], t.item_sets[start].search_stamp = start, base
    inspected, count, depth, layer_count = 0, 1, 0, 0
    seen_low, seen_high, no_exits_wide = 0, 0, ALL_WIDE
    is_layered = True  # whether each row is met at one depth only
    is_cut = is_stopped = False
    while inspected < count and depth <= t.longest and not is_stopped:
        layer_stop = count
        all_low, all_high, all_wide = low, high, True  # what of the run all the layer's rows allow
        any_low, any_high, any_reads_wide = 0, 0, False
        for state_id in frontier[inspected:layer_stop]:
            state = t.item_sets[state_id]
            if state.flags & WIDE_AFTER_END:
                return _Outcome(run, 0, False, ALL_CHARACTERS, 0, False, wide)
            if wide != state.wide:
                is_alike, shares_wide, wide_to_try = treatment(t, state_id, wide)
                if not is_alike:
                    return _Outcome(run, 0, False, ALL_CHARACTERS, 0, True, wide_to_try)
                if state.wide != NO_WIDE:
                    no_exits_wide = NO_WIDE if wide == ALL_WIDE else wide
                all_wide &= wide == NO_WIDE or shares_wide
            all_low, all_high = all_low & state.low, all_high & state.high
            any_low, any_high = any_low | state.low, any_high | state.high
            any_reads_wide |= wide != NO_WIDE and state.wide != NO_WIDE
        seen_low, seen_high, layer_start, inspected = (
            seen_low | any_low,
            seen_high | any_high,
            inspected,
            layer_stop,
        )
        all_allow = all_wide and (all_low, all_high) == (low, high)
        if all_wide and not all_allow and _is_rare(t, low & ~all_low, high & ~all_high, most_singles):
            low, high, all_allow = all_low, all_high, True
        if not all_allow or depth == SLICE_DEPTH or layer_count == _MOST_LAYERS:
            is_stopped, is_cut = True, is_layered and not any_reads_wide
            is_cut = is_cut and _is_rare(t, low & any_low, high & any_high, most_singles)
            low, high = (low & ~any_low, high & ~any_high) if is_cut else (low, high)
            break
        for state_id in frontier[layer_start:layer_stop]:
            left_low, left_high, left_wide = low, high, wide
            while left_low | left_high | left_wide != 0:
                if left_low | left_high != 0:
                    letters = left_high & LETTERS  # They go first, so that others can be compared with them.
                    first = lowest(0, letters) if letters != 0 else lowest(left_low, left_high)
                    edge = t.edges[ascii_edge(t, state_id, first)]
                    edge_low, edge_high, target = left_low & edge.low, left_high & edge.high, int(edge.target)
                    left_low, left_high = left_low & ~edge_low, left_high & ~edge_high
                    stamp = NONE if target == NONE else t.item_sets[target].search_stamp
                    is_known = stamp == base + depth + 1 or (stamp >= base and not is_layered)
                    is_part = edge_low != low or edge_high != high
                    if is_part and not is_known and _is_rare(t, edge_low, edge_high, most_singles):
                        low, high = low & ~edge_low, high & ~edge_high
                        continue
                else:
                    left_wide, target = NO_WIDE, step_by_kind(t, state_id, wide)
                if target == NONE or count == len(frontier):
                    is_stopped = True
                    break
                if t.item_sets[target].search_stamp < base:
                    t.item_sets[target].search_stamp, frontier[count] = base + depth + 1, target
                    count += 1
                is_layered &= t.item_sets[target].search_stamp == base + depth + 1
        depth, layer_count = depth + (not is_stopped), layer_count + 1
        if may_jump and is_layered and not is_stopped and layer_start + 1 == layer_stop == count - 1:
            target, steps = jump_ahead(t, frontier[layer_start], frontier[layer_stop], SLICE_DEPTH - depth)
            depth += steps
            t.item_sets[target].search_stamp, frontier[layer_stop] = base + depth, target
    no_exits = Characters(~seen_low | low, ~seen_high | high, no_exits_wide)
    length = depth if is_stopped else ANY_LENGTH
    return _Outcome(
        Characters(low, high, wide), length, is_cut or not is_stopped, no_exits, inspected, False, wide
    )


@kernel
def _promised(t: Tables, state_id: int, mode: int) -> Proof:
    """Return what the row's OPEN instruction promises, which saves a search of every word it leaves out."""
    item = t.items[t.item_sets[state_id].open]
    members = t.classes[t.code[item.position + ALPHABET]]
    run = Characters(members.low, members.high, ALL_WIDE if members.wide == ALL_WIDE else NO_WIDE)
    if mode == WITH_HORIZON:
        t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    return Proof(run, ANY_LENGTH, True, run, True)


@kernel
def _widest_run(t: Tables, state_id: int) -> Characters:
    """Return the row's widest class, with any other characters after which it allows as much again.

    An intersection or a complement cuts one class into many, which would each make a poor slice alone.
    """
    state = t.item_sets[state_id]
    members = t.classes[state.widest]
    low, high = members.low, members.high
    left_low, left_high = state.low & ~low, state.high & ~high
    is_fragmented = count_bits(left_low) + count_bits(left_high) > _FEW_EXITS or left_high & LETTERS != 0
    while is_fragmented and left_low | left_high != 0:
        edge = t.edges[ascii_edge(t, state_id, lowest(left_low, left_high))]
        left_low, left_high = left_low & ~edge.low, left_high & ~edge.high
        after = t.item_sets[max(edge.target, 0)]
        if edge.target != NONE and state.low & ~after.low == 0 and state.high & ~after.high == 0:
            low, high = low | edge.low, high | edge.high
    return Characters(low, high, int64(members.wide))


@kernel
def ascii_run(t: Tables, state_id: int) -> tuple[int, int, int, int]:
    """Return ASCII characters of which the row reads every text up to some length, and that length.

    The last number is how many rows of `frontier` such texts may lead to.
    """
    low, high, _ = members_of(t, t.item_sets[state_id].widest)
    found = _search(t, state_id, Characters(low, high, NO_WIDE), t.words // _RARE_SHARE, True)
    return found.run.low, found.run.high, found.length, found.item_set_count


@kernel
def prove(t: Tables, state_id: int, mode: int, by_promise_only: bool) -> Proof:
    """Return a proof for the row, or NO_PROOF if there is none worth a slice."""
    if t.item_sets[state_id].open != NONE and t.trusts_open and mode != WITHIN_BUDGET:
        return _promised(t, state_id, mode)
    if by_promise_only:
        return NO_PROOF
    widest, run = members_of(t, t.item_sets[state_id].widest), _widest_run(t, state_id)
    splits, most_singles = 0, t.words // _RARE_SHARE
    while True:  # ask for less until the search goes through
        found = _search(t, state_id, run, most_singles, mode != WITHIN_BUDGET)
        is_widened = run.low != widest.low or run.high != widest.high
        if found.is_split:
            splits += 1
            run = Characters(run.low, run.high, found.wide_to_try if splits < _MOST_SPLITS else NO_WIDE)
        elif found.length >= _MOST_LAYERS or found.is_cut:
            break
        elif is_widened:
            run = widest
        elif most_singles < t.words:
            most_singles = t.words
        else:
            break
    admitted = found.item_set_count if mode == MASK_ONLY else 0
    for index in range(found.item_set_count - admitted):
        admitted += admits(t, t.frontier[index], mode)
    if (found.length < 2 and not found.is_cut) or 0 < admitted < found.item_set_count:
        return NO_PROOF
    return Proof(found.run, found.length, found.is_cut, found.no_exits, admitted > 0)
