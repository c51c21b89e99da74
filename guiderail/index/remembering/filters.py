"""Combines all of an index's filters on one engine, and answers a cursor's questions about them.

A mask is made in three stages. The engine gives the state's shared mask, each filter screens it, and then
`Budget` removes the tokens after which no real completion is known to fit. A cursor takes a token only if
this mask has it, so masks and moves cannot disagree.

The work for one mask is limited to a number of reader steps. The limit can be reached, for example, where an
item matches an earlier one for thousands of characters. The mask is then cut down to one token that is sure
to lead on, which loses choices but keeps the output valid.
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

# One step of a reader takes as long as a kernel takes to visit some hundreds of positions. `max_step_work` is
# divided by these numbers to give the steps for one mask, and the steps for one whole completion.
_MASK_SHARE, _COMPLETION_SHARE = 1500, 100
_FEWEST_STEPS = 1000
# Each cache is emptied when it has this many entries.
_MOST_SCREENINGS, _MOST_COMPLETIONS = 128, 50_000


class Remembered(NamedTuple):
    """What a cursor keeps beside its state: each filter's memory, and any ending that fits its budget."""

    memories: tuple[Any, ...]
    ending: Ending | None = None


class Verdict(NamedTuple):
    """The filters' answer for one step of a cursor.

    Attributes:
        words: The mask.
        is_narrowed: Whether the budget removed any token from it.
        completions: For some of the allowed tokens, the completion that showed that the token fits.
    """

    words: Words
    is_narrowed: bool = False
    completions: dict[int, Completion] | None = None


class Filters:
    """The filters of one index on one engine. It is thread-safe: at worst, two threads do the same work.

    Attributes:
        start: What a cursor remembers before any text. Here and elsewhere, None stands for a `Remembered`
            with nothing in it.
        sole: The only filter, if there is just one and the engine cannot dead-end. Only then can a cursor
            take tokens by `pass_token`.
        surplus: What `check_obligations` found, or None if the constraint has no obligations.
    """

    def __init__(self, engine: Engine, source: Source | None, surplus: Surplus | None) -> None:
        """Make a filter for each kind of mark. With no `source`, a quote may be any string."""
        self.engine, self.states, self.surplus = engine, States(engine), surplus
        kinds = {type(name) for name in self.states.names.values()}
        self._has_layout = Layout in kinds
        self._filters: list[Filter[Any]] = [Indentation(self.states, 0)] if self._has_layout else []
        self.quotes = None if source is None else Quotes(self.states, len(self._filters), source)
        self._filters += [self.quotes] if self.quotes else []
        if Distinct in kinds:
            quote_room = self.quotes.room if self.quotes else None
            self._filters.append(DistinctEntries(self.states, len(self._filters), quote_room))
        # The memories when no filter has anything to remember.
        self._resting = (None,) * len(self._filters)
        self.start = self._remembered(tuple([each.start for each in self._filters]), None)
        self.sole = self._filters[0] if len(self._filters) == 1 and not engine.may_dead_end else None
        self._is_quiet = all(each.is_quiet for each in self._filters)
        self._may_dead_end = source is not None and source.may_dead_end
        self._shares_screenings = not any(each.reads_history for each in self._filters)
        # Screened masks by handle, for configurations in which no filter remembers anything.
        self._screenings: dict[int, Screening] = {}
        self._completions: dict[Hashable, Completion] = {}

    @property
    def trusts_plans(self) -> bool:
        """Whether the automaton's plan from the start is a real way to finish."""
        return self.surplus is None and not self._has_layout

    def is_idle(self, remembered: Remembered | None) -> bool:
        """Return whether a cursor with these memories can use the shared mask, unless its budget is tight."""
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
        """Return the configuration of a state with the filters' first memories and no earlier text."""
        return self.config(handle, self.start, partial(iter, b""))

    def reader(self, share: int = _MASK_SHARE) -> Reader:
        """Return a new reader, whose limit on steps is `max_step_work` divided by `share`."""
        return Reader(
            self.states, self._filters, max(self.engine.limits.max_step_work // share, _FEWEST_STEPS)
        )

    def complete(self, config: Configuration) -> Completion | None:
        """Return a real completion that runs to the very end of the text, or None if none is found."""
        try:
            return self._completer(self.reader(_COMPLETION_SHARE), NEVER, trusts_plans=False).complete(config)
        except OutOfSteps:
            raise self.engine.limits.exceeded("max_step_work", "the search for a way to finish") from None

    def verdict(self, config: Configuration, remaining: int | None, ending: Ending | None) -> Verdict:
        """Return a configuration's mask under a budget.

        `ending` is the completion that the cursor has kept to show that its last token fitted.
        """
        try:
            verdict = self._verdict(config, remaining)
        except OutOfSteps:
            # Nothing has been proved, so start from a mask of at most EOS. The code below adds a way on.
            ends = as_ids(self.engine.eos_ids if self.reader().is_complete(config) else ())
            verdict = Verdict(self.states.tokens.mask_of(ends), remaining is not None)
        # The budget's bounds are cautious, and may have removed the next token of the kept ending. That token
        # is known to fit, so it is put back.
        if ending is not None and ending.tokens and verdict.is_narrowed and ending.need <= (remaining or 0):
            return self._with(verdict, ending.tokens[0])
        # An empty mask would strand the output, so it gets the first token of a real completion.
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
        """Return the handle after a token, or NONE, and what the cursor then remembers.

        The cursor keeps the shorter of two endings: the rest of the old one, if the token follows it, and the
        one that `verdict` found for this token.
        """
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
        """Return why a filter refuses a token, or None if it is the automaton that refuses it."""
        text, steps = self.states.tokens.text_of(token_id), self.reader().steps
        is_read = self.states.follow(config.handle, text) != NONE
        if not (is_read or (self._has_layout and text[:1].isspace())):
            return None
        # Filters are added one at a time, and the first with which the token fails is blamed.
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
        """Return a copy of the verdict that also allows one more token."""
        screening = Screening(verdict.words.copy())
        screening.allow(as_ids([token_id]))
        return verdict._replace(words=screening.words)

    def _verdict(self, config: Configuration, remaining: int | None) -> Verdict:
        """Screen the shared mask and apply the budget. This may raise `OutOfSteps`."""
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
        # If the source may dead-end, tokens need real completions even when there is no budget.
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
        """Return the shared mask as the filters narrow it. The result may be cached, so do not change it."""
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
