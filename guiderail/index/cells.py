"""The record types of the tables in `tables.py`, grouped by their owners as the tables are.

Wherever a record has `low` and `high`, they are a set of ASCII characters: a bit for each of 0 to 63, and a
bit for each of 64 to 127. A `wide` field says which other characters belong with them: see NO_WIDE.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import int16, int32, int64, uint8


def _record(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# The vocabulary.

NODE = _record(  # A node of the vocabulary's trie.
    low=int64,  # The ASCII bytes that lead to its children.
    high=int64,
    first=int32,  # Its first child. The children are adjacent, in the order of their bytes.
    token=int32,  # The token that ends here, or NONE.
    count=int16,  # The number of its children.
    byte=uint8,  # The byte that leads here.
    has_duplicate=uint8,  # Whether `next_duplicate` lists more tokens with the same bytes.
    subtree=int32,  # Its entry in `subtrees`, or NONE if few tokens are below it.
)
SUBTREE = _record(  # A summary of the tokens below a node.
    low=int64,  # The characters that they have after the node.
    high=int64,
    start=int32,  # The tokens are `trie_order[start:stop]`.
    stop=int32,
    length=int32,  # The most bytes after the node. With a wide character, it is more than any proof covers.
)
SYMBOL = _record(  # A wide character of some token. If the token cuts it short, it may be any of a range.
    first=int32,
    last=int32,
)

# The linked automaton.

CHAR_CLASS = _record(  # A character class.
    low=int64,
    high=int64,
    cost=int64,  # The number of tokens that spell `best`. It is NONE until first needed.
    start=int32,  # Its bounds are `program[start:stop]`.
    stop=int32,
    wide=int32,
    best=int32,  # The member that is cheapest to spell.
    breadth=int32,  # Its size, if it is large enough to repay a slice, and otherwise 0.
)
POSITION = _record(  # What is known about one word of the code.
    cost=int64,  # The cost from here to the end of its region or, outside a region, of its rule.
    ticks=int32,  # The number of TICKs on that way.
    region=int32,  # The instruction that opens its region, or NONE, or OPERAND.
    rule=int32,  # The RULE that it is in.
    stack=int32,  # For a RULE, the stack that the current closure has given it.
)
FIRST_SET = _record(  # What can be read first from a position, or after a rule returns to a stack.
    low=int64,
    high=int64,
    broadest_cost=int64,  # The cost of finishing through `broadest`.
    flags=int32,  # These are defined in `first_sets.py`.
    broadest=int32,  # The position of the broadest class among them, or NONE.
    reaches_wide=int32,  # For a position, whether ASCII word characters can lead to a wide character.
    is_greedy=int32,  # For a RULE, whether it is part of a terminal that takes the longest match.
)

# The item sets.

ITEM = _record(  # A position, with the register and the stack that it was reached with.
    cost=int64,  # In a stack, the first item that waits for a rule has the cost of finishing after that rule.
    tag=int32,  # STATE_TAG, SEEN_TAG or a YOUNG_TAG. In a stack, it is the rule that the item waits for.
    position=int32,
    register=int32,
    stack=int32,
)
ITEM_SET = _record(  # An interned set of items. The fields marked "State" mean nothing for other kinds.
    hash=int64,
    shape=int64,  # A hash of its own and its stacks' positions. Sets that differ only in counts share it.
    low=int64,  # State: the characters that it allows.
    high=int64,
    cost=int64,  # State: its cost, or NONE until first needed.
    search_stamp=int64,  # State: says whether a proof's search has reached it, and at what depth.
    start=int32,  # Its items are `items[start : start + count]`.
    count=int32,
    chain=int32,  # The next item set in the same bucket.
    depth=int32,  # One more than the depth of its deepest stack.
    wide=int32,  # State: the wide characters that it allows.
    broadest_class=int32,  # State: its class with the greatest `breadth`, or NONE.
    open=int32,  # State: an item of its that is at an OPEN instruction, or NONE.
    edges=int32,  # State: the first of its edges for ASCII characters.
    wide_edges=int32,  # State: the first of its edges for wide characters, and for going past terminal ends.
    plans=int32,  # State: the first of its plans. There is one for each handle that names it.
    accepts=int32,  # State: whether the text may end here.
    mask=int32,  # State: its stored mask, or NONE.
    flags=int32,  # State: NAMES, HAS_END and the others.
    token_edges=int32,  # State: the first of its edges for whole tokens.
)
TERMINAL_INFO = _record(  # More about a state, in an automaton that has terminal ends.
    greedy_low=int64,  # The characters that continue one of its longest-match terminals.
    greedy_high=int64,
    taken_low=int64,  # Those of them with which such a terminal matches.
    taken_high=int64,
    beyond=int64,  # The cost of finishing once the rule of `lexer` has returned.
    is_greedy_wide=int32,  # Whether a wide character continues such a terminal.
    lexer=int32,  # A state that has only this one's broadest class, or NONE. It is UNKNOWN at first.
    reaches_wide=int32,  # Whether ASCII word characters can lead from it to a wide character.
)
BUCKET = _record(  # One bucket of two hash tables. Each field is the start of a chain.
    item_set=int32,
    mask=int32,
)
EDGE = _record(  # A transition, in a state's linked list.
    low=int64,  # The characters that take it. Any other kind of edge keeps a key in these two fields.
    high=int64,
    target=int32,  # The state that it leads to, or NONE.
    next=int32,
)
VISIT = _record(  # A slot of the hash table of the items that a closure has followed.
    stamp=int64,  # The slot is in use only if this is the current `stamp`, so the table is never cleared.
    position=int32,
    kind=int32,  # The register, or one value for all the counts that are past their minimum.
    stack=int32,
    register=int32,
)
TALLY = _record(  # What a SET still needs once some of its members have been seen.
    total=int64,  # The number of members seen, with repeats.
    required=int64,  # The number of required members that are missing.
    short=int64,  # The number of distinct members that its minimum still asks for.
    cost=int64,  # The least that the missing members cost.
    max_cost=int64,  # The cost of the costliest optional member among them.
    barrier=int64,  # The first leading member that is missing. No member after it may be taken yet.
    header=int32,  # The SET and the set of seen members that this entry is for.
    seen=int32,
)

# The masks.

MASK = _record(  # A stored mask.
    hash=int64,
    start=int64,  # Where it starts in `pool`.
    count=int32,  # The number of token ids there, or -1 if it is stored as bits.
    chain=int32,  # The next mask in the same bucket.
)
BRANCH = _record(  # A node that a walk has yet to expand, and the state at that node.
    handle=int64,
    node=int32,
)
RUN = _record(  # A proof that a state reads every text of up to `length` of some ASCII characters.
    low=int64,
    high=int64,
    max_cost=int64,  # The highest cost of a state on the way.
    item_set=int32,
    length=int32,
)
TAILS = _record(  # The characters that one of `tail_masks` was made for.
    low=int64,
    high=int64,
    wide=int32,
)
SLICE = _record(  # The key of a cached slice, which `slices.py` explains.
    starts_low=int64,
    starts_high=int64,
    starts_wide=int64,
    run_low=int64,
    run_high=int64,
    run_wide=int64,
    no_exits_low=int64,
    no_exits_high=int64,
    no_exits_wide=int64,
    longest_tail=int64,
    runs_partial_singly=int64,
    count=int64,  # The number of tokens that it leaves to be run singly, or NONE if a walk is cheaper.
)
TERMINAL_MASK = _record(  # The tokens below `node` that the state `lexer` reads by itself.
    slack=int64,  # It goes through no state that costs more than this.
    max_cost=int64,  # The highest cost that it does go through.
    node=int32,
    lexer=int32,
    exits=int32,  # Where its exits start in `terminal_pool`.
    tokens=int32,  # Where its tokens start there.
    count=int32,  # The number of its tokens.
)
PATH_BRANCH = _record(  # As BRANCH, for a walk that also keeps the bytes that led to the node.
    handle=int64,
    node=int32,
    length=int32,  # The number of those bytes.
)

# The plans.

PLAN = _record(  # The first step of a state's cheapest way to finish.
    need=int64,  # The number of tokens that spell the whole way, or NONE until it is known.
    handle=int64,
    byte=int32,  # What it reads next: a byte, or BREAK, or a token's id plus BYTES.
    after=int32,  # The plan of the state after that.
    sibling=int32,  # The plan of another handle of the same item set.
)
PIECE = _record(  # What `completion.py` knows about one position.
    tokens=int64,  # The number of tokens from a cut here to the cut at `next`.
    way=int32,  # The position that follows it on the cheapest way.
    next=int32,  # A position. For a MEMBER, it is the first character of the member that follows.
)
FRAME = _record(  # A call or a region that `completion.py` is spelling.
    at_cut=int64,  # The number of tokens up to `last_cut`.
    at_iteration=int64,  # The number up to the last cut of a loop, or up to the cut in `last_member`.
    max_cost=int64,  # A SET's plan takes each optional member that costs less than this,
    spare=int64,  # and this many more that cost just as much.
    origin=int32,  # The instruction that opened the frame.
    register=int32,
    last_cut=int32,
    last_member=int32,
    member=int32,  # The member that the plan takes next.
    begun=int32,  # The member that was under way at the start, which it does not take again.
    passed=int32,  # How far it has got through the set of seen members.
)
SPELLING = _record(  # A token that may be under way in the text being spelled.
    before=int64,  # The number of tokens before it.
    node=int32,  # The trie node of its bytes so far.
)
RETURN = _record(  # A spelling that has reached the end of `rule`, and goes on with the items of `stack`.
    before=int64,
    node=int32,
    stack=int32,
    rule=int32,
    is_new=int32,  # Whether those items have yet to be followed.
)
