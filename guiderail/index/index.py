"""σ for one constraint and one vocabulary, computed as states are reached, and remembered."""

from __future__ import annotations

import operator
import threading
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from guiderail.automata.automaton import Automaton
from guiderail.errors import BudgetError, ConstraintError
from guiderail.index.cursor import Cursor
from guiderail.index.engine import Engine
from guiderail.index.kernels.entries import ready_kernels
from guiderail.index.mask import Mask, MaskTable
from guiderail.index.memory import Exhausted
from guiderail.index.quoting.engine import QuotingEngine, weigh
from guiderail.index.quoting.source import Source
from guiderail.index.search import NEVER
from guiderail.index.watch import Watch
from guiderail.index.watchful_cursor import WatchfulCursor
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.vocabulary.vocabulary import Vocabulary

__all__ = ["Index", "ready_kernels"]

Result = TypeVar("Result")

NO_SOURCE = 'the constraint has a Quote, or a string with "x-quote", so quote_from must give its source'


class Index:
    """A compiled constraint. Get one from `guiderail.compile`, and share it between threads freely.

    The public members are `cursor`, `quoting`, `min_tokens` and `vocabulary`. The rest serve the services,
    which name states by canonical keys. An index that has made `max_states` states drops them and starts
    afresh, and its cursors move over by their keys, so its memory is bounded however long it lives.
    """

    source: str | None = None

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
        self._table = table
        self._engine = self._new_engine()
        self._renewing = threading.RLock()
        self.cursor_type = WatchfulCursor if automaton.distinct else Cursor
        if Watch(self._engine).reserve:
            self.start(NEVER)  # which refuses an array that cannot have enough distinct items

    def cursor(self, max_tokens: int | None = None) -> Cursor:
        """Start an output.

        Args:
            max_tokens: If set, the cursor allows only tokens after which the text can still be finished
                within this many. EOS is not counted.

        Raises:
            BudgetError: `max_tokens` is less than `min_tokens`.
        """
        if self.automaton.quotes and self.source is None:
            raise ConstraintError(NO_SOURCE)
        return self.start(max_tokens)

    def quoting(self, source: str) -> Index:
        """Return an index in which each string with "x-quote" is a piece of `source`.

        It shares this one's states and masks, and this one keeps nothing of the source.

        Raises:
            ConstraintError: The constraint has no such string, the source is past `max_quote_source`, or
                a string that is required can be no piece of it.
        """
        if not self.automaton.quotes:
            raise ConstraintError('quote_from needs a constraint with a Quote, or a string with "x-quote"')
        return QuotingIndex(self, Source(source, self.vocabulary, self.limits))

    def start(self, max_tokens: int | None = None) -> Cursor:
        """As `cursor`, but with no source it takes a quote for any string."""
        if max_tokens is not None:
            budget = max_tokens = operator.index(max_tokens)
            enough = max(0, min(budget, NEVER - 1))
            is_doubted = (
                self.automaton.distinct or self.attempt(lambda one: one.need(one.start, enough)) > budget
            )
            if is_doubted and budget < self.min_tokens:
                raise BudgetError(
                    f"max_tokens = {budget} is too few to be sure of a whole match: "
                    f"{self.min_tokens} would do",
                    needed=self.min_tokens,
                )
        engine = self._current()
        return self.cursor_type(self, engine, engine.start, max_tokens)

    def _current(self) -> Engine:
        return self._engine

    @cached_property
    def min_tokens(self) -> int:
        """The smallest `max_tokens` that `cursor` takes. A real output of that length exists."""

        def measure(engine: Engine) -> int:
            if Watch(engine).reserve:
                if (way := Watch(engine).way_out(engine.start, (), to_end=True)) is None:
                    raise ConstraintError(
                        'no way is found to give an array with "uniqueItems" its "minItems"'
                    )
                return way.need
            if engine.splits or engine.distinct or self.source is not None:
                return engine.need(engine.start)
            if engine.accepts(engine.start):
                return 0
            return min(1 + int(engine.successors(engine.start).needs.min(initial=NEVER)), NEVER)

        return self.attempt(measure)

    @cached_property
    def start_key(self) -> bytes:
        engine = self._engine
        return engine.key_of(engine.start)

    def mask_for(self, key: bytes) -> Mask:
        return self.attempt(lambda engine: engine.mask(engine.handle_of(key)))

    def adopt(self, key: bytes, mask: Mask) -> None:
        """Take what `mask_for` gave in another process, if there is room. Raises `StoreError`."""
        engine = self._engine
        with suppress(Exhausted):
            engine.adopt(engine.handle_of(key), mask)

    @property
    def nbytes(self) -> int:
        """The memory that it holds now, at most. It grows as states are reached."""
        return self._engine.nbytes

    @property
    def masks_computed(self) -> int:
        """Since it last started afresh."""
        return self._engine.computed

    def successors_for(self, key: bytes) -> list[bytes]:
        """Return the keys of the states that one token leads to, sorted."""

        def keys(engine: Engine) -> list[bytes]:
            handles = engine.successors(engine.handle_of(key)).handles
            return sorted(map(engine.key_of, np.unique(handles).tolist()))

        return self.attempt(keys)

    def attempt(self, work: Callable[[Engine], Result]) -> Result:
        """Do some work on the current engine or, if that fills up, on a fresh one."""
        full = self._engine
        with suppress(Exhausted):
            return work(full)
        with self._renewing:  # threads that fill it together make one new engine
            if self._engine is not full:
                with suppress(Exhausted):
                    return work(self._engine)
            engine = self._new_engine()
            try:
                result = work(engine)
            except Exhausted:
                what = "the number of states that one step needs"
                raise self.limits.exceeded("max_states", what) from None
            self._engine = engine
            return result

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the automaton, and makes its own states."""
        return Index, (self.automaton, self.vocabulary, self.limits)

    def _new_engine(self) -> Engine:
        try:
            return Engine(self.automaton, self.vocabulary, self.limits, self._table)
        except Exhausted:
            raise self.limits.exceeded("max_states", "the number of states that the start needs") from None


class QuotingIndex(Index):
    """An index and one request's source. Strings that the source cannot fill are cut from the automaton."""

    source: str

    def __init__(self, whole: Index, source: Source) -> None:
        self.automaton, self.vocabulary, self.limits = whole.automaton, whole.vocabulary, whole.limits
        self.source, self.cursor_type = source.text, whole.cursor_type
        self._whole, self._source = whole, source
        quotes = whole.automaton.quotes
        weights = {name: self._weigh(name.alone) for name in set(quotes.values())}
        self._weight = max([weight for weight in weights.values() if weight < NEVER], default=1)
        unfilled = [position for position, name in quotes.items() if weights[name] >= NEVER]
        try:
            self._shared = whole
            if unfilled:
                self._shared = Index(whole.automaton.without(unfilled), self.vocabulary, self.limits)
            self._engine = self._over(self._shared._engine)
            is_possible = self.min_tokens < NEVER
        except ConstraintError as error:
            if error.limit:
                raise
            is_possible = False
        if not is_possible:
            raise ConstraintError("no piece of quote_from fits a quote that the constraint requires")

    def attempt(self, work: Callable[[Engine], Result]) -> Result:
        return self._shared.attempt(lambda inner: work(self._current(inner)))

    def pieces(self, token_ids: Sequence[int]) -> list[str]:
        """Return the quotes in an output, in order."""
        return self._shared.attempt(lambda inner: self._current(inner).pieces(token_ids))

    def __reduce__(self) -> tuple[object, ...]:
        return Index.quoting, (self._whole, self.source)

    def _current(self, inner: Engine | None = None) -> QuotingEngine:
        engine, inner = self._engine, inner or self._shared._engine
        if not (isinstance(engine, QuotingEngine) and engine.inner is inner):
            engine = self._engine = self._over(inner)
        return engine

    def _over(self, inner: Engine) -> QuotingEngine:
        return QuotingEngine(inner, self.automaton.quotes, self._source, self._weight)

    def _weigh(self, alone: str) -> int:
        try:
            index = _alone(alone, self.vocabulary, self.limits)
        except ConstraintError:  # the string has no value at all
            return NEVER
        return index.attempt(lambda engine: weigh(engine, self._source))


@lru_cache(maxsize=64)
def _alone(automaton: str, vocabulary: Vocabulary, limits: Limits) -> Index:
    return Index(Automaton.from_bytes(b64decode(automaton)), vocabulary, limits)
