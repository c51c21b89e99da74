"""The memory that kernels work in: named tables and numbers behind one pointer.

Python owns the arrays, and writes their addresses and lengths into a header of int64. A kernel's `Tables` is
a pointer to that header, and each attribute is a load from it. So a call from Python passes one integer,
where numba's own containers would take a microsecond to convert.

`Tables` is made of one group of fields for each owner. Any kernel may read a group, but the modules that its
docstring names are the ones that keep it. The tables' record types are in `cells.py`.
"""

from __future__ import annotations

from inspect import get_annotations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from guiderail.index import cells

Words: TypeAlias = NDArray[np.int32]
Table: TypeAlias = NDArray[Any]
FirstSetTable: TypeAlias = NDArray[np.void]

NONE = -1  # There is no such thing: for example, no state follows a character that is refused.
UNKNOWN = -2  # It has not been worked out yet.
PASSED_MARK = -2  # `entries.advance` returns this minus the handle if the token passes a mark.

# A cost is the length of the cheapest way to finish, counting a token for each character, or for each of its
# bytes if no one token spells it. Two values are special.
DEAD = 1 << 60  # There is no way to finish.
UNSURE = 1 << 40  # At this or above, each known way has a character that occurs only inside longer tokens.

# The characters past ASCII are called wide. A *wide kind* says which of them a class or a state allows: none,
# all, or some mixture. A positive kind means exactly those of one class, which `classes.wide_bounds` gives.
NO_WIDE, ALL_WIDE, MIXED_WIDE = 0, -1, -2

ROOT = 0  # The empty item set. It is both the empty stack and the empty set of seen members.
FRESH = -1  # As an item's stack, it is the one that this step is making, or the stack that holds the item.
# An item's tag says what kind of set it is in. In a stack, the tag is the rule that the item waits for.
STATE_TAG, SEEN_TAG = 0, -1
# With the longest match, some items of a state assume that an older terminal has ended. They form a younger
# generation, whose tag is this. Each further generation's tag is one less.
YOUNG_TAG = -2
OPERAND = -2  # As a position's region, this says that the word there is not the start of an instruction.

# A state's flags.
NAMES = 1  # It reads some tokens by their ids.
NAMES_TEXT = 2  # Some of those tokens are also ordinary text.
COUNTS = 4  # It is in a span that counts tokens.
WAITS = 8  # It waits for the current token to end.
HAS_END = 16  # It has an item at a terminal end.
WIDE_AFTER_END = 32  # A wide character can follow such an end.
SPLITS = 64  # A name may either go on here, or end and be followed at once by another.
EAGER_AFTER_END = 128  # After such an end comes something that a state must hold outright, like a TOKEN.

# A handle names a state. Its low bits are an item set's number, and the bits above hold the bytes so far of
# an unfinished character. So a handle that is greater than ITEM_SET_MASK is inside a character.
ITEM_SET_BITS = 32
ITEM_SET_MASK = (1 << ITEM_SET_BITS) - 1

ASCII, BYTES = 128, 256
LONGEST_CHARACTER = 4  # A character has at most this many bytes, and so takes at most this many tokens.
TOKEN_BITS = 23  # A token's id fits in this many bits.
SYMBOL_BITS = 18  # A packed SYMBOL has its first code point, and then its range's size in this many bits.
SLICE_DEPTH = 160  # A proof looks this many characters ahead at most. Longer tokens are run singly.
LARGE_SUBTREE = 6  # A node with at least this many tokens below it gets a SUBTREE.
SHORT_LIST = 40  # A list of fewer token ids than this is quicker to go through than one mask.
BRIEF_FUEL = 50_000  # This many visits to positions take about a millisecond.

# The modes of a mask's computation. They say what it finds out about the states that the tokens lead to.
MASK_ONLY = 0  # It finds out nothing, and so makes fewer of those states.
WITH_HORIZON = 1  # It sets `horizon` to a bound on their costs.
WITHIN_BUDGET = 2  # It allows only those that need at most `most_need` tokens. `horizon` bounds their needs.
WITH_STATES = 3  # It uses no slices, and writes to `reached` the handle after each token of `allowed`.

# These are for the kernels that a cursor's filters call.
LAST_BIT = 62  # `marks.marks_passed` has a bit for each byte of a token, and later bytes share this one.
STARTS_CHARACTER = 256  # In a source to quote from, this is added to each byte that starts a character.
MEMO_SLOTS = (
    4  # `quoting` keeps this many states for each offset, so patterns that count in twos still merge.
)
MOVE_FIELDS = 4  # `filter_entries.token_moves` writes this many numbers for each token.
# The questions that `filter_entries.ask` answers about a state.
ASK_STEP, ASK_PLAN, ASK_COST, ASK_SHAPE, ASK_MARKS, ASK_NAMES, ASK_CHEAP, ASK_BYTE_MOVES = range(8)


def _table(dtype: Any) -> Any:
    return np.dtype(dtype)


class _Vocabulary:
    """Built once by `kernels/vocabulary.py` and `vocabulary_tables.py`, and then shared by every index.

    A token's *tail* is all but its first character. Where a table has an entry for each ASCII character, one
    more entry stands for all the wide ones.
    """

    words: int  # The number of 32-bit words in one mask.
    longest: int  # The length of the longest token, in characters.
    has_stranded_bytes: int  # Whether a token can stop in a character that single bytes cannot finish.
    text: Table = _table(np.uint8)  # The bytes of all the tokens.
    offsets: Table = _table(np.int32)  # Token t is `text[offsets[t] : offsets[t + 1]]`.
    eos_ids: Table = _table(np.int32)

    # The trie.
    nodes: Table = _table(cells.NODE)
    subtrees: Table = _table(cells.SUBTREE)
    trie_order: Table = _table(np.int32)  # The text tokens, sorted by their bytes.
    next_duplicate: Table = _table(np.int32)  # For each token, another with the same bytes, or NONE.

    # What slices are made from.
    first_below: Table = _table(np.int32)  # For each character, the mask of tokens that start below it.
    first_counts: Table = _table(np.int32)  # The number of tokens in each of those masks.
    tail_holds: Table = _table(np.int32)  # For each character, the mask of tokens whose tails have it.
    holder_counts: Table = _table(np.int32)  # The number of tokens in each of those masks.
    tail_within: Table = _table(np.int32)  # For each length, the mask of tokens whose tails are no longer.
    partial_tokens: Table = _table(np.int32)  # The mask of tokens that stop inside a character.
    symbols: Table = _table(cells.SYMBOL)  # The wide characters that occur in tokens, in order.
    postings: Table = _table(np.int32)  # Lists of the tokens that hold each rare character, and each symbol.
    posting_starts: Table = _table(np.int32)  # Where each of those lists starts.

    # How characters can be spelled. The last three are sets of characters, as sorted bounds.
    preferred_characters: Table = _table(np.int32)  # The ASCII characters that are tokens, best first.
    ranks: Table = _table(np.int32)  # Each ASCII character's index in that list, or NONE.
    whole: Table = _table(np.int32)  # The wide characters that are tokens.
    spellable: Table = _table(np.int32)  # The wide characters that can be spelled a byte at a time.
    possible: Table = _table(np.int32)  # The characters that any sequence of tokens might contain.


class _Automaton:
    """Set by `memory.py`, and by `validation.py` and `link.py` when the automaton is linked."""

    program: Table = _table(np.int32)  # The whole automaton: its header, its code and its classes' bounds.
    code: Table = _table(np.int32)  # The part of `program` that holds the instructions.
    classes: Table = _table(cells.CHAR_CLASS)
    positions: Table = _table(cells.POSITION)  # One for each word of `code`.
    first_sets: Table = _table(cells.FIRST_SET)  # The same, if the automaton has terminal ends.
    token_bounds: Table = _table(np.int32)  # For each TOKEN, whether it names text tokens, and then its ids.
    watched: Table = _table(np.int8)  # For each position, whether it is a mark. It is empty if none is.

    reads_tokens: int  # Whether any instruction reads whole tokens, or their ends.
    shortest_span: int  # The lowest limit of any span that counts tokens.
    largest_set: int  # The most members that any SET has.
    may_mix_wide: int  # Whether two instructions differ in their wide characters.
    may_dead_end: int  # Whether a state may be able to finish by characters, and yet not by tokens.
    trusts_open: int  # Whether the promise of an OPEN instruction holds with this vocabulary.
    end_kinds: int  # A bit for each kind of TERMINAL_END that it has, so 0 if it has none.
    commits: int  # Whether one of those kinds is COMMITTING.
    has_unsure_costs: int  # Whether a longest-match terminal may take what must follow it.
    reaches_wide: int  # Whether ASCII word characters can lead from a terminal end to a wide character.


class _Limits:
    """Set by `memory.py` from `Limits`, and by the wrapper of each entry."""

    max_state_size: int
    max_stack_depth: int
    max_step_work: int
    fuel: int  # The visits to positions that this call may still make before it raises `OutOfFuel`.


class _ItemSets:
    """The lazily built automaton, which only grows. `item_sets.py` adds sets, and `steps.py` adds edges."""

    item_sets: Table = _table(cells.ITEM_SET)
    item_set_count: int
    terminal_info: Table = _table(cells.TERMINAL_INFO)  # One for each item set, if there are terminal ends.
    items: Table = _table(cells.ITEM)
    item_count: int
    stack_first_sets: Table = _table(cells.FIRST_SET)  # One for each item, if there are terminal ends.
    buckets: Table = _table(cells.BUCKET)
    bucket_count: int
    edges: Table = _table(cells.EDGE)
    edge_count: int


class _Closure:
    """The working memory of one step, for `closure.py` and `terminal_ends.py`."""

    work: Table = _table(cells.ITEM)  # The items that have yet to be followed.
    work_count: int
    found: Table = _table(cells.ITEM)  # The items at consuming instructions that they have led to.
    found_count: int
    calls: Table = _table(cells.ITEM)  # The items that wait for a rule which was started in this step.
    call_count: int
    visits: Table = _table(cells.VISIT)
    visit_count: int
    stamp: int  # Each closure and each proof raises it, which makes the marks of earlier ones stale.
    draft: Table = _table(cells.ITEM)  # An item set that is being put together, before it is interned.
    survivors: Table = _table(cells.ITEM)  # With the longest match, the generations found so far.
    alike_low: int  # The ASCII characters for which the last step would have gone the same way.
    alike_high: int
    tallies: Table = _table(cells.TALLY)  # A small cache, which `costs.py` keeps.


class _CurrentMask:
    """The mask that is being computed, for `masks.py`, `walk.py` and `modes.py`."""

    mask: Table = _table(np.int32)  # Token t is bit t % 32 of word t // 32.
    allowed: Table = _table(np.int32)  # The ids of the tokens that were allowed one at a time.
    allowed_count: int
    has_unlisted: int  # Whether `mask` has tokens that `allowed` does not list.
    is_mask_clear: int  # Whether `mask` is known to be all zeros, so that `clear_mask` need not write it.
    checks_token_ends: (
        int  # Whether a token may be refused for where it ends, so that each needs its own state.
    )
    horizon: int
    most_need: int  # In the mode WITHIN_BUDGET, the tokens that will remain after this one.
    branches: Table = _table(cells.BRANCH)  # The stack of the walk.


class _StoredMasks:
    """Every distinct mask so far, for `mask_pool.py`."""

    masks: Table = _table(cells.MASK)
    mask_count: int
    pool: Table = _table(np.int32)  # Their contents.
    pool_count: int


class _Slices:
    """Caches and working memory for `proofs.py`, `slices.py` and `subtrees.py`."""

    slices: Table = _table(cells.SLICE)
    slice_count: int  # The number made so far. A new one replaces the oldest.
    slice_masks: Table = _table(np.int32)  # For each slice, the mask of the tokens that it allows.
    slice_tokens: Table = _table(np.int32)  # For each slice, the tokens that it leaves to be run singly.
    tails: Table = _table(cells.TAILS)
    tail_count: int
    tail_masks: Table = _table(np.int32)  # For each of `tails`, the tokens whose tails have nothing else.
    runs: Table = _table(cells.RUN)
    frontier: Table = _table(np.int32)  # The states that a proof has reached, or those that `moves` is for.
    moves: Table = _table(np.int8)  # A dense table of transitions, for the tokens that are run singly.


class _TerminalMasks:
    """A cache and its working memory, for `terminal_masks.py`."""

    terminal_masks: Table = _table(cells.TERMINAL_MASK)
    terminal_pool: Table = _table(np.int32)  # Their exits and their tokens.
    terminal_pool_count: int
    terminal_tokens: Table = _table(np.int32)  # The tokens of the one that is being made.
    path_branches: Table = _table(cells.PATH_BRANCH)  # The stack of its walk.


class _Plans:
    """What a budget needs, for `plans.py`, `long_plans.py`, `completion.py` and `spelling.py`."""

    plan_kind: int  # Whether this automaton's plans are long. It is 0 until a budget first asks.
    plans: Table = _table(cells.PLAN)
    plan_count: int
    pieces: Table = _table(cells.PIECE)  # One for each word of `code`.
    frames: Table = _table(cells.FRAME)
    spellings: Table = _table(cells.SPELLING)
    spelling_count: int
    spelled: int  # The fewest tokens that spell the text so far, or at least UNSURE if none ends here.
    returns: Table = _table(cells.RETURN)
    return_count: int


class _Scratch:
    """Working memory that several modules share. What is in it lasts only until the next call."""

    scratch_mask: Table = _table(np.int32)
    path: Table = _table(np.int32)  # The bytes that led to a trie node, a chain of plans, or a list of marks.
    reached: Table = _table(np.int64)  # Handles and other results that Python reads after the call.
    reached_count: int
    spans: Table = _table(np.int32)  # For each token that `quoting.py` allows, a part of the source.


class Tables(
    _Vocabulary,
    _Automaton,
    _Limits,
    _ItemSets,
    _Closure,
    _CurrentMask,
    _StoredMasks,
    _Slices,
    _TerminalMasks,
    _Plans,
    _Scratch,
):
    """The header's layout. No instance exists: this is the type that kernels are written against."""


DTYPES: dict[str, np.dtype[Any]] = {}  # The type of each table's cells.
SLOTS: dict[str, int] = {}  # Each field's index in the header. A table's length follows its address.
HEADER_SIZE = 0
for _group in Tables.__bases__:
    for _name in get_annotations(_group):
        if hasattr(_group, _name):
            DTYPES[_name] = getattr(_group, _name)
        SLOTS[_name] = HEADER_SIZE
        HEADER_SIZE += 2 if _name in DTYPES else 1


class TableFull(Exception):
    """The table that the argument names must grow before the call can succeed."""


class PastLimit(Exception):
    """The `Limits` field that the first argument names is exceeded. The second argument says by what."""


class OutOfFuel(Exception):
    """The call has used up its `fuel`."""


class Malformed(Exception):
    """An automaton's words break the rule that the argument states."""
