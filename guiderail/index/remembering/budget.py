"""Narrows a screened mask to the tokens after which the text can really be finished within a budget.

The automaton's plan may be shorter than any real text, because it fills each quote with the cheapest letters
and writes the same item again and again. For three unique integers it plans `[0,0,0]`, for example. So a
token stays only if a real completion after it is known to fit. Finding a completion for every token would be
too slow, so these proofs are tried in turn, from the cheapest:

1. Count bytes. No real completion is more than a known number of times as long as the automaton's plan, so
   with an ample budget every token fits (`is_ample`).
2. Use the automaton's own mask under a smaller budget, which sets aside the most that the obligations in its
   plan can add (`_by_need`).
3. Inside a string, find the real completion from the string's end, which all the tokens that stay inside
   share (`_in_string` and `_in_quote`).
4. Find a completion for one of the tokens that lead to each state, up to a limit on that work (`_judge`).

A tight budget can therefore refuse a token that would have fitted. It never refuses them all, because the
cursor keeps the completion that showed that its last token fitted.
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

# The tokens to set aside where a bound adds up the needs of two texts. A token of one plan may have reached
# across the seam between them, and would then have to be split.
SEAM = 2
# The most plans that the completions tried for one mask may ask for in all (see `Completer.plans_left`).
MOST_PLANS = 200
# In a grammar with terminal ends, each token may lead to a state of its own. So `_judge` gives up there if it
# is left with more tokens than this.
_MOST_GROUPED = 5000

# A function that returns the automaton's shared mask under a budget, or under none.
Within = Callable[[int | None], Words]


class Surplus(NamedTuple):
    """How much longer than the automaton's plan a real completion can be, for each unit of the plan's cost.

    Attributes:
        stretch: A real completion has at most `stretch * cost` bytes.
        rate: It has at most `rate * cost` more tokens than the plan.
    """

    stretch: float = 1
    rate: float = 0


class Ending(NamedTuple):
    """A completion as a cursor keeps it: its first tokens, and how many tokens it takes in all."""

    tokens: tuple[int, ...]
    need: int


class Budget:
    """Applies a budget to one mask. `surplus` is None if the constraint has no obligations.

    Attributes:
        words: After `narrow`, the mask of the tokens that are known to fit.
        completions: For some of those tokens, the completion that follows it.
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
        # After a token that is only whitespace, the configuration's own detour is still to be made.
        self._detour = max(screening.detour, reader.detour(config) or 0)
        self.words = screening.words
        self.completions: dict[int, Completion] = {}

    def is_ample(self, horizon: int) -> bool:
        """Return whether every token fits, given that no next state costs more than `horizon`."""
        return self._stretch * (horizon + self._detour) <= self._allowance(0)

    def narrow(
        self, within: Within, horizon: int | None, completer: Completer, quotes: Quotes | None
    ) -> None:
        """Set `words` to the screened tokens that can be shown to fit.

        `horizon` is None if the engine or the source may dead-end. Costs then bound nothing, since the
        vocabulary may be unable to spell a plan.
        """
        allowed = self._screening.words
        # `fitting` collects the tokens that are proved to fit. `decided` collects those that get no further
        # try if they are not. Both start with EOS, which the budget does not count.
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
            # Filters only make a text longer, so a token that the automaton's own budget refuses is not worth
            # judging.
            possible = within(self._left + 1) | ~within(None)
            self._judge(unpack(left & possible).astype(np.int32), completer, has_bounds=horizon is not None)

    def _allowance(self, spare: int) -> int:
        """Return how many tokens the automaton's plan may take after the next one, with `spare` set aside."""
        tokens = self._left - spare
        for each, memory in self._reader.active(self._config):
            tokens = each.allowance(memory, tokens)
        return tokens

    def _by_need(self, within: Within, spare: int) -> Words:
        """Return the tokens after which the automaton's plan fits with `spare` tokens left over.

        An unproved token must leave room for the detour as well.
        """
        sure = within(max(self._allowance(spare) + 1, 0))
        if self._screening.unproved:
            with_detour = within(max(self._allowance(spare + self._detour + SEAM) + 1, 0))
            sure &= with_detour | ~self._tokens.mask_of(*self._screening.unproved)
        return sure

    def _in_string(self, within: Within, completer: Completer) -> tuple[Words, Words] | None:
        """Judge the tokens that stay inside the current JSON string, by one completion that they share.

        Return a mask of those tokens and a mask of the ones that fit, or None if the state is not in a
        string.
        """
        states, handle, inside = self._states, self._config.handle, self._tokens.staying(b"")
        if (rule := states.string_rule(handle)) == NONE:
            return None
        if (completion := completer.complete(self._config)) is None:
            return inside, inside & 0
        # Move on to the string's closing mark. What the real completion needs beyond the automaton's plan
        # from there is the same however the string is filled.
        while completion.rest and not (completion.symbol == QUOTE and states.string_rule(handle) == rule):
            handle, completion = states.step(handle, completion.symbol), completion.rest
        surplus = max(completion.need - states.engine.need(handle), 0)
        return inside, inside & self._by_need(within, surplus + SEAM)

    def _in_quote(
        self, lead: bytes, config: Configuration, quotes: Quotes, completer: Completer
    ) -> tuple[Words, Words] | None:
        """Judge the tokens that start with `lead` and then stay inside a quote, as `_in_string` does.

        `config` is the configuration after `lead`. A token fits if the budget covers both the span of the
        source that finishes its quote and the completion from the closing mark.
        """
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
        # The vocabulary may be unable to spell a span unless it is empty, so the other tokens stay undecided.
        if quotes.source.may_dead_end:
            inside = inside & ~self._tokens.mask_of(token_ids[counts > 0])
        # The counts are upper bounds. The token that is exactly `lead` stays undecided so that it gets an
        # exact completion, or else the smallest valid budget could not open the quote.
        inside = inside & ~self._tokens.mask_of(as_ids(self._tokens.at(self._tokens.node_of(lead))))
        return inside, inside & self._tokens.mask_of(token_ids[counts <= spare])

    def _judge(self, token_ids: TokenIds, completer: Completer, *, has_bounds: bool) -> None:
        """Add to `words` the tokens for which a completion that fits is found before the plans run out.

        Tokens that lead to the same state form a group, which one completion decides. The largest groups go
        first, as they gain the most for the work. Tokens that must be judged singly go last.
        """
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
        """Return how many tokens of a group fit: all `alike` of them, only `token_id`, or none.

        `token_id` is the group's first token, and the only one that is read.
        """
        reader, states = self._reader, self._states
        completer.plans_left -= 1
        after = reader.read(self._config, token_id)
        if after is None or (detour := reader.detour(after)) is None:
            return 0
        # The group's other tokens may leave other memories, so they need some slack beyond this token's
        # completion.
        seam = SEAM * (alike > 1 and any(after.memories))
        planned = states.cost(after.handle) if self._surplus else states.engine.need(after.handle) + SEAM
        if has_bounds and self._stretch * (planned + detour) <= self._allowance(seam):
            return alike
        completion = completer.complete(after)
        if completion is None or completion.need > self._left:
            return 0
        self.completions[token_id] = completion
        return alike if completion.need + seam <= self._left else 1
