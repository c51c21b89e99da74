"""The one way to score alternatives: ask the model what follows each of some continuations of one prefix.

A `Scoring` is a generator. It yields *paths*, each a run of tokens after the prefix, and is sent the model's
log-probabilities for the token after each. It may ask again, and in the end it returns what it found. The
back end runs each round's paths as one tree, in one pass, so tokens that paths share are read once. The
probabilities of a choice's options and the search for an overruled value are both scorings.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Found = TypeVar("Found")
Path: TypeAlias = tuple[int, ...]
Row: TypeAlias = NDArray[np.float32]  # a log-probability for each token id
Scoring: TypeAlias = Generator[list[Path], list[Row], Found]

MOST_PATHS = 256  # in one round, as each has a row as wide as the vocabulary


def score_paths(paths: Mapping[str, Path]) -> Scoring[dict[str, float]]:
    """Find the log-probability of each whole path."""
    following: dict[Path, set[int]] = {}
    for path in paths.values():
        for depth, token in enumerate(path):
            following.setdefault(path[:depth], set()).add(token)
    totals: dict[Path, float] = {(): 0.0}
    stems = sorted(following)  # so each comes after its own stem
    for start in range(0, len(stems), MOST_PATHS):
        asked = stems[start : start + MOST_PATHS]
        for stem, row in zip(asked, (yield asked), strict=True):
            totals |= {(*stem, token): totals[stem] + float(row[token]) for token in following[stem]}
    return {name: totals[path] for name, path in paths.items()}
