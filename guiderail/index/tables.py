"""The memory that kernels work in: named tables and numbers behind one pointer.

Python owns the arrays and writes their addresses and lengths into a header of int64. A kernel's `Tables`
is a pointer to that header, and each attribute is a load from it. numba's own containers would count
references at each access and take a microsecond to unbox; a call here takes an integer.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.int32]
Table: TypeAlias = NDArray[Any]
FirstSetTable: TypeAlias = NDArray[np.void]

NONE, UNKNOWN = -1, -2
PASSED_MARK = -2  # see `entries.advance`

# Costs count tokens, one character (or one byte of one) at a time.
DEAD = 1 << 60  # there is no way to finish
UNSURE = 1 << 40  # at least this: no way is known but through a character that only longer tokens hold

# What a class or a state does with the characters past ASCII, which are called wide. A positive value
# means exactly those of one class: see `wide_bounds`.
NO_WIDE, ALL_WIDE, MIXED_WIDE = 0, -1, -2

ROOT = 0  # the row of the empty set: the stack with nothing on it, or no member seen
FRESH = -1  # as a stack: the one being made in this step, or the very set that holds this item
STATE_TAG, SEEN_TAG = 0, -1  # an item's tag in a state and in a set of members; in a stack, the rule called
# With the longest match, the items of a state that rest on an older terminal's having ended are a younger
# generation. Their tag is this, or for each further generation one less.
YOUNG_TAG = -2
OPERAND = -2  # as a region: this word starts no instruction

# A state's `flags` says what it makes of whole tokens.
NAMES, NAMES_TEXT = 1, 2  # it reads some by id; and among those, some that are ordinary text
COUNTS, WAITS = 4, 8  # it counts them in a span; it waits for one to end
# It also says what it makes of terminals' ends.
HAS_END, WIDE_AFTER_END = 16, 32  # it has a TERMINAL_END; and a wide character can follow one
SPLITS, EAGER_AFTER_END = 64, 128  # a name may go on or end here; something EAGER follows a pause

# A handle names a state: its row, and above these bits the first bytes of a character being read.
ITEM_SET_BITS = 32
ITEM_SET_MASK = (1 << ITEM_SET_BITS) - 1

ASCII, BYTES = 128, 256
SLICE_DEPTH = (
    160  # a slice's proof looks this many characters ahead at most; any longer tokens are run singly
)
LARGE_SUBTREE = 6  # A node with this many tokens below it has a SUBTREE.
TOKEN_BITS = 23  # A token's id fits in so many bits.
SYMBOL_BITS = 18  # A wide symbol is its first code point, and in these bits how many more it may be.
SHORT_LIST = 40  # fewer token ids than this are quicker to visit than one mask

BRIEF_FUEL = 50_000  # positions visited, which take about a millisecond

# What a mask's computation finds out about the states that its tokens lead to.
MASK_ONLY = 0  # nothing, so it makes fewer of them
WITH_HORIZON = 1  # `horizon` bounds their costs
WITHIN_BUDGET = 2  # `horizon` bounds their needs, and only those that need at most `most_need` are allowed
WITH_STATES = 3  # no slices; `reached` has the handle after each token of `allowed`, in the same order

LONGEST_CHARACTER = 4  # in bytes, and so in tokens
LAST_BIT = 62  # see `marks.marks_passed`
STARTS_CHARACTER = 256  # see `quoting`
RUNS_KEPT = 4  # for each position, so that a pattern which counts in twos or threes still merges its runs
# What `filter_entries.ask` can be asked about a state.
ASK_STEP, ASK_PLAN, ASK_COST, ASK_SHAPE, ASK_MARKS, ASK_NAMES, ASK_CHEAP, ASK_BYTE_MOVES = range(8)
MOVE_FIELDS = 4


def _record(wide: str, narrow: str) -> np.dtype[Any]:
    fields = [(name, "i8") for name in wide.split()] + [(name, "i4") for name in narrow.split()]
    return np.dtype(fields, align=True)


# A node of the vocabulary's trie. Its `count` children are adjacent and in order of their bytes, from `first`
# on. `low` and `high` mark the bytes of the ASCII ones.
NODE = np.dtype(
    [("low", "i8"), ("high", "i8"), ("first", "i4"), ("token", "i4"), ("count", "i2"), ("byte", "u1"),
     ("has_duplicate", "u1"), ("subtree", "i4")],
    align=True,
)  # fmt: skip
# The tokens below a node are `trie_order[start:stop]`. After that node they have the ASCII characters `low`
# and `high`, and at most `length` bytes. If any has a wide character, `length` is more than any proof's.
SUBTREE = _record("low high", "start stop length")
# See `subtrees`.
RUN = _record("low high max_cost", "item_set length")
SYMBOL = _record("", "first last")
# `start` and `stop` span its bounds in `program`. `best` is the character cheapest to spell.
CHAR_CLASS = _record("low high cost", "start stop wide best breadth")
# `cost` and `ticks` lead to the end of the region, or else of the rule. `stack` is scratch for a RULE.
POSITION = _record("cost", "ticks region rule stack")
# Of a stack's items that wait for one rule, the first has the `cost` of finishing once it has returned.
ITEM = _record("cost", "tag position register stack")
VISIT = _record("stamp", "position kind stack register")
# An interned set of items. The fields from `wide` on, with `low`, `high` and `cost`, describe a state.
# `shape` is a hash of its positions and those of its stacks, so states that differ only in counts share it.
ITEM_SET = _record(
    "hash shape low high cost search_stamp",
    "start count chain depth wide widest open edges wide_edges plans accepts mask flags token_edges",
)
BUCKET = _record("", "item_set mask")
EDGE = _record("low high", "target next")  # any but an ASCII edge keeps its key in `low` and `high`
MASK = _record("hash start", "count chain")
TAILS = _record("low high", "wide")
# What a slice was made for (see `slices`), and the `count` of tokens that it runs singly.
SLICE = _record(
    "starts_low starts_high starts_wide run_low run_high run_wide no_exits_low no_exits_high no_exits_wide "
    "longest_tail splits_partial count",
    "",
)
# A SET with some members seen: their occurrences; how many required and how many distinct ones are missing;
# the least that those cost; the cost of the dearest optional member among them; and the position of the first
# leading member that is missing, past which no member may be taken yet.
TALLY = _record("total required short cost max_cost barrier", "header seen")
BRANCH = _record("handle", "node")
# `byte` is what it reads next, or else BREAK, or BYTES more than a token's id.
PLAN = _record("need handle", "byte after sibling")
# See `first_set`. The last two fields are for positions only, and `is_greedy` for those of rules.
FIRST_SET = _record("low high broadest_cost", "flags broadest reaches_wide is_greedy")
# Of a state that may pause: what its greedy readers read, and what they match by; and see `lexing`.
TERMINAL_INFO = _record(
    "greedy_low greedy_high taken_low taken_high beyond", "is_greedy_wide lexer reaches_wide"
)
# `exits` and `tokens` are where those start in `terminal_pool`.
TERMINAL_MASK = _record("slack max_cost", "node lexer exits tokens count")
PATH_BRANCH = _record("handle", "node length")
# For `completion`. `way` is the position that follows. `tokens` lead from a cut here to that at `next`; at a
# MEMBER, to that after the character `next`.
PIECE = _record("tokens", "way next")
# A call or a region being spelled. `at_cut` and `at_iteration` count to `last_cut`, and to the last cut of
# a loop or in `last_member`. A SET plans `member` next, and not `begun`; of optional members, all below the
# cost `max_cost` and `spare` more at it. `passed` is its place among the members seen.
FRAME = _record(
    "at_cut at_iteration max_cost spare", "origin register last_cut last_member member begun passed"
)
SPELLING = _record("before", "node")
RETURN = _record("before", "node stack rule is_new")  # a spelling, at the end of a rule


def _table(dtype: Any) -> Any:
    return np.dtype(dtype)


class Tables:
    """The header's layout. No instance exists: this is the type that kernels are written against."""

    # Of the vocabulary, shared and never written (see `VocabularyTables`).
    nodes: Table = _table(NODE)
    subtrees: Table = _table(SUBTREE)
    trie_order: Table = _table(np.int32)
    holder_counts: Table = _table(np.int32)
    next_duplicate: Table = _table(np.int32)
    text: Table = _table(np.uint8)
    offsets: Table = _table(np.int32)
    eos_ids: Table = _table(np.int32)
    first_below: Table = _table(np.int32)
    count_below: Table = _table(np.int32)
    tail_holds: Table = _table(np.int32)
    tail_within: Table = _table(np.int32)
    partial_tokens: Table = _table(np.int32)
    symbols: Table = _table(SYMBOL)
    postings: Table = _table(np.int32)
    posting_starts: Table = _table(np.int32)
    ranks: Table = _table(np.int32)
    preferred_characters: Table = _table(np.int32)
    whole: Table = _table(np.int32)
    spellable: Table = _table(np.int32)
    possible: Table = _table(np.int32)
    words: int  # in one mask
    longest: int  # token, in characters
    has_stranded_bytes: int

    # Of the automaton, written when it is linked.
    program: Table = _table(np.int32)
    code: Table = _table(np.int32)
    classes: Table = _table(CHAR_CLASS)
    positions: Table = _table(POSITION)
    pieces: Table = _table(PIECE)
    token_bounds: Table = _table(np.int32)  # for each set: whether it has text tokens, then its bounds
    watched: Table = _table(np.int8)  # see `marks`
    reads_tokens: int  # whether any instruction does
    shortest_span: int  # in tokens
    may_dead_end: int  # whether a state may be alive by characters, and dead by tokens
    trusts_open: int
    may_mix_wide: int  # whether two instructions differ in their wide characters
    first_sets: Table = _table(FIRST_SET)
    end_kinds: int  # a bit for each kind of TERMINAL_END that it has
    commits: int
    has_unsure_costs: int
    reaches_wide: int  # whether word characters alone can lead from a terminal's end to a wide one
    largest_set: int  # by its members
    plan_kind: int
    max_state_size: int
    max_stack_depth: int
    max_step_work: int

    # What has been learned, which only grows.
    item_sets: Table = _table(ITEM_SET)
    buckets: Table = _table(BUCKET)
    items: Table = _table(ITEM)
    edges: Table = _table(EDGE)
    masks: Table = _table(MASK)
    pool: Table = _table(np.int32)
    plans: Table = _table(PLAN)
    slices: Table = _table(SLICE)
    slice_masks: Table = _table(np.int32)
    slice_tokens: Table = _table(np.int32)
    runs: Table = _table(RUN)
    tails: Table = _table(TAILS)
    tail_masks: Table = _table(np.int32)
    stack_first_sets: Table = _table(FIRST_SET)  # beside `items`
    terminal_info: Table = _table(TERMINAL_INFO)  # beside `item_sets`
    terminal_masks: Table = _table(TERMINAL_MASK)
    terminal_pool: Table = _table(np.int32)
    terminal_pool_count: int
    item_set_count: int
    bucket_count: int
    item_count: int
    edge_count: int
    mask_count: int
    pool_count: int
    plan_count: int
    slice_count: int
    tail_count: int

    # Scratch.
    work: Table = _table(ITEM)
    found: Table = _table(ITEM)
    calls: Table = _table(ITEM)
    survivors: Table = _table(ITEM)
    draft: Table = _table(ITEM)
    visits: Table = _table(VISIT)
    tallies: Table = _table(TALLY)
    branches: Table = _table(BRANCH)
    frontier: Table = _table(np.int32)
    moves: Table = _table(np.int8)
    path: Table = _table(np.int32)
    spans: Table = _table(np.int32)  # see `quoting`
    frames: Table = _table(FRAME)
    spellings: Table = _table(SPELLING)
    returns: Table = _table(RETURN)
    mask: Table = _table(np.int32)
    scratch_mask: Table = _table(np.int32)
    allowed: Table = _table(np.int32)
    reached: Table = _table(np.int64)
    terminal_tokens: Table = _table(np.int32)
    path_branches: Table = _table(PATH_BRANCH)
    alike_low: int  # the ASCII characters for which the last closure would have gone the same way
    alike_high: int
    stamp: int
    fuel: int  # visits to positions that this call may still make; a closure raises once it is spent
    work_count: int
    found_count: int
    call_count: int
    visit_count: int
    spelling_count: int
    spelled: int
    return_count: int
    allowed_count: int
    reached_count: int
    is_sliced: int
    is_exact: int  # whether the end of a token may still refuse it, in this mask
    horizon: int
    most_need: int


DTYPES: dict[str, np.dtype[Any]] = {
    name: vars(Tables)[name] for name in Tables.__annotations__ if name in vars(Tables)
}
SLOTS: dict[str, int] = {}  # a number's place in the header; a table's address is there, and its length next
HEADER_SIZE = 0
for _name in Tables.__annotations__:
    SLOTS[_name] = HEADER_SIZE
    HEADER_SIZE += 2 if _name in DTYPES else 1


class TableFull(Exception):
    """The table named by the argument must grow before the call can succeed."""


class PastLimit(Exception):
    """The `Limits` field named by the first argument is exceeded; the second says by what."""


class OutOfFuel(Exception):
    """The call has used up its `fuel`."""


class Malformed(Exception):
    """An automaton's words break the rule that the argument states."""
