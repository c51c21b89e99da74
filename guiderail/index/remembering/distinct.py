"""The filter for `uniqueItems`, and for an object's undeclared keys, which must not repeat either.

The memory is a `JsonText`, which holds each open container's earlier entries. The rule is checked where an
entry ends. After a repeat, the automaton loses the branches that have a mark for that container. So in a
union, only the branch that asks for distinct entries is held to the rule.

An array is remembered from its marked bracket. An object is remembered only from the marked colon after its
first undeclared key, so an object that keeps to its declared keys costs nothing.

Refusing a repeat at its end is not enough, because the text may have no other way on by then. In an array of
unique booleans, `[true,t` is already a dead end, and so is `[true,false,`. Tokens of the first kind keep an
entry equal to the start of an earlier one, and `repeats` searches them. Tokens of the second kind start
another entry, which needs a value that is still unused. `room` usually shows that there is one, and otherwise
each such token is searched.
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
# Significant digits beyond this many hardly ever change a float.
_FULL_FLOAT = 17
# These match the tokens that open a container, hold a whole entry of it, and get far enough into the next
# entry to risk a repeat. No other token needs screening while the memory is None.
_TWO_ITEMS, _TWO_KEYS = rb"[\[{].*,", rb':(?:[^"]|"(?:[^"\\]|\\.)*")*,\s*".'


class DistinctEntries(Filter[JsonText]):
    """Refuses an array's item or an object's key that equals an earlier one in the same container."""

    signs = b"[{:"
    refusal = "an array's item or an object's key would then repeat another"

    def __init__(
        self, states: States, slot: int, quote_room: Callable[[int], tuple[int, int]] | None
    ) -> None:
        """`quote_room` is `Quotes.room`, for entries that are quotes. It is None if there is no source."""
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
            # Where free text comes before the JSON, another JSON value could start inside this string. The
            # memory can follow only one of the two. It stays with the one under way, unless no other branch
            # is left.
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
        """Update the memory for the marked colon after an undeclared key.

        `text` has read the colon, and `history` has not. At an object's first such colon the key was not
        being followed, so it is read back from the history.
        """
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
        """The filter is idle if every container has endless keys and no one token can finish a repeat."""
        for each in memory.containers:
            if not each.has_endless_keys:
                return False
        candidates, entry = memory.containers[-1].candidates, memory.containers[-1].entry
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
        """Do the work of `pass_token` for a token that passes a mark.

        Without the states, the mark is known only if it must be the token's one colon. Otherwise this raises
        `NeedsStates`.
        """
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
        """Read a byte as `JsonText.after` does, and clear `has_endless_keys` after a key that breaks it."""
        text, is_repeat = memory.after(byte)
        key = memory.containers[-1].entry if byte == COLON and memory.containers else None
        if key and not memory.is_in_string and not self._leaves_keys_endless(key):
            text = text._replace(
                containers=tuple([each._replace(has_endless_keys=False) for each in text.containers])
            )
        return text, is_repeat

    def _leaves_keys_endless(self, key: bytes) -> bool:
        """Return whether an object still counts as having endless keys once it has this key.

        A long key may have no room to grow into a new one, and a very short key may be repeated by a single
        token.
        """
        return len(key) <= LONGEST_ENDLESS_KEY and key not in self._closers.whole_strings

    def plan(self, reader: Reader, config: Configuration, memory: JsonText) -> Symbols | None:
        if not memory.may_repeat:
            return ()
        way_out = Repeats(reader, self.slot).way_out(config)
        # A cached way out that ends a number may have been found for an item that could not be the last, or
        # for one that had to be. So its separator is left off, and is planned once the number has been
        # written.
        return None if way_out is None else way_out.text.rstrip(b",]}") or way_out.text[:1]

    def detour(self, reader: Reader, config: Configuration, memory: JsonText) -> int | None:
        return Repeats(reader, self.slot).detour(config) if memory.may_repeat else 0

    def skip(self, memory: JsonText, after: int, text: bytes) -> JsonText | None:
        return memory.past(text) if memory.is_in_string and not memory.pending else None

    def choices(self, memory: JsonText) -> Collection[int] | None:
        """Keep a search from trying bytes that cannot make a number differ.

        No exponent changes a zero, and a float that has all its significant digits has no room for more.
        """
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
        # This many values may be used up: the earlier entries, and the one under way.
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
    """Judge tokens by reading them, but read only one of those that differ just in their final whitespace.

    Tokens that differ only in the whitespace after their last comma are either all dead ends, or none is.
    """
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
    """Return the JSON string at the end of the history, spelled as on a path of an `EntryTrie`.

    The history ends just before a key's colon, and the automaton allows no whitespace there.
    """
    text = bytearray()
    for byte in backwards(history):
        if len(text) > 1 and text[-1] == QUOTE and byte != BACKSLASH:
            # This is the opening mark: it never follows a backslash, and every mark inside the string does.
            break
        text.append(byte)
    text.reverse()
    with suppress(ValueError):
        return b'"%b"' % spelled(json.loads(text))
    return bytes(text)
