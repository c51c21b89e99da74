"""The starts of quotes: how one grows by a byte, how it can be finished, and which tokens go on with it.

The source holds each character as `json.dumps` writes it with `ensure_ascii=False`, and kernels follow that
spelling. A character past ASCII may also be written as `\\uXXXX`, which is rare, and so is followed here.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from guiderail.index.extension import filter_entries
from guiderail.index.remembering.json_text import BACKSLASH, QUOTE, character_ranges
from guiderail.index.remembering.source import Source
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, among, as_ids, set_tokens
from guiderail.index.tables import NONE, Words

# Occurrences of a piece that are compared to find its nearest end. One is enough to show that it has an end.
ANY_END, NEAR_END = 1, 1024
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
    """The tokens that go on with a piece, and the most bytes that one of them leaves to write.

    Attributes:
        token_ids: Those of `words`, and perhaps some others that have a backslash.
        spans: For each of those, the start and end of a part of the source that finishes the piece.
    """

    words: Words
    token_ids: TokenIds
    spans: NDArray[np.int32]
    longest: int


class Pieces:
    """Thread-safe. Each `handle` is the automaton's state after the piece."""

    def __init__(self, states: States, source: Source) -> None:
        self._states, self._source = states, source
        self._escapers = states.tokens.matching(b"\\", rb"\\(u|\Z)")
        self._first_followers: LRUCache[object, Followers] = LRUCache(64)
        self._lock = threading.Lock()

    def extended(self, piece: Piece, handle: int, byte: int) -> Piece | None:
        """Return the piece with one more byte, or None if no fitting piece starts so."""
        if (handle := self._states.step(handle, byte)) == NONE:
            return None
        if not piece.escape and byte != BACKSLASH:
            return self.with_text(piece, bytes((byte,)), handle)
        escape = piece.escape + bytes((byte,))
        piece = piece._replace(escape=escape.lower() if escape.startswith(b"\\u") else escape)
        for rest, longer, _ in self._escape_endings(piece, handle):
            return piece if rest else longer
        return None

    def with_text(self, piece: Piece, text: bytes, handle: int) -> Piece | None:
        """As `extended`, for bytes that are spelled as in the source, and the state after them."""
        longer, start, _ = self._find(piece, text, handle, ANY_END)
        return None if start == NONE else longer

    def rest(self, piece: Piece, handle: int, tries: int) -> bytes | None:
        """Return a text that finishes a piece, but for its closing mark; or None if there is none."""
        escape = b""
        if piece.escape:
            if (ending := next(self._escape_endings(piece, handle), None)) is None:
                return None
            escape, piece, handle = ending
        _, start, end = self._find(piece, b"", handle, tries)
        return None if start == NONE else escape + self._source.data[start:end]

    def followers(self, piece: Piece, handle: int, lead: bytes, tries: int) -> Followers:
        """Return the tokens that start with `lead`, which ends with the piece, and go on with that."""
        if piece.escape:
            return self._past_escape(piece, handle, lead)
        if piece.depth or piece.has_other_branch:
            return self._walk(piece, handle, lead, tries)
        with self._lock:
            found = self._first_followers.get(key := (piece.marks, lead, tries))
        if found is None:
            found = self._walk(piece, handle, lead, tries)
            with self._lock:
                self._first_followers[key] = found
        return found

    def _walk(self, piece: Piece, handle: int, lead: bytes, tries: int) -> Followers:
        engine = self._states.engine
        arguments = *self._arrays(piece), as_ids(lead), piece.low, piece.high, piece.depth, handle, tries
        with engine.lock:
            count, longest = engine.run(filter_entries.follow_source, *arguments)
            words, token_ids = engine.table("mask").copy(), engine.table("allowed")[:count].copy()
            spans = engine.table("spans")[: 2 * count].copy()
        for token_id in among(words, self._escapers).tolist():
            rest = self._rest_after(piece, handle, self._states.tokens.text_of(token_id)[len(lead) :])
            if rest is None:
                set_tokens(words, as_ids([token_id]), False)
            longest = max(longest, len(rest or b""))
        return Followers(words, token_ids, spans.reshape(-1, 2), longest)

    def _rest_after(self, piece: Piece, handle: int, text: bytes) -> bytes | None:
        for byte in text:
            if byte == QUOTE and not piece.escape:
                return b""
            if (longer := self.extended(piece, handle, byte)) is None:
                return None
            piece, handle = longer, self._states.step(handle, byte)
        return self.rest(piece, handle, ANY_END)

    def _past_escape(self, piece: Piece, handle: int, lead: bytes) -> Followers:
        """Walk the vocabulary's trie here, until the escape under way has ended. This gives no spans."""
        tokens = self._states.tokens
        node = tokens.node_of(lead)
        found, longest = [as_ids(tokens.at(node))], len(self.rest(piece, handle, ANY_END) or b"")
        for byte in tokens.children(node):
            if (longer := self.extended(piece, handle, byte)) is not None:
                below = self.followers(
                    longer, self._states.step(handle, byte), lead + bytes((byte,)), ANY_END
                )
                found.append(among(below.words, below.token_ids))
                longest = max(longest, below.longest)
        token_ids = np.concatenate(found)
        return Followers(tokens.mask_of(token_ids), token_ids, np.zeros((0, 2), np.int32), longest)

    def _arrays(self, piece: Piece) -> tuple[Words, ...]:
        return self._source.flagged, self._source.order, *self._source.ends(piece.marks)

    def _find(self, piece: Piece, text: bytes, handle: int, tries: int) -> tuple[Piece, int, int]:
        """Add some bytes to a piece. Return it, and a span that then finishes it, or else starts at NONE."""
        marks, has_other_branch, low, high, depth, _ = piece
        arguments = *self._arrays(piece), as_ids(text), low, high, depth, handle, tries
        low, high, start, end = self._states.engine.run(filter_entries.extend_piece, *arguments)
        return Piece(marks, has_other_branch, low, high, depth + len(text)), start, end

    def _escape_endings(self, piece: Piece, handle: int) -> Iterator[tuple[bytes, Piece, int]]:
        """Yield each way to end a piece's escape: its bytes, and the piece and the state after them."""
        ranges = [(piece.escape, piece.escape)]
        for first, last in character_ranges(piece.escape):
            if last >= _FIRST_ESCAPED:
                ranges.append((chr(max(first, _FIRST_ESCAPED)).encode(), chr(last).encode()))
        following = (self._source.characters(piece.low, piece.high, piece.depth, *each) for each in ranges)
        for character in chain.from_iterable(following):
            is_escaped = character[0] == BACKSLASH
            spelling = character if is_escaped else json.dumps(character.decode())[1:-1].encode()
            rest = spelling[len(piece.escape) :]
            after = self._states.follow(handle, rest) if spelling.startswith(piece.escape) else NONE
            if after != NONE and (longer := self.with_text(piece, character, after)) is not None:
                yield rest, longer, after
