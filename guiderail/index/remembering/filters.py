"""All of an index's filters on one engine, as a cursor uses them.

A cursor takes a token only if its mask has it, so the two cannot disagree. Each mask has a limit on its
steps. If that is reached, as it can be where an item follows an earlier one for thousands of characters, the
mask is cut down to one sure way on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from guiderail.automata.names import Distinct, Layout
from guiderail.index.engine import Engine
from guiderail.index.remembering.budget import MOST_PLANS, Budget, Ending, Surplus
from guiderail.index.remembering.completions import Completer, Completion
from guiderail.index.remembering.distinct import DistinctEntries
from guiderail.index.remembering.filter import Configuration, Filter, History, NeedsStates, Screening
from guiderail.index.remembering.indentation import Indentation
from guiderail.index.remembering.json_text import QUOTE
from guiderail.index.remembering.quotes import Quotes
from guiderail.index.remembering.reader import OutOfSteps, Reader
from guiderail.index.remembering.source import Source
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import as_ids
from guiderail.index.search import NEVER
from guiderail.index.tables import NONE, Words

# A reader's step takes as long as a kernel takes to visit some hundreds of positions. These turn
# `max_step_work` into the steps for one mask, and into those for one whole completion.
_MASK_SHARE, _COMPLETION_SHARE = 1500, 100
_FEWEST_STEPS = 1000
_MOST_SCREENINGS, _MOST_COMPLETIONS = 128, 50_000  # that are kept


class Remembered(NamedTuple):
    """What a cursor keeps beside its state: each filter's memory, and a completion that fits its budget."""

    memories: tuple[Any, ...]
    ending: Ending | None = None


class Verdict(NamedTuple):
    """A cursor's mask, whether the budget took anything from it, and the endings after some of its tokens."""

    words: Words
    is_narrowed: bool = False
    completions: dict[int, Completion] | None = None


class Filters:
    """Thread-safe: at worst, two threads work out the same thing.

    Attributes:
        start: What a cursor remembers before any text. It is None whenever there is nothing to remember.
        sole: The only filter, if there is just one. Only then can a cursor take tokens by `pass_token`.
        surplus: What `obligations` has found, or None if there are none.
    """

    def __init__(self, engine: Engine, source: Source | None, surplus: Surplus | None) -> None:
        """With no source, a quote is any string."""
        self.engine, self.states, self.surplus = engine, States(engine), surplus
        kinds = {type(name) for name in self.states.names.values()}
        self._has_layout = Layout in kinds
        self._filters: list[Filter[Any]] = [Indentation(self.states, 0)] if self._has_layout else []
        self.quotes = None if source is None else Quotes(self.states, len(self._filters), source)
        self._filters += [self.quotes] if self.quotes else []
        if Distinct in kinds:
            quote_room = self.quotes.room if self.quotes else None
            self._filters.append(DistinctEntries(self.states, len(self._filters), quote_room))
        self._resting = (None,) * len(self._filters)
        self.start = self._remembered(tuple([each.start for each in self._filters]), None)
        self.sole = self._filters[0] if len(self._filters) == 1 and not engine.may_dead_end else None
        self._is_quiet = all(each.is_quiet for each in self._filters)
        self._may_dead_end = source is not None and source.may_dead_end
        self._shares_screenings = not any(each.reads_history for each in self._filters)
        self._screenings: dict[int, Screening] = {}  # of states with nothing to remember
        self._completions: dict[Hashable, Completion] = {}

    @property
    def trusts_plans(self) -> bool:
        """Whether the automaton's plan from the start is a real way to finish."""
        return self.surplus is None and not self._has_layout

    def is_idle(self, remembered: Remembered | None) -> bool:
        """Whether a cursor that remembers this has the shared mask as it is, unless its budget is tight."""
        if remembered is None or not self._is_quiet:
            return self._is_quiet
        return (
            self.sole is not None and remembered.ending is None and self.sole.is_idle(remembered.memories[0])
        )

    def pass_token(
        self, remembered: Remembered | None, text: bytes | None, history: History | None
    ) -> Remembered | None:
        """Return what an idle cursor remembers after a token. See `Filter.pass_token`."""
        if self.sole is None or text is None:
            raise NeedsStates
        before = None if remembered is None else remembered.memories[0]
        memory = self.sole.pass_token(before, text, history)
        return remembered if memory is before else None if memory is None else Remembered((memory,))

    def config(self, handle: int, remembered: Remembered | None, history: History) -> Configuration:
        return Configuration(handle, self._resting if remembered is None else remembered.memories, history)

    def first_config(self, handle: int) -> Configuration:
        return self.config(handle, self.start, partial(iter, b""))

    def reader(self, share: int = _MASK_SHARE) -> Reader:
        return Reader(
            self.states, self._filters, max(self.engine.limits.max_step_work // share, _FEWEST_STEPS)
        )

    def complete(self, config: Configuration) -> Completion | None:
        """Return a real way to finish from a place, to the very end; or None if none is found."""
        try:
            return self._completer(self.reader(_COMPLETION_SHARE), NEVER, trusts_plans=False).complete(config)
        except OutOfSteps:
            raise self.engine.limits.exceeded("max_step_work", "the search for a way to finish") from None

    def verdict(self, config: Configuration, remaining: int | None, ending: Ending | None) -> Verdict:
        """Return the mask at a place. `ending` is the completion for which the last token was allowed."""
        try:
            verdict = self._verdict(config, remaining)
        except OutOfSteps:
            ends = as_ids(self.engine.eos_ids if self.reader().is_complete(config) else ())
            verdict = Verdict(self.states.tokens.mask_of(ends), remaining is not None)
        if ending is not None and ending.tokens and verdict.is_narrowed and ending.need <= (remaining or 0):
            return self._with(verdict, ending.tokens[0])
        if remaining == 0 or np.count_nonzero(verdict.words) or (completion := self.complete(config)) is None:
            return verdict
        if completion.token is None or completion.after_token is None:
            return verdict
        return self._with(verdict, completion.token)._replace(
            completions={completion.token: completion.after_token}
        )

    def after(
        self, config: Configuration, token_id: int, verdict: Verdict | None, ending: Ending | None
    ) -> tuple[int, Remembered | None]:
        """Return the state after a token, or NONE, and what is then remembered."""
        if (after := self.reader().read(config, token_id)) is None:
            return NONE, None
        following = (
            Ending(ending.tokens[1:], ending.need - 1) if ending and token_id in ending.tokens[:1] else None
        )
        found = verdict.completions.get(token_id) if verdict and verdict.completions else None
        if found is not None and (following is None or found.need < following.need):
            following = Ending(tuple(found.tokens()), found.need)
        return after.handle, self._remembered(after.memories, following)

    def refusal(self, config: Configuration, token_id: int) -> str | None:
        """Return why a filter refuses a token, or None if it is the automaton that does."""
        text, steps = self.states.tokens.text_of(token_id), self.reader().steps
        is_read = self.states.follow(config.handle, text) != NONE
        if not (is_read or (self._has_layout and text[:1].isspace())):
            return None
        for count, each in enumerate(self._filters, 1):
            partly = Reader(self.states, self._filters[:count], steps)
            if (
                after := partly.follow(config._replace(memories=config.memories[:count]), text)
            ) is None or partly.detour(after) is None:
                return each.refusal
        return None

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        """Return the quotes in an output, in order."""
        assert self.quotes is not None
        pieces, slot = [], self.quotes.slot
        config: Configuration | None = self.first_config(self.engine.start)
        for token_id in token_ids:
            reader, text, inside = self.reader(), self.states.tokens.text_of(token_id), config
            for byte in text[: text.rfind(QUOTE) + 1]:
                if inside and byte == QUOTE and (piece := inside.memories[slot]) and not piece.escape:
                    pieces.append(self.quotes.source.piece(piece.low, piece.depth))
                inside = inside and reader.step(inside, byte)
            config = config and reader.read(config, token_id)
        return pieces

    def _remembered(self, memories: tuple[Any, ...], ending: Ending | None) -> Remembered | None:
        return None if ending is None and memories == self._resting else Remembered(memories, ending)

    def _with(self, verdict: Verdict, token_id: int) -> Verdict:
        screening = Screening(verdict.words.copy())
        screening.allow(as_ids([token_id]))
        return verdict._replace(words=screening.words)

    def _verdict(self, config: Configuration, remaining: int | None) -> Verdict:
        reader = self.reader()
        parts = [
            part for each, memory in reader.active(config) for part in each.mask_parts(config.handle, memory)
        ]

        def within(remaining: int | None) -> Words:
            words = self.states.mask(config.handle, remaining)
            for handle, decided in parts:
                words |= self.states.mask(handle, remaining) & decided
            return words

        screening = self._screened(reader, config, within)
        if remaining is None and not self._may_dead_end:
            return Verdict(screening.words)
        budget = Budget(
            reader, config, screening, NEVER if remaining is None else min(remaining, NEVER), self.surplus
        )
        horizon = None
        if not (self._may_dead_end or self.engine.may_dead_end):
            horizon = max([self.engine.horizon(handle) for handle, _ in [config[:2], *parts]])
            if budget.is_ample(horizon):
                return Verdict(screening.words)
        budget.narrow(
            within, horizon, self._completer(reader, MOST_PLANS, trusts_plans=self.trusts_plans), self.quotes
        )
        return Verdict(budget.words, not np.array_equal(budget.words, screening.words), budget.completions)

    def _completer(self, reader: Reader, plans: int, *, trusts_plans: bool) -> Completer:
        if len(self._completions) > _MOST_COMPLETIONS:
            self._completions.clear()
        return Completer(reader, self._completions, plans, trusts_plans=trusts_plans)

    def _screened(
        self, reader: Reader, config: Configuration, within: Callable[[int | None], Words]
    ) -> Screening:
        is_shared = self._shares_screenings and config.memories == self._resting
        if is_shared and (screening := self._screenings.get(config.handle)) is not None:
            return screening
        screening = Screening(within(None))
        for each in self._filters:
            each.screen(reader, config, screening)
        if is_shared:
            if len(self._screenings) >= _MOST_SCREENINGS:
                self._screenings.clear()
            self._screenings[config.handle] = screening
        return screening
