"""σ for one constraint and one vocabulary, computed as states are reached, and remembered."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from guiderail.automata.automaton import Automaton
from guiderail.errors import BudgetError, ConstraintError
from guiderail.index.cursor import Cursor
from guiderail.index.engine import Engine
from guiderail.index.engines import Engines
from guiderail.index.mask import Mask, MaskTable
from guiderail.index.memory import Exhausted
from guiderail.index.remembering.budget import Surplus
from guiderail.index.remembering.filters import Filters
from guiderail.index.remembering.obligations import check_obligations
from guiderail.index.remembering.source import Source
from guiderail.index.search import NEVER
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.vocabulary.vocabulary import Vocabulary

Result = TypeVar("Result")

_TOO_FEW_VALUES = (
    'there are too few values to give an array with "uniqueItems" its "minItems", or too few keys to give an '
    'object its "minProperties"'
)
NO_SOURCE = 'the constraint has a Quote, or a string with "x-quote", so quote_from must give its source'


class Index:
    """A compiled constraint. Get one from `guiderail.compile`, and share it between threads freely.

    The public members are `cursor`, `quoting`, `min_tokens` and `vocabulary`. The rest serve the services,
    which name states by canonical keys. An index that has made `max_states` states drops them and starts
    afresh, and its cursors move over by their keys, so its memory is bounded however long it lives.
    """

    source: str | None = None
    _source: Source | None = None
    _whole: Index | None = None  # the index that this one's `quoting` was called on
    _filters: Filters | None = None
    _surplus: Surplus | None = None

    def __init__(
        self,
        automaton: Automaton,
        vocabulary: Vocabulary,
        limits: Limits = DEFAULT_LIMITS,
        table: MaskTable | None = None,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"expected a guiderail.Vocabulary, not {type(vocabulary).__name__}")
        self.automaton = automaton
        self.vocabulary = vocabulary
        self.limits = limits
        self._engines = Engines(automaton, vocabulary, limits, table)
        if automaton.has_names and automaton.marks:
            self._check_obligations(_TOO_FEW_VALUES)

    def cursor(self, max_tokens: int | None = None) -> Cursor:
        """Start an output.

        Args:
            max_tokens: If set, the cursor allows only tokens after which the text can still be finished
                within this many. EOS is not counted.

        Raises:
            BudgetError: `max_tokens` is less than `min_tokens`.
        """
        if self._filters and self.source is None and self.automaton.has_quotes:
            raise ConstraintError(NO_SOURCE)
        return self.start(max_tokens)

    def quoting(self, source: str) -> Index:
        """Return an index in which each string with "x-quote" is a piece of `source`.

        It shares this one's states and masks, and this one keeps nothing of the source.

        Raises:
            ConstraintError: The constraint has no such string, the source is past `max_quote_source`, or
                a string that is required can be no piece of it.
        """
        if not self.automaton.has_quotes:
            raise ConstraintError('quote_from needs a constraint with a Quote, or a string with "x-quote"')
        whole, index = self._whole or self, Index.__new__(Index)
        index.automaton, index.vocabulary, index.limits = self.automaton, self.vocabulary, self.limits
        index._whole, index._engines = whole, whole._engines
        index.source, index._source = source, Source(source, self.vocabulary, self.limits)
        index._check_obligations("no piece of quote_from fits a quote that the constraint requires")
        return index

    def start(self, max_tokens: int | None = None) -> Cursor:
        """As `cursor`, but with no source it takes a quote for any string."""
        if max_tokens is not None:
            budget = max_tokens = operator.index(max_tokens)
            enough = max(0, min(budget, NEVER - 1))
            is_unproved = (
                not self._trusts_plans or self.attempt(lambda one: one.need(one.start, enough)) > budget
            )
            if is_unproved and budget < self.min_tokens:
                raise BudgetError(
                    f"max_tokens = {budget} is too few to be sure of a whole match: "
                    f"{self.min_tokens} would do",
                    needed=self.min_tokens,
                )
        return Cursor(self, self._engines.current, max_tokens)

    @property
    def _trusts_plans(self) -> bool:
        return self._filters is None or self._filters.trusts_plans

    @cached_property
    def min_tokens(self) -> int:
        """The smallest `max_tokens` that `cursor` takes. A real output of that length exists."""

        def measure(engine: Engine) -> int:
            if not self._trusts_plans and (filters := self.filters(engine)):
                completion = filters.complete(filters.first_config(engine.start))
                return NEVER if completion is None else completion.need
            if engine.splits or self._filters:
                return engine.need(engine.start)
            if engine.accepts(engine.start):
                return 0
            return min(1 + int(engine.successors(engine.start).needs.min(initial=NEVER)), NEVER)

        return self.attempt(measure)

    @cached_property
    def start_key(self) -> bytes:
        engine = self._engines.current
        return engine.key_of(engine.start)

    def mask_for(self, key: bytes) -> Mask:
        return self.attempt(lambda engine: engine.mask(engine.handle_of(key)))

    def tokens_walked(self, key: bytes) -> int:
        """Compute a state's mask, and return how many tokens had to be allowed one at a time.

        This measures a mask's work alike on every machine. It is 0 if the mask was already known.
        """
        return self.attempt(lambda engine: engine.tokens_walked(engine.handle_of(key)))

    def adopt(self, key: bytes, mask: Mask) -> None:
        """Take what `mask_for` gave in another process, if there is room. Raises `StoreError`."""
        engine = self._engines.current
        with suppress(Exhausted):
            engine.adopt(engine.handle_of(key), mask)

    @property
    def nbytes(self) -> int:
        """The memory that it holds now, at most. It grows as states are reached."""
        return self._engines.current.nbytes

    @property
    def masks_computed(self) -> int:
        """Since it last started afresh."""
        return self._engines.current.computed

    def successors_for(self, key: bytes) -> list[bytes]:
        """Return the keys of the states that one token leads to, sorted."""

        def keys(engine: Engine) -> list[bytes]:
            handles = engine.successors(engine.handle_of(key)).handles
            return sorted(map(engine.key_of, np.unique(handles).tolist()))

        return self.attempt(keys)

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        """Return the quotes in an output, in order."""

        def find(engine: Engine) -> list[str]:
            filters = self.filters(engine)
            return filters.pieces(token_ids) if filters and filters.quotes else []

        return self.attempt(find)

    def attempt(self, work: Callable[[Engine], Result]) -> Result:
        """Do some work on the current engine or, if that fills up, on a fresh one."""
        return self._engines.attempt(work)

    def filters(self, engine: Engine) -> Filters | None:
        """Return the filters on one of its engines, or None if it has no marks."""
        filters = self._filters
        if filters is not None and filters.engine is not engine:
            filters = self._filters = Filters(engine, self._source, self._surplus)
        return filters

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the automaton, and makes its own states."""
        whole = Index, (self.automaton, self.vocabulary, self.limits)
        return whole if self._whole is None else (Index.quoting, (self._whole, self.source))

    def _check_obligations(self, refusal: str) -> None:
        """Cut out the quotes and containers that can never be filled, and make the filters."""

        def check(engine: Engine) -> tuple[Filters, tuple[list[int], Surplus | None]]:
            filters = Filters(engine, self._source, None)
            return filters, check_obligations(filters)

        while True:
            filters, (dead, self._surplus) = self.attempt(check)
            if not dead:
                break
            # Masks that depend on a source belong to one request, and so are not for the shared table.
            table = self._engines.table if self._source is None else None
            try:
                self._engines = Engines(
                    self._engines.automaton.without(dead), self.vocabulary, self.limits, table
                )
            except ConstraintError as error:
                raise error if error.limit else ConstraintError(refusal) from None
        self._filters, filters.surplus = filters, self._surplus
        if not self._trusts_plans and self.min_tokens >= NEVER:
            raise ConstraintError(refusal if self._surplus else "no text is found whose indentation fits")
