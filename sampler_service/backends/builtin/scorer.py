"""Runs a `Scoring` on a sequence: each round's paths become a tree, which the next pass reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.backends.builtin.tree import Tree
from sampler_service.guidance.scoring import Path, Row, Scoring

_LARGEST_TREE = 2048  # in tokens: twice the longest path, so that it seldom starts again


class Scorer:
    """The tree grows from round to round. When it has no more room, it starts again from the prefix.

    Attributes:
        places: Those of the paths in the tree whose rows are due.
    """

    def __init__(
        self, sequence: Sequence, scoring: Scoring[Any], on_end: Callable[[Any], None], capacity: int
    ) -> None:
        """The sequence's tokens are the prefix. It may take `capacity` places in the cache."""
        self.sequence = sequence
        self.places: list[int] = []
        self._scoring, self._on_end = scoring, on_end
        self._room = min(capacity - len(sequence.tokens), _LARGEST_TREE)
        self._paths: list[Path] = []
        self._rows: list[Row] | None = None
        sequence.tree = self._tree = Tree(len(sequence.tokens))
        self.think()()  # a scoring's first round needs no slow work

    def think(self) -> Callable[[], None]:
        """Let the scoring go on, from any thread. Return what the step thread is to do next."""
        try:
            paths = next(self._scoring) if self._rows is None else self._scoring.send(self._rows)
        except StopIteration as end:
            found = end.value
            return lambda: self._end(found)
        return lambda: self._ask(paths)

    def take(self, rows: list[Row]) -> bool:
        """Take the rows for `places`. Return True if the round is now complete, so that `think` is due."""
        assert self._rows is not None
        self._rows += rows
        self.places, self._tree.first_read = [], self.sequence.length
        if len(self._rows) < len(self._paths):
            self._grow()
        return not self.places

    def _ask(self, paths: list[Path]) -> None:
        self._paths, self._rows = paths, []
        self._grow()

    def _grow(self) -> None:
        sequence, left = self.sequence, self._paths[len(self._rows or ()) :]
        if self._tree.tokens and len(self._tree.tokens) + self._tree.cost(left[0]) > self._room:
            sequence.tree = self._tree = Tree(len(sequence.tokens))
            sequence.fed = min(sequence.fed, len(sequence.tokens))
        for path in left:
            if self.places and len(self._tree.tokens) + self._tree.cost(path) > self._room:
                break
            self.places.append(self._tree.add(path))

    def _end(self, found: object) -> None:
        sequence = self.sequence
        sequence.tree, sequence.fed = None, min(sequence.fed, len(sequence.tokens))
        self._on_end(found)
