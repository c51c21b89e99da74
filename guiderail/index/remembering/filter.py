"""The interface that every filter implements, and the types that it uses.

A filter states its rule twice. `read` takes one byte, and is the simple definition of which texts are
allowed. `screen` applies the same rule to a whole mask, since reading every token of a vocabulary in Python
would be far too slow. `plan` and `detour` say how to finish a text that obeys the rule, which a token budget
needs. The other methods have defaults, and are shortcuts or serve a single filter.

To add a filter, subclass `Filter`, give it a kind of mark in `automata/names.py`, and create it in `Filters`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, among, set_tokens
from guiderail.index.tables import Words

if TYPE_CHECKING:
    from guiderail.index.remembering.reader import Reader

Memory = TypeVar("Memory")

# The text before a configuration, as a linked list with the newest bytes first. The list ends in a function
# that yields the cursor's own text backwards, so that text is spelled out only if a filter looks at it.
History: TypeAlias = "tuple[bytes, History] | Callable[[], Iterator[int]]"
# A symbol is a byte, or BYTES plus a token's id for a whole token, or BREAK for the end of a token.
Symbols: TypeAlias = Sequence[int]


# The longest detour, in bytes, that a filter may have while it says that it is idle.
IDLE_DETOUR = 16


class NeedsStates(Exception):
    """A filter cannot update its memory from a token's text alone, and must `read` the token byte by byte."""


class Configuration(NamedTuple):
    """A state, with each filter's memory. A memory is None while its filter has nothing to remember."""

    handle: int
    memories: tuple[Any, ...]
    history: History


def backwards(history: History) -> Iterator[int]:
    """Yield the bytes of a history, from the last to the first."""
    while isinstance(history, tuple):
        text, history = history
        yield from reversed(text)
    yield from history()


@dataclass(slots=True)
class Screening:
    """A mask that the filters are narrowing, with what a budget must know about the tokens that are left.

    Attributes:
        words: The mask, which the filters change in place.
        unproved: The allowed tokens after which the automaton's plan may not be a real way to finish.
        singles: The unproved tokens that a budget must judge one by one, even if they lead to the same state,
            because the memories after them differ.
        detour: The most bytes that finishing the current value can add to the automaton's cost.
        quotes: Each lead that ends inside a quote, with the configuration after it.
    """

    words: Words
    unproved: list[TokenIds] = field(default_factory=list)
    singles: list[TokenIds] = field(default_factory=list)
    detour: int = 0
    quotes: list[tuple[bytes, Configuration]] = field(default_factory=list)

    def among(self, token_ids: TokenIds) -> TokenIds:
        """Return those of `token_ids` that are still allowed."""
        return among(self.words, token_ids)

    def allow(self, token_ids: TokenIds) -> None:
        set_tokens(self.words, token_ids, True)

    def refuse(self, token_ids: TokenIds) -> None:
        set_tokens(self.words, token_ids, False)

    def add_unproved(self, token_ids: TokenIds, detour: int, *, singly: bool) -> None:
        """Record unproved tokens and their longest detour. `singly` adds them to `singles` too."""
        self.unproved.append(token_ids)
        self.singles += [token_ids] * singly
        self.detour = max(self.detour, detour)


class Filter(ABC, Generic[Memory]):
    """One rule that an automaton cannot enforce. Threads share a filter, and each cursor has its own memory.

    `read` alone defines which texts are allowed. `screen` must agree with it, but works on many tokens at
    once. The other methods let a search find a real way to finish.

    Attributes:
        slot: The index of this filter's memory in `Configuration.memories`.
        signs: The bytes that can start a memory. While the memory is None, `read` is called only for these.
        start: The memory before any text.
        is_quiet: Whether `screen` leaves every mask unchanged while the memory is None.
        reads_history: Whether the result of `screen` can depend on the earlier text while the memory is None.
            If so, it cannot be cached by state.
        refusal: The reason that an error message gives when this filter refuses a token.
    """

    signs = b""
    start: Memory | None = None
    is_quiet = reads_history = False
    refusal: str

    def __init__(self, states: States, slot: int) -> None:
        self.states, self.slot = states, slot

    @abstractmethod
    def read(
        self, memory: Memory | None, handle: int, byte: int, history: History
    ) -> tuple[Memory | None, int]:
        """Return the memory after a byte, and the state from which the automaton must then read that byte.

        That state is `handle` without the branches that the memory rules out, or NONE if no branch is left.
        `byte` is NONE for a token that is not text.
        """

    @abstractmethod
    def screen(self, reader: Reader, config: Configuration, screening: Screening) -> None:
        """Narrow the mask to the tokens that `read` accepts and after which the text can be finished."""

    @abstractmethod
    def plan(self, reader: Reader, config: Configuration, memory: Memory) -> Symbols | None:
        """Return the symbols to write next in place of the automaton's plan, or None at a dead end.

        An empty result means that this filter has no objection to the automaton's next symbol.
        """

    @abstractmethod
    def detour(self, reader: Reader, config: Configuration, memory: Memory) -> int | None:
        """Return the most bytes that `plan` adds to the automaton's cost, or None at a dead end."""

    def skip(self, memory: Memory, after: int, text: bytes) -> Memory | None:
        """Return the memory after a run of plain text in one step, or None to have it `read` byte by byte.

        The text has no quotation mark, backslash, newline, opening bracket or colon, so it passes no mark.
        `after` is the state after it.
        """
        return None

    def is_idle(self, memory: Memory) -> bool:
        """Return whether `screen` would surely change no mask, and any detour is at most IDLE_DETOUR.

        A cursor whose filter is idle uses the shared mask directly, and calls `pass_token` for each token.
        """
        return False

    def pass_token(self, memory: Memory | None, text: bytes, history: History | None) -> Memory | None:
        """Return the memory that `read` would give after a token that was allowed while the filter was idle.

        `history` is None unless the token passes a mark. Raise `NeedsStates` if the token must go through
        `read` after all.
        """
        raise NeedsStates

    def choices(self, memory: Memory) -> Collection[int] | None:
        """Return the only bytes that a search has to try next, or None if it may have to try any."""
        return None

    def is_settled(self, memory: Memory) -> bool:
        """Return whether this memory has no objection to the automaton's plan."""
        return False

    def mask_parts(self, handle: int, memory: Memory) -> list[tuple[int, Words]]:
        """Return other states whose shared masks add tokens to the mask of `handle`.

        Each comes with a mask of the tokens that it decides. Indentation needs this, because it moves the
        automaton past instructions that no text can pass.
        """
        return []

    def at_end(self, handle: int, memory: Memory) -> int:
        """Return the state that must accept for the text to end here, or NONE if it cannot end here."""
        return handle

    def allowance(self, memory: Memory, tokens: int) -> int:
        """Return how many tokens the automaton's plan may take if the real text is to fit in `tokens`."""
        return tokens
