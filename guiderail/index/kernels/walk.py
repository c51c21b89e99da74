"""A state's mask: slices for the first characters that they cover, and a walk of the trie for the rest.

The walk meets only the children that a state allows, by one AND of two bit sets, so a narrow state costs
what it allows and not what the vocabulary holds. The tokens that a state names by id are decided last.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import count_below, count_bits, lowest, lowest_bit, without_lowest
from guiderail.index.kernels.classes import named_at
from guiderail.index.kernels.costs import item_cost, least_turns
from guiderail.index.kernels.jit import inlined, kernel
from guiderail.index.kernels.modes import PLAIN, QUICK, ROUGH, admits, admits_state
from guiderail.index.kernels.proofs import NO_CHARACTERS, NO_PROOF, Characters, any_wide, prove, treated_alike
from guiderail.index.kernels.rows import get, intern, normalize, put, span_of
from guiderail.index.kernels.slices import allow_slice, count_starting
from guiderail.index.kernels.steps import accepts, ascii_edge, step_within_character, wide_step
from guiderail.index.kernels.tables import (
    ALL_WIDE,
    MIXED_WIDE,
    NO_WIDE,
    NONE,
    ROW_MASK,
    TableFull,
    Tables,
    Words,
)
from guiderail.index.kernels.tokens import is_far_from_end, may_run_out, names_any, read_token

_WORTH_SLICING = 128  # tokens
EVERY_START = (-1, -1, ALL_WIDE)


@inlined
def _mark(t: Tables, token: int) -> None:
    t.mask[token >> 5] |= 1 << (token & 31)
    t.marked[t.marked_count] = token
    t.marked_count += 1


@inlined
def _enter(t: Tables, number: int, handle: int, mode: int, depth: int) -> int:
    """Allow a node's tokens, and stack the node if it has children. Return the stack's depth."""
    node = t.nodes[number]
    token = int(node.token)
    while token != NONE:
        if mode == QUICK or admits(t, handle, mode):
            _mark(t, token)
        token = t.twins[token] if node.has_twin else NONE
    if node.count == 0:
        return depth
    if depth == len(t.branches):
        raise TableFull("branches")
    t.branches[depth].node, t.branches[depth].handle = number, handle
    return depth + 1


@kernel
def walk(t: Tables, number: int, handle: int, starts: Characters, mode: int) -> None:
    """Allow the tokens below a trie node that the state can read, through the children in `starts` only."""
    nodes = t.nodes
    depth = 0
    while True:
        node, row = nodes[number], t.rows[handle & ROW_MASK]
        if handle <= ROW_MASK:
            low, high = node.low & row.low & starts[0], node.high & row.high & starts[1]
            while low | high != 0:
                character = lowest(low, high)
                low, high = without_lowest(low, high)
                child = node.first + count_below(node.low, node.high, character)
                after = handle  # the state after a leaf is not made unless it is wanted
                if mode != QUICK or nodes[child].count != 0:
                    after = t.edges[ascii_edge(t, handle, character)].target
                if after != NONE:
                    depth = _enter(t, child, after, mode, depth)
        if row.wide != NO_WIDE and starts[2] != NO_WIDE:
            first_wide = node.first + count_bits(node.low) + count_bits(node.high)
            for child in range(first_wide, node.first + node.count):
                after = step_within_character(t, handle, nodes[child].byte)
                if after != NONE:
                    depth = _enter(t, child, after, mode, depth)
        if depth == 0:
            return
        depth -= 1
        number, handle, starts = t.branches[depth].node, t.branches[depth].handle, EVERY_START


@inlined
def _less(characters: Characters, others: Characters) -> Characters:
    wide = characters[2] if others[2] == NO_WIDE else NO_WIDE
    return characters[0] & ~others[0], characters[1] & ~others[1], wide


@kernel
def _next_edge(t: Tables, number: int, left: Characters) -> tuple[Characters, int]:
    """Return the characters of one edge out of those `left`, and its target if a slice could repay it."""
    low, high, wide = left
    if low | high == 0:
        return left, wide_step(t, number, any_wide(t, wide))
    if count_starting(t, low, high) < _WORTH_SLICING:
        return (low, high, NO_WIDE), NONE
    edge = t.edges[ascii_edge(t, number, lowest(low, high))]
    is_heavy = count_starting(t, edge.low, edge.high) >= _WORTH_SLICING
    return (edge.low, edge.high, NO_WIDE), edge.target if is_heavy else NONE


@kernel
def _first_wide(t: Tables, number: int) -> int:
    """Return a wide kind that the row allows by one edge: all its wide characters, if they are alike."""
    row = t.rows[number]
    if row.wide != MIXED_WIDE or row.widest == NONE:
        return NO_WIDE if row.wide == MIXED_WIDE else int(row.wide)
    wide = treated_alike(t, number, t.classes[row.widest].wide)[0]
    return wide if treated_alike(t, number, wide)[1] else NO_WIDE


@kernel
def _allow_slices(t: Tables, number: int, mode: int) -> Characters:
    """Decide what slices can, and return the first characters that are left to the walk."""
    row = t.rows[number]
    left = (row.low, row.high, _first_wide(t, number))
    rest = EVERY_START
    starts, proof = NO_CHARACTERS, NO_PROOF  # edges with like proofs are decided together
    if row.open != NONE:
        proof = prove(t, number, mode, True)
        starts, left = proof[0], left if proof == NO_PROOF else NO_CHARACTERS
    while left != NO_CHARACTERS:
        group, target = _next_edge(t, number, left)
        left = _less(left, group)
        if target == NONE or t.rows[target].widest == NONE:
            continue
        found = prove(t, target, mode, False)
        if found == NO_PROOF:
            continue
        if group[2] > 0 and row.wide == MIXED_WIDE and group[2] == found[0][2]:
            # The row's other wide characters are exits at the first character too.
            found = (found[0], found[1], found[2], (found[3][0], found[3][1], group[2]), found[4])
        if found != proof:
            if starts != NO_CHARACTERS and allow_slice(t, number, starts, proof, mode):
                rest = _less(rest, starts)
            starts, proof = NO_CHARACTERS, found
        starts = (starts[0] | group[0], starts[1] | group[1], starts[2] | group[2])
    if starts != NO_CHARACTERS and allow_slice(t, number, starts, proof, mode):
        rest = _less(rest, starts)
    return rest


@inlined
def _allow_range(mask: Words, start: int, stop: int) -> None:
    for index in range(start >> 5, (stop + 31) >> 5):
        mask[index] |= -1 << max(start - 32 * index, 0) & ~(-1 << min(stop - 32 * index, 32))


@kernel
def _allow_named(t: Tables, handle: int, mode: int) -> None:
    """Decide the tokens that the state names, in place of what their text alone has led to."""
    row, mask, named = t.rows[handle], t.mask, t.unsure
    for index in range(len(named)):
        named[index] = 0
    for item in t.items[row.start : row.start + row.count]:
        bounds = named_at(t, item.position)
        for index in range(0, len(bounds), 2):
            _allow_range(named, bounds[index], bounds[index + 1])
        if mode == ROUGH and len(bounds) > 0:
            t.horizon = max(t.horizon, item_cost(t, item.position, item.register, item.stack))
    kept = 0
    for index in range(t.reached_count):
        token = t.marked[index]
        if named[token >> 5] >> (token & 31) & 1 == 0:
            t.marked[kept], t.reached[kept] = token, t.reached[index]
            kept += 1
    t.marked_count = t.reached_count = kept
    t.is_sliced |= mode != PLAIN
    if mode in (QUICK, ROUGH):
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
                _mark(t, token)


@kernel
def clear_mask(t: Tables) -> None:
    mask = t.mask
    for index in range(len(mask)):
        mask[index] = 0
    t.marked_count = t.reached_count = t.is_sliced = t.horizon = 0


@kernel
def compute_mask(t: Tables, handle: int, mode: int) -> None:
    """Set `mask` to the state's tokens. Unless `is_sliced`, `marked` lists them too, with EOS last."""
    clear_mask(t)
    t.is_exact = t.sees_tokens and may_run_out(t, handle & ROW_MASK)
    mode = max(mode, ROUGH) if t.is_exact else mode
    is_walked = mode == PLAIN or handle > ROW_MASK or t.is_exact
    walk(t, 0, handle, EVERY_START if is_walked else _allow_slices(t, handle, mode), mode)
    if names_any(t, handle):
        _allow_named(t, handle, mode)
    if accepts(t, handle):
        for token in t.eos_ids:
            if t.mask[token >> 5] >> (token & 31) & 1 == 0:
                _mark(t, token)


@kernel
def representative(t: Tables, number: int) -> int:
    """Return a row with the same mask and costs: counts that no token can take to a bound are all alike."""
    row = t.rows[number]
    if row.count > len(t.draft):
        return number
    has_changed = False
    for index in range(row.count):
        tag, position, stack, register = get(t.items, row.start + index)
        loop = t.places[position].region
        if loop != NONE and t.code[loop] == op.LOOP:
            settled = least_turns(t, loop)  # a count that outputs reach, so σ is likely to have its state
            if settled < register < t.code[loop + op.MOST] - t.longest - 1:
                register, has_changed = settled, True
        elif register > 0 and span_of(t, position) != NONE and is_far_from_end(t, loop, register):
            register, has_changed = 0, True
        put(t.draft, index, (tag, position, stack, register))
    return intern(t, t.draft, normalize(t, t.draft, row.count)) if has_changed else number
