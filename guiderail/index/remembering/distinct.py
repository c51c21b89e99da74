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
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from guiderail.automata.names import LONGEST_ENDLESS_KEY, Distinct
from guiderail.index.remembering.closers import closers_of
from guiderail.index.remembering.entry_trie import significant_digits, spelled, with_value
from guiderail.index.remembering.filter import (
    Configuration,
    Filter,
    History,
    NeedsStates,
    Screening,
    Symbols,
    backwards,
)
from guiderail.index.remembering.json_text import (
    BACKSLASH,
    COLON,
    QUOTE,
    Container,
    JsonText,
)
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.repeats import Repeats
from guiderail.index.remembering.room import openings
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import NO_IDS, TRIE_ROOT, TokenIds, as_ids
from guiderail.index.tables import NONE

_OPEN_ARRAY = ord("[")
_ENDS_PLAIN_TEXT = re.compile(rb'["\\\x00-\x1f]')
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
        self._closers = closers_of(states.tokens)
        self._all_keys_are_endless = all(
            name.has_endless_keys for name in self._marks.values() if name.sign == ":"
        )
        self._brackets = {ord(name.sign) for name in self._marks.values()} - {COLON}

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
        text, is_repeat = self._after(memory or JsonText(), byte)
        containers, depth = text.containers, text.depth
        if is_repeat:
            handle = self.states.without(handle, self._colon_rules if byte == COLON else self._array_rules, 0)
        elif marks and byte != COLON:
            text = JsonText((*containers, Container(byte == _OPEN_ARRAY, depth)), depth)
        elif marks:
            text = self._past_key(text, history, all(self._marks[mark].has_endless_keys for mark in marks))
        return text if text.containers else None, handle

    def _past_key(self, text: JsonText, history: History, has_endless_keys: bool) -> JsonText:
        """Take note of the colon after an undeclared key, which `text` has read and `history` has not."""
        containers, depth = text.containers, text.depth
        if containers and containers[-1].depth == depth:
            if has_endless_keys or not containers[-1].has_endless_keys:
                return text
            return JsonText((*containers[:-1], containers[-1]._replace(has_endless_keys=False)), depth)
        key = _last_string(history)
        has_endless_keys &= self._leaves_keys_endless(key)
        return JsonText(
            (*containers, Container(False, depth, with_value(None, key), None, None, has_endless_keys)), depth
        )

    def is_idle(self, memory: JsonText) -> bool:
        for each in memory.containers:
            if not each.has_endless_keys:
                return False
        candidates, entry = each.candidates, each.entry
        if candidates is None or not entry:
            return not memory.pending
        return memory.is_in_string and not memory.pending and not self._closers.can_finish(candidates)

    def pass_token(self, memory: JsonText | None, text: bytes, history: History | None) -> JsonText | None:
        if history is not None:
            return self._pass_colon(memory, text, history)
        while text and memory is not None:
            if memory.containers[-1].entry is None and not memory.pending:
                memory, text = memory.within_value(text)
            elif memory.is_in_string and not memory.pending and not _ENDS_PLAIN_TEXT.search(text):
                return memory.past(text)
            if text:
                memory, text = self._after(memory, text[0])[0], text[1:]
                memory = memory if memory.containers else None
        return memory

    def _pass_colon(self, memory: JsonText | None, text: bytes, history: History) -> JsonText | None:
        """Pass a token whose mark can only be at its one colon."""
        before, colon, rest = text.partition(b":")
        if not (colon and self._all_keys_are_endless) or COLON in rest or not self._brackets.isdisjoint(text):
            raise NeedsStates
        memory = self.pass_token(memory, before, None) or JsonText()
        if memory.is_in_string:
            raise NeedsStates
        return self.pass_token(
            self._past_key(self._after(memory, COLON)[0], (before, history), True), rest, None
        )

    def _after(self, memory: JsonText, byte: int) -> tuple[JsonText, bool]:
        """As `JsonText.after`, but this also notes when a key stops its object from counting as endless."""
        text, is_repeat = memory.after(byte)
        key = memory.containers[-1].entry if byte == COLON and memory.containers else None
        if key and not memory.is_in_string and not self._leaves_keys_endless(key):
            text = text._replace(
                containers=tuple([each._replace(has_endless_keys=False) for each in text.containers])
            )
        return text, is_repeat

    def _leaves_keys_endless(self, key: bytes) -> bool:
        """A long key may have no room to grow, and a very short one may be repeated by a single token."""
        return len(key) <= LONGEST_ENDLESS_KEY and key not in self._closers.whole_strings

    def plan(self, reader: Reader, config: Configuration, memory: JsonText) -> Symbols | None:
        if not memory.may_repeat:
            return ()
        way_out = Repeats(reader, self.slot).way_out(config)
        # A way out that ends a number may have been found for an item that could not be the last, or had to
        # be. So its separator is left off, and is planned when the number has been written.
        return None if way_out is None else way_out.text.rstrip(b",]}") or way_out.text[:1]

    def detour(self, reader: Reader, config: Configuration, memory: JsonText) -> int | None:
        return Repeats(reader, self.slot).detour(config) if memory.may_repeat else 0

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

    def screen(self, reader: Reader, config: Configuration, screening: Screening) -> None:
        text: JsonText | None = config.memories[self.slot]
        if text is None:
            if len(token_ids := screening.among(self._two_entries)):
                reader.judge(
                    config, token_ids[self.states.moves(config.handle, token_ids).marks != 0], screening
                )
            return
        if text.may_repeat:
            suspects = Repeats(reader, self.slot).suspects(config, TRIE_ROOT)
            screening.refuse(np.frombuffer(bytearray(suspects.dead), np.int32))
            screening.add_unproved(
                np.frombuffer(bytearray(suspects.live), np.int32), suspects.detour, singly=True
            )
        taken = 1 + max(each.earlier.count if each.earlier else 0 for each in text.containers)
        for (room, detour, quote), token_ids in openings(self.states, self.read, config.handle, text):
            if quote != NONE and self._quote_room is not None:
                values, length = self._quote_room(quote)
                room, detour = room * values, detour + length
            if room > taken:
                screening.add_unproved(token_ids, detour, singly=False)
            else:
                _judge_layouts_together(reader, config, screening.among(token_ids), screening)


def _judge_layouts_together(
    reader: Reader, config: Configuration, token_ids: TokenIds, screening: Screening
) -> None:
    """Tokens that differ only in the whitespace after their last comma are all dead ends, or none is."""
    layouts = defaultdict(list)
    for token_id in token_ids.tolist():
        text = reader.states.tokens.text_of(token_id)
        layouts[text.rstrip() if text.rstrip().endswith(b",") else text].append(token_id)
    for alike in map(as_ids, layouts.values()):
        reader.judge(config, alike[:1], screening)
        if not len(screening.among(alike[:1])):
            screening.refuse(alike)
        elif len(alike) > 1:
            screening.add_unproved(alike, 0, singly=False)


def _last_string(history: History) -> bytes:
    """Return the JSON string with which the text ends, as it is on a path of `EntryTrie`."""
    text = bytearray()
    for byte in backwards(history):
        if len(text) > 1 and text[-1] == QUOTE and byte != BACKSLASH:
            break  # an opening mark never follows a backslash, and every mark inside the string does
        text.append(byte)
    text.reverse()
    with suppress(ValueError):
        return b'"%b"' % spelled(json.loads(text))
    return bytes(text)
