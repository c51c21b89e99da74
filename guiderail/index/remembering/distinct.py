"""The filter for `uniqueItems`, and for an object's undeclared keys, which never repeat either.

The rule is checked where an entry ends: after a repeat, the automaton loses the branches that have a mark for
that container. So in a union, only the branch that asks for distinct entries is held to it.

An array is remembered from its marked bracket. An object is remembered only from the marked colon after
its first undeclared key, so an object that keeps to its declared keys costs nothing.

Two kinds of token can lead to a dead end. Those that keep an entry like an earlier one are left to `repeats`.
Those that start another entry need a value that is still unused: `room` usually shows that there is one, and
otherwise each such token is searched.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from guiderail.automata.names import Distinct
from guiderail.index.remembering.filter import Filter, History, Place, Screening, Symbols, backwards
from guiderail.index.remembering.json_text import (
    BACKSLASH,
    COLON,
    QUOTE,
    Container,
    JsonText,
)
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.repeats import Repeats
from guiderail.index.remembering.rivals import significant_digits, spelled, with_value
from guiderail.index.remembering.room import openings
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import NO_IDS, TRIE_ROOT, TokenIds, as_ids
from guiderail.index.tables import NONE

_OPEN_ARRAY = ord("[")
_FULL_FLOAT = 17  # significant digits
# The tokens that hold one entry of a container that they open, and get far enough into the next to matter.
_TWO_ITEMS, _TWO_KEYS = rb"[\[{].*,", rb':(?:[^"]|"(?:[^"\\]|\\.)*")*,\s*".'


class DistinctEntries(Filter[JsonText]):
    signs = b"[{:"
    refusal = "an array's item or an object's key would then repeat another"

    def __init__(
        self, states: States, slot: int, quote_room: Callable[[int], tuple[int, int]] | None
    ) -> None:
        """`quote_room` gives the room and the detour of the quote with a mark, if quotes have a source."""
        super().__init__(states, slot)
        self._quote_room = quote_room
        self._marks = {
            position: name for position, name in states.names.items() if isinstance(name, Distinct)
        }
        self._array_rules, self._colon_rules = (
            frozenset(states.rule_of(position) for position, name in self._marks.items() if name.sign == sign)
            for sign in "[:"
        )
        has_brackets = any(name.sign != ":" for name in self._marks.values())
        two_items = states.tokens.matching(b",", _TWO_ITEMS) if has_brackets else NO_IDS
        two_keys = states.tokens.matching(b",", _TWO_KEYS) if self._colon_rules else NO_IDS
        self._two_entries = np.concatenate([two_items, two_keys])
        self.is_quiet, self.reads_history = not len(self._two_entries), len(two_keys) > 0

    def read(
        self, memory: JsonText | None, handle: int, byte: int, history: History
    ) -> tuple[JsonText | None, int]:
        if byte == NONE:
            return memory, handle
        marks = (
            [mark for mark in self.states.marks(handle, byte) if mark in self._marks]
            if byte in self.signs
            else []
        )
        if marks and memory is not None and memory.is_in_string:
            # Free text comes before the JSON, and so more JSON could start inside this string. Only one of
            # the two can be followed. The one under way keeps its place, unless no other branch is left.
            others = self.states.without(handle, frozenset(map(self.states.rule_of, marks)), 0)
            if others != NONE:
                return memory.after(byte)[0], NONE if self.states.marks(others, byte) else others
            memory = None
        if memory is None and not marks:
            return None, handle
        text, is_repeat = (memory or JsonText()).after(byte)
        containers, depth = text.containers, text.depth
        if is_repeat:
            handle = self.states.without(handle, self._colon_rules if byte == COLON else self._array_rules, 0)
        elif marks and byte != COLON:
            text = JsonText((*containers, Container(byte == _OPEN_ARRAY, depth)), depth)
        elif marks and not (containers and containers[-1].depth == depth):
            first = Container(False, depth, with_value(None, _last_string(history)), None, None)
            text = JsonText((*containers, first), depth)
        return text if text.containers else None, handle

    def plan(self, reader: Reader, place: Place, memory: JsonText) -> Symbols | None:
        if not memory.may_repeat:
            return ()
        way_out = Repeats(reader, self.slot).way_out(place)
        # A way out that ends a number may have been found for an item that could not be the last, or had to
        # be. So its separator is left off, and is planned when the number has been written.
        return None if way_out is None else way_out.text.rstrip(b",]}") or way_out.text[:1]

    def detour(self, reader: Reader, place: Place, memory: JsonText) -> int | None:
        return Repeats(reader, self.slot).detour(place) if memory.may_repeat else 0

    def skip(self, memory: JsonText, after: int, text: bytes) -> JsonText | None:
        return memory.past(text) if memory.is_in_string and not memory.pending else None

    def choices(self, memory: JsonText) -> Collection[int] | None:
        """No exponent changes a zero, and a float has no room for more digits, so a search tries neither."""
        if memory.is_in_string or not memory.pending:
            return None
        count = len(significant_digits(memory.pending))
        if memory.is_in_exponent:
            return None if count else b"0,]}"
        return b"eE,]}" if b"." in memory.pending and count >= _FULL_FLOAT else None

    def is_settled(self, memory: JsonText) -> bool:
        return not memory.may_repeat

    def screen(self, reader: Reader, place: Place, screening: Screening) -> None:
        text: JsonText | None = place.memories[self.slot]
        if text is None:
            if len(token_ids := screening.among(self._two_entries)):
                reader.judge(
                    place, token_ids[self.states.moves(place.handle, token_ids).marks != 0], screening
                )
            return
        if text.may_repeat:
            suspects = Repeats(reader, self.slot).suspects(place, TRIE_ROOT)
            screening.refuse(np.frombuffer(bytearray(suspects.dead), np.int32))
            screening.doubt(np.frombuffer(bytearray(suspects.live), np.int32), suspects.detour, singly=True)
        taken = 1 + max(each.earlier.count if each.earlier else 0 for each in text.containers)
        for (room, detour, quote), token_ids in openings(self.states, self.read, place.handle, text):
            if quote != NONE and self._quote_room is not None:
                values, length = self._quote_room(quote)
                room, detour = room * values, detour + length
            if room > taken:
                screening.doubt(token_ids, detour, singly=False)
            else:
                _judge_layouts_together(reader, place, screening.among(token_ids), screening)


def _judge_layouts_together(reader: Reader, place: Place, token_ids: TokenIds, screening: Screening) -> None:
    """Tokens that differ only in the whitespace after their last comma are all dead ends, or none is."""
    layouts = defaultdict(list)
    for token_id in token_ids.tolist():
        text = reader.states.tokens.text_of(token_id)
        layouts[text.rstrip() if text.rstrip().endswith(b",") else text].append(token_id)
    for alike in map(as_ids, layouts.values()):
        reader.judge(place, alike[:1], screening)
        if not len(screening.among(alike[:1])):
            screening.refuse(alike)
        elif len(alike) > 1:
            screening.doubt(alike, 0, singly=False)


def _last_string(history: History) -> bytes:
    """Return the JSON string with which the text ends, as it is on a path of `Rivals`."""
    text = bytearray()
    for byte in backwards(history):
        if len(text) > 1 and text[-1] == QUOTE and byte != BACKSLASH:
            break  # an opening mark never follows a backslash, and every mark inside the string does
        text.append(byte)
    text.reverse()
    with suppress(ValueError):
        return b'"%b"' % spelled(json.loads(text))
    return bytes(text)
