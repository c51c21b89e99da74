"""One output's place in an index.

`fill_mask` and `advance` are the per-token path, so each starts with its common case written out flat: a
dict lookup, and at most one kernel call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from guiderail.errors import TokenError
from guiderail.index.engine import TOKEN_BITS, Engine, Run
from guiderail.index.kernels.entries import advance, copy_mask, make_mask
from guiderail.index.kernels.modes import QUICK
from guiderail.index.kernels.tables import NONE, Overworked, PastLimit, TableFull, Words
from guiderail.index.mask import pack, unpack
from guiderail.index.memory import Exhausted
from guiderail.index.search import NEVER
from guiderail.vocabulary.trie import trie_of
from guiderail.vocabulary.vocabulary import longest_match

Result = TypeVar("Result")

# Each token taken on this engine and the handle before it, newest first. Copies of a cursor share it.
_Trail: TypeAlias = "tuple[int, int, _Trail] | None"
# For each earlier engine, a state's key and the tokens taken from there, so that its tables can be freed.
_Past: TypeAlias = "tuple[bytes, tuple[int, ...], _Past] | None"

# What sends a step from the common case to the general one: an `out` to convert, a horizon not yet known,
# a table to grow, a long step, or a limit to report.
_UNUSUAL = (TypeError, KeyError, TableFull, Overworked, PastLimit)


class Engines(Protocol):
    """What a cursor needs of its `Index`."""

    @property
    def cursor_type(self) -> type[Cursor]: ...
    def attempt(self, work: Callable[[Engine], Result]) -> Result: ...


class Cursor:
    """Says which tokens may come next, and follows the one chosen. Get one from `Index.cursor`.

    Use it from one thread at a time. After EOS, it allows only EOS, so a finished row can be padded.
    """

    __slots__ = ("_ends", "_engine", "_handle", "_index", "_is_plain", "_past", "_remaining", "_trail")

    def __init__(self, index: Engines, engine: Engine, handle: int, remaining: int | None) -> None:
        self._index = index
        self._engine = engine
        self._handle = handle
        self._remaining = remaining
        self._trail: _Trail = None
        self._past: _Past = None
        self._ends = 0  # EOS tokens taken
        self._is_plain = remaining is None  # neither a budget nor EOS has a say in the mask

    def fill_mask(self, out: Any) -> None:
        """Write the allowed tokens to `out`: token t is bit t % 32 of word t // 32.

        Args:
            out: A numpy array or CPU tensor of at least ceil(V / 32) int32. Any further words are cleared.
        """
        engine, handle, remaining = self._engine, self._handle, self._remaining
        try:
            if self._is_plain or (remaining and not self._ends and remaining > engine.horizons[handle]):
                number = engine.masks.get(handle)
                if number is not None:
                    if copy_mask(engine.address, number, out):
                        return
                elif engine.is_direct:
                    with engine.lock:
                        number = make_mask(engine.address, handle, QUICK, out)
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
        else:
            self._attempt(lambda engine, handle: engine.fill(handle, remaining, words))

    def advance(self, token_id: int) -> None:
        """Take a token.

        Raises:
            TokenError: The mask does not allow it. The cursor is unchanged.
        """
        engine, handle = self._engine, self._handle
        if self._is_plain and type(token_id) is int and 0 <= token_id < engine.size:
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
                except _UNUSUAL:
                    pass
            if after != NONE:
                self._trail = (handle, token_id, self._trail)
                self._handle = after
                return
        self._advance(operator.index(token_id))

    def allowed_ids(self) -> list[int]:
        """Return the allowed token ids, ascending."""
        words = np.empty(self._engine.words, np.int32)
        self.fill_mask(words)
        allowed: list[int] = unpack(words).tolist()
        return allowed

    def allows(self, token_id: int) -> bool:
        """Whether `advance` would take this token. No mask is computed."""
        token_id = operator.index(token_id)
        if token_id in self._engine.eos_ids and self.is_complete:
            return True
        return self._attempt(lambda engine, handle: self._after(engine, handle, token_id)) != NONE

    @property
    def is_complete(self) -> bool:
        """Whether the text so far is a whole match, so that EOS is allowed."""
        return self._ends > 0 or self._engine.accepts(self._handle)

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
        return self._attempt(lambda engine, handle: engine.narrows(handle, remaining))

    @property
    def is_near_end(self) -> bool:
        """For the services, after `fill_mask`: whether `budget_narrows` is worth asking."""
        return self._remaining is not None and self._remaining <= self._engine.horizons.get(self._handle, 0)

    @property
    def need(self) -> int:
        """For the services: a number of tokens in which the text can be finished."""
        return self._attempt(lambda engine, handle: engine.need(handle))

    @property
    def state_key(self) -> bytes:
        """The state's name in every process, for the services. The budget is no part of it."""
        return self._engine.key_of(self._handle)

    @property
    def likeness(self) -> tuple[int, bool]:
        """For the services: a number that states with one mask share, and whether few tokens are allowed."""
        return self._attempt(lambda engine, handle: engine.likeness(handle))

    def briefly(self, seconds: float) -> AbstractContextManager[None]:
        """For a thread of the services that must not wait: within this, long work raises `TooSlow`.

        It covers copies too. One may then stop part of the way through a call, so work on a copy.
        """
        return self._engine.briefly(seconds)

    def follow(self, token_id: int) -> None:
        """For the services: take a token as a part of the text, even an EOS that could end it."""
        self._move_to(self._require_after(token_id), token_id)

    def grant(self, remaining: int) -> None:
        """For the services: set what is left of a budget. It must be enough for this state."""
        if self._remaining is not None:
            self._remaining = remaining

    def copy(self) -> Cursor:
        """Return an independent cursor at the same place, in constant time."""
        twin = type(self)(self._index, self._engine, self._handle, self._remaining)
        twin._trail, twin._past = self._trail, self._past
        twin._ends, twin._is_plain = self._ends, self._is_plain
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Cursor:
        return self.copy()

    def __reduce__(self) -> tuple[object, ...]:
        """Another process goes on from the state's key. It cannot roll back past that."""
        return resume, (self._index, self.state_key, self._remaining, self._ends)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` tokens, EOS included, and give them back to the budget."""
        if n < 0:
            raise ValueError(f"cannot roll back {n} tokens")
        ends = min(n, self._ends)
        handle, trail, undone = self._handle, self._trail, ends
        while undone < n and trail is not None:
            handle, _, trail = trail
            undone += 1
        if undone < n:
            self._replay(n, undone)
        else:
            self._handle, self._trail = handle, trail
        self._ends -= ends
        if self._remaining is not None:
            self._remaining += n - ends
        self._is_plain = self._remaining is None and not self._ends

    def _replay(self, n: int, undone: int) -> None:
        """Finish a rollback that reaches an earlier engine, by taking its tokens again."""
        past = self._past
        while undone < n:
            if past is None:
                raise ValueError(f"cannot roll back {n} tokens: only {undone} were taken")
            key, token_ids, past = past
            undone += len(token_ids)
        again = self._index.attempt(lambda engine: Cursor(self._index, engine, engine.handle_of(key), None))
        again._past = past
        for token_id in token_ids[: undone - n]:
            again.follow(token_id)
        self._engine, self._handle = again._engine, again._handle
        self._trail, self._past = again._trail, again._past

    def forced_bytes(self) -> bytes:
        """Return the bytes that must come next, whatever is sampled. A very long run comes in parts."""
        spelling = self._engine.vocabulary.spelling
        runs = self._attempt(_forced)
        return b"".join(
            [text if token_id is None else text + spelling(token_id) for text, _, token_id in runs]
        )

    def forced_tokens(self, encode: Callable[[bytes], Sequence[int]] | None = None) -> list[int]:
        """Return tokens that can be taken with no sampling: the forced bytes, less an unsettled tail.

        The tail is held back where a longer token could replace it, as a model expects its usual tokens.

        Args:
            encode: The tokenizer's spelling of some bytes. By default, the longest token comes first.
        """
        runs = self._attempt(_forced)
        if len(runs) == 1 and not runs[0].settled:
            return []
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
        """Return the first of a text's tokens, as far as they lie within `settled` bytes."""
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
        """Do some work in this state, moving to the index's newest engine if this one is full."""
        try:
            return work(self._engine, self._handle)
        except Exhausted:
            key = self.state_key

        def move_and_work(engine: Engine) -> Result:
            handle = engine.handle_of(key)
            result = work(engine, handle)
            if engine is not self._engine:
                self._close_trail()
            self._engine, self._handle = engine, handle
            return result

        return self._index.attempt(move_and_work)

    def _close_trail(self) -> None:
        token_ids = []
        while self._trail is not None:
            first, token_id, self._trail = self._trail
            token_ids.append(token_id)
        if token_ids:
            self._past = self._engine.key_of(first), tuple(reversed(token_ids)), self._past

    def _after(self, engine: Engine, handle: int, token_id: int) -> int:
        """Return the handle after a token that is part of the text, or NONE if it is not allowed."""
        if self._ends or not 0 <= token_id < engine.size:
            return NONE
        after = engine.known_move(handle, token_id)
        if after == NONE or self._remaining is None:
            return after
        return after if self._fits(engine, handle, token_id, after, self._remaining) else NONE

    @staticmethod
    def _fits(engine: Engine, handle: int, token_id: int, after: int, remaining: int) -> bool:
        left = min(remaining, NEVER) - 1
        return (
            not (engine.splits and engine.bars(handle, token_id, left)) and engine.need(after, left) <= left
        )

    def _advance(self, token_id: int) -> None:
        is_eos = token_id in self._engine.eos_ids
        if not (is_eos and self.is_complete):
            after = self._require_after(token_id)
            if not (is_eos and self._engine.accepts(after)):  # an EOS that the constraint names, at its end
                self._move_to(after, token_id)
                return
        self._ends += 1
        self._is_plain = False

    def _require_after(self, token_id: int) -> int:
        after = self._attempt(lambda engine, handle: self._after(engine, handle, token_id))
        if after == NONE:
            raise TokenError(self._refusal(token_id))
        return after

    def _move_to(self, handle: int, token_id: int) -> None:
        self._trail = (self._handle, token_id, self._trail)
        self._handle = handle
        if self._remaining is not None:
            self._remaining -= 1

    def _refusal(self, token_id: int) -> str:
        vocabulary = self._engine.vocabulary
        if not 0 <= token_id < len(vocabulary):
            return f"token {token_id} is outside the vocabulary of {len(vocabulary)} tokens"
        if token_id in vocabulary.eos_ids:
            return f"token {token_id} (EOS) is not allowed: the text is not yet a whole match"
        piece = vocabulary.spelling(token_id)
        if not piece:
            return f"token {token_id} is not allowed: it is not text"
        if self._ends:
            reason = "the output has ended"
        elif self._attempt(lambda engine, handle: engine.move(handle, token_id)) == NONE:
            is_control = token_id in vocabulary.controls
            reason = "it is a control token, not text" if is_control else "no match goes on with it"
        else:
            reason = self._why_not(token_id)
        return f"token {token_id} ({piece!r}) is not allowed: {reason}"

    def _why_not(self, token_id: int) -> str:
        return f"the text could not then be finished in the {self._remaining} tokens that remain"


def _forced(engine: Engine, handle: int) -> list[Run]:
    return engine.forced(handle)


def resume(index: Engines, key: bytes, remaining: int | None, ends: int) -> Cursor:
    cursor = index.attempt(lambda engine: index.cursor_type(index, engine, engine.handle_of(key), remaining))
    if ends:
        cursor._ends, cursor._is_plain = ends, False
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
    words = _as_array(out)
    if words.size < count or words.size != words.shape[-1]:
        raise ValueError(f"out must be one row of at least {count} words; its shape is {words.shape}")
    if not (words.flags.c_contiguous and words.flags.writeable and words.flags.aligned):
        raise ValueError("out must be contiguous, aligned and writable")
    return words.reshape(-1)
