"""Token healing: let the model choose the prompt's last token again, together with what follows.

A prompt that ends in a space makes the model continue from a lone space token, which it has seldom seen.
So that token is taken back, and the first choice is among the tokens that start with its bytes, itself
included. What such a token adds beyond them, its *rest*, is output. The rest is put in tokens of its
own, and those are what the cursor and the caller get, so token ids, text and budget always agree.

The rests' tokens form a trie, walked with a cursor. A narrow constraint prunes it at once; a dense one
after a space visits tens of thousands of nodes, so results are kept.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice, takewhile
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.index.mask import MaskWords, pack
from sampler_service.core.prepared import Healing
from sampler_service.text.tokenizer import Tokenizer

_KEPT_PREFIXES = 256
_KEPT_FOR_AN_INDEX = 16
_AMPLE = 256  # tokens
_WORTH_A_MASK = 1000  # children; fewer are quicker to ask about one by one


@dataclass(slots=True)
class _Node:
    candidates: list[int] = field(default_factory=list)  # tokens whose rest ends here
    children: dict[int, _Node] = field(default_factory=dict)


class Healer:
    """Thread-safe: at worst, two threads work out the same thing."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._sorted = sorted(tokenizer.ids)
        self._trie = lru_cache(_KEPT_PREFIXES)(self._build_trie)
        self._known: WeakKeyDictionary[Index, dict[tuple[bytes, int | None], MaskWords]] = WeakKeyDictionary()
        self._trie(b" ")  # by far the largest

    def heal(self, last_token: int, index: Index | None, budget: int | None) -> Healing | None:
        """Return the first step's masks, or None if no other token could replace `last_token`.

        `budget` is given if the text is to be finished within it.
        """
        tokens = self._tokenizer.vocabulary.texts
        prefix = tokens[last_token] if last_token < len(tokens) else None
        if prefix is None:
            return None
        allowed = fitting = self._allowed(prefix, index, None)
        if np.bitwise_count(allowed.view(np.uint32)).sum() < 2:
            return None
        if budget is not None and index is not None:
            # A budget that is the rest of the context differs with each prompt, and seldom changes anything.
            is_ample = budget > _AMPLE >= index.min_tokens
            if not (is_ample and np.array_equal(self._allowed(prefix, index, _AMPLE), allowed)):
                fitting = self._allowed(prefix, index, budget)
        narrower = None if np.array_equal(fitting, allowed) else fitting
        return Healing(self._trie(prefix)[1], allowed, narrower, partial(self._rest_of, prefix))

    def _allowed(self, prefix: bytes, index: Index | None, budget: int | None) -> MaskWords:
        known = {} if index is None else self._known.setdefault(index, {})
        mask = known.get((prefix, budget))
        if mask is None:
            if len(known) >= _KEPT_FOR_AN_INDEX:
                known.clear()
            allowed: list[int] = []
            _collect(self._trie(prefix)[0], None if index is None else index.cursor(budget), allowed)
            mask = known[prefix, budget] = pack(np.array(allowed), len(self._tokenizer.vocabulary))
        return mask

    def _rest_of(self, prefix: bytes, token: int) -> list[int]:
        return self._tokenizer.longest_match(self._tokenizer.vocabulary.decode([token])[len(prefix) :])

    def _build_trie(self, prefix: bytes) -> tuple[_Node, NDArray[np.int32]]:
        tokenizer, root, ids = self._tokenizer, _Node(), []
        following = islice(self._sorted, bisect_left(self._sorted, prefix), None)
        for token in takewhile(lambda token: token.startswith(prefix), following):
            ids.append(tokenizer.ids[token])
            rest = tokenizer.longest_match(token[len(prefix) :])
            if prefix + tokenizer.vocabulary.decode(rest) == token:
                node = root
                for part in rest:
                    node = node.children.get(part) or node.children.setdefault(part, _Node())
                node.candidates.append(ids[-1])
        return root, pack(np.array(ids), len(tokenizer.vocabulary))


def _collect(node: _Node, cursor: Cursor | None, allowed: list[int]) -> None:
    """Add the candidates that the cursor can reach, or with no cursor all of them."""
    allowed += node.candidates
    tokens: Iterable[int] = node.children
    if cursor is not None and len(node.children) > _WORTH_A_MASK:
        tokens = node.children.keys() & cursor.allowed_ids()
    for token in tokens:
        child = node.children[token]
        if cursor is None:
            _collect(child, None, allowed)
        elif not cursor.allows(token):
            continue
        elif not child.children:
            allowed += child.candidates
        else:
            cursor.advance(token)
            _collect(child, cursor, allowed)
            cursor.rollback(1)
