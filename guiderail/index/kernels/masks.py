"""A state's mask: slices for the first characters that they cover, and a walk of the trie for the rest.

The tokens that a state names by id are decided last.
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

_WORTH_SLICING = 128  # tokens


@inlined
def _without(characters: Characters, others: Characters) -> Characters:
    wide = characters.wide if others.wide == NO_WIDE else NO_WIDE
    return Characters(characters.low & ~others.low, characters.high & ~others.high, wide)


@kernel
def _next_edge(t: Tables, state_id: int, left: Characters) -> tuple[Characters, int]:
    """Return the characters of one edge out of those `left`, and its target if a slice could repay it."""
    low, high, wide = left
    if low | high == 0:
        return left, step_by_kind(t, state_id, wide)
    if count_starting(t, low, high) < _WORTH_SLICING:
        return Characters(low, high, NO_WIDE), NONE
    edge = t.edges[ascii_edge(t, state_id, lowest(low, high))]
    is_worth_slicing = count_starting(t, edge.low, edge.high) >= _WORTH_SLICING
    return Characters(edge.low, edge.high, NO_WIDE), edge.target if is_worth_slicing else NONE


@kernel
def _first_wide(t: Tables, state_id: int) -> int:
    """Return a wide kind that the row allows by one edge: all its wide characters, if they are alike."""
    state = t.item_sets[state_id]
    if state.wide != MIXED_WIDE or state.widest == NONE:
        return NO_WIDE if state.wide == MIXED_WIDE else int(state.wide)
    wide = treatment(t, state_id, t.classes[state.widest].wide).wide
    return wide if treatment(t, state_id, wide).is_allowed else NO_WIDE


@kernel
def _allow_slices(t: Tables, state_id: int, mode: int) -> Characters:
    """Decide what slices can, and return the first characters that are left to the walk."""
    state = t.item_sets[state_id]
    left = Characters(state.low, state.high, _first_wide(t, state_id))
    undecided = ALL_CHARACTERS
    starts, proof = NO_CHARACTERS, NO_PROOF  # edges with like proofs are decided together
    if state.open != NONE:
        proof = prove(t, state_id, mode, True)
        starts, left = proof.run, left if proof == NO_PROOF else NO_CHARACTERS
    while left != NO_CHARACTERS:
        group, target = _next_edge(t, state_id, left)
        left = _without(left, group)
        if target == NONE or t.item_sets[target].widest == NONE:
            continue
        found = prove(t, target, mode, False)
        if found == NO_PROOF:
            continue
        if group.wide > 0 and state.wide == MIXED_WIDE and group.wide == found.run.wide:
            # The row's other wide characters are exits at the first character too.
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
    for index in range(start >> 5, (stop + 31) >> 5):
        mask[index] |= -1 << max(start - 32 * index, 0) & ~(-1 << min(stop - 32 * index, 32))


@kernel
def _allow_named(t: Tables, handle: int, mode: int) -> None:
    """Decide the tokens that the state names, in place of what their text alone has led to."""
    state, mask, named = t.item_sets[handle], t.mask, t.scratch_mask
    for index in range(len(named)):
        named[index] = 0
    for item in t.items[state.start : state.start + state.count]:
        bounds = named_at(t, item.position)
        for index in range(0, len(bounds), 2):
            _allow_range(named, bounds[index], bounds[index + 1])
        if mode == WITH_HORIZON and len(bounds) > 0:
            t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    kept = 0
    for index in range(t.reached_count):
        token = t.allowed[index]
        if named[token >> 5] >> (token & 31) & 1 == 0:
            t.allowed[kept], t.reached[kept] = token, t.reached[index]
            kept += 1
    t.allowed_count = t.reached_count = kept
    t.is_sliced |= mode != WITH_STATES
    if mode in (MASK_ONLY, WITH_HORIZON):
        for index in range(len(named)):
            mask[index] |= named[index]
        return
    for index in range(len(named)):
        word = named[index] & 0xFFFFFFFF
        mask[index] &= ~word
        while word != 0:
            token, word = index << 5 | lowest_bit(word), word & (word - 1)
            after = read_token(t, handle, token)
            if after != NONE and admits_state(t, after, mode):
                allow_token(t, token)


@kernel
def clear_mask(t: Tables) -> None:
    mask = t.mask
    for index in range(len(mask)):
        mask[index] = 0
    t.allowed_count = t.reached_count = t.is_sliced = t.is_exact = t.horizon = 0


@kernel
def compute_mask(t: Tables, handle: int, mode: int) -> None:
    """Set `mask` to the state's tokens. Unless `is_sliced`, `allowed` lists them too, with EOS last."""
    clear_mask(t)
    t.is_exact = t.reads_tokens and may_run_out(t, handle & ITEM_SET_MASK)
    mode = max(mode, WITH_HORIZON) if t.is_exact else mode
    skips_slices: int = mode == WITH_STATES or handle > ITEM_SET_MASK or t.is_exact
    if t.end_kinds and mode != WITH_STATES:
        no_slice_flags = WIDE_AFTER_END if t.commits else HAS_END
        skips_slices |= bool(
            t.end_kinds >> op.SPLITTING & 1 or t.item_sets[handle & ITEM_SET_MASK].flags & no_slice_flags
        )
        walk_by_terminals(t, handle, ALL_CHARACTERS if skips_slices else _allow_slices(t, handle, mode), mode)
        if mode == WITHIN_BUDGET or t.has_unsure_costs:
            t.horizon = UNSURE  # costs bound nothing; or the states that the budget has cut off were not seen
    else:
        walk(t, 0, handle, ALL_CHARACTERS if skips_slices else _allow_slices(t, handle, mode), mode)
    if names_any(t, handle):
        _allow_named(t, handle, mode)
    if accepts(t, handle):
        for token in t.eos_ids:
            if t.mask[token >> 5] >> (token & 31) & 1 == 0:
                allow_token(t, token)
