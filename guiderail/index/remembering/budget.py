"""Narrows a screened mask to the tokens after which the text can really be finished within a budget.

The automaton's plan may be shorter than any real text: it fills each quote with the cheapest letters, and
writes the same item again and again. So a token stays only if there is a bound on a real completion, which
comes from the first of these that applies:

1. In bytes. No real completion is more than `stretch` times as long as the automaton's.
2. By the automaton's own budget, if the constraint has no obligations, so that its plans are real.
3. In a string, by the real completion from the string's end, which the tokens that stay inside all share.
4. By finding a completion, for one token of those that lead to each state, as long as steps are left.

A tight budget can therefore refuse a token that would have fitted. It never refuses them all, because the
cursor keeps the completion for which its last token was allowed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from guiderail.index.kernels.tables import NONE, Words
from guiderail.index.mask import unpack
from guiderail.index.remembering.completions import Completer, Completion
from guiderail.index.remembering.filter import Place, Screening
from guiderail.index.remembering.json_text import QUOTE
from guiderail.index.remembering.quotes import NEAR_END, Quotes
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.tokens import NO_IDS, TokenIds, as_ids

# Tokens to allow where a bound joins two texts, since a token of one plan may have reached across the seam.
_SEAM = 2
_MOST_STEPS = 1500  # in the completions that are tried for one mask
_MOST_GROUPED = 5000  # tokens, in a grammar where each may lead to a state of its own


class Ending(NamedTuple):
    """The first tokens of a completion, and how many it takes in all."""

    tokens: tuple[int, ...]
    need: int


class Budget:
    """For one mask. `stretch` is None if the constraint has no obligations.

    Attributes:
        words: The tokens that are known to fit.
        completions: For some of those, the completion after them.
    """

    def __init__(
        self,
        reader: Reader,
        completer: Completer,
        place: Place,
        screening: Screening,
        remaining: int,
        stretch: float | None,
        is_doubtful: bool,
    ) -> None:
        """If it `is_doubtful`, the vocabulary lacks some bytes, and so bytes are no bound on tokens."""
        self._is_doubtful = is_doubtful
        self._reader, self._states, self._completer = reader, reader.states, completer
        self._place, self._screening, self._stretch = place, screening, stretch
        self._left = self._allowance = remaining - 1
        for each, memory in reader.active(place):
            self._allowance = each.allowance(memory, self._allowance)
        self.words = screening.words
        self.completions: dict[int, Completion] = {}

    def is_ample(self, horizon: int) -> bool:
        """Whether every token fits, if none leads to a state that costs more than `horizon`."""
        return (
            not self._is_doubtful
            and (self._stretch or 1) * (horizon + self._screening.detour) <= self._allowance
        )

    def narrow(self, within: Callable[[int | None], Words], quotes: Quotes | None) -> None:
        """`within` returns the shared mask under a budget."""
        allowed, ends = self._screening.words, self._mask(as_ids(self._states.engine.eos_ids))
        decided = ends if self._reader.is_complete(self._place) else ends & 0
        if self._stretch is None:
            self.words = allowed & (decided | self._by_need(within, self._allowance))
        else:
            inside, fitting = self._in_string(within, quotes)
            self.words, decided = allowed & (decided | fitting), decided | inside
        # What the automaton cannot finish in time, no filter can.
        possible = within(self._left + 1) | ~within(None)
        self._judge(unpack(allowed & possible & ~self.words & ~decided).astype(np.int32))

    def _mask(self, *token_ids: TokenIds) -> Words:
        return self._states.tokens.mask_of(np.concatenate([NO_IDS, *token_ids]))

    def _by_need(self, within: Callable[[int | None], Words], most: int) -> Words:
        """Return the tokens after which the automaton needs at most so many, with room for any detour."""
        sure = within(max(most + 1, 0))
        if self._screening.doubted:
            with_detour = within(max(most + 1 - self._screening.detour - _SEAM, 0))
            sure &= with_detour | ~self._mask(*self._screening.doubted)
        return sure

    def _in_string(self, within: Callable[[int | None], Words], quotes: Quotes | None) -> tuple[Words, Words]:
        """Return the tokens that are decided because they stay inside a string, and those of them that fit."""
        states, handle, nothing = self._states, self._place.handle, np.zeros_like(self.words)
        piece = quotes and self._place.memories[quotes.slot]
        rule = states.string_rule(handle)
        if (
            rule == NONE
            or (piece and piece.escape)
            or (completion := self._completer.complete(self._place)) is None
        ):
            return nothing, nothing
        while completion.rest and not (completion.symbol == QUOTE and states.string_rule(handle) == rule):
            handle, completion = states.step(handle, completion.symbol), completion.rest
        inside = ~states.tokens.holding(b'"\\')
        if quotes is None or piece is None:
            surplus = max(completion.need - states.engine.need(handle), 0)
            return inside, inside & self._by_need(within, self._left - surplus - _SEAM)
        token_ids, spans, _, _ = quotes.followers(piece, self._place.handle, b"", NEAR_END)
        counts = quotes.source.token_counts(states, spans)
        if self._is_doubtful:
            inside &= ~self._mask(token_ids[counts > 0])
        is_alone = sum(1 for _ in self._reader.active(self._place)) == 1
        spare = 0 if is_alone else _SEAM + self._screening.detour
        return inside, inside & self._mask(token_ids[counts + completion.need + spare <= self._left])

    def _judge(self, token_ids: TokenIds) -> None:
        """Decide tokens by their completions: the largest group first, and then the cheapest."""
        states, fitting = self._states, []
        if not len(token_ids) or (len(token_ids) > _MOST_GROUPED and states.engine.automaton.has_pauses):
            return
        moves = states.moves(self._place.handle, token_ids)
        singles = Screening(self._mask(*self._screening.singles)).among(token_ids)
        keys = np.where(np.isin(token_ids, singles), NONE - 1 - token_ids, moves.handles)
        order = keys.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        for group in sorted(groups, key=lambda group: (-len(group), moves.costs[group[0]])):
            if self._completer.steps > _MOST_STEPS:
                break
            fitting.append(token_ids[group[: self._count_fitting(int(token_ids[group[0]]), len(group))]])
        self.words = self.words | self._mask(*fitting)

    def _count_fitting(self, token_id: int, alike: int) -> int:
        """Return how many fit of some tokens that lead to one state: all, only this first one, or none."""
        reader, states = self._reader, self._states
        self._completer.steps += 1
        after = reader.read(self._place, token_id)
        if after is None or (detour := reader.detour(after)) is None:
            return 0
        seam = _SEAM * (alike > 1 and any(memory is not None for memory in after.memories))
        planned = (
            states.engine.need(after.handle) + _SEAM if self._stretch is None else states.cost(after.handle)
        )
        if not self._is_doubtful and (self._stretch or 1) * (planned + detour) + seam <= self._allowance:
            return alike
        completion = self._completer.complete(after)
        if completion is None or completion.need > self._left:
            return 0
        self.completions[token_id] = completion
        return alike if completion.need + seam <= self._left else 1
