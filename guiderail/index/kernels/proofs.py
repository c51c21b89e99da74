"""Proves that a state reads every text over some set of characters, which is what a slice rests on.

A *proof* about a state has three main parts:

- The *run* is a set of characters, such that the state reads every text made of them, up to some length.
- The length is that limit, or ANY_LENGTH.
- The *exits* are the other characters that any state along such a text allows. A text that leaves the run by
  an exit may or may not be read. One that leaves it by any other character is refused.

For the start of `[a-z]{0,20};`, the run is `[a-z]`, the length is 20 and the only exit is `;`.

A short breadth-first search finds the proof by following the characters of the state's broadest class. The
class is the constraint's own, so `\\w`, hex digits and JSON strings all gain, with no fixed list of slices.

Rare characters that behave unlike the rest of the class, as `.` does in `[^/]+\\.\\w+`, are dropped from the
run and become exits. The few tokens that hold them are then run singly, one byte at a time, which is cheaper
than following all the states that those characters lead to.

A *wide kind* names a set of wide characters: NO_WIDE, ALL_WIDE, or a positive number for those of one class.
A run has one wide kind, and every state along it must treat all the characters of that kind alike.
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
    characters_of,
    first_from,
    matched,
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

ANY_LENGTH = SLICE_DEPTH + 1  # As a proof's length, this means that no token is too long.
_MOST_LAYERS = 32  # A search stops after this many layers, because each one may make new states.
_FEW_EXITS = 8  # This many characters outside the broadest class may simply be exits (see `_broadest_run`).
_IDEOGRAPH = 0x4E00  # A class that holds this, the first CJK ideograph, is taken to hold most scripts.
_MOST_SPLITS = 4  # After this many wide kinds have failed, the run is left with no wide characters.
# Characters are rare if the number of tails that hold them is at most the words in a mask divided by this.
# Running that many tokens singly takes about as long as the few passes over a mask that a slice takes anyway.
_RARE_SHARE = 8


class Proof(NamedTuple):
    """The fact that a state reads every text of up to `length` characters from `run`."""

    run: Characters
    length: int
    is_cut: bool  # Whether the state reads no longer text from `run`, or no token is longer.
    no_exits: Characters  # Every character that is not an exit.
    is_admitted: bool  # Whether the budget admits all the states on the way. If not, it admits none of them.


class Treatment(NamedTuple):
    """What a state does with the characters of a wide kind."""

    is_alike: bool  # Whether each of its instructions matches either all of them or none.
    is_allowed: bool  # Whether it treats them alike, and reads them.
    wide: int  # The same kind if it treats them alike, and otherwise a kind to try instead.


class _Outcome(NamedTuple):
    """The result of one search. The first four fields are as in `Proof`, and mean nothing if `is_split`."""

    run: Characters
    length: int
    is_cut: bool
    no_exits: Characters
    item_set_count: int  # The search has checked the states in `frontier[:item_set_count]`.
    is_split: bool  # Whether some state treats the run's wide characters in more than one way.
    wide_to_try: int  # If so, the wide kind for the next search.


NO_PROOF = Proof(NO_CHARACTERS, 0, False, NO_CHARACTERS, False)


@inlined
def any_wide(t: Tables, wide: int) -> int:
    """Return one character of a wide kind, to step by on behalf of them all."""
    return ASCII if wide <= 0 else first_from(wide_bounds(t, wide), ASCII)


@inlined
def step_by_kind(t: Tables, state_id: int, wide: int) -> int:
    """Return the state after any character of a wide kind, or NONE. The state must treat them all alike."""
    state = t.item_sets[state_id]
    if state.wide == wide and state.wide_edges != NONE and not t.end_kinds:
        return int(t.edges[state.wide_edges].target)  # Such a state has only this one wide edge.
    return wide_step(t, state_id, any_wide(t, wide))


@kernel
def treatment(t: Tables, state_id: int, wide: int) -> Treatment:
    """Return whether a state treats all the characters of a wide kind alike, and whether it reads them.

    If an instruction matches only some of them, the result suggests another kind to try. That is the
    instruction's own kind if it holds most scripts, as those of `.` and `\\S` do, and otherwise NO_WIDE.
    """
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
    """Return whether at most `most` tails hold these ASCII characters, counting a tail once for each."""
    while low | high != 0 and most >= 0:
        most -= t.holder_counts[lowest(low, high)]
        low, high = without_lowest(low, high)
    return most >= 0


@kernel
def _search(t: Tables, start: int, run: Characters, most_singles: int, may_jump: bool) -> _Outcome:
    """Follow the characters of `run` from the state `start`, breadth first, and return what that proves.

    A *layer* is the states that are first reached after `depth` characters. Each round of the main loop
    checks that every state of a layer reads the whole run, and then collects their successors as the next
    layer. If the check fails or a limit is reached, the search stops and `depth` is the proof's length. If no
    new state turns up, or `depth` passes the longest token, the length is ANY_LENGTH.

    Characters that occur in at most `most_singles` tails may be dropped from the run on the way. What the
    earlier layers proved about the larger run still holds for the smaller one.

    With `may_jump`, the search skips the states in the middle of a counted loop. None of those costs more
    than the states before it, so the states that are visited still give a bound on the costs.

    The visited states are left in `frontier`, layer by layer.
    """
    low, high, wide = run
    frontier = t.frontier
    # A visited state gets `base` plus its depth as its `search_stamp`. Each search reserves a new range of
    # stamps, so any stamp below `base` means "not visited" and nothing needs to be cleared.
    base = t.stamp + 1
    t.stamp += SLICE_DEPTH + 2
    frontier[0], t.item_sets[start].search_stamp = start, base
    # `frontier[:inspected]` have been checked, and `frontier[inspected:count]` is the next layer.
    inspected, count, depth, layer_count = 0, 1, 0, 0
    # `seen_*` collects the ASCII characters that any visited state allows. Those outside the run are exits.
    seen_low, seen_high, no_exits_wide = 0, 0, ALL_WIDE
    # This stays true while each state is met at one depth only. Only then does a layer hold every state that
    # a text of its length can lead to.
    is_layered = True
    is_cut = is_stopped = False
    while inspected < count and depth <= t.longest and not is_stopped:
        layer_stop = count
        # First check the layer. `all_*` is the part of the run that all its states allow, and `any_*` is what
        # at least one of them allows.
        all_low, all_high, all_wide = low, high, True
        any_low, any_high, any_reads_wide = 0, 0, False
        for state_id in frontier[inspected:layer_stop]:
            state = t.item_sets[state_id]
            if state.flags & WIDE_AFTER_END:
                # `treatment` cannot see the instructions past a terminal end, so nothing is proved.
                return _Outcome(run, 0, False, ALL_CHARACTERS, 0, False, wide)
            if wide != state.wide:
                is_alike, shares_wide, wide_to_try = treatment(t, state_id, wide)
                if not is_alike:
                    return _Outcome(run, 0, False, ALL_CHARACTERS, 0, True, wide_to_try)
                if state.wide != NO_WIDE:
                    # The state may read wide characters outside the run, so those become exits.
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
        # If only rare ASCII characters fail the check, drop them from the run and go on.
        if all_wide and not all_allow and _is_rare(t, low & ~all_low, high & ~all_high, most_singles):
            low, high, all_allow = all_low, all_high, True
        if not all_allow or depth == SLICE_DEPTH or layer_count == _MOST_LAYERS:
            # The proof ends at this depth. It is also cut if no state here reads any more of the run. Rare
            # characters that some state does still read are made exits, so that this becomes true. If a state
            # could occur at two depths, this layer may lack some, so a longer text may yet be read.
            is_stopped, is_cut = True, is_layered and not any_reads_wide
            is_cut = is_cut and _is_rare(t, low & any_low, high & any_high, most_singles)
            low, high = (low & ~any_low, high & ~any_high) if is_cut else (low, high)
            break
        # Then build the next layer, by following each edge that the run takes out of each state.
        for state_id in frontier[layer_start:layer_stop]:
            left_low, left_high, left_wide = low, high, wide
            while left_low | left_high | left_wide != 0:
                if left_low | left_high != 0:
                    # Letters go first. The state that they lead to is then known, and the other characters
                    # can be compared with them.
                    letters = left_high & LETTERS
                    first = lowest(0, letters) if letters != 0 else lowest(left_low, left_high)
                    edge = t.edges[ascii_edge(t, state_id, first)]
                    edge_low, edge_high, target = left_low & edge.low, left_high & edge.high, int(edge.target)
                    left_low, left_high = left_low & ~edge_low, left_high & ~edge_high
                    stamp = NONE if target == NONE else t.item_sets[target].search_stamp
                    # A known target adds no state and does not lose `is_layered`. Either it is already in
                    # the next layer, or it is in an earlier one and `is_layered` has been lost anyway.
                    is_known = stamp == base + depth + 1 or (stamp >= base and not is_layered)
                    is_part = edge_low != low or edge_high != high
                    # Rare characters that go their own way become exits, unless they are the whole run.
                    # States that they queued earlier stay. Those can only shorten the proof or add exits.
                    if is_part and not is_known and _is_rare(t, edge_low, edge_high, most_singles):
                        low, high = low & ~edge_low, high & ~edge_high
                        continue
                else:
                    left_wide, target = NO_WIDE, step_by_kind(t, state_id, wide)
                # An allowed character has led to no state, or `frontier` is full. The proof holds only up to
                # the current depth.
                if target == NONE or count == len(frontier):
                    is_stopped = True
                    break
                if t.item_sets[target].search_stamp < base:
                    t.item_sets[target].search_stamp, frontier[count] = base + depth + 1, target
                    count += 1
                is_layered &= t.item_sets[target].search_stamp == base + depth + 1
        # The depth does not advance if the next layer was left unfinished.
        depth, layer_count = depth + (not is_stopped), layer_count + 1
        # If this layer and the next have one state each, the step between them may only have advanced a
        # counted loop. The next layer's state is then replaced by one many iterations later.
        layer_size, next_size = layer_stop - layer_start, count - layer_stop
        if may_jump and is_layered and not is_stopped and layer_size == next_size == 1:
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
    """Return the proof that the state's OPEN instruction promises, and raise `horizon` if the mode asks.

    OPEN occurs where any text is allowed except some listed words. A search would have to visit the states of
    every one of those words. The promise says nothing of characters outside its alphabet, so they are all
    exits.
    """
    item = t.items[t.item_sets[state_id].open]
    members = t.classes[t.code[item.position + ALPHABET]]
    run = Characters(members.low, members.high, ALL_WIDE if members.wide == ALL_WIDE else NO_WIDE)
    if mode == WITH_HORIZON:
        t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    return Proof(run, ANY_LENGTH, True, run, True)


@kernel
def _broadest_run(t: Tables, state_id: int) -> Characters:
    """Return the run to try first: the state's broadest class, and other characters that behave like it.

    Another character is added if the state after it allows every ASCII character that this state does. An
    intersection or a complement cuts one class into many, each of which would make a poor slice alone.
    """
    state = t.item_sets[state_id]
    members = t.classes[state.broadest_class]
    low, high = members.low, members.high
    left_low, left_high = state.low & ~low, state.high & ~high
    # A few other characters that are not letters are probably delimiters, so their states are not made.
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
    """Return a proof about ASCII texts only, as `subtrees` needs it. The state must have a broadest class.

    The result is the run's `low` and `high`, the proof's length, and how many states at the start of
    `frontier` the search has checked. No such text leads to a state that costs more than they do.
    """
    low, high, _ = characters_of(t, t.item_sets[state_id].broadest_class)
    found = _search(t, state_id, Characters(low, high, NO_WIDE), t.words // _RARE_SHARE, True)
    return found.run.low, found.run.high, found.length, found.item_set_count


@kernel
def prove(t: Tables, state_id: int, mode: int, by_promise_only: bool) -> Proof:
    """Return a proof about the state, or NO_PROOF if there is none that is worth a slice.

    With `by_promise_only`, only an OPEN instruction is used and no search is made. Except in the mode
    MASK_ONLY, the states along the run are passed to `admits`, which raises `horizon`.
    """
    # A promise names no states, so it cannot be checked against a budget.
    if t.item_sets[state_id].open != NONE and t.trusts_open and mode != WITHIN_BUDGET:
        return _promised(t, state_id, mode)
    if by_promise_only:
        return NO_PROOF
    broadest_class, run = characters_of(t, t.item_sets[state_id].broadest_class), _broadest_run(t, state_id)
    splits, most_singles = 0, t.words // _RARE_SHARE
    # Ask for less until a search gives a proof that is long or cut. First settle the wide kind, then fall
    # back to the broadest class alone, and last let more characters count as rare.
    while True:
        # A budget must be checked against every state on the way, so then the search may not jump.
        found = _search(t, state_id, run, most_singles, mode != WITHIN_BUDGET)
        is_widened = run.low != broadest_class.low or run.high != broadest_class.high
        if found.is_split:
            splits += 1
            run = Characters(run.low, run.high, found.wide_to_try if splits < _MOST_SPLITS else NO_WIDE)
        elif found.length >= _MOST_LAYERS or found.is_cut:
            break
        elif is_widened:
            run = broadest_class
        elif most_singles < t.words:
            most_singles = t.words
        else:
            break
    admitted = found.item_set_count if mode == MASK_ONLY else 0
    for index in range(found.item_set_count - admitted):
        admitted += admits(t, t.frontier[index], mode)
    # A very short proof that is not cut would leave most tokens to be run singly. And a slice cannot tell
    # which token leads to which state, so the budget must admit either all the states or none.
    if (found.length < 2 and not found.is_cut) or 0 < admitted < found.item_set_count:
        return NO_PROOF
    return Proof(found.run, found.length, found.is_cut, found.no_exits, admitted > 0)
