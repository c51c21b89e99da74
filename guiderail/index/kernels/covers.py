"""Decides the tokens that stay inside one terminal, with no work of the parser's.

Take a state's broadest reader alone, on an empty stack. Below any node of the trie, what it can read is
allowed whatever the parser holds, and is the same in every state that has that reader. A *cover* is those
tokens, and the *exits*: the nodes at which the reader gives out, where the whole state must take over.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import has, mix
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.heads import WORD_HIGH, WORD_LOW
from guiderail.index.kernels.markers import inlined, kernel
from guiderail.index.kernels.steps import ascii_edge, step
from guiderail.index.kernels.subtrees import subtree_cost
from guiderail.index.tables import ASCII, NONE, UNSURE, TableFull, Tables

ANY_SLACK = UNSURE
# In `cover_pool`, an exit is its node, a flag, the length of its path from the cover's node, and that path.
# The flag says that ASCII word characters lead there, and then a wide one, which few grammars can read.
EXIT_NODE, EXIT_IS_WIDE, EXIT_LENGTH, EXIT_PATH = range(4)
_MOST_MASKS = 512  # covers are forgotten when they take as much room as this many masks


@inlined
def _append(t: Tables, word: int) -> None:
    if t.cover_pool_count == len(t.cover_pool):
        raise TableFull("cover_pool")
    t.cover_pool[t.cover_pool_count] = word
    t.cover_pool_count += 1


@kernel
def _add_exit(t: Tables, node: int, length: int) -> None:
    place = 0
    while place < length and t.trail[place] < ASCII and has(WORD_LOW, WORD_HIGH, t.trail[place]):
        place += 1
    _append(t, node)
    _append(t, 0 < place < length and t.trail[place] >= ASCII)
    _append(t, length)
    for index in range(length):
        _append(t, t.trail[index])


@kernel
def _explore(t: Tables, node: int, lexer: int, slack: int) -> tuple[int, int]:
    """Add the exits to the pool and the tokens to `covered`. Return their count, and the highest cost met."""
    count = dearest = depth = length = 0
    handle, nodes, trail = lexer, t.nodes, t.trail
    known, low, high, target, cost = NONE, 0, 0, NONE, 0  # the last edge taken, which is mostly the next too
    while True:
        if length == len(trail):
            raise TableFull("trail")
        children, whole_cost = int(nodes[node].count), subtree_cost(t, node, handle)
        if NONE != whole_cost <= slack:
            subtree, children, dearest = t.subtrees[nodes[node].subtree], 0, max(dearest, whole_cost)
            tokens, space = t.trie_order[subtree.start : subtree.stop], t.covered[count:]
            for index in range(len(tokens)):
                space[index] = tokens[index]
            count += len(tokens)
        for child in range(nodes[node].first, nodes[node].first + children):
            byte = int(nodes[child].byte)
            if handle != known or byte >= ASCII or not has(low, high, byte):
                known, target = NONE, step(t, handle, byte)
                cost = slack + 1 if target == NONE else state_cost(t, target)
                if target != NONE and byte < ASCII:
                    edge = t.edges[ascii_edge(t, handle, byte)]
                    known, low, high = handle, edge.low, edge.high
            if cost > slack:
                trail[length] = byte
                _add_exit(t, child, length + 1)
                continue
            dearest = max(dearest, cost)
            token = int(nodes[child].token)
            while token != NONE:
                t.covered[count] = token
                count, token = count + 1, t.twins[token] if nodes[child].has_twin else NONE
            if nodes[child].count > 0:
                if depth == len(t.twigs):
                    raise TableFull("twigs")
                t.twigs[depth].node, t.twigs[depth].handle, t.twigs[depth].length = child, target, length + 1
                depth += 1
        if depth == 0:
            return count, dearest
        depth -= 1
        node, handle, length = t.twigs[depth].node, t.twigs[depth].handle, t.twigs[depth].length
        trail[length - 1] = nodes[node].byte


@inlined
def _is_listed(t: Tables, count: int) -> bool:
    return count < t.words // 4


@kernel
def find_cover(t: Tables, node: int, lexer: int, slack: int) -> int:
    """Return the slot of a cover that goes through no cost above `slack`. It holds until the next call."""
    slot = mix(node << 32 ^ lexer, slack) & (len(t.covers) - 1)
    cover = t.covers[slot]
    if cover.node == node and cover.lexer == lexer and cover.slack == slack:
        return slot
    if t.cover_pool_count > _MOST_MASKS * t.words:
        forget_covers(t)
    cover.node, cover.exits = NONE, t.cover_pool_count
    cover.count, cover.dearest = _explore(t, node, lexer, slack)
    cover.tokens = t.cover_pool_count
    if _is_listed(t, cover.count):
        for token in t.covered[: cover.count]:
            _append(t, token)
    else:
        for _ in range(t.words):
            _append(t, 0)
        for token in t.covered[: cover.count]:
            t.cover_pool[cover.tokens + (token >> 5)] |= 1 << (token & 31)
    cover.node, cover.lexer, cover.slack = node, lexer, slack
    return slot


@kernel
def allow_cover(t: Tables, slot: int) -> None:
    cover, mask = t.covers[slot], t.mask
    t.is_sliced = 1
    if _is_listed(t, cover.count):
        for token in t.cover_pool[cover.tokens : cover.tokens + cover.count]:
            mask[token >> 5] |= 1 << (token & 31)
    else:
        words = t.cover_pool[cover.tokens : cover.tokens + len(mask)]
        for index in range(len(mask)):
            mask[index] |= words[index]


@kernel
def forget_covers(t: Tables) -> None:
    t.cover_pool_count = 0
    for cover in t.covers:
        cover.node = NONE
