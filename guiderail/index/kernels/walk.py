"""The walk of the vocabulary's trie.

It meets only the children that a state allows, by one AND of two bit sets, so a narrow state costs what it
allows and not what the vocabulary holds.
"""

from __future__ import annotations

from guiderail.automata import opcodes as op
from guiderail.index.kernels.bits import count_below, count_bits, lowest, without_lowest
from guiderail.index.kernels.classes import ALL_CHARACTERS, Characters
from guiderail.index.kernels.costs import least_turns
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.modes import admits
from guiderail.index.kernels.rows import Item, get, intern, normalize, put, span_of
from guiderail.index.kernels.steps import ascii_edge, step_within_character
from guiderail.index.kernels.tokens import is_far_from_end
from guiderail.index.tables import (
    NO_WIDE,
    NONE,
    QUICK,
    ROW_MASK,
    TableFull,
    Tables,
)


@inlined
def mark(t: Tables, token: int) -> None:
    t.mask[token >> 5] |= 1 << (token & 31)
    t.marked[t.marked_count] = token
    t.marked_count += 1


@inlined
def enter(t: Tables, number: int, handle: int, mode: int, depth: int) -> int:
    """Allow a node's tokens, and stack the node if it has children. Return the stack's depth."""
    node = t.nodes[number]
    token = int(node.token)
    while token != NONE:
        if mode == QUICK or admits(t, handle, mode):
            mark(t, token)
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
            low, high = node.low & row.low & starts.low, node.high & row.high & starts.high
            while low | high != 0:
                character = lowest(low, high)
                low, high = without_lowest(low, high)
                child = node.first + count_below(node.low, node.high, character)
                after = handle  # the state after a leaf is not made unless it is wanted
                if mode != QUICK or nodes[child].count != 0:
                    after = t.edges[ascii_edge(t, handle, character)].target
                if after != NONE:
                    depth = enter(t, child, after, mode, depth)
        if row.wide != NO_WIDE and starts.wide != NO_WIDE:
            first_wide = node.first + count_bits(node.low) + count_bits(node.high)
            for child in range(first_wide, node.first + node.count):
                after = step_within_character(t, handle, nodes[child].byte)
                if after != NONE:
                    depth = enter(t, child, after, mode, depth)
        if depth == 0:
            return
        depth -= 1
        number, handle, starts = t.branches[depth].node, t.branches[depth].handle, ALL_CHARACTERS


@kernel
def representative(t: Tables, number: int) -> int:
    """Return a row with the same mask and costs: counts that no token can take to a bound are all alike."""
    row = t.rows[number]
    if row.count > len(t.draft):
        return number
    has_changed = False
    for index in range(row.count):
        tag, position, register, stack = get(t.items, row.start + index)
        region = t.places[position].region
        if region != NONE and t.code[region] == op.LOOP:
            settled = least_turns(t, region)  # a count that outputs reach, so σ is likely to have its state
            if settled < register < t.code[region + op.MOST] - t.longest - 1:
                register, has_changed = settled, True
        elif register > 0 and span_of(t, position) != NONE and is_far_from_end(t, region, register):
            register, has_changed = 0, True
        put(t.draft, index, Item(tag, position, register, stack))
    return intern(t, t.draft, normalize(t, t.draft, row.count)) if has_changed else number
