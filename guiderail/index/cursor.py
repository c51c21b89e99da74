"""Follows one output through an index: says which tokens may come next, and takes the one that was chosen.

The engine holds all that outputs share, which is the states and their masks. A cursor holds only the handle
of its state, what is left of its token budget, and the memories of any filters (see `remembering`). Its
history is an immutable linked list, so a copy takes constant time and a rollback only walks back along the
list.

`fill_mask` and `try_advance` run once for every token, so each starts with its common case written out
inline: a dict lookup, and at most one kernel call. That repeats some logic of the general path below it,
which handles EOS, tight budgets, filters and errors. The two paths must give the same answers.

An engine that fills up is replaced by an empty one, in which the old handles mean nothing. `_attempt` then
moves the cursor over by its state's canonical key (see `keys`).
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

from guiderail.errors import TokenError
from guiderail.index.engine import Engine, Run
from guiderail.index.extension import entries
from guiderail.index.mask import has_token, is_few, pack, unpack
from guiderail.index.memory import Exhausted
from guiderail.index.remembering.filter import IDLE_DETOUR, Configuration, NeedsStates
from guiderail.index.search import NEVER
from guiderail.index.tables import (
    MASK_ONLY,
    NONE,
    PASSED_MARK,
    TOKEN_BITS,
    OutOfFuel,
    PastLimit,
    TableFull,
    Words,
)
from guiderail.index.trie import trie_of
from guiderail.vocabulary.vocabulary import longest_match

if TYPE_CHECKING:
    from guiderail.index.remembering.filters import Filters, Remembered, Verdict

Result = TypeVar("Result")

advance, copy_mask, make_mask = entries.advance, entries.copy_mask, entries.make_mask

# The tokens taken on the current engine, as a linked list with the newest first. A link holds the handle and
# the filters' memories from before the token, the token's id, and the older links. Copies of a cursor share
# it.
_Trail: TypeAlias = "tuple[int, Remembered | None, int, _Trail] | None"
# The tokens taken on earlier engines, with one link for each engine. A link holds a state's key, the memories
# in that state, the tokens taken from there, and the older links. It has a key and no handles, so that the
# old engine's tables can be freed. The key is None for tokens that were taken in another process.
_Past: TypeAlias = "tuple[bytes | None, Remembered | None, tuple[int, ...], _Past] | None"

# These exceptions send a call from the inline path to the general one. In order, they mean that `out` must be
# converted, that the state's horizon is not yet known, that a table must grow, that the kernel ran out of
# fuel, and that an exceeded limit must be reported.
_UNUSUAL = (TypeError, KeyError, TableFull, OutOfFuel, PastLimit)


class Owner(Protocol):
    """What a cursor needs of its `Index`. It is a protocol because `index` imports this module."""

    def attempt(self, work: Callable[[Engine], Result]) -> Result: ...
    def filters(self, engine: Engine) -> Filters | None: ...


class Cursor:
    """Says which tokens may come next, and follows the one chosen. Get one from `Index.cursor`.

    Use it from one thread at a time. After EOS, it allows only EOS, so a finished row can be padded.
    """

    __slots__ = (
        "_ends",
        "_engine",
        "_filters",
        "_handle",
        "_index",
        "_is_idle",
        "_margin",
        "_past",
        "_remaining",
        "_remembered",
        "_trail",
        "_verdicts",
    )

    def __init__(self, index: Owner, engine: Engine, remaining: int | None) -> None:
        self._index = index
        self._engine, self._handle = engine, engine.start
        self._filters = filters = index.filters(engine)
        self._remembered = None if filters is None else filters.start
        self._remaining = remaining
        self._trail: _Trail = None
        self._past: _Past = None
        self._ends = 0  # EOS tokens taken
        # The filters' masks for the current text, keyed by the remaining budget. The trail beside them says
        # which text they are for. Copies of the cursor share them.
        self._verdicts: tuple[_Trail, dict[int | None, Verdict]] | None = None
        # An idle filter may still need a short detour, so the shared mask holds only if the budget exceeds
        # the horizon by this many tokens.
        self._margin = 0 if filters is None else IDLE_DETOUR
        self._choose_path()

    def _choose_path(self) -> None:
        """Work out whether the cursor is idle, which is what lets it take the inline paths.

        It is idle if EOS has not been taken and no filter could change the mask, provided that the budget is
        ample.
        """
        filters = self._filters
        self._is_idle = not self._ends and (
            filters is None
            or (filters.is_idle(self._remembered) and (self._remaining is None or filters.trusts_plans))
        )

    def _has_shared_mask(self) -> bool:
        """Return whether the engine alone decides the mask. With no filters, it does under any budget."""
        remaining = self._remaining
        if self._filters is None or remaining is None or not self._is_idle:
            return self._filters is None or self._is_idle
        # This call is made only so that the engine learns the state's horizon.
        self._attempt(lambda engine, handle: engine.number(handle))
        return remaining > self._engine.horizons[self._handle] + self._margin

    def fill_mask(self, out: Any) -> None:
        """Write the allowed tokens to `out`: token t is bit t % 32 of word t // 32.

        Args:
            out: A numpy array or CPU tensor of at least ceil(V / 32) int32. Any further words are cleared.
        """
        engine, handle, remaining = self._engine, self._handle, self._remaining
        try:
            if self._is_idle and (remaining is None or remaining > engine.horizons[handle] + self._margin):
                # A kernel refuses an `out` that is too short, and the general path then reports it.
                number = engine.masks.get(handle)
                if number is not None:
                    if copy_mask(engine.address, number, out):
                        return
                elif engine.is_direct:
                    with engine.lock:
                        number = make_mask(engine.address, handle, MASK_ONLY, out)
                    if number != NONE:
                        engine.masks[handle] = number
                        return
        except _UNUSUAL:
            pass
        words = as_words(out, engine.words)
        if self._ends:
            words[: engine.words], words[engine.words :] = (
                pack(np.array(engine.vocabulary.eos_ids), engine.size),
                0,
            )
        elif self._has_shared_mask():
            self._attempt(lambda engine, handle: engine.fill(handle, remaining, words))
        else:
            words[: engine.words], words[engine.words :] = self._verdict().words, 0

    def advance(self, token_id: int) -> None:
        """Take a token.

        Raises:
            TokenError: The mask does not allow it. The cursor is unchanged.
        """
        if not self.try_advance(token_id):
            raise TokenError(self._refusal(operator.index(token_id)))

    def try_advance(self, token_id: int) -> bool:
        """For the services: take a token if the mask allows it, and return whether it did."""
        engine, handle, remaining = self._engine, self._handle, self._remaining
        if (
            self._is_idle
            and type(token_id) is int
            and 0 <= token_id < engine.size
            # An unknown horizon defaults to `remaining`, which fails the test.
            and (remaining is None or remaining > engine.horizons.get(handle, remaining) + self._margin)
        ):
            move = handle << TOKEN_BITS | token_id
            after = engine.moves.get(move, NONE)
            if (
                after == NONE
                and engine.is_direct
                and len(engine.moves) < engine.most_moves
                and token_id not in engine.eos_ids
            ):
                try:
                    with engine.lock:
                        after = engine.moves[move] = advance(engine.address, handle, token_id)
                    if after == NONE:
                        return False
                except _UNUSUAL:
                    pass
            # A token that passes a mark gives a negative result (see `entries.advance`). This one passes none
            # and no filter remembers anything, so the filters need not see it.
            if after >= 0 and self._remembered is None:
                self._trail = (handle, None, token_id, self._trail)
                self._handle = after
                if remaining is not None:
                    self._remaining = remaining - 1
                return True
            if after != NONE and self._pass_token(after, token_id):
                return True
        return self._advance(operator.index(token_id))

    def _pass_token(self, after: int, token_id: int) -> bool:
        """Take a token while the filters are idle. Return False if they must read it byte by byte instead.

        `after` is the result of `entries.advance`, which is negative if the token passes a mark.
        """
        assert self._filters is not None
        texts, before = self._engine.vocabulary.texts, self._remembered
        history = None if after >= 0 else partial(_bytes_backwards, texts, self._trail, self._past)
        try:
            remembered = self._filters.pass_token(before, texts[token_id], history)
        except NeedsStates:
            return False
        self._trail = (self._handle, before, token_id, self._trail)
        self._handle, self._remembered = after if after >= 0 else PASSED_MARK - after, remembered
        if self._remaining is not None:
            self._remaining -= 1
        if remembered is not before:
            self._is_idle = self._filters.is_idle(remembered)
        return True

    def allowed_ids(self) -> list[int]:
        """Return the allowed token ids, ascending."""
        words = np.empty(self._engine.words, np.int32)
        self.fill_mask(words)
        allowed: list[int] = unpack(words).tolist()
        return allowed

    def allows(self, token_id: int) -> bool:
        """Whether `advance` would take this token. No mask is computed unless a filter could refuse it."""
        token_id = operator.index(token_id)
        if token_id in self._engine.eos_ids and self.is_complete:
            return True
        return self._may_take(token_id)

    @property
    def is_complete(self) -> bool:
        """Whether the text so far is a whole match, so that EOS is allowed."""
        if self._ends or self._remembered is None:
            return self._ends > 0 or self._engine.accepts(self._handle)
        return self._filtered(lambda filters, config: filters.reader().is_complete(config))

    @property
    def is_exhausted(self) -> bool:
        """Whether the text is a whole match that nothing can extend. No mask is computed."""
        return self._ends > 0 or self._engine.is_exhausted(self._handle)

    @property
    def is_finished(self) -> bool:
        """Whether EOS has been taken."""
        return self._ends > 0

    @property
    def remaining(self) -> int | None:
        """How many more tokens the budget allows, EOS aside; None if there is no budget."""
        return self._remaining

    @property
    def budget_narrows(self) -> bool:
        """Whether the budget takes any token out of this step's mask."""
        remaining = self._remaining
        if remaining is None or self._ends:
            return False
        if not self._has_shared_mask():
            return self._verdict().is_narrowed
        return self._attempt(lambda engine, handle: engine.narrows(handle, remaining))

    @property
    def is_near_end(self) -> bool:
        """For the services: whether the budget may be tight enough to narrow the mask.

        Read it after `fill_mask`. It is a cheap test of whether `budget_narrows`, which may compute a mask,
        is worth asking.
        """
        if self._remaining is None or not (self._is_idle or self._ends):
            return self._remaining is not None
        return self._remaining <= self._engine.horizons.get(self._handle, 0) + self._margin

    @property
    def need(self) -> int:
        """For the services: a number of tokens that is enough for the automaton to finish the text."""
        return self._attempt(lambda engine, handle: engine.need(handle))

    @property
    def state_key(self) -> bytes:
        """For the services: the state's key, which is the same in every process. It omits the budget."""
        return self._engine.key_of(self._handle)

    @property
    def mask_signature(self) -> tuple[int, bool]:
        """For the services: a hash of the state's shared mask, and whether few tokens are allowed.

        States with the same mask have the same hash. The flag also takes account of what the filters refuse.
        """
        number, has_few = self._attempt(lambda engine, handle: engine.signature(handle))
        return number, has_few or (
            not (self._is_idle or self._remembered is None) and is_few(self._verdict().words)
        )

    def briefly(self, seconds: float) -> AbstractContextManager[None]:
        """For a service thread that must not wait: return a context in which long work raises `TooSlow`.

        The deadline is set on the engine, so it covers copies of this cursor too. A call may be stopped
        halfway through, so work on a copy.
        """
        return self._engine.briefly(seconds)

    def follow(self, token_id: int) -> None:
        """For the services: take a token as part of the text, even an EOS that could end the text."""
        after, remembered = self._find_after(token_id)
        if after == NONE:
            raise TokenError(self._refusal(token_id))
        self._move_to(after, remembered, token_id)

    def grant(self, remaining: int) -> None:
        """For the services: set the remaining budget, if there is one. It must be enough to finish."""
        if self._remaining is not None:
            self._remaining = remaining

    def copy(self) -> Cursor:
        """Return an independent cursor at the same point of the text, in constant time."""
        twin = Cursor.__new__(Cursor)
        twin._index, twin._engine, twin._filters = self._index, self._engine, self._filters
        twin._handle, twin._remembered, twin._remaining = self._handle, self._remembered, self._remaining
        twin._trail, twin._past, twin._ends = self._trail, self._past, self._ends
        twin._is_idle, twin._margin = self._is_idle, self._margin
        twin._verdicts = self._known_verdicts() if self._filters else None
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Cursor:
        return self.copy()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the cursor by its state's key. The unpickled cursor cannot roll back past this point."""
        taken = tuple(_tokens_backwards(self._trail, self._past))[::-1] if self._filters else ()
        # The tokens travel too, because a filter may look back at the text.
        past = (None, None, taken, None)
        return _resume, (self._index, self.state_key, self._remembered, past, self._remaining, self._ends)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` tokens, EOS included, and give them back to the budget."""
        if n < 0:
            raise ValueError(f"cannot roll back {n} tokens")
        ends = min(n, self._ends)
        handle, remembered, trail, undone = self._handle, self._remembered, self._trail, ends
        while undone < n and trail is not None:
            handle, remembered, _, trail = trail
            undone += 1
        if undone < n:
            self._replay(n, undone)
        else:
            self._handle, self._remembered, self._trail = handle, remembered, trail
        self._ends -= ends
        if self._remaining is not None:
            self._remaining += n - ends
        self._choose_path()

    def _replay(self, n: int, undone: int) -> None:
        """Finish a rollback that reaches back into an earlier engine. `undone` tokens are accounted for.

        That engine's handles are gone. So this resumes from the last saved key at or before the target, and
        takes the tokens between the two again.
        """
        past = self._past
        while undone < n:
            if past is None or past[0] is None:
                raise ValueError(f"cannot roll back {n} tokens: only {undone} were taken")
            key, (_, remembered, token_ids, past) = past[0], past
            undone += len(token_ids)
        again = _resume(self._index, key, remembered, past, None, 0)
        for token_id in token_ids[: undone - n]:
            again.follow(token_id)
        self._engine, self._filters, self._verdicts = again._engine, again._filters, None
        self._handle, self._remembered = again._handle, again._remembered
        self._trail, self._past = again._trail, again._past

    def forced_bytes(self) -> bytes:
        """Return the bytes that must come next, whatever is sampled. A very long run comes in parts."""
        spelling = self._engine.vocabulary.spelling
        runs = self._attempt(_forced)
        return b"".join(
            [text if token_id is None else text + spelling(token_id) for text, _, token_id in runs]
        )

    def forced_tokens(self, encode: Callable[[bytes], Sequence[int]] | None = None) -> list[int]:
        """Return the tokens that can be taken without sampling, because they spell forced bytes.

        The last forced bytes are held back if a longer token could cover them together with what follows,
        since a model expects its usual tokens. For example, if `{"name":"` is forced and the vocabulary has
        the token `":"A`, the result stops before `":"`.

        Args:
            encode: A function that tokenizes bytes as the model's tokenizer does. By default, the longest
                matching token is taken each time.
        """
        runs = self._attempt(_forced)
        if len(runs) == 1 and not runs[0].settled:
            return []
        # Each token is tried on a copy, because the budget or a filter may refuse this tokenization.
        ahead = self.copy()
        taken: list[int] = []
        for text, settled, named in runs:
            token_ids = self._spell(text, settled, encode) if settled else []
            is_whole = len(self._engine.vocabulary.decode(token_ids)) == len(text)
            for token_id in [*token_ids, named] if is_whole and named is not None else token_ids:
                if token_id in self._engine.eos_ids or not ahead.allows(token_id):
                    return taken
                ahead.advance(token_id)
                taken.append(token_id)
            if not is_whole:
                break
        return taken

    def _spell(self, text: bytes, settled: int, encode: Callable[[bytes], Sequence[int]] | None) -> list[int]:
        """Tokenize `text`, and return the leading tokens that lie wholly within its first `settled` bytes."""
        texts, used, token_ids = self._engine.vocabulary.texts, 0, []
        for token_id in self._longest_first(text) if encode is None else encode(text):
            piece = texts[token_id] if 0 <= token_id < len(texts) else None
            if piece is None or not text.startswith(piece, used, settled):
                break
            used += len(piece)
            token_ids.append(token_id)
        return token_ids

    def _longest_first(self, text: bytes) -> list[int]:
        trie = trie_of(self._engine.vocabulary)
        return longest_match(text, trie.ids, trie.longest)

    def _attempt(self, work: Callable[[Engine, int], Result]) -> Result:
        """Return `work(engine, handle)`, moving to the index's newest engine if this one is full.

        The cursor moves only once the work has succeeded, so an error leaves it as it was.
        """
        try:
            return work(self._engine, self._handle)
        except Exhausted:
            key = self.state_key

        def move_and_work(engine: Engine) -> Result:
            handle = engine.handle_of(key)
            result = work(engine, handle)
            if engine is not self._engine:
                self._close_trail()
                self._filters, self._verdicts = self._index.filters(engine), None
            self._engine, self._handle = engine, handle
            return result

        return self._index.attempt(move_and_work)

    def _close_trail(self) -> None:
        """Move the trail into `_past` before leaving the engine that its handles belong to."""
        token_ids = []
        while self._trail is not None:
            first, remembered, token_id, self._trail = self._trail
            token_ids.append(token_id)
        if token_ids:
            self._past = self._engine.key_of(first), remembered, tuple(reversed(token_ids)), self._past

    def _filtered(self, work: Callable[[Filters, Configuration], Result]) -> Result:
        """Return `work(filters, configuration)`, moving to a new engine if need be, as `_attempt` does."""

        def work_on(engine: Engine, handle: int) -> Result:
            filters = self._filters if engine is self._engine else self._index.filters(engine)
            assert filters is not None
            history = partial(_bytes_backwards, engine.vocabulary.texts, self._trail, self._past)
            return work(filters, filters.config(handle, self._remembered, history))

        return self._attempt(work_on)

    def _known_verdicts(self) -> tuple[_Trail, dict[int | None, Verdict]]:
        """Return the cache of the filters' masks, starting a new one if the text has changed."""
        if self._verdicts is None or self._verdicts[0] is not self._trail:
            self._verdicts = self._trail, {}
        return self._verdicts

    def _verdict(self) -> Verdict:
        """Return the filters' mask for the current text and budget, computing it only once."""
        remaining, ending = self._remaining, self._remembered and self._remembered.ending
        if (verdict := self._known_verdicts()[1].get(remaining)) is None:
            verdict = self._filtered(lambda filters, config: filters.verdict(config, remaining, ending))
            self._known_verdicts()[1][remaining] = verdict
        return verdict

    def _may_take(self, token_id: int) -> bool:
        """Return whether a token is allowed as part of the text. An EOS that only ends the text is not."""
        if self._ends or not 0 <= token_id < self._engine.size:
            return False
        if not self._has_shared_mask():
            return has_token(self._verdict().words, token_id)
        return self._attempt(lambda engine, handle: self._after(engine, handle, token_id)) != NONE

    def _after(self, engine: Engine, handle: int, token_id: int) -> int:
        """Return the handle after a token, or NONE if the automaton or the budget refuses it."""
        after = engine.move(handle, token_id)
        if after == NONE or self._remaining is None:
            return after
        left = min(self._remaining, NEVER) - 1
        is_barred = engine.splits and engine.bars(handle, token_id, left)
        return NONE if is_barred or engine.need(after, left) > left else after

    def _advance(self, token_id: int) -> bool:
        """Take a token by the general path, which handles every case."""
        is_eos = token_id in self._engine.eos_ids
        if not (is_eos and self.is_complete):
            after, remembered = self._find_after(token_id)
            if after == NONE:
                return False
            # A constraint may name EOS as one of its own tokens. Such an EOS ends the output if it completes
            # the match, and is ordinary text otherwise.
            if not (is_eos and self._engine.accepts(after)):
                self._move_to(after, remembered, token_id)
                return True
        self._ends += 1
        self._is_idle = False
        return True

    def _find_after(self, token_id: int) -> tuple[int, Remembered | None]:
        """Return the handle and the filters' memories after a token. The handle is NONE if it is refused."""
        after, remembered, ending = NONE, None, self._remembered and self._remembered.ending
        if self._filters is None and not self._ends and 0 <= token_id < self._engine.size:
            after = self._attempt(lambda engine, handle: self._after(engine, handle, token_id))
        elif self._filters is not None and self._may_take(token_id):
            verdict = None if self._has_shared_mask() else self._verdict()
            after, remembered = self._filtered(
                lambda each, config: each.after(config, token_id, verdict, ending)
            )
        return after, remembered

    def _move_to(self, handle: int, remembered: Remembered | None, token_id: int) -> None:
        self._trail = (self._handle, self._remembered, token_id, self._trail)
        self._handle, self._remembered = handle, remembered
        if self._remaining is not None:
            self._remaining -= 1
        if self._filters is not None:
            self._choose_path()

    def _refusal(self, token_id: int) -> str:
        vocabulary = self._engine.vocabulary
        if not 0 <= token_id < len(vocabulary):
            return f"token {token_id} is outside the vocabulary of {len(vocabulary)} tokens"
        if token_id in vocabulary.eos_ids:
            return f"token {token_id} (EOS) is not allowed: the text is not yet a whole match"
        piece = vocabulary.spelling(token_id)
        if not piece:
            return f"token {token_id} is not allowed: it is not text"
        return f"token {token_id} ({piece!r}) is not allowed: {self._why_not(token_id)}"

    def _why_not(self, token_id: int) -> str:
        """Return the reason why a token is refused. The budget is to blame if it is allowed without one."""
        if self._ends:
            return "the output has ended"
        unlimited = self.copy()
        unlimited._remaining = None
        unlimited._choose_path()
        if unlimited._may_take(token_id):
            return f"the text could not then be finished in the {self._remaining} tokens that remain"
        if token_id in self._engine.vocabulary.controls:
            return "it is a control token, not text"
        reason = self._filters and self._filtered(lambda filters, config: filters.refusal(config, token_id))
        return reason or "no match goes on with it"


def _forced(engine: Engine, handle: int) -> list[Run]:
    return engine.forced(handle)


def _tokens_backwards(trail: _Trail, past: _Past) -> Iterator[int]:
    while trail is not None:
        _, _, token_id, trail = trail
        yield token_id
    while past is not None:
        _, _, token_ids, past = past
        yield from reversed(token_ids)


def _bytes_backwards(texts: Sequence[bytes | None], trail: _Trail, past: _Past) -> Iterator[int]:
    for token_id in _tokens_backwards(trail, past):
        yield from reversed(texts[token_id] or b"")


def _resume(
    index: Owner, key: bytes, remembered: Remembered | None, past: _Past, remaining: int | None, ends: int
) -> Cursor:
    """Rebuild a cursor from a state's key, on the index's current engine."""
    engine, handle = index.attempt(lambda engine: (engine, engine.handle_of(key)))
    cursor = Cursor(index, engine, remaining)
    cursor._handle, cursor._remembered, cursor._past, cursor._ends = handle, remembered, past, ends
    cursor._choose_path()
    return cursor


def fill_masks(cursors: Sequence[Cursor | None], out: Any) -> None:
    """Write each cursor's mask to its row of `out`, an int32 array or CPU tensor. None allows every id."""
    rows = _as_array(out)
    if rows.ndim != 2 or len(rows) < len(cursors):
        raise ValueError(f"out must have a row for each of {len(cursors)} cursors; its shape is {rows.shape}")
    for cursor, row in zip(cursors, rows, strict=False):
        if cursor is None:
            row.fill(-1)
        else:
            cursor.fill_mask(row)


def _as_array(out: Any) -> Words:
    """View `out` as int32, without a copy."""
    array = out if isinstance(out, np.ndarray) else out.numpy() if hasattr(out, "numpy") else None
    if array is None or array.dtype not in (np.int32, np.uint32):
        kind = type(out).__name__ if array is None else array.dtype
        raise TypeError(f"out must be a numpy array or a CPU tensor of int32, not {kind}")
    return np.asarray(array).view(np.int32)


def as_words(out: Any, count: int) -> Words:
    """View `out` as one flat row of at least `count` int32 words that a kernel can safely write to."""
    words = _as_array(out)
    if words.size < count or words.size != words.shape[-1]:
        raise ValueError(f"out must be one row of at least {count} words; its shape is {words.shape}")
    if not (words.flags.c_contiguous and words.flags.writeable and words.flags.aligned):
        raise ValueError("out must be contiguous, aligned and writable")
    return words.reshape(-1)
