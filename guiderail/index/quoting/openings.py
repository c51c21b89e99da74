"""Where an engine's states open quotes. It depends on no source, so all requests share it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np
from cachetools import LRUCache, cachedmethod
from numpy.typing import NDArray

from guiderail.automata.names import Quoted
from guiderail.index.engine import Engine
from guiderail.index.kernels.tables import NONE
from guiderail.index.mask import MaskWords, pack, unpack
from guiderail.vocabulary.vocabulary import Vocabulary

MARK = ord('"')
_KEPT = 4096  # states


class Opening(NamedTuple):
    """A state just after a quote's opening mark.

    Attributes:
        rival: What is left of the state if the string turns out to be no quote, as in a union; or NONE.
    """

    rival: int
    is_free: bool


@lru_cache(maxsize=8)
def escaping_tokens(vocabulary: Vocabulary) -> MaskWords:
    """Return the tokens that do not always stand for their own bytes in a JSON string."""
    found = [token for token, text in enumerate(vocabulary.texts) if text and (b'"' in text or b"\\" in text)]
    return pack(np.array(found, np.int64), len(vocabulary))


class Openings:
    """Thread-safe: at worst, two threads work out the same thing."""

    def __init__(self, engine: Engine, quotes: Mapping[int, Quoted]) -> None:
        self._engine = proxy(engine)
        self._rules = {position - 1: name for position, name in quotes.items()}
        self._steps: dict[int, dict[int, int]] = {}
        self._openings: LRUCache[int, Opening | None] = LRUCache(_KEPT)
        self._entering: LRUCache[int, NDArray[np.intp]] = LRUCache(_KEPT)

    def step(self, handle: int, byte: int) -> int:
        """As the engine's, but quicker, and NONE leads to NONE."""
        steps = self._steps.get(handle)
        if steps is None:
            if len(self._steps) >= _KEPT:
                self._steps.clear()
            moves = [] if handle == NONE else self._engine.byte_moves(handle)
            steps = self._steps[handle] = {one: after for one, after, _ in moves}
        return steps.get(byte, NONE)

    @cachedmethod(lambda self: self._openings, lock=lambda self: self._engine.lock)
    def opening(self, handle: int) -> Opening | None:
        """For a state just after a quotation mark."""
        names = [self._rules[rule] for rule in self._engine.rules_of(handle) if rule in self._rules]
        if not names:
            return None
        return Opening(self._engine.outside(handle, self._rules), all(name.is_free for name in names))

    @cachedmethod(lambda self: self._entering, lock=lambda self: self._engine.lock)
    def entering(self, handle: int) -> NDArray[np.intp]:
        """Return those of a state's tokens that open a quote."""
        engine = self._engine
        words = np.empty(engine.words, np.int32)
        engine.fill(handle, None, words)
        token_ids = unpack(words & escaping_tokens(engine.vocabulary))
        opens = [self._opens(handle, engine.vocabulary.texts[each]) for each in token_ids.tolist()]
        return token_ids[np.array(opens, np.bool_)]

    def _opens(self, handle: int, text: bytes) -> bool:
        for byte in text[: text.rfind(MARK) + 1]:
            handle = self.step(handle, byte)
            if byte == MARK and handle != NONE and self.opening(handle):
                return True
        return False


_shared: WeakKeyDictionary[Engine, Openings] = WeakKeyDictionary()


def openings_of(engine: Engine, quotes: Mapping[int, Quoted]) -> Openings:
    return _shared.get(engine) or _shared.setdefault(engine, Openings(engine, quotes))
