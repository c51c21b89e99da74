"""Finds the tokens that start another entry of a container, and how many values that entry is sure to have.

That number is the entry's *room*. While it exceeds the number of entries so far, some value must be unused,
so the token cannot be a dead end and needs no search. For example, an item that matches `[a-z]{3}` has room
for 17,576 values.

Room is a lower bound. It comes from following one text of the entry, and multiplying the numbers of letters
or digits that are interchangeable at each step. An enum usually gets little room, and so its tokens are
searched. Room depends on the automaton alone, so it is counted once for all requests.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter
from string import ascii_letters
from typing import NamedTuple

from guiderail.index.remembering.entry_trie import significant_digits
from guiderail.index.remembering.filter import History, Screening
from guiderail.index.remembering.json_text import DIGITS, QUOTE, Container, JsonText
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, Tokens, as_ids
from guiderail.index.tables import BYTES, NONE

Read = Callable[[JsonText | None, int, int, History], tuple[JsonText | None, int]]

_STRING = re.compile(rb'"(?:[^"\\]|\\.?)*(?:"|\Z)', re.DOTALL)
# A token is simple if it has one comma outside strings, with no digit before it and no end of an entry after
# it. Simple tokens can be counted in groups.
_SIMPLE = re.compile(rb"[^,0-9]*,([^,:\]}]*)")
# This stands for the text of any entry that is under way, so that an entry without it is a new one.
_UNKNOWN = b"?"
# Counting stops at this many values, or after this many bytes.
_AMPLE_ROOM, _LONGEST_COUNT = 10**6, 200
# Only this many significant digits are counted. Numbers that differ so early differ as floats too.
_COUNTED_DIGITS = 12


class Room(NamedTuple):
    """A lower bound on the values that an entry can have. The default of no values forces a search.

    Attributes:
        values: The entry has at least this many values.
        detour: None of those values has a longer detour than this.
        quote: The mark of the quote at which counting stopped, or NONE. The quote's own values multiply
            these.
    """

    values: int = 0
    detour: int = 0
    quote: int = NONE


# A room, and the tokens that start an entry with that room.
Opening = tuple[Room, TokenIds]


def openings(states: States, read: Read, handle: int, text: JsonText) -> list[Opening]:
    """Return the tokens of a state's shared mask that may start another entry, grouped by its room.

    `read` is `DistinctEntries.read`.
    """
    # Reduce the memory to an outline with nothing of this request's text, so that the answer can be shared.
    containers = [
        Container(each.is_array, each.depth, None, None, None if each.entry is None else _UNKNOWN)
        for each in text.containers
    ]
    pending = text.pending if text.is_in_string else text.pending[:1] and b"1"
    outline = JsonText(tuple(containers), text.depth, text.is_in_string, pending)
    key = "openings", states.engine.number(handle), states.shape(handle), outline
    return states.recall(key, partial(_openings, states, read, handle, outline))


def _openings(states: States, read: Read, handle: int, text: JsonText) -> list[Opening]:
    """Compute `openings` for an outline. Simple tokens that end alike are counted once for all of them."""
    lead = b"" if not text.is_in_string else b'"\\' if text.pending.endswith(b"\\") else b'"'
    (simple, endings, others), shared = _commas(states.tokens, lead), Screening(states.mask(handle))
    simple = shared.among(simple)
    alike = defaultdict(list)
    for token_id, shape in zip(simple.tolist(), states.moves(handle, simple).shapes.tolist(), strict=True):
        alike[shape, endings[token_id]].append(token_id)
    by_room = defaultdict(list, {Room(): shared.among(others).tolist()})
    for after, token_ids in alike.items():
        count = partial(_room_after, states, read, handle, text, states.tokens.text_of(token_ids[0]))
        if (room := states.recall(("room", *after, text), count)) is not None:
            by_room[room] += token_ids
    return [(room, as_ids(token_ids)) for room, token_ids in by_room.items() if token_ids]


@lru_cache(maxsize=24)
def _commas(tokens: Tokens, lead: bytes) -> tuple[TokenIds, dict[int, bytes], TokenIds]:
    """Return the tokens that have a comma outside any string, given that they follow `lead`.

    `lead` is empty outside a string. Inside one, it is a quotation mark and any pending backslash. The result
    has the simple tokens, the text of each after any open string has ended, and the other tokens.
    """
    endings, others = {}, []
    for token_id in tokens.matching(b",").tolist():
        text = lead + tokens.text_of(token_id)
        bare = _STRING.sub(b'"', text)
        if _SIMPLE.fullmatch(bare):
            endings[token_id] = _STRING.sub(b"", text, count=1) if lead else text
        elif b"," in bare:
            others.append(token_id)
    return as_ids(endings), endings, as_ids(others)


def _room_after(states: States, read: Read, handle: int, text: JsonText, token: bytes) -> Room | None:
    """Return the room of the entry that a token starts, or None if it starts none."""
    after: JsonText | None = text
    quote = NONE
    for byte in token:
        if quote != NONE:
            return Room()  # The token goes on inside a quote, so it must be searched.
        quote = _quote_at(states, handle, byte)
        after, handle = read(after, handle, byte, lambda: iter(b'""'))
        if handle == NONE or (handle := states.step(handle, byte)) == NONE:
            return Room()
    entries = [each.entry for each in after.containers] if after else []
    is_new = [entry is not None and not entry.startswith(_UNKNOWN) for entry in entries]
    if after is None or not any(is_new):
        return None
    return (
        Room() if any(is_new[:-1]) else Room(1, 0, quote) if quote != NONE else _room(states, handle, after)
    )


def _room(states: States, handle: int, text: JsonText) -> Room:
    """Count the innermost entry's values along one of its texts.

    At each step, the count is multiplied by the number of interchangeable letters or digits. It stops at the
    entry's end or at a mark.
    """
    values, length, cost, quote = 1, 0, states.cost(handle), NONE
    count, earlier = len(text.containers), text.containers[-1].earlier
    while values < _AMPLE_ROOM and length < _LONGEST_COUNT:
        letters = _interchangeable(states, handle, text)
        byte = letters[0] if letters else states.plan(handle)
        if not 0 <= byte < BYTES or (byte in b'"[{:' and states.marks(handle, byte)):
            quote = _quote_at(states, handle, byte)
            break
        text, _ = text.after(byte)
        if len(text.containers) != count or text.containers[-1].earlier is not earlier:
            break
        values, length, handle = values * max(len(letters), 1), length + 1, states.step(handle, byte)
    return Room(values, max(length + states.cost(handle) - cost, 0), quote)


def _quote_at(states: States, handle: int, byte: int) -> int:
    """Return the mark of a quote that a state opens with a byte, or NONE."""
    return min(states.marks(handle, byte), default=NONE) if byte == QUOTE else NONE


def _interchangeable(states: States, handle: int, text: JsonText) -> bytes:
    """Return the largest set of letters or digits that lead to one state and make different values.

    The result is empty unless there are at least two.
    """
    if text.is_in_string:
        letters = b"" if text.pending else ascii_letters.encode() + DIGITS
    else:
        is_counted = not text.is_in_exponent and len(significant_digits(text.pending)) < _COUNTED_DIGITS
        letters = DIGITS[1:] if is_counted else b""

    def find() -> bytes:
        afters = states.byte_moves(handle)[0, list(letters)].tolist()
        after, count = max(
            Counter(each for each in afters if each != NONE).items(), key=itemgetter(1), default=(NONE, 0)
        )
        return bytes(
            letter for letter, each in zip(letters, afters, strict=True) if each == after and count > 1
        )

    return states.recall(("interchangeable", handle, letters), find)
