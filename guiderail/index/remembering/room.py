"""Finds the tokens that start another entry of a container, and how many values that entry is sure to have.

That number is the entry's *room*. While it is more than the container's entries, some value is unused, and
the token needs no search. Room depends on the automaton alone, so it is counted once for all requests.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from string import ascii_letters
from typing import NamedTuple

from guiderail.automata.names import Quoted
from guiderail.index.kernels.tables import BYTES, NONE
from guiderail.index.remembering.filter import History, Screening
from guiderail.index.remembering.json_text import DIGITS, Container, JsonText, significant_digits
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, Tokens, as_ids

Read = Callable[[JsonText | None, int, int, History], tuple[JsonText | None, int]]

_STRING = re.compile(rb'"(?:[^"\\]|\\.?)*(?:"|\Z)', re.DOTALL)
# One comma, which ends no number of the token's own, and after which no entry ends.
_SIMPLE = re.compile(rb"[^,0-9]*,([^,:\]}]*)")
_UNKNOWN = b"?"  # stands for the text of any entry that is under way
_AMPLE_ROOM, _LONGEST_COUNT = 10**6, 200  # values, and the bytes in which they are counted
_COUNTED_DIGITS = 12  # numbers that differ this early differ as floats too
_NO_ROOM = (0, 0)


class Opening(NamedTuple):
    """Tokens that start an entry which has at least `room` values, each with at most this detour."""

    room: int
    detour: int
    token_ids: TokenIds


def openings(states: States, read: Read, handle: int, text: JsonText) -> list[Opening]:
    """Return the tokens of a state's shared mask that may start another entry. `read` is the filter's."""
    containers = [
        Container(each.is_array, each.depth, None, None, None if each.entry is None else _UNKNOWN)
        for each in text.containers
    ]
    pending = text.pending if text.is_in_string else text.pending[:1] and b"1"
    outline = JsonText(tuple(containers), text.depth, text.is_in_string, pending)
    key = "openings", states.engine.number(handle), states.shape(handle), outline
    return states.recall(key, partial(_openings, states, read, handle, outline))


def _openings(states: States, read: Read, handle: int, text: JsonText) -> list[Opening]:
    lead = b"" if not text.is_in_string else b'"\\' if text.pending.endswith(b"\\") else b'"'
    (simple, endings, others), shared = _commas(states.tokens, lead), Screening(states.mask(handle))
    simple = shared.among(simple)
    alike = defaultdict(list)
    for token_id, shape in zip(simple.tolist(), states.moves(handle, simple).shapes.tolist(), strict=True):
        alike[shape, endings[token_id]].append(token_id)
    by_room = defaultdict(list, {_NO_ROOM: shared.among(others).tolist()})
    for after, token_ids in alike.items():
        count = partial(_room_after, states, read, handle, text, states.tokens.text_of(token_ids[0]))
        if (room := states.recall(("room", *after, text), count)) is not None:
            by_room[room] += token_ids
    return [Opening(*room, as_ids(token_ids)) for room, token_ids in by_room.items() if token_ids]


@lru_cache(maxsize=24)
def _commas(tokens: Tokens, lead: bytes) -> tuple[TokenIds, dict[int, bytes], TokenIds]:
    """Return the tokens that have a comma outside any string, if they follow `lead`.

    They are the simple ones, the text of each of those from where any open string ends, and the others.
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


def _room_after(
    states: States, read: Read, handle: int, text: JsonText, token: bytes
) -> tuple[int, int] | None:
    """Return the room and the detour of the entry that a token starts, or None if it starts none."""
    after: JsonText | None = text
    for byte in token:
        if any(isinstance(states.names[mark], Quoted) for mark in states.marks(handle, byte)):
            return _NO_ROOM  # a quote's values depend on its source
        after, handle = read(after, handle, byte, lambda: iter(b'""'))
        if handle == NONE or (handle := states.step(handle, byte)) == NONE:
            return _NO_ROOM
    if after is None:
        return None
    is_new = [each.entry is not None and not each.entry.startswith(_UNKNOWN) for each in after.containers]
    return None if not any(is_new) else _NO_ROOM if any(is_new[:-1]) else _room(states, handle, after)


def _room(states: States, handle: int, text: JsonText) -> tuple[int, int]:
    """Follow one text of the innermost entry, and multiply the letters or digits that could replace its own."""
    room, length, cost = 1, 0, states.cost(handle)
    count, earlier = len(text.containers), text.containers[-1].earlier
    while room < _AMPLE_ROOM and length < _LONGEST_COUNT:
        letters = _interchangeable(states, handle, text)
        byte = letters[0] if letters else states.plan(handle)
        if not 0 <= byte < BYTES or states.marks(handle, byte):
            break
        text, _ = text.after(byte)
        if len(text.containers) != count or text.containers[-1].earlier is not earlier:
            break
        room, length, handle = room * max(len(letters), 1), length + 1, states.step(handle, byte)
    return room, max(length + states.cost(handle) - cost, 0)


def _interchangeable(states: States, handle: int, text: JsonText) -> list[int]:
    """Return the most letters or digits that lead to one state and make different values, if there are two."""
    if text.is_in_string:
        letters = b"" if text.pending else ascii_letters.encode() + DIGITS
    else:
        is_counted = not text.is_in_exponent and len(significant_digits(text.pending)) < _COUNTED_DIGITS
        letters = DIGITS[1:] if is_counted else b""
    by_state = defaultdict(list)
    for letter in letters:
        by_state[states.step(handle, letter)].append(letter)
    by_state.pop(NONE, None)
    most = max(by_state.values(), key=len, default=[])
    return most if len(most) > 1 else []
