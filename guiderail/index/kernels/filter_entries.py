"""The kernels that a cursor's filters call (see `index/remembering`). They are entries, as in `entries`.

Filters read a byte at a time, so the brief ones keep the GIL, and have patient twins for when they are not.
"""

from __future__ import annotations

from guiderail.index.kernels.bits import int64
from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.entries import BRIEF, PATIENT
from guiderail.index.kernels.finish import follow_plan, planned_byte
from guiderail.index.kernels.jit import entry, kernel
from guiderail.index.kernels.marks import list_marks, marks_passed
from guiderail.index.kernels.masks import clear_mask
from guiderail.index.kernels.quoting import (
    STARTS_CHARACTER,
    Piece,
    count_segments,
    first_above,
    match_from,
    nearest_end,
    walk_source,
)
from guiderail.index.kernels.spelling import child_by
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.tables import BYTES, DEAD, NONE, ROW_MASK, TableFull, Tables, Words, tables_at
from guiderail.index.kernels.tokens import is_named, read_token

# What `ask` can be asked about a state.
STEP, PLAN, COST, SHAPE, MARKS, NAMES, CHEAP, BYTE_MOVES = range(8)
MOVE_FIELDS = 4


@kernel
def _ask(t: Tables, handle: int, question: int, symbol: int, effort: int) -> int:
    t.effort = effort
    if question == STEP:
        return follow_plan(t, handle, symbol)
    if question == PLAN:
        return planned_byte(t, handle)
    if question == COST:
        return state_cost(t, handle)
    if question == SHAPE:
        return int(t.rows[handle & ROW_MASK].shape)
    if question == MARKS:
        return list_marks(t, handle, symbol, 0)
    if question == NAMES:
        return int(is_named(t, handle, symbol))
    if question == CHEAP:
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


@entry(releases_gil=False)
def ask(address: int, handle: int, question: int, symbol: int) -> int:
    """Answer one question about a state. A symbol is a byte, or BYTES more than a token's id, or BREAK.

    STEP: the handle after the symbol. PLAN: the symbol that starts the state's plan. COST and SHAPE: the
    state's own. MARKS: how many marks read the symbol; they are in `trail`. NAMES: whether the state names
    the token whose id is `symbol`. CHEAP: a bit for each of 64 bytes, from `symbol` on, that does not raise
    the cost. BYTE_MOVES: `reached` gets the handle after each byte, and then the cost of each of those.
    """
    t = tables_at(address)
    return _ask(t, handle, question, symbol, min(BRIEF, t.max_step_work))


@entry(releases_gil=True)
def _ask_patiently(address: int, handle: int, question: int, symbol: int) -> int:
    t = tables_at(address)
    return _ask(t, handle, question, symbol, t.max_step_work)


@entry(releases_gil=False)
def read_text(address: int, handle: int, text: Words) -> int:
    """Return the handle after some bytes, or NONE."""
    t = tables_at(address)
    t.effort = t.max_step_work
    for byte in text:
        handle = NONE if handle == NONE else step(t, handle, byte)
    return handle


@kernel
def _token_moves(t: Tables, handle: int, tokens: Words, effort: int) -> None:
    t.effort = effort
    if MOVE_FIELDS * len(tokens) > len(t.reached):
        raise TableFull("reached")
    for index, token in enumerate(tokens):
        after, at = read_token(t, handle, token), MOVE_FIELDS * index
        t.reached[at], t.reached[at + 1] = after, DEAD if after == NONE else state_cost(t, after)
        t.reached[at + 2] = 0 if after == NONE else t.rows[after & ROW_MASK].shape
        t.reached[at + 3] = marks_passed(t, handle, token)


@entry(releases_gil=False)
def token_moves(address: int, handle: int, tokens: Words) -> None:
    """Write to `reached`, for each token: the next handle, its cost and shape, and the `marks_passed`."""
    t = tables_at(address)
    _token_moves(t, handle, tokens, min(BRIEF, t.max_step_work))


@entry(releases_gil=True)
def _token_moves_patiently(address: int, handle: int, tokens: Words) -> None:
    t = tables_at(address)
    _token_moves(t, handle, tokens, t.max_step_work)


@entry(releases_gil=True)
def match_source(
    address: int, handle: int, text: Words, first: Words, last: Words, runs: Words, progress: Words
) -> None:
    """Go on with `match_from`, for about a millisecond. `progress` has the next start and the bytes read."""
    t = tables_at(address)
    t.effort, work = t.max_step_work, 0
    while progress[0] >= 0 and work < BRIEF:
        start = int(progress[0])
        if text[start] & STARTS_CHARACTER:
            read = match_from(t, handle, text, start, first, last, runs)
            work, progress[1] = work + read, progress[1] + read
        progress[0] = start - 1


@entry(releases_gil=False)
def extend_piece(
    address: int, text: Words, order: Words, first: Words, last: Words, added: Words, low: int, high: int,
    depth: int, handle: int, tries: int,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Add some bytes to a piece. Return its occurrences, and its `nearest_end` in the state after them."""
    t = tables_at(address)
    t.effort = t.max_step_work
    for byte in added:
        low = first_above(text, order, low, high, depth, byte - 1)
        high = first_above(text, order, low, high, depth, byte)
        depth += 1
    start, end = nearest_end(t, text, order, first, last, Piece(low, high, depth, handle), tries)
    return low, high, start, end


@entry(releases_gil=True)
def follow_source(
    address: int, text: Words, order: Words, first: Words, last: Words, lead: Words, low: int, high: int,
    depth: int, handle: int, tries: int,
) -> tuple[int, int]:  # fmt: skip
    """Run `walk_source` on the tokens that start with `lead`. Return their count, and their longest span."""
    t = tables_at(address)
    t.effort, node = t.max_step_work, int64(0)
    for byte in lead:
        node = NONE if node == NONE else child_by(t, node, byte)
    clear_mask(t)
    walk_source(t, text, order, first, last, node, Piece(low, high, depth, handle), tries)
    return t.marked_count, t.horizon


@entry(releases_gil=False)
def select_tokens(words: Words, tokens: Words, out: Words) -> int:
    """Copy to `out` those of some tokens that a mask has, and count them."""
    count = 0
    for token in tokens:
        if words[token >> 5] >> (token & 31) & 1:
            out[count] = token
            count += 1
    return count


@entry(releases_gil=False)
def set_tokens(words: Words, tokens: Words, bit: int) -> None:
    """Give some tokens this bit in a mask."""
    for token in tokens:
        words[token >> 5] = words[token >> 5] & ~(1 << (token & 31)) | bit << (token & 31)


@entry(releases_gil=True)
def segment_source(address: int, text: Words, counts: Words) -> None:
    count_segments(tables_at(address), text, counts)


PATIENT.update({ask: _ask_patiently, token_moves: _token_moves_patiently})
