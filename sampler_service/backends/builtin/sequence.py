"""Tokens for the model to read, and where their keys and values are."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass, field

from sampler_service.backends.builtin.tree import Tree


@dataclass(frozen=True)
class Feed:
    """Tokens of one sequence, from its position `start`. The model's output is wanted for the last `reads`.

    The sequence has the places `places` in the cache, and its position 0 is the first of those. With a
    `tree`, the sequence's own tokens are followed there by the tree's. `is_long` is the sequence's.
    """

    places: range
    start: int
    tokens: list[int]
    reads: int
    tree: Tree | None = None
    is_long: bool = False

    @property
    def positions(self) -> list[int]:
        """Each token's position in its text."""
        places = range(self.start, self.start + len(self.tokens))
        return [*places] if self.tree is None else [*map(self.tree.position, places)]


@dataclass(eq=False)
class Sequence:
    """Its sample appends to it, and the scheduler finds it slots."""

    tokens: list[int]
    owner: Hashable = None  # sequences with one owner share one turn
    alternatives: int | None = None  # in each token's score; None if it wants no scores
    unscored: int = 0  # last tokens whose scores are still to come
    tentative: int = 0  # last tokens that are fed as a guess, until `extend` confirms or drops them
    salt: str = ""  # only sequences with one salt share a cached prefix
    tree: Tree | None = None  # alternatives to follow the tokens, while those are being scored
    judged: set[int] = field(default_factory=set)  # places of unscored tokens at which a wish is wanted
    rope_switch: int = sys.maxsize  # under LongRoPE, the most tokens that have the short frequencies
    # Whether it has the long frequencies. Keys that were made with the others are no use to it.
    is_long: bool = False

    # The scheduler's.
    arrival: int = 0
    slots: range = range(0)  # empty unless it is running
    fed: int = 0  # tokens that its slots hold
    reused: int | None = None  # tokens that it found in the cache, once it has started
    wiped_at: int = 0  # its length when its slots were last wiped

    def __post_init__(self) -> None:
        self.is_long = self.is_long or len(self.tokens) > self.rope_switch

    @property
    def first_read(self) -> int:
        """The first position at which the model's output is still wanted."""
        if self.tree is not None:
            return self.tree.first_read
        return len(self.tokens) - self.unscored - self.tentative - 1

    @property
    def length(self) -> int:
        """How many places it takes in the cache."""
        return len(self.tokens) + (0 if self.tree is None else len(self.tree.tokens))

    def between(self, start: int, end: int) -> list[int]:
        """Return the tokens in some of its places."""
        return (self.tokens if self.tree is None else self.tokens + self.tree.tokens)[start:end]

    @property
    def scorable(self) -> range:
        """The places of the unscored tokens that come right after some that are fed."""
        return range(self.first_read + 1, min(len(self.tokens) - self.tentative, self.fed + 1))

    @property
    def settled(self) -> list[int]:
        return self.tokens[: len(self.tokens) - self.tentative]

    @property
    def is_fed(self) -> bool:
        return self.fed == self.length

    def extend(self, tokens: list[int]) -> None:
        """Add tokens after the settled ones. Those that were guessed need not be fed again."""
        for token in tokens:
            if self.tentative and self.tokens[-self.tentative] == token:
                self.tentative -= 1
                continue
            del self.tokens[len(self.tokens) - self.tentative :]
            self.tentative, self.fed = 0, min(self.fed, len(self.tokens))
            self.tokens.append(token)
        self._follow_length()

    def take_back(self, count: int) -> None:
        """Drop the tentative tokens and `count` more. The last that is left is to be fed again."""
        self.tokens, self.tentative = self.tokens[: len(self.tokens) - self.tentative - count], 0
        self.fed = min(self.fed, len(self.tokens) - 1)
        self._follow_length()

    def _follow_length(self) -> None:
        """Have it fed anew if it has crossed `rope_switch`."""
        if self.is_long != (len(self.tokens) - self.tentative > self.rope_switch):
            self.is_long, self.fed = not self.is_long, 0
