"""The one interface for what is not context-free."""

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

# The text before a place, from its last part back. The cursor's own tokens are spelled only on demand.
History: TypeAlias = "tuple[bytes, History] | Callable[[], Iterator[int]]"
# Each is a byte, or BYTES more than a token's id, or BREAK.
Symbols: TypeAlias = Sequence[int]


IDLE_DETOUR = 16  # bytes


class NeedsStates(Exception):
    """A token's text alone does not say what a filter is to remember after it."""


class Configuration(NamedTuple):
    """A state, with each filter's memory. A memory is None while its filter has nothing to remember."""

    handle: int
    memories: tuple[Any, ...]
    history: History


def backwards(history: History) -> Iterator[int]:
    while isinstance(history, tuple):
        text, history = history
        yield from reversed(text)
    yield from history()


@dataclass(slots=True)
class Screening:
    """A mask as the filters narrow it, and what a budget must know of the tokens that are left.

    Attributes:
        doubted: The tokens after which the automaton's plan may not be a real way to finish.
        singles: Those of them that must be judged one by one, even if they lead to the same state.
        detour: The most bytes that finishing the value under way can add to the automaton's cost.
        quotes: Each start of some tokens that ends in a quote, with the place after it.
    """

    words: Words
    unproved: list[TokenIds] = field(default_factory=list)
    singles: list[TokenIds] = field(default_factory=list)
    detour: int = 0
    quotes: list[tuple[bytes, Configuration]] = field(default_factory=list)

    def among(self, token_ids: TokenIds) -> TokenIds:
        """Return those of some tokens that are still allowed."""
        return among(self.words, token_ids)

    def allow(self, token_ids: TokenIds) -> None:
        set_tokens(self.words, token_ids, True)

    def refuse(self, token_ids: TokenIds) -> None:
        set_tokens(self.words, token_ids, False)

    def add_unproved(self, token_ids: TokenIds, detour: int, *, singly: bool) -> None:
        self.unproved.append(token_ids)
        self.singles += [token_ids] * singly
        self.detour = max(self.detour, detour)


class Filter(ABC, Generic[Memory]):
    """One thing that an automaton cannot know. It is shared between threads; its memory is the cursor's.

    `read` alone defines which texts are allowed. `screen` must agree with it, but works on many tokens at
    once. The other methods let a search find a real way to finish.

    Attributes:
        slot: Its place among a `Configuration`'s memories.
        signs: The bytes that it must read while its memory is None.
        start: Its memory before any text.
        is_quiet: Whether `screen` leaves every mask as it is while its memory is None.
        reads_history: Whether what `screen` does then can depend on the text before.
        refusal: Why it refuses a token, for an error message.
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
        """Return the memory after a byte, and the state in which the automaton is then to read that byte.

        That state is `handle` less any branch that the memory rules out, or NONE if none is left. The byte
        is NONE for a token that is not text.
        """

    @abstractmethod
    def screen(self, reader: Reader, config: Configuration, screening: Screening) -> None:
        """Narrow a mask to the tokens that `read` takes, and after which the text can be finished."""

    @abstractmethod
    def plan(self, reader: Reader, config: Configuration, memory: Memory) -> Symbols | None:
        """Return what to write next in place of the automaton's plan, if anything. None means a dead end."""

    @abstractmethod
    def detour(self, reader: Reader, config: Configuration, memory: Memory) -> int | None:
        """Return the most bytes that `plan` adds to the automaton's cost. None means a dead end."""

    def skip(self, memory: Memory, after: int, text: bytes) -> Memory | None:
        """Return the memory after a text with no quotation mark, backslash, newline or sign, all at once.

        `after` is the state after the text. Return None to have it `read` a byte at a time.
        """
        return None

    def is_idle(self, memory: Memory) -> bool:
        """Whether `screen` is sure to leave any mask as it is, and any detour is at most IDLE_DETOUR."""
        return False

    def pass_token(self, memory: Memory | None, text: bytes, history: History | None) -> Memory | None:
        """Return the memory after a token that was allowed while the filter was idle, as `read` would.

        `history` is given only if the token passes a mark. Raise `NeedsStates` to have the token `read`.
        """
        raise NeedsStates

    def choices(self, memory: Memory) -> Collection[int] | None:
        """Return the only bytes that a search need try next, or None if it may need any."""
        return None

    def is_settled(self, memory: Memory) -> bool:
        """Whether the memory has no objection to the automaton's plan."""
        return False

    def mask_parts(self, handle: int, memory: Memory) -> list[tuple[int, Words]]:
        """Return other states whose shared masks add to this one's, each with the tokens that it decides."""
        return []

    def at_end(self, handle: int, memory: Memory) -> int:
        """Return the state that must accept if the text is to end here, or NONE."""
        return handle

    def allowance(self, memory: Memory, tokens: int) -> int:
        """Return how many tokens the automaton's plan may take if the real text is to fit in `tokens`."""
        return tokens
