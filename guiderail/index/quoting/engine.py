"""An engine seen through one source. Cursors use it as they do any other.

A mask is the inner engine's, which is shared and stored, less what the source refuses. In a quote that is one
AND with the tokens that follow the piece. Only tokens with a quotation mark or a backslash are tried singly.

The inner engine plans to fill each quote with the cheapest characters, which the source may lack. A real plan
is at most `weight` times as long, so a budget that is ample by that measure is left to the inner engine.
Under a tighter one, a state's need is counted along the real plan.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from guiderail.automata.names import Quoted
from guiderail.automata.opcodes import BREAK
from guiderail.index.engine import Engine, Run
from guiderail.index.kernels.tables import BYTES, NONE, Words
from guiderail.index.mask import pack, unpack
from guiderail.index.quoting.openings import MARK, escaping_tokens, openings_of
from guiderail.index.quoting.reading import Place, Reader, State
from guiderail.index.quoting.source import Source
from guiderail.index.search import NEVER
from guiderail.vocabulary.trie import trie_of
from guiderail.vocabulary.vocabulary import longest_match

_FIRST_PLACE = 1 << 62  # as a handle
_PLACE_KEY = b"\xff\xff\xff\xff"  # no other key starts so
_LONGEST_CHARACTER = 12  # bytes, as two escapes
_SPLIT_TOKENS = 2  # what a quote's own text can add by cutting a token of the plan in two


class QuotingEngine(Engine):
    """Thread-safe. It has none of an engine's tables, so a cursor always takes its general path."""

    def __init__(self, inner: Engine, quotes: Mapping[int, Quoted], source: Source, weight: int) -> None:
        self.inner, self.vocabulary, self.distinct = inner, inner.vocabulary, inner.distinct
        self.size, self.words, self.eos_ids, self.start = inner.size, inner.words, inner.eos_ids, inner.start
        self.masks, self.horizons, self.moves = {}, {}, {}
        self.is_direct = self.splits = False
        self._openings = openings_of(inner, quotes)
        self._source, self._reader = source, Reader(inner, self._openings, source)
        is_unsure = inner.is_doubtful or inner.splits or source.is_doubtful
        self._weight = NEVER if is_unsure else weight + _SPLIT_TOKENS
        self._interning = threading.Lock()
        self._places: list[Place] = []
        self._handles: dict[Place, int] = {}
        self._needs: dict[int, int] = {}
        self._plans: dict[int, tuple[int, int]] = {}

    def __getattr__(self, name: str) -> Any:
        """What belongs to σ, such as `computed`, is the inner engine's."""
        return getattr(self.inner, name)

    def briefly(self, seconds: float) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.inner.briefly(seconds)

    def key_of(self, handle: int) -> bytes:
        place = self._state(handle)
        if not isinstance(place, Place):
            return self.inner.key_of(handle)
        keys = [self.inner.key_of(each).hex() if each != NONE else "" for each in place[:2]]
        return _PLACE_KEY + json.dumps([keys, place.is_free, place.piece, place.pending.hex()]).encode()

    def handle_of(self, key: bytes) -> int:
        if not key.startswith(_PLACE_KEY):
            return self.inner.handle_of(key)
        keys, is_free, piece, pending = json.loads(key[len(_PLACE_KEY) :])
        own, rival = (self.inner.handle_of(bytes.fromhex(each)) if each else NONE for each in keys)
        return self._handle(Place(own, rival, is_free, piece, bytes.fromhex(pending)))

    def accepts(self, handle: int) -> bool:
        return handle < _FIRST_PLACE and self.inner.accepts(handle)

    def is_exhausted(self, handle: int) -> bool:
        return handle < _FIRST_PLACE and self.inner.is_exhausted(handle)

    def forced(self, handle: int) -> list[Run]:
        return self.inner.forced(self._own(handle))

    def likeness(self, handle: int) -> tuple[int, bool]:
        name, is_few = self.inner.likeness(self._own(handle))
        return name, is_few or handle >= _FIRST_PLACE

    def opens(self, handle: int) -> int:
        return self.inner.opens(self._own(handle))

    def step(self, handle: int, byte: int) -> int:
        return self._alive(self._reader.read(self._state(handle), bytes((byte,))))

    def byte_moves(self, handle: int) -> list[tuple[int, int, int]]:
        moves = self.inner.byte_moves(self._own(handle))
        return [(byte, after, cost) for byte, _, cost in moves if (after := self.step(handle, byte)) != NONE]

    def move(self, handle: int, token_id: int) -> int:
        after = self._moved(handle, token_id)
        return NONE if after != NONE and self._weight == NEVER and self.need(after) >= NEVER else after

    known_move = move

    def plan_step(self, handle: int) -> tuple[int, int]:
        if handle not in self._plans:
            state = self._state(handle)
            if isinstance(state, Place):
                symbol, after = self._reader.planned(state), NONE
            else:
                symbol, after = self.inner.plan_step(handle)
            if 0 <= symbol < BYTES and (symbol == MARK or isinstance(state, Place)):
                after = self.step(handle, symbol)
            self._plans[handle] = symbol, after
        return self._plans[handle]

    def need(self, handle: int, enough: int = 0) -> int:
        state, ample = self._state(handle), self._ample(enough)
        is_bounded = ample >= 0 and (not isinstance(state, Place) or (state.is_free and state.rival == NONE))
        if is_bounded and self.inner.need(self._own(handle), ample) <= ample:
            return enough
        passed: dict[int, None] = {}
        while (handle := self._like(handle)) not in self._needs:
            if handle == NONE or handle in passed or self.accepts(handle):
                self._needs[handle] = 0 if handle != NONE and self.accepts(handle) else NEVER
            else:
                passed[handle] = None
                handle = self._after_planned_token(handle)
        need = self._needs[handle]
        for each in reversed(passed):
            self._needs[each] = need = min(need + 1, NEVER)
        return need

    def fill(self, handle: int, remaining: int | None, words: Words) -> None:
        self.inner.fill(self._own(handle), None, words)
        words[: self.words] = self._mask(handle, remaining)

    def narrows(self, handle: int, remaining: int) -> bool:
        return not np.array_equal(self._mask(handle, remaining), self._mask(handle, None))

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        pieces: list[str] = []
        handle = self.start
        for token_id in token_ids:
            self._reader.read(self._state(handle), self.vocabulary.texts[token_id] or b"", pieces)
            handle = self._moved(handle, token_id)
        return pieces

    def _mask(self, handle: int, remaining: int | None) -> Words:
        state, own = self._state(handle), self._own(handle)
        left = NEVER - 1 if remaining is None else min(remaining, NEVER) - 1
        allowed = self._inner_mask(own, None)
        is_ample = self._weight < NEVER and remaining is None
        sure = allowed if is_ample else self._inner_mask(own, max(self._ample(left) + 1, 0))
        # So that `is_near_end` holds only where it is worth asking.
        self.horizons[handle] = 0 if np.array_equal(sure, allowed) else NEVER
        if isinstance(state, Place):
            tried = allowed if state.pending else allowed & escaping_tokens(self.vocabulary)
            allowed = tried | allowed & self._source.tokens_after(state.piece)
            sure = sure & allowed & ~tried if state.is_free and state.rival == NONE else sure & 0
            if state.rival != NONE:
                sure = self._mask(state.rival, remaining) & ~allowed
        else:
            entering = pack(self._openings.entering(own), self.size)
            sure = sure & ~entering
            if (allowed & ~sure & ~entering).any():
                token_ids, handles, _ = self.inner.successors(own)
                stays = ~np.isin(token_ids, self._openings.entering(own))
                token_ids, (distinct, which) = (
                    token_ids[stays],
                    np.unique(handles[stays], return_inverse=True),
                )
                fits = np.array([self.need(each, left) <= left for each in distinct.tolist()], np.bool_)
                sure |= pack(token_ids[fits[which]], self.size)
            allowed = entering
        judged = []
        for token_id in unpack(allowed & ~sure).tolist():
            after = self.move(handle, token_id)
            if after != NONE and (remaining is None or self.need(after, left) <= left):
                judged.append(token_id)
        return sure | pack(np.array(judged, np.int64), self.size)

    def _inner_mask(self, handle: int, remaining: int | None) -> Words:
        words = np.empty(self.words, np.int32)
        self.inner.fill(handle, remaining, words)
        return words

    def _ample(self, tokens: int) -> int:
        """Return the inner need under which so many tokens are sure to be enough."""
        return -1 if self._weight == NEVER else (tokens - _LONGEST_CHARACTER) // self._weight

    def _moved(self, handle: int, token_id: int) -> int:
        state, text = self._state(handle), self.vocabulary.texts[token_id] or b""
        if isinstance(state, Place):
            if not text:
                return NONE if state.rival == NONE else self._moved(state.rival, token_id)
            return self._alive(self._reader.read(state, text))
        # Only the inner engine knows what counts or names whole tokens, which nothing in a quote does.
        after = self.inner.known_move(handle, token_id)
        if after == NONE or MARK not in text or token_id not in self._openings.entering(handle):
            return after
        return self._alive(self._reader.read(state, text))

    def _after_planned_token(self, start: int) -> int:
        trie, text, handle = trie_of(self.vocabulary), bytearray(), start
        while handle != NONE and len(text) < trie.longest and not self.accepts(handle):
            symbol, after = self.plan_step(handle)
            if not 0 <= symbol < BYTES:
                if text:
                    break
                if symbol != BREAK:
                    return after
            text += bytes((symbol,)) if symbol != BREAK else b""
            handle = after
        if self.accepts(start) or not text:
            return handle
        first = longest_match(bytes(text), trie.ids, trie.longest)[:1]
        return self._moved(start, first[0]) if first else NONE

    def _like(self, handle: int) -> int:
        """Return a state with the same plan. All quotes that can end where they are share one."""
        place = self._state(handle)
        if isinstance(place, Place) and place.rival == NONE and self._reader.may_close(place):
            return self._handle(place._replace(piece=""))
        return handle

    def _alive(self, state: State) -> int:
        return NONE if isinstance(state, Place) and not self._reader.is_alive(state) else self._handle(state)

    def _handle(self, state: State) -> int:
        if not isinstance(state, Place):
            return state
        with self._interning:
            if state not in self._handles:
                self._handles[state] = _FIRST_PLACE + len(self._places)
                self._places.append(state)
            return self._handles[state]

    def _state(self, handle: int) -> State:
        return handle if handle < _FIRST_PLACE else self._places[handle - _FIRST_PLACE]

    def _own(self, handle: int) -> int:
        return handle if handle < _FIRST_PLACE else self._places[handle - _FIRST_PLACE].handle


def weigh(alone: Engine, source: Source) -> int:
    """Return the tokens that the shortest piece of the source takes as one string, or NEVER if none fits."""
    engine = QuotingEngine(alone, {}, source, 0)
    return engine.need(engine._alive(Place(alone.step(alone.start, MARK), NONE, is_free=False)))
