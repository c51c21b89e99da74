"""Decides thousands of tokens at once, by combining masks that were made with the vocabulary.

A token's *tail* is all but its first character. Take some first characters, and a proof about the state after
them (`proofs` defines a proof, its run and its exits). Of the tokens that start with those characters:

- one whose tail lies within the proof's run and length is allowed;
- one whose tail holds an exit is *run singly*, which means that the state is stepped through its bytes;
- one whose tail is too long is run singly too, unless the proof says that no longer text is read;
- every other one is refused.

That split of the vocabulary is a *slice*. Inside a JSON string, `hello` is allowed by its tail `ello`, and
`.",` is run singly because `"` is an exit. Only about a hundred of GPT-2's tokens are run singly there.

Making a slice takes several passes over a mask, and using it takes one. A slice depends on sets of characters
and not on a state, so an index keeps its last few, and all its strings share one. `vocabulary` describes the
masks that slices are made from.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.index.kernels.bits import count_bits, from_on, lowest, lowest_bit, without_lowest
from guiderail.index.kernels.classes import Characters, wide_bounds
from guiderail.index.kernels.decorators import inlined, kernel, view
from guiderail.index.kernels.modes import admits
from guiderail.index.kernels.proofs import ANY_LENGTH, Proof
from guiderail.index.kernels.steps import read_bytes, step
from guiderail.index.tables import (
    ALL_WIDE,
    ASCII,
    BYTES,
    MASK_ONLY,
    NO_WIDE,
    NONE,
    SHORT_LIST,
    UNKNOWN,
    WITHIN_BUDGET,
    Tables,
    Words,
)

# In `posting_starts`, the lists for the wide symbols start at this index.
_SYMBOLS = ASCII + 1


class _Key(NamedTuple):
    """All that a slice depends on, and so its key in the cache `slices`."""

    starts: Characters  # The first characters of the tokens that it decides.
    run: Characters
    no_exits: Characters
    # A token with a longer tail is run singly. This is ANY_LENGTH if the state refuses all that are too long.
    longest_tail: int
    runs_partial_singly: (
        bool  # Whether every partial token, one that stops inside a character, is run singly.
    )


@view
def _mask_in(t: Tables, table: Words, index: int) -> Words:
    """Return one mask of a table that stores many masks end to end."""
    return table[index * t.words : (index + 1) * t.words]


@inlined
def _clear_listed(t: Tables, mask: Words, posting: int) -> None:
    """Remove from `mask` the tokens in one list of `postings`."""
    for token in t.postings[t.posting_starts[posting] : t.posting_starts[posting + 1]]:
        mask[token >> 5] &= ~(1 << (token & 31))


@kernel
def _clear_holders(t: Tables, mask: Words, character: int) -> None:
    """Remove from `mask` the tokens whose tails hold a character. ASCII (128) means any wide one."""
    if t.holder_counts[character] < SHORT_LIST:
        _clear_listed(t, mask, character)
    else:
        holders = _mask_in(t, t.tail_holds, character)
        for index in range(len(mask)):
            mask[index] &= ~holders[index]


@kernel
def _tails_within(t: Tables, characters: Characters, keep: int) -> int:
    """Return the slot in `tail_masks` of the mask of the tokens whose tails lie within `characters`.

    The slots are a cache that is overwritten in rotation. The slot `keep`, which the caller is still using,
    is never overwritten. If the wide kind is that of a class, a wide first character is tested as well.
    """
    low, high, wide = characters
    for slot in range(min(t.tail_count, len(t.tails))):
        if t.tails[slot].low == low and t.tails[slot].high == high and t.tails[slot].wide == wide:
            return slot
    t.tail_count += t.tail_count % len(t.tails) == keep  # Skip the slot `keep`.
    slot = t.tail_count % len(t.tails)
    t.tail_count += 1
    t.tails[slot].low, t.tails[slot].high, t.tails[slot].wide = characters
    mask = _mask_in(t, t.tail_masks, slot)
    # Start with every token, and remove those that hold a character from outside the set.
    for index in range(len(mask)):
        mask[index] = -1
    low, high = ~low, ~high
    while low | high != 0:
        _clear_holders(t, mask, lowest(low, high))
        low, high = without_lowest(low, high)
    if wide == NO_WIDE:
        _clear_holders(t, mask, ASCII)
    elif wide != ALL_WIDE:
        # The symbols ascend by `first`, so one pass merges them with the class's bounds. A symbol is outside
        # the class if an even number of bounds precede it and the next bound is past its end. So the last
        # character of a partial token stays if it can still become a member.
        bounds = wide_bounds(t, wide)
        passed = 0
        for symbol_id, symbol in enumerate(t.symbols):
            while passed < len(bounds) and bounds[passed] <= symbol.first:
                passed += 1
            if passed & 1 == 0 and (passed == len(bounds) or bounds[passed] > symbol.last):
                _clear_listed(t, mask, _SYMBOLS + symbol_id)
    return slot


@inlined
def _next_range(low: int, high: int) -> tuple[int, int]:
    """Return the start and the stop of the first range of consecutive characters in an ASCII set.

    Both are ASCII (128) if the set is empty.
    """
    start = lowest(low, high)
    from_low, from_high = from_on(start)
    return start, lowest(from_low & ~low, from_high & ~high)


@kernel
def count_starting(t: Tables, low: int, high: int) -> int:
    """Return how many tokens start with one of these ASCII characters."""
    count = 0
    while low | high != 0:
        start, stop = _next_range(low, high)
        count += t.first_counts[stop] - t.first_counts[start]
        from_low, from_high = from_on(stop)
        low, high = low & from_low, high & from_high
    return count


@kernel
def _select_starting(t: Tables, starts: Characters, mask: Words) -> None:
    """Set `mask` to the tokens that start with one of these characters.

    Any wide kind selects all the tokens that start with a wide character.
    """
    low, high, wide = starts
    for index in range(len(mask)):
        mask[index] = 0
    while low | high | wide != 0:
        start, stop = _next_range(low, high)
        from_low, from_high = from_on(stop)
        low, high = low & from_low, high & from_high
        # `first_below` treats all wide characters as one, which comes right after the ASCII ones.
        if stop == ASCII and wide != NO_WIDE:
            stop, wide = ASCII + 1, NO_WIDE
        below, up_to = _mask_in(t, t.first_below, start), _mask_in(t, t.first_below, stop)
        for index in range(len(mask)):
            mask[index] |= up_to[index] & ~below[index]


@kernel
def _select_settled(
    t: Tables, first_wide: int, tail_wide: int, runs_partial_singly: bool, mask: Words
) -> None:
    """Set `mask` to the tokens that the masks of tails can decide. A slice runs the others singly.

    With `runs_partial_singly`, partial tokens are left out.

    The masks of tails test a wide first character as if it were in the tail. So where the first character has
    another wide kind than the tail, a token that starts with a wide character is decided only if both kinds
    hold all of its wide characters.
    """
    partial_tokens, ascii_first = t.partial_tokens, _mask_in(t, t.first_below, ASCII)
    for index in range(len(mask)):
        mask[index] = ~partial_tokens[index] if runs_partial_singly else -1
    if first_wide != NO_WIDE and first_wide != tail_wide:
        for wide in (first_wide, tail_wide):
            if wide > 0:
                held = _mask_in(t, t.tail_masks, _tails_within(t, Characters(-1, -1, wide), NONE))
                for index in range(len(mask)):
                    mask[index] &= ascii_first[index] | held[index]


@view
def _singles_of(t: Tables, slot: int) -> Words:
    """Return a slice's share of `slice_tokens`, where it lists the tokens that it runs singly."""
    room = len(t.slice_tokens) // len(t.slices)
    return t.slice_tokens[slot * room : (slot + 1) * room]


@kernel
def _make_slice(t: Tables, slot: int, key: _Key) -> int:
    """Write the tokens that a slice allows to its mask, and list the tokens that it runs singly.

    Return how many tokens are listed. Return NONE if a walk is cheaper, which is when the list overflows or
    is longer than the number of tokens in the mask. This overwrites `scratch_mask`.
    """
    allowed, undecided = _mask_in(t, t.slice_masks, slot), t.scratch_mask
    # Until the loop below, `allowed` holds the tokens that the masks of tails can decide.
    _select_settled(t, key.starts.wide, key.run.wide, key.runs_partial_singly, allowed)
    within_run = _tails_within(t, key.run, NONE)
    inside = _mask_in(t, t.tail_masks, within_run)
    exitless = _mask_in(t, t.tail_masks, _tails_within(t, key.no_exits, within_run))
    decided = _mask_in(t, t.tail_within, min(key.longest_tail, t.longest))
    _select_starting(t, key.starts, undecided)
    for index in range(len(undecided)):
        settled = decided[index] & allowed[index]
        allowed[index] = undecided[index] & inside[index] & settled
        undecided[index] &= ~(exitless[index] & settled)
    singles, count = _singles_of(t, slot), 0
    for index in range(len(undecided)):
        word = undecided[index] & 0xFFFFFFFF
        while word != 0:
            if count == len(singles):
                return NONE
            singles[count] = index << 5 | lowest_bit(word)
            count, word = count + 1, word & (word - 1)
    allowed_count = 0
    for word in allowed:
        if allowed_count >= count:
            break
        allowed_count += count_bits(word & 0xFFFFFFFF)
    return count if allowed_count >= count else NONE


@inlined
def _key_at(t: Tables, slot: int) -> _Key:
    """Return the key of the slice that is cached in a slot."""
    made = t.slices[slot]
    return _Key(
        Characters(made.starts_low, made.starts_high, made.starts_wide),
        Characters(made.run_low, made.run_high, made.run_wide),
        Characters(made.no_exits_low, made.no_exits_high, made.no_exits_wide),
        made.longest_tail,
        made.runs_partial_singly != 0,
    )


@kernel
def _find_slice(t: Tables, key: _Key) -> int:
    """Return the slot of the slice with this key. If it is not cached, make it in place of the oldest.

    A slice that turns out not to be worth using is cached too, with the count NONE.
    """
    for slot in range(min(t.slice_count, len(t.slices))):
        if _key_at(t, slot) == key:
            return slot
    slot = t.slice_count % len(t.slices)
    t.slice_count += 1
    made = t.slices[slot]
    made.count = _make_slice(t, slot, key)
    made.starts_low, made.starts_high, made.starts_wide = key.starts
    made.run_low, made.run_high, made.run_wide = key.run
    made.no_exits_low, made.no_exits_high, made.no_exits_wide = key.no_exits
    made.longest_tail, made.runs_partial_singly = key.longest_tail, key.runs_partial_singly
    return slot


@kernel
def _slot_of(t: Tables, handle: int, count: int) -> int:
    """Return a state's slot among the `count` states that have a line of `moves`, one entry for each byte.

    `frontier` has the state of each slot. A new state gets the slot `count` and a line of UNKNOWN, and the
    caller must then count it. If `moves` has no room for another line, return UNKNOWN.
    """
    for slot in range(count):
        if t.frontier[slot] == handle:
            return slot
    if count < len(t.moves) // BYTES:
        t.frontier[count] = handle
        line = t.moves[count * BYTES : (count + 1) * BYTES]
        for index in range(BYTES):
            line[index] = UNKNOWN
        return count
    return UNKNOWN


@kernel
def _allow_singles(t: Tables, state_id: int, tokens: Words, mode: int) -> None:
    """Step the state through each of some tokens, and add to `mask` those that it reads and the mode admits.

    The tokens pass through the same few states, so a small transition table is quicker than each state's list
    of edges. That table is `moves`, which is filled in as it is used. An entry is the next state's slot, or
    NONE if the byte is refused, or UNKNOWN.
    """
    moves, text, offsets, mask = t.moves, t.text, t.offsets, t.mask
    # The texts are scattered, and in a large batch they have left the cache. This loop has no branch to
    # mispredict, so the processor fetches many at once. Its result is stored only so that it is not removed.
    touched = 0
    for token in tokens:
        touched |= text[offsets[token]]
    t.frontier[0] = touched
    count = _slot_of(t, state_id, 0) + 1
    for token in tokens:
        slot = 0
        for index in range(offsets[token], offsets[token + 1]):
            move = slot * BYTES + text[index]
            if moves[move] == UNKNOWN and text[index] < ASCII:
                after = step(t, t.frontier[slot], text[index])
                moves[move] = NONE if after == NONE else _slot_of(t, after, count)
                count += moves[move] == count  # Count the slot if it is a new one.
            slot = int(moves[move])
            if slot < 0:
                break
        if slot != NONE:
            # UNKNOWN means that the token has a wide character or that the table is full, so the token is
            # read again without the table.
            after = read_bytes(t, state_id, token) if slot == UNKNOWN else int(t.frontier[slot])
            if after != NONE and (mode == MASK_ONLY or admits(t, after, mode)):
                mask[token >> 5] |= 1 << (token & 31)


@kernel
def allow_slice(t: Tables, state_id: int, starts: Characters, proof: Proof, mode: int) -> bool:
    """Decide every token that starts with one of `starts`, add the allowed ones to `mask`, and return True.

    `proof` must hold for the state after each of `starts`. If a walk would be cheaper than the slice, leave
    `mask` as it is and return False.
    """
    # The length of a cut proof is left out of the key and applied below. The states of a counted loop then
    # share one slice, although each has its own length.
    longest_tail = ANY_LENGTH if proof.is_cut else proof.length
    # A partial token must still finish its character, so it needs more tokens than the state that the proof
    # saw. Under a budget, it has to be checked on its own.
    runs_partial_singly = mode == WITHIN_BUDGET
    slot = _find_slice(t, _Key(starts, proof.run, proof.no_exits, longest_tail, runs_partial_singly))
    if t.slices[slot].count == NONE:
        return False
    t.has_unlisted = 1
    mask = t.mask
    if proof.is_admitted:
        allowed, short = (
            _mask_in(t, t.slice_masks, slot),
            _mask_in(t, t.tail_within, min(proof.length, t.longest)),
        )
        for index in range(len(mask)):
            mask[index] |= allowed[index] & short[index]
    _allow_singles(t, state_id, _singles_of(t, slot)[: t.slices[slot].count], mode)
    return True
