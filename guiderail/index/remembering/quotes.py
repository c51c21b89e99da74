"""The filter for strings that must be pieces of a request's source.

Its memory is the piece so far. Where a piece leaves the source, the automaton loses the branches that are
quotes, so in a union the string may go on as another branch.

In a quote, one kernel walks the vocabulary's trie and the source together. Outside, the same walk decides
the tokens that open a quote, from the node where they do.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from guiderail.automata.names import Quoted
from guiderail.index.kernels import filter_entries
from guiderail.index.kernels.marks import _LAST_BIT as LAST_BIT
from guiderail.index.kernels.tables import NONE, Words
from guiderail.index.kernels.tokens import LONGEST_CHARACTER
from guiderail.index.remembering.filter import Filter, History, Place, Screening, Symbols
from guiderail.index.remembering.json_text import BACKSLASH, QUOTE, character_ranges
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.source import Source
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TRIE_ROOT, TokenIds, as_ids

# Occurrences of a piece that are compared to find its nearest end. One is enough to show that it has an end.
ANY_END, NEAR_END = 1, 1024
_CALLS_WITHIN = 110  # a string's own rules nest no deeper than this, under the default `max_nesting`
_FIRST_ESCAPED = 0x7F  # from here on, `json.dumps` may write a character as \uXXXX


class Piece(NamedTuple):
    """The start of a quote: the `depth` bytes at which the source's suffixes from `low` to `high` start.

    Attributes:
        marks: Those of the quotes that the string may be.
        has_other_branch: Whether the string may also be something that is no quote.
        escape: The start of the next character's escape.
    """

    marks: tuple[int, ...]
    has_other_branch: bool
    low: int
    high: int
    depth: int = 0
    escape: bytes = b""


class Followers(NamedTuple):
    """The tokens that go on with a piece, and for each the start and end of a span that then finishes it."""

    token_ids: TokenIds
    spans: NDArray[np.int32]
    words: Words
    longest: int


class Quotes(Filter[Piece]):
    signs = b'"'
    refusal = "a quote would then be no fitting piece of its source"

    def __init__(self, states: States, slot: int, source: Source) -> None:
        super().__init__(states, slot)
        self.source = source
        self._marks = {position: name for position, name in states.names.items() if isinstance(name, Quoted)}
        self._rules = frozenset(map(states.rule_of, self._marks))
        self._openers = states.tokens.matching(b'"', rb'".')
        self._escapers = states.tokens.matching(b"\\", rb"\\(u|\Z)")
        self._first_followers: LRUCache[object, Followers] = LRUCache(64)
        self._lock = threading.Lock()

    def read(
        self, memory: Piece | None, handle: int, byte: int, history: History
    ) -> tuple[Piece | None, int]:
        if memory is None:
            return self.opened(handle, byte), handle
        if byte == QUOTE and not memory.escape:
            return None, handle
        if byte != NONE and (piece := self._extended(memory, handle, byte)) is not None:
            return piece, handle
        return None, self._other_branch(memory, handle)

    def opened(self, handle: int, byte: int) -> Piece | None:
        """Return the empty piece if the state reads this byte as the start of a quote."""
        if not (marks := tuple([mark for mark in self.states.marks(handle, byte) if mark in self._marks])):
            return None
        has_other_branch = self.states.without(self.states.step(handle, byte), self._rules, 0) != NONE
        return Piece(marks, has_other_branch, 0, len(self.source.order))

    def plan(self, reader: Reader, place: Place, memory: Piece) -> Symbols | None:
        states, rest = self.states, self._rest(memory, place.handle, NEAR_END)
        other = self._other_branch(memory, place.handle)
        if other != NONE and (rest is None or states.cost(other) < states.cost(place.handle) + len(rest)):
            return (states.plan(other),)
        return rest

    def detour(self, reader: Reader, place: Place, memory: Piece) -> int | None:
        if (rest := self._rest(memory, place.handle, ANY_END)) is not None:
            return len(rest) - 1
        other = self._other_branch(memory, place.handle)
        return None if other == NONE else self.states.cost(other)

    def choices(self, memory: Piece) -> Collection[int] | None:
        if memory.has_other_branch or memory.escape:
            return None
        return {QUOTE, *self.source.next_bytes(memory.low, memory.high, memory.depth)}

    def screen(self, reader: Reader, place: Place, screening: Screening) -> None:
        states, piece = self.states, place.memories[self.slot]
        if piece is not None:
            screening.words &= self._allowed(reader, place, place, b"", screening)
        openers = screening.among(self._openers)
        for lead in self._leads(place.handle, openers):
            below, inside = states.tokens.below(states.tokens.node_of(lead)), reader.follow(place, lead)
            if inside is None:
                screening.refuse(below)
            elif (opened := inside.memories[self.slot]) is not None and opened.has_other_branch:
                reader.judge(place, screening.among(below), screening)
            elif opened is not None:
                allowed = Screening(self._allowed(reader, place, inside, lead, screening))
                screening.refuse(np.setdiff1d(below, allowed.among(below), assume_unique=True))

    def followers(self, piece: Piece, handle: int, lead: bytes, tries: int) -> Followers:
        """Return the tokens that start with `lead`, and go on from there with a piece that has no escape."""
        key = (piece.marks, lead, tries) if not (piece.depth or piece.has_other_branch) else None
        with self._lock:
            known = self._first_followers.get(key)
        if known is not None:
            return known
        engine, spans = self.states.engine, np.empty(2 * self.states.engine.size, np.int32)
        with engine.lock:
            arguments = *self._arrays(piece), as_ids(lead), piece.low, piece.high, piece.depth, handle, tries
            count = engine.run(filter_entries.follow_source, *arguments, spans)
            token_ids, words = engine.table("marked")[:count].copy(), engine.table("mask").copy()
        spans = spans[: 2 * count].reshape(-1, 2).copy()
        found = Followers(token_ids, spans, words, int((spans[:, 1] - spans[:, 0]).max(initial=0)))
        if key is not None:
            with self._lock:
                self._first_followers[key] = found
        return found

    def _leads(self, handle: int, token_ids: TokenIds) -> list[bytes]:
        """Return the starts of these tokens that end with a marked quotation mark, the shortest first."""
        if not len(token_ids):
            return []
        marks, leads = self.states.moves(handle, token_ids).marks, set()
        for token_id, offsets in zip(token_ids[marks != 0].tolist(), marks[marks != 0].tolist(), strict=True):
            text, at = self.states.tokens.text_of(token_id), -1
            while (at := text.find(QUOTE, at + 1, -1)) != -1:
                if offsets >> min(at, LAST_BIT) & 1:
                    leads.add(text[: at + 1])
        return sorted(leads)

    def _allowed(
        self, reader: Reader, start: Place, inside: Place, lead: bytes, screening: Screening
    ) -> Words:
        """Return a mask that is right for the tokens that start with `lead`, which leads to `inside`."""
        states, piece = self.states, inside.memories[self.slot]
        if piece.escape:
            token_ids = self._past_escape(reader, inside, TRIE_ROOT, b"", screening)
            own, is_alike = Screening(states.tokens.mask_of(token_ids)), False
        else:
            token_ids, _, words, longest = self.followers(piece, inside.handle, lead, ANY_END)
            own, is_alike = (
                Screening(words.copy()),
                not piece.has_other_branch and longest < LONGEST_CHARACTER,
            )
            screening.detour = max(screening.detour, longest)
        screening.doubt(token_ids, 0, singly=not is_alike)
        escapers = screening.among(own.among(self._escapers))
        reader.judge(start, escapers, own)
        screening.doubt(escapers, own.detour, singly=True)
        if (other := self._other_branch(piece, inside.handle)) != NONE:
            screening.detour = max(screening.detour, states.engine.horizon(other))
            return own.words | states.mask(other)
        return own.words

    def _past_escape(
        self, reader: Reader, place: Place, node: int, lead: bytes, screening: Screening
    ) -> TokenIds:
        """Return the tokens below a trie node that go on with a piece which is within an escape."""
        tokens, piece = self.states.tokens, place.memories[self.slot]
        if not piece.escape:
            followers = self.followers(piece, place.handle, lead, ANY_END)
            screening.detour = max(screening.detour, followers.longest)
            return followers.token_ids
        screening.detour = max(screening.detour, self.detour(reader, place, piece) or 0)
        found = [as_ids(tokens.at(node))]
        for byte, child in tokens.children(node).items():
            after = self.states.step(place.handle, byte) != NONE and reader.step(place, byte)
            if after and after.memories[self.slot] is not None:
                found.append(self._past_escape(reader, after, child, lead + bytes((byte,)), screening))
        return np.concatenate(found)

    def _other_branch(self, piece: Piece, handle: int) -> int:
        return self.states.without(handle, self._rules, _CALLS_WITHIN) if piece.has_other_branch else NONE

    def _arrays(self, piece: Piece) -> tuple[Words, ...]:
        return self.source.flagged, self.source.order, *self.source.ends(piece.marks)

    def _find(self, piece: Piece, text: bytes, handle: int, tries: int) -> tuple[Piece, int, int]:
        """Add some bytes to a piece. Return it, and a span that finishes it in a state, or starts at NONE."""
        marks, has_other_branch, low, high, depth, _ = piece
        arrays, start, end = self._arrays(piece), NONE, 0
        for byte in text or (NONE,):
            arguments = *arrays, low, high, depth, byte, handle, tries
            low, high, start, end = self.states.engine.run(filter_entries.extend_piece, *arguments)
            depth += byte != NONE
        return Piece(marks, has_other_branch, low, high, depth), start, end

    def _extended(self, piece: Piece, handle: int, byte: int) -> Piece | None:
        """Return the piece with one more byte, or None if no fitting piece starts so."""
        if (handle := self.states.step(handle, byte)) == NONE:
            return None
        if not piece.escape and byte != BACKSLASH:
            longer, start, _ = self._find(piece, bytes((byte,)), handle, ANY_END)
            return None if start == NONE else longer
        escape = piece.escape + bytes((byte,))
        piece = piece._replace(escape=escape.lower() if escape.startswith(b"\\u") else escape)
        for rest, longer, _ in self._escape_endings(piece, handle):
            return piece if rest else longer
        return None

    def _escape_endings(self, piece: Piece, handle: int) -> Iterator[tuple[bytes, Piece, int]]:
        """Yield each way to end a piece's escape: its bytes, and the piece and the state after them."""
        ranges = [(piece.escape, piece.escape)]
        for first, last in character_ranges(piece.escape):
            if last >= _FIRST_ESCAPED:
                ranges.append((chr(max(first, _FIRST_ESCAPED)).encode(), chr(last).encode()))
        following = (self.source.characters(piece.low, piece.high, piece.depth, *each) for each in ranges)
        for character in chain.from_iterable(following):
            spelling = (
                character if character[0] == BACKSLASH else json.dumps(character.decode())[1:-1].encode()
            )
            rest = spelling[len(piece.escape) :]
            if spelling.startswith(piece.escape) and (after := self.states.follow(handle, rest)) != NONE:
                longer, start, _ = self._find(piece, character, after, ANY_END)
                if start != NONE:
                    yield rest, longer, after

    def _rest(self, piece: Piece, handle: int, tries: int) -> bytes | None:
        """Return a text that finishes a piece, with its closing mark, or None if there is none."""
        escape = b""
        if piece.escape:
            if (ending := next(self._escape_endings(piece, handle), None)) is None:
                return None
            escape, piece, handle = ending
        _, start, end = self._find(piece, b"", handle, tries)
        return None if start == NONE else escape + self.source.data[start:end] + b'"'
