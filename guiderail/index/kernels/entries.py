"""The kernels that the engine calls from Python, which are called *entries* (see `decorators`).

Entries trust their arguments: nothing checks that a handle, a token or a mask's id is in range. When a table
is full, an entry raises `TableFull`, and `Memory.run` grows the table and calls the entry again.
"""

from __future__ import annotations

from guiderail.index.kernels.cheapest import state_cost
from guiderail.index.kernels.classes import ALL_CHARACTERS
from guiderail.index.kernels.closure import close, push
from guiderail.index.kernels.counts import representative
from guiderail.index.kernels.decorators import brief_entry, entry, long_entry
from guiderail.index.kernels.item_sets import intern, normalize, sort_items, start_item_sets
from guiderail.index.kernels.link import settle_costs, settle_first_sets
from guiderail.index.kernels.marks import marks_passed
from guiderail.index.kernels.mask_pool import clear_if_few, load_mask, store_mask
from guiderail.index.kernels.masks import clear_mask, compute_mask
from guiderail.index.kernels.plans import sole_byte, state_need
from guiderail.index.kernels.spelling import child_by
from guiderail.index.kernels.steps import step
from guiderail.index.kernels.terminal_walk import is_barred
from guiderail.index.kernels.tokens import end_token, is_named, read_token, sole_token
from guiderail.index.kernels.validation import check_operands, read_classes, read_structure
from guiderail.index.kernels.walk import walk
from guiderail.index.tables import (
    DEAD,
    ITEM_SET_MASK,
    MASK_ONLY,
    NAMES,
    NO_WIDE,
    NONE,
    PASSED_MARK,
    ROOT,
    SEEN_TAG,
    WAITS,
    WITH_HORIZON,
    WITH_STATES,
    TableFull,
    Tables,
    Words,
)

# A state with more items than this represents itself, as sorting them would hold the GIL for too long.
_MOST_REPRESENTED = 256
# `forced` stops once the states that it has passed, with their stacks, have this many items in all.
_MOST_FORCED_WORK = 20_000
# A proof sees only states between characters, so a partial token may lead to a higher cost than it found. The
# token adds the bytes that its last character lacks. It may add more where instructions differ in their wide
# characters, as its plan may then take another character than the one that the proof followed.
_MOST_MISSING_BYTES, _COSTLIEST_CHARACTER = 3, 5


@long_entry
def link(t: Tables) -> int:
    """Validate the automaton, find its costs and FIRST sets, and reset the tables that it will fill.

    Return the cost of its cheapest match.
    """
    read_classes(t)
    read_structure(t)
    check_operands(t)
    t.item_set_count = t.mask_count = 0
    start_item_sets(t)
    settle_costs(t)
    t.commits = t.has_unsure_costs = 0
    if t.end_kinds:
        settle_first_sets(t)
    for run in t.runs:
        run.item_set = NONE
    for visit in t.visits:
        visit.stamp = 0
    return int(t.positions[0].cost)


@brief_entry
def advance(t: Tables, handle: int, token: int) -> int:
    """Return the handle after a token, or NONE if it is refused. For the handle NONE, return the start.

    If the token passes a mark, the result is `PASSED_MARK - after` instead of the handle `after`. That is
    below NONE, so one integer tells the caller both the handle and that its filters have work to do.
    """
    if handle != NONE:
        after = read_token(t, handle, token)
        return PASSED_MARK - after if after != NONE and marks_passed(t, handle, token) != 0 else after
    t.work_count = 0
    push(t, 0, 0, ROOT)
    return close(t)


@long_entry
def make_mask(t: Tables, handle: int, mode: int, out: Words) -> int:
    """Compute a state's mask, store it, write it to `out` and return its id, or NONE if `out` is too short.

    In the mode WITH_STATES, nothing is stored. `out` then gets the need after each token of `allowed`, so it
    must have room for every token, and the result is the number of those tokens.
    """
    if len(out) < t.words:
        return NONE
    # In the mode MASK_ONLY, a mask depends on no budget and has no horizon, so its id is kept with the
    # state's representative. A handle with pending bytes has no item set of its own in which to keep one.
    is_shared = mode == MASK_ONLY and handle <= ITEM_SET_MASK
    if is_shared:
        handle = representative(t, handle)
    mask_id = int(t.item_sets[handle].mask) if is_shared else NONE
    if mask_id == NONE:
        compute_mask(t, handle, mode)
        if mode == WITH_STATES:
            for index in range(t.reached_count):
                out[index] = min(state_need(t, t.reached[index]), 2**31 - 1)
            return t.reached_count
        if mode == WITH_HORIZON and t.has_unlisted:
            t.horizon += _MOST_MISSING_BYTES + _COSTLIEST_CHARACTER * t.may_mix_wide
        mask_id = store_mask(t)
        clear_if_few(t, mask_id)
        if is_shared:
            t.item_sets[handle].mask = mask_id
    load_mask(t, mask_id, out)
    return mask_id


@brief_entry
def representative_of(t: Tables, handle: int) -> int:
    """Return a handle that has the same masks as this one under any budget, and that many others share.

    The pending bytes of a character are kept as they are.
    """
    state_id = handle & ITEM_SET_MASK
    return (
        handle
        if t.item_sets[state_id].count > _MOST_REPRESENTED
        else handle - state_id + representative(t, state_id)
    )


@entry
def copy_mask(t: Tables, mask_id: int, out: Words) -> bool:
    """Write a stored mask to `out` and return True, or return False if `out` is too short."""
    if len(out) < t.words:
        return False
    load_mask(t, mask_id, out)
    return True


@brief_entry
def adopt_mask(t: Tables, words: Words) -> int:
    """Store a mask that was computed elsewhere, and return its id."""
    clear_mask(t)
    for index in range(t.words):
        t.mask[index] = words[index]
    t.has_unlisted = 1  # This tells `store_mask` that `allowed` does not list the tokens.
    return store_mask(t)


@brief_entry
def need(t: Tables, handle: int, enough: int) -> int:
    """Return the state's need, or else an upper bound on it that is at most `enough`.

    The cost is such a bound and takes no planning, so it is returned if it is low enough and not unsure.
    """
    cost = state_cost(t, handle)
    return cost if cost <= enough and (enough >= DEAD or not t.has_unsure_costs) else state_need(t, handle)


@long_entry
def bars(t: Tables, handle: int, token: int, most: int) -> bool:
    """Return whether a budget of `most` more tokens refuses a token, whatever the state after it needs.

    Only a grammar whose names can split refuses tokens in this way (see `terminal_walk`).
    """
    return not is_named(t, handle, token) and is_barred(t, handle, token, most)


@brief_entry
def intern_items(t: Tables, fields: Words) -> int:
    """Return the item set with these items. `fields` has each one's tag, position, register and stack."""
    count = len(fields) // 4
    if count > len(t.draft):
        raise TableFull("draft")
    for index in range(count):
        item = t.draft[index]
        item.tag, item.position = fields[4 * index], fields[4 * index + 1]
        item.register, item.stack = fields[4 * index + 2], fields[4 * index + 3]
    # A set of seen members is only sorted. `normalize` also drops needless items of states and stacks.
    if fields[0] == SEEN_TAG:
        sort_items(t.draft, count)
    else:
        count = normalize(t, t.draft, count)
    return intern(t, t.draft, count)


@brief_entry
def forced(t: Tables, handle: int, out: Words) -> tuple[int, int, int]:
    """Write to `out` the bytes that must come next, stopping at a state that names a token or waits for one.

    Return the number of bytes, how many of them are settled, and the handle after them all. The bytes are
    settled up to the first offset at which an allowed token could start and reach past their end. For
    example, if `":` is forced and the token `":"` is allowed, then neither byte is settled, as the model may
    prefer the longer token.
    """
    count = work = 0
    # Stopping short is always safe. The limit goes by the states' sizes and not by time or by what is cached,
    # so that every process stops at the same byte.
    while count < len(out) and work < _MOST_FORCED_WORK:
        state = t.item_sets[handle & ITEM_SET_MASK]
        for item in t.items[state.start : state.start + state.count]:
            work += 1 + t.item_sets[item.stack].count
        byte = NONE if state.flags & (NAMES | WAITS) else sole_byte(t, handle)
        after = NONE if byte == NONE else step(t, handle, byte)
        if after == NONE or state_cost(t, after) >= DEAD:
            break
        out[count], handle = byte, after
        count += 1
    # Find the longest suffix of the forced bytes that some allowed token extends.
    for start in range(count):
        node = 0
        for index in range(start, count):
            node = child_by(t, node, out[index])
            if node == NONE:
                break
        if node != NONE:
            clear_mask(t)
            walk(t, node, handle, ALL_CHARACTERS, MASK_ONLY)
            if t.allowed_count > 0 or t.has_unlisted:
                return count, start, handle
    return count, count, handle


@entry
def named_token(t: Tables, handle: int) -> int:
    """Return the only token that a state names by id. Return NONE if it names none or several, or can end."""
    return NONE if handle > ITEM_SET_MASK or t.item_sets[handle].accepts else sole_token(t, handle)


@long_entry
def past_token(t: Tables, handle: int, token: int, spelling: Words) -> int:
    """Return the handle after a named token if that token is in effect forced, and otherwise NONE.

    The token is forced if the state reads no text, or if the only text that it reads is the token's
    `spelling` and that leads to the same state.
    """
    after, state = read_token(t, handle, token), t.item_sets[handle]
    if state.low | state.high == 0 and state.wide == NO_WIDE:
        return after
    for byte in spelling:
        if handle == NONE or sole_byte(t, handle) != byte:
            return NONE
        handle = step(t, handle, byte)
    return after if handle != NONE and end_token(t, handle) == after else NONE
