"""The entries that a cursor's filters call from Python (see `index/remembering`).

A filter enforces what the automaton cannot, and is written in Python. These entries let it look at states,
work on masks, and search the source of a quote. `quoting` describes the arrays `text`, `order`, `first` and
`last`. Like those of `entries`, they trust their arguments.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.decorators import brief_entry, entry, long_entry
from guiderail.index.kernels.marks import list_marks, marks_passed
from guiderail.index.kernels.masks import clear_mask
from guiderail.index.kernels.plans import follow_plan, planned_byte
from guiderail.index.kernels.quoting import (
    Piece,
    count_segments,
    first_above,
    match_from,
    nearest_end,
    walk_source,
)
from guiderail.index.kernels.spelling import child_by
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.tokens import is_named, read_token
from guiderail.index.tables import (
    ASK_CHEAP,
    ASK_COST,
    ASK_MARKS,
    ASK_NAMES,
    ASK_PLAN,
    ASK_SHAPE,
    ASK_STEP,
    BRIEF_FUEL,
    BYTES,
    DEAD,
    ITEM_SET_MASK,
    MOVE_FIELDS,
    NONE,
    STARTS_CHARACTER,
    TableFull,
    Tables,
    Words,
)


@brief_entry
def ask(t: Tables, handle: int, question: int, symbol: int) -> int:
    """Answer one question about a state.

    A symbol is a byte, or a token's id plus BYTES, or BREAK for the end of a token. The result depends on the
    question:

    - ASK_STEP: The handle after the symbol, or NONE.
    - ASK_PLAN: The symbol that starts the state's plan.
    - ASK_COST: The state's cost.
    - ASK_SHAPE: The state's shape, a hash that is equal for states that differ only in their counts.
    - ASK_MARKS: How many marks read the symbol. Their positions are written to `path`.
    - ASK_NAMES: Whether the state names the token whose id is `symbol`.
    - ASK_CHEAP: A bit for each of the 64 bytes from `symbol` on, which is set if the state reads that byte
      without raising its cost.
    - ASK_BYTE_MOVES: BYTES. `reached` gets the handle after each byte, and then the cost of each of those.
    """
    if question == ASK_STEP:
        return follow_plan(t, handle, symbol)
    if question == ASK_PLAN:
        return planned_byte(t, handle)
    if question == ASK_COST:
        return state_cost(t, handle)
    if question == ASK_SHAPE:
        return int(t.item_sets[handle & ITEM_SET_MASK].shape)
    if question == ASK_MARKS:
        return list_marks(t, handle, symbol, 0)
    if question == ASK_NAMES:
        return int(is_named(t, handle, symbol))
    if question == ASK_CHEAP:
        bits, cost = int64(0), state_cost(t, handle)
        for byte in range(symbol, symbol + 64):
            after = step(t, handle, byte)
            if after != NONE and state_cost(t, after) <= cost:
                bits |= int64(1 << byte - symbol)
        return bits
    for byte in range(BYTES):
        after = step(t, handle, byte)
        t.reached[byte], t.reached[BYTES + byte] = after, DEAD if after == NONE else state_cost(t, after)
    return BYTES


@brief_entry
def read_text(t: Tables, handle: int, text: Words) -> int:
    """Return the handle after some bytes, or NONE."""
    for byte in text:
        handle = NONE if handle == NONE else step(t, handle, byte)
    return handle


@brief_entry
def token_moves(t: Tables, handle: int, tokens: Words) -> None:
    """Write MOVE_FIELDS numbers to `reached` for each token, to say where it leads from the state.

    They are the next handle, its cost, its shape, and the token's `marks_passed`. For a refused token, the
    first three are NONE, DEAD and 0.
    """
    if MOVE_FIELDS * len(tokens) > len(t.reached):
        raise TableFull("reached")
    for index, token in enumerate(tokens):
        after, at = read_token(t, handle, token), MOVE_FIELDS * index
        t.reached[at], t.reached[at + 1] = after, DEAD if after == NONE else state_cost(t, after)
        t.reached[at + 2] = 0 if after == NONE else t.item_sets[after & ITEM_SET_MASK].shape
        t.reached[at + 3] = marks_passed(t, handle, token)


@long_entry
def match_source(
    t: Tables, handle: int, text: Words, first: Words, last: Words, memo: Words, progress: Words
) -> None:
    """Call `match_from` for one start after another, from right to left, for about a millisecond.

    `progress[0]` is the next start, and is negative once all are done. The bytes read are added to
    `progress[1]`. The caller calls again until the work is done, so other requests can use the engine in
    between.
    """
    work = 0
    while progress[0] >= 0 and work < BRIEF_FUEL:
        start = int(progress[0])
        if text[start] & STARTS_CHARACTER:
            read = match_from(t, handle, text, start, first, last, memo)
            work, progress[1] = work + read, progress[1] + read
        progress[0] = start - 1


@brief_entry
def extend_piece(
    t: Tables, text: Words, order: Words, first: Words, last: Words, added: Words, low: int, high: int,
    depth: int, handle: int, tries: int,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Add the bytes `added` to a piece. `handle` must be the state after them.

    Return the longer piece's range of `order`, and then the start and the end of its `nearest_end`.
    """
    for byte in added:
        low = first_above(text, order, low, high, depth, byte - 1)
        high = first_above(text, order, low, high, depth, byte)
        depth += 1
    start, end = nearest_end(t, text, order, first, last, Piece(low, high, depth, handle), tries)
    return low, high, start, end


@long_entry
def follow_source(
    t: Tables, text: Words, order: Words, first: Words, last: Words, lead: Words, low: int, high: int,
    depth: int, handle: int, tries: int,
) -> tuple[int, int]:  # fmt: skip
    """Set `mask` to the tokens that start with the bytes `lead` and then go on with a piece.

    Return their number, and the length of the longest span that finishes one (see `walk_source`).
    """
    node = int64(0)
    for byte in lead:
        node = NONE if node == NONE else child_by(t, node, byte)
    clear_mask(t)
    walk_source(t, text, order, first, last, node, Piece(low, high, depth, handle), tries)
    return t.allowed_count, t.horizon


@entry
def select_tokens(words: Words, tokens: Words, out: Words) -> int:
    """Copy to `out` those of `tokens` that the mask `words` allows, and return their number."""
    count = 0
    for token in tokens:
        if words[token >> 5] >> (token & 31) & 1:
            out[count] = token
            count += 1
    return count


@entry
def set_tokens(words: Words, tokens: Words, bit: int) -> None:
    """Set the bit of each of `tokens` in the mask `words` to `bit`, which is 0 or 1."""
    for token in tokens:
        words[token >> 5] = words[token >> 5] & ~(1 << (token & 31)) | bit << (token & 31)


@long_entry
def segment_source(t: Tables, text: Words, counts: Words) -> None:
    """Cut the source into tokens and fill `counts`, as `count_segments` describes."""
    count_segments(t, text, counts)
