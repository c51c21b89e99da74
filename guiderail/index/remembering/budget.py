"""Narrows a screened mask to the tokens after which the text can really be finished within a budget.

The automaton's plan may be shorter than any real text: it fills each quote with the cheapest letters, and
writes the same item again and again. So a token stays only if there is a bound on a real completion, which
comes from the first of these that applies:

1. In bytes. No real completion is more than a known number of times as long as the automaton's.
2. By the automaton's own budget, less the most that the obligations in its plan can add.
3. In a string, by the real completion from the string's end, which the tokens that stay inside all share.
4. By finding a completion, for one token of those that lead to each state, up to a limit on that work.

A tight budget can therefore refuse a token that would have fitted. It never refuses them all, because the
cursor keeps the completion for which its last token was allowed.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np

from guiderail.index.mask import unpack
from guiderail.index.remembering.completions import Completer, Completion
from guiderail.index.remembering.filter import Configuration, Screening
from guiderail.index.remembering.json_text import QUOTE
from guiderail.index.remembering.pieces import NEAR_END
from guiderail.index.remembering.quotes import Quotes
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.tokens import TokenIds, among, as_ids
from guiderail.index.tables import NONE, Words

# Tokens to allow where a bound joins two texts, since a token of one plan may have reached across the seam.
SEAM = 2
MOST_PLANS = 200  # in the completions that are tried for one mask
_MOST_GROUPED = 5000  # tokens, in a grammar where each may lead to a state of its own

Within = Callable[[int | None], Words]  # returns the shared mask under a budget


class Surplus(NamedTuple):
    """How much longer than the automaton's plan a real completion can be, for each unit of the plan's cost.

    Attributes:
        stretch: The bytes that it can have in all.
        rate: The tokens that it can have beyond those of the plan.
    """

    stretch: float = 1
    rate: float = 0


class Ending(NamedTuple):
    """The first tokens of a completion, and how many it takes in all."""

    tokens: tuple[int, ...]
    need: int


class Budget:
    """For one mask. `surplus` is None if the constraint has no obligations.

    Attributes:
        words: The tokens that are known to fit.
        completions: For some of those, the completion after them.
    """

    def __init__(
        self,
        reader: Reader,
        config: Configuration,
        screening: Screening,
        remaining: int,
        surplus: Surplus | None,
    ) -> None:
        self._reader, self._states, self._tokens = reader, reader.states, reader.states.tokens
        self._config, self._screening, self._surplus = config, screening, surplus
        self._stretch = surplus.stretch if surplus else 1
        self._left = remaining - 1
        # A token that is only whitespace leaves the place's own detour still to make.
        self._detour = max(screening.detour, reader.detour(config) or 0)
        self.words = screening.words
        self.completions: dict[int, Completion] = {}

    def is_ample(self, horizon: int) -> bool:
        """Whether every token fits, if none leads to a state that costs more than `horizon`."""
        return self._stretch * (horizon + self._detour) <= self._allowance(0)

    def narrow(
        self, within: Within, horizon: int | None, completer: Completer, quotes: Quotes | None
    ) -> None:
        """Set `words`. `horizon` is None if the vocabulary lacks some bytes, so that costs bound nothing."""
        allowed = self._screening.words
        decided = self._tokens.mask_of(
            as_ids(self._states.engine.eos_ids if self._reader.is_complete(self._config) else ())
        )
        fitting = decided.copy()
        if self._surplus is None:
            fitting |= self._by_need(within, 0)
        elif horizon is not None:
            fitting |= self._by_need(within, ceil(self._surplus.rate * horizon) + SEAM)
        if self._surplus is not None and (allowed & ~fitting).any():
            strings = [self._in_quote(*each, quotes, completer) for each in self._screening.quotes if quotes]
            if not (quotes and self._config.memories[quotes.slot]):
                strings.append(self._in_string(within, completer))
            for inside, fitting_inside in filter(None, strings):
                decided, fitting = decided | inside, fitting | fitting_inside
        self.words = allowed & fitting
        if (left := allowed & ~fitting & ~decided).any():
            possible = within(self._left + 1) | ~within(None)  # no filter is quicker than the automaton
            self._judge(unpack(left & possible).astype(np.int32), completer, has_bounds=horizon is not None)

    def _allowance(self, spare: int) -> int:
        """Return how many tokens the automaton's plan may take after the next, if some are to be spared."""
        tokens = self._left - spare
        for each, memory in self._reader.active(self._config):
            tokens = each.allowance(memory, tokens)
        return tokens

    def _by_need(self, within: Within, spare: int) -> Words:
        """Return the tokens after which the automaton's plan leaves so many to spare, and any detour too."""
        sure = within(max(self._allowance(spare) + 1, 0))
        if self._screening.unproved:
            with_detour = within(max(self._allowance(spare + self._detour + SEAM) + 1, 0))
            sure &= with_detour | ~self._tokens.mask_of(*self._screening.unproved)
        return sure

    def _in_string(self, within: Within, completer: Completer) -> tuple[Words, Words] | None:
        """Return the tokens that are decided because they stay inside a string, and those that fit."""
        states, handle, inside = self._states, self._config.handle, self._tokens.staying(b"")
        if (rule := states.string_rule(handle)) == NONE:
            return None
        if (completion := completer.complete(self._config)) is None:
            return inside, inside & 0
        while completion.rest and not (completion.symbol == QUOTE and states.string_rule(handle) == rule):
            handle, completion = states.step(handle, completion.symbol), completion.rest
        surplus = max(completion.need - states.engine.need(handle), 0)
        return inside, inside & self._by_need(within, surplus + SEAM)

    def _in_quote(
        self, lead: bytes, config: Configuration, quotes: Quotes, completer: Completer
    ) -> tuple[Words, Words] | None:
        """The same for the tokens that start with `lead`, which leads to a place in a quote."""
        piece, inside = config.memories[quotes.slot], self._tokens.staying(lead)
        if piece.escape or self._states.string_rule(config.handle) == NONE:
            return None
        rest = quotes.pieces.rest(piece, config.handle, NEAR_END)
        closing = None if rest is None else self._reader.follow(config, rest)
        if closing is None or (completion := completer.complete(closing)) is None:
            return inside, inside & 0
        _, token_ids, spans, _ = quotes.pieces.followers(piece, config.handle, lead, NEAR_END)
        counts = quotes.source.token_counts(self._states, spans)
        spare = (
            self._left - completion.need - (SEAM + self._detour if sum(map(bool, config.memories)) > 1 else 0)
        )
        if quotes.source.may_dead_end:  # then only an empty span is sure to be spelled
            inside = inside & ~self._tokens.mask_of(token_ids[counts > 0])
        # These counts are from above. The token that is just `lead` is left to get an exact completion, or
        # the smallest budget could not open the quote.
        inside = inside & ~self._tokens.mask_of(as_ids(self._tokens.at(self._tokens.node_of(lead))))
        return inside, inside & self._tokens.mask_of(token_ids[counts <= spare])

    def _judge(self, token_ids: TokenIds, completer: Completer, *, has_bounds: bool) -> None:
        """Decide tokens by their completions: the largest group first, and those judged singly last."""
        if len(token_ids) > _MOST_GROUPED and self._states.engine.automaton.has_terminal_ends:
            return
        singles = self._tokens.mask_of(*self._screening.singles)
        alike = among(~singles, token_ids)
        handles = self._states.moves(self._config.handle, alike).handles
        order = handles.argsort(kind="stable")
        groups = np.split(alike[order], np.flatnonzero(np.diff(handles[order])) + 1) if len(alike) else []
        fitting = []
        for group in chain(sorted(groups, key=len, reverse=True), among(singles, token_ids).reshape(-1, 1)):
            if completer.plans_left <= 0:
                break
            fitting.append(group[: self._count_fitting(int(group[0]), len(group), completer, has_bounds)])
        self.words = self.words | self._tokens.mask_of(*fitting)

    def _count_fitting(self, token_id: int, alike: int, completer: Completer, has_bounds: bool) -> int:
        """Return how many fit of some tokens that lead to one state: all, only this first one, or none."""
        reader, states = self._reader, self._states
        completer.plans_left -= 1
        after = reader.read(self._config, token_id)
        if after is None or (detour := reader.detour(after)) is None:
            return 0
        seam = SEAM * (alike > 1 and any(after.memories))
        planned = states.cost(after.handle) if self._surplus else states.engine.need(after.handle) + SEAM
        if has_bounds and self._stretch * (planned + detour) <= self._allowance(seam):
            return alike
        completion = completer.complete(after)
        if completion is None or completion.need > self._left:
            return 0
        self.completions[token_id] = completion
        return alike if completion.need + seam <= self._left else 1
