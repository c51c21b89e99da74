"""Continuations of one prefix, laid out in a line so that one pass reads them all. No tensors here."""

from __future__ import annotations

from sampler_service.guidance.scoring import Path


class Tree:
    """Its tokens are placed after the prefix's `trunk` tokens. Each sees the prefix and its own ancestors.

    Attributes:
        parents: For each token, the place of the one before it in its text.
        first_read: The first place whose output is still wanted.
    """

    def __init__(self, trunk: int) -> None:
        self.trunk, self.first_read = trunk, trunk - 1
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self._depths: list[int] = []
        self._places: dict[Path, int] = {(): trunk - 1}

    def cost(self, path: Path) -> int:
        """Return how many tokens `add` would add."""
        return len(path) - self._known(path)

    def add(self, path: Path) -> int:
        """Return the place of the path's last token. That is always a new one, so that it will be read."""
        for depth in range(self._known(path), len(path)):
            self.parents.append(self._places[path[:depth]])
            self._places[path[: depth + 1]] = self.trunk + len(self.tokens)
            self.tokens.append(path[depth])
            self._depths.append(depth)
        return self._places[path]

    def position(self, place: int) -> int:
        return place if place < self.trunk else self.trunk + self._depths[place - self.trunk]

    def lineage(self, place: int) -> list[int]:
        """Return the places past the trunk that lead to a place, and that place itself."""
        found = []
        while place >= self.trunk:
            found.append(place)
            place = self.parents[place - self.trunk]
        return found[::-1]

    def _known(self, path: Path) -> int:
        return next((depth for depth in reversed(range(len(path))) if path[:depth] in self._places), 0)
