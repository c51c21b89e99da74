"""Decides the tokens that stay inside one terminal, without any work by the parser.

A grammar has a great many states, because their stacks differ, but most of the tokens that a state allows
never leave one terminal, such as a name or a string. So take the state's broadest consuming instruction
alone, on an empty stack, as a state of its own: the *lexer*. Below any node of the trie, what the lexer can
read is allowed whatever the stack holds, and is the same for every state that has that lexer.

A *terminal mask* is those tokens, together with its *exits*: the trie nodes at which the lexer can read no
further, so that the whole state must take over. For a name `[a-z]+`, the token `foo` is in the terminal mask
and the node for `foo(` is an exit. `terminal_walk` chooses the lexer and follows the exits.

Under a budget, the *slack* is the highest cost that the lexer may have, and a node where it costs more is an
exit too. Terminal masks are cached by node, lexer and slack in `terminal_masks`, and their contents are in
`terminal_pool`: first the exits, and then the tokens.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import has, mix
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import inlined, kernel
from guiderail.index.kernels.first_sets import WORD_HIGH, WORD_LOW
from guiderail.index.kernels.steps import ascii_edge, step
from guiderail.index.kernels.subtrees import subtree_cost
from guiderail.index.tables import ASCII, NONE, UNSURE, TableFull, Tables

ANY_SLACK = UNSURE  # The slack when there is no budget.
# In `terminal_pool`, an exit is its node, a flag, the length of its path from the terminal mask's node, and
# the bytes of that path. The flag says that the path has ASCII word characters and then a wide character. Few
# grammars can read that, so most can skip all such exits.
EXIT_NODE, EXIT_IS_WIDE, EXIT_LENGTH, EXIT_PATH = range(4)
# All terminal masks are forgotten once they take as much room as this many full masks.
_MOST_MASKS = 512


@inlined
def _append(t: Tables, word: int) -> None:
    if t.terminal_pool_count == len(t.terminal_pool):
        raise TableFull("terminal_pool")
    t.terminal_pool[t.terminal_pool_count] = word
    t.terminal_pool_count += 1


@kernel
def _add_exit(t: Tables, node_id: int, length: int) -> None:
    """Append to `terminal_pool` an exit at a trie node, which the bytes `path[:length]` lead to."""
    at = 0
    while at < length and t.path[at] < ASCII and has(WORD_LOW, WORD_HIGH, t.path[at]):
        at += 1
    _append(t, node_id)
    _append(t, 0 < at < length and t.path[at] >= ASCII)
    _append(t, length)
    for index in range(length):
        _append(t, t.path[index])


@kernel
def _explore(t: Tables, node_id: int, lexer: int, slack: int) -> tuple[int, int]:
    """Walk the trie below a node with the lexer alone, and through no state that costs more than `slack`.

    The exits are appended to `terminal_pool`, and the tokens are written to `terminal_tokens`. Return the
    number of tokens, and the highest cost of a state on the way.
    """
    # `depth` is the size of the walk's stack, `path_branches`. `path[:length]` leads to the current node.
    count = max_cost = depth = length = 0
    handle, nodes, path = lexer, t.nodes, t.path
    # Remember the last edge that was taken, as the next byte usually takes the same one.
    edge_source, low, high, target, cost = (
        NONE,
        0,
        0,
        NONE,
        0,
    )
    while True:
        if length == len(path):
            raise TableFull("path")
        children, whole_cost = int(nodes[node_id].count), subtree_cost(t, node_id, handle)
        # If the lexer is proved to read the whole subtree within the slack, take its tokens and skip its
        # children.
        if NONE != whole_cost <= slack:
            subtree, children, max_cost = t.subtrees[nodes[node_id].subtree], 0, max(max_cost, whole_cost)
            tokens, space = t.trie_order[subtree.start : subtree.stop], t.terminal_tokens[count:]
            for index in range(len(tokens)):
                space[index] = tokens[index]
            count += len(tokens)
        for child in range(nodes[node_id].first, nodes[node_id].first + children):
            byte = int(nodes[child].byte)
            if handle != edge_source or byte >= ASCII or not has(low, high, byte):
                edge_source, target = NONE, step(t, handle, byte)
                # A refused byte is given a cost above the slack, so that one test finds both kinds of exit.
                cost = slack + 1 if target == NONE else state_cost(t, target)
                if target != NONE and byte < ASCII:
                    edge = t.edges[ascii_edge(t, handle, byte)]
                    edge_source, low, high = handle, edge.low, edge.high
            if cost > slack:
                path[length] = byte
                _add_exit(t, child, length + 1)
                continue
            max_cost = max(max_cost, cost)
            token = int(nodes[child].token)
            while token != NONE:
                t.terminal_tokens[count] = token
                count, token = count + 1, t.next_duplicate[token] if nodes[child].has_duplicate else NONE
            if nodes[child].count > 0:
                if depth == len(t.path_branches):
                    raise TableFull("path_branches")
                t.path_branches[depth].node, t.path_branches[depth].handle, t.path_branches[depth].length = (
                    child,
                    target,
                    length + 1,
                )
                depth += 1
        if depth == 0:
            return count, max_cost
        depth -= 1
        node_id, handle, length = (
            t.path_branches[depth].node,
            t.path_branches[depth].handle,
            t.path_branches[depth].length,
        )
        # The walk is depth first, so the earlier bytes of `path` still lead to this node's parent.
        path[length - 1] = nodes[node_id].byte


@inlined
def _is_listed(t: Tables, count: int) -> bool:
    """Return whether a terminal mask with this many tokens is stored as their ids, and not as a full mask."""
    return count < t.words // 4


@inlined
def _worth(t: Tables, slot: int) -> int:
    """Return a measure of the work that it would take to compute a slot's mask again."""
    cached = t.terminal_masks[slot]
    return 0 if cached.node == NONE else 1 + cached.count + cached.tokens - cached.exits


@kernel
def find_terminal_mask(t: Tables, node_id: int, lexer: int, slack: int) -> int:
    """Return the slot of the lexer's terminal mask below a node, computing the mask if it is not cached.

    The mask goes through no state that costs more than `slack`. The slot is valid only until the next call,
    which may replace it.
    """
    slot = mix(node_id << 32 ^ lexer, slack) & (len(t.terminal_masks) - 1)
    # Each key may use either of two slots.
    for each in (slot, slot ^ 1):
        cached = t.terminal_masks[each]
        if cached.node == node_id and cached.lexer == lexer and cached.slack == slack:
            return each
    if t.terminal_pool_count > _MOST_MASKS * t.words:
        forget_terminal_masks(t)
    # The smaller mask is replaced, so that a mask of the whole vocabulary is not lost to a trivial one.
    if _worth(t, slot ^ 1) < _worth(t, slot):
        slot ^= 1
    cached = t.terminal_masks[slot]
    # The slot is marked empty until it is complete, because a full table may raise in between.
    cached.node, cached.exits = NONE, t.terminal_pool_count
    cached.count, cached.max_cost = _explore(t, node_id, lexer, slack)
    cached.tokens = t.terminal_pool_count
    if _is_listed(t, cached.count):
        for token in t.terminal_tokens[: cached.count]:
            _append(t, token)
    else:
        for _ in range(t.words):
            _append(t, 0)
        for token in t.terminal_tokens[: cached.count]:
            t.terminal_pool[cached.tokens + (token >> 5)] |= 1 << (token & 31)
    cached.node, cached.lexer, cached.slack = node_id, lexer, slack
    return slot


@kernel
def allow_terminal_mask(t: Tables, slot: int) -> None:
    """Add a terminal mask's tokens to `mask`. `allowed` does not list them, so this sets `has_unlisted`."""
    cached, mask = t.terminal_masks[slot], t.mask
    t.has_unlisted = 1
    if _is_listed(t, cached.count):
        for token in t.terminal_pool[cached.tokens : cached.tokens + cached.count]:
            mask[token >> 5] |= 1 << (token & 31)
    else:
        words = t.terminal_pool[cached.tokens : cached.tokens + len(mask)]
        for index in range(len(mask)):
            mask[index] |= words[index]


@kernel
def forget_terminal_masks(t: Tables) -> None:
    """Empty the cache of terminal masks, and free their pool."""
    t.terminal_pool_count = 0
    for cached in t.terminal_masks:
        cached.node = NONE
