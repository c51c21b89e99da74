"""Computes a state's mask, which has one bit for each token that the state allows.

Stepping the state through every token would be far too slow, so the work has three stages:

- Slices decide all the tokens that start with certain characters, a word of the mask at a time. This pays
  where the state allows much, as it does inside a JSON string (see `slices` and `proofs`).
- A walk of the vocabulary's trie decides the tokens that start with any other character. This pays where the
  state allows little (see `walk`, and `terminal_walk` for an automaton with terminal ends).
- The tokens that the state names by id are decided last, and then EOS is added if the state accepts.

The first stage is only a shortcut, which may give up on any character and leave it to the walk. The `mode`
says what else to find out about the states that the tokens lead to (see `modes`).

Token `n` is bit `n & 31` of word `n >> 5` of a mask, in every kernel.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import lowest, lowest_bit
from guiderail.index.kernels.classes import ALL_CHARACTERS, NO_CHARACTERS, Characters, named_at
from guiderail.index.kernels.costs import item_cost
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.modes import admits_state
from guiderail.index.kernels.proofs import NO_PROOF, Proof, prove, step_by_kind, treatment
from guiderail.index.kernels.slices import allow_slice, count_starting
from guiderail.index.kernels.steps import accepts, ascii_edge
from guiderail.index.kernels.terminal_walk import walk_by_terminals
from guiderail.index.kernels.tokens import may_run_out, names_any, read_token
from guiderail.index.kernels.walk import allow_token, walk
from guiderail.index.tables import (
    HAS_END,
    ITEM_SET_MASK,
    MASK_ONLY,
    MIXED_WIDE,
    NO_WIDE,
    NONE,
    UNSURE,
    WIDE_AFTER_END,
    WITH_HORIZON,
    WITH_STATES,
    WITHIN_BUDGET,
    Tables,
    Words,
)

# An edge gets a slice only if at least this many tokens start with its characters. Fewer are quicker to walk.
_WORTH_SLICING = 128


@inlined
def _without(characters: Characters, others: Characters) -> Characters:
    """Return `characters` without `others`.

    If `others` has any wide kind, all wide characters are removed. A slice for a wide kind decides every
    token that starts with a wide character, whether or not that character is of the kind.
    """
    wide = characters.wide if others.wide == NO_WIDE else NO_WIDE
    return Characters(characters.low & ~others.low, characters.high & ~others.high, wide)


@kernel
def _next_edge(t: Tables, state_id: int, left: Characters) -> tuple[Characters, int]:
    """Return the next group of characters out of those `left`, and the state that the group leads to.

    A group is the characters of one ASCII edge or, once no ASCII is left, the wide kind. The state is NONE if
    too few tokens start with the group to repay a slice.
    """
    low, high, wide = left
    if low | high == 0:
        return left, step_by_kind(t, state_id, wide)
    if count_starting(t, low, high) < _WORTH_SLICING:
        # All the remaining edges together are too small, so give them up without making their states.
        return Characters(low, high, NO_WIDE), NONE
    edge = t.edges[ascii_edge(t, state_id, lowest(low, high))]
    is_worth_slicing = count_starting(t, edge.low, edge.high) >= _WORTH_SLICING
    return Characters(edge.low, edge.high, NO_WIDE), edge.target if is_worth_slicing else NONE


@kernel
def _first_wide(t: Tables, state_id: int) -> int:
    """Return a wide kind whose characters all lead from the state along one edge, or else NO_WIDE.

    If the state treats all its wide characters alike, the kind has them all. Otherwise the kind of the
    state's broadest class is tried, or the one that `treatment` suggests in its place.
    """
    state = t.item_sets[state_id]
    if state.wide != MIXED_WIDE or state.broadest_class == NONE:
        return NO_WIDE if state.wide == MIXED_WIDE else int(state.wide)
    wide = treatment(t, state_id, t.classes[state.broadest_class].wide).wide
    return wide if treatment(t, state_id, wide).is_allowed else NO_WIDE


@kernel
def _allow_slices(t: Tables, state_id: int, mode: int) -> Characters:
    """Add to `mask` the tokens that slices can decide. Return the first characters that the walk must decide.

    For each edge of the state, this looks for a proof about the state that the edge leads to.
    """
    state = t.item_sets[state_id]
    left = Characters(state.low, state.high, _first_wide(t, state_id))
    undecided = ALL_CHARACTERS
    # Consecutive edges with equal proofs share one slice. `starts` collects their characters.
    starts, proof = NO_CHARACTERS, NO_PROOF
    if state.open != NONE:
        # OPEN promises every text over its alphabet, which includes the first character. If the promise can
        # be used, one slice serves all those characters and no edge needs to be followed.
        proof = prove(t, state_id, mode, True)
        starts, left = proof.run, left if proof == NO_PROOF else NO_CHARACTERS
    while left != NO_CHARACTERS:
        group, target = _next_edge(t, state_id, left)
        left = _without(left, group)
        if target == NONE or t.item_sets[target].broadest_class == NONE:
            continue
        found = prove(t, target, mode, False)
        if found == NO_PROOF:
            continue
        if group.wide > 0 and state.wide == MIXED_WIDE and group.wide == found.run.wide:
            # The slice also decides the tokens that start with a wide character outside the group, and this
            # state may read some of those. Making them exits has them run singly instead of refused.
            no_exits = Characters(found.no_exits.low, found.no_exits.high, group.wide)
            found = Proof(found.run, found.length, found.is_cut, no_exits, found.is_admitted)
        if found != proof:
            if starts != NO_CHARACTERS and allow_slice(t, state_id, starts, proof, mode):
                undecided = _without(undecided, starts)
            starts, proof = NO_CHARACTERS, found
        starts = Characters(starts.low | group.low, starts.high | group.high, starts.wide | group.wide)
    if starts != NO_CHARACTERS and allow_slice(t, state_id, starts, proof, mode):
        undecided = _without(undecided, starts)
    return undecided


@inlined
def _allow_range(mask: Words, start: int, stop: int) -> None:
    """Set the bits of the tokens from `start` up to, but not including, `stop`."""
    for index in range(start >> 5, (stop + 31) >> 5):
        mask[index] |= -1 << max(start - 32 * index, 0) & ~(-1 << min(stop - 32 * index, 32))


@kernel
def _allow_named(t: Tables, handle: int, mode: int) -> None:
    """Decide the tokens that the state names by id, overriding what was decided from their text alone.

    A named token may be read both by its id and by its text, so it can lead to another state than the walk
    found. This updates `mask`, `allowed`, `reached` and `horizon`, and overwrites `scratch_mask`.
    """
    state, mask, named = t.item_sets[handle], t.mask, t.scratch_mask
    for index in range(len(named)):
        named[index] = 0
    for item in t.items[state.start : state.start + state.count]:
        bounds = named_at(t, item.position)
        for index in range(0, len(bounds), 2):
            _allow_range(named, bounds[index], bounds[index + 1])
        if mode == WITH_HORIZON and len(bounds) > 0:
            t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    # In the mode WITH_STATES, take the named tokens out of `allowed` and `reached`, as they are added again
    # below. In the other modes `reached` is empty, so this empties `allowed`, and `has_unlisted` records that
    # the list is incomplete.
    kept = 0
    for index in range(t.reached_count):
        token = t.allowed[index]
        if named[token >> 5] >> (token & 31) & 1 == 0:
            t.allowed[kept], t.reached[kept] = token, t.reached[index]
            kept += 1
    t.allowed_count = t.reached_count = kept
    t.has_unlisted |= mode != WITH_STATES
    # These modes need no state after the token, so every named token is allowed outright.
    if mode in (MASK_ONLY, WITH_HORIZON):
        for index in range(len(named)):
            mask[index] |= named[index]
        return
    for index in range(len(named)):
        # The int32 is widened to 64 bits, so the copies of its sign bit must be cleared.
        word = named[index] & 0xFFFFFFFF
        mask[index] &= ~word
        while word != 0:
            token, word = index << 5 | lowest_bit(word), word & (word - 1)
            after = read_token(t, handle, token)
            if after != NONE and admits_state(t, after, mode):
                allow_token(t, token)


@kernel
def clear_mask(t: Tables) -> None:
    """Empty `mask`, and reset the lists, flags and horizon that go with it."""
    mask = t.mask
    if not t.is_mask_clear:
        for index in range(len(mask)):
            mask[index] = 0
    t.is_mask_clear = 0
    t.allowed_count = t.reached_count = t.has_unlisted = t.checks_token_ends = t.horizon = 0


@kernel
def compute_mask(t: Tables, handle: int, mode: int) -> None:
    """Set `mask` to the tokens that the state allows, and `horizon` or `reached` as the mode asks.

    Unless `has_unlisted` is set afterwards, `allowed` lists the same tokens, with EOS last.
    """
    clear_mask(t)
    # Where a span that counts tokens is nearly used up, the end of a token may refuse it although its text
    # was read. Each token's state must then be checked, which the mode MASK_ONLY would not do.
    t.checks_token_ends = t.reads_tokens and may_run_out(t, handle & ITEM_SET_MASK)
    mode = max(mode, WITH_HORIZON) if t.checks_token_ends else mode
    # A slice finds no state for most of its tokens, and cannot start in the middle of a character.
    skips_slices: int = mode == WITH_STATES or handle > ITEM_SET_MASK or t.checks_token_ends
    if t.end_kinds and mode != WITH_STATES:
        # A state with a terminal end is left to terminal masks. Those cannot be used if the grammar has lazy
        # terminals (`commits`), and then slices are tried unless a wide character can follow the end. Where
        # names can split, slices are never tried, as nearly every text leads to a state of its own.
        no_slice_flags = WIDE_AFTER_END if t.commits else HAS_END
        skips_slices |= bool(
            t.end_kinds >> op.SPLITTING & 1 or t.item_sets[handle & ITEM_SET_MASK].flags & no_slice_flags
        )
        walk_by_terminals(t, handle, ALL_CHARACTERS if skips_slices else _allow_slices(t, handle, mode), mode)
        if mode == WITHIN_BUDGET or t.has_unsure_costs:
            # No horizon is known. Unsure costs bound nothing, and under a budget the walk did not see the
            # states that the budget cut off.
            t.horizon = UNSURE
    else:
        walk(t, 0, handle, ALL_CHARACTERS if skips_slices else _allow_slices(t, handle, mode), mode)
    if names_any(t, handle):
        _allow_named(t, handle, mode)
    if accepts(t, handle):
        for token in t.eos_ids:
            if t.mask[token >> 5] >> (token & 31) & 1 == 0:
                allow_token(t, token)
