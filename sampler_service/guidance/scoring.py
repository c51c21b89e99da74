"""The one way to score alternatives: ask the model what follows each of some continuations of one prefix.

A `Scoring` is a generator. It yields *paths*, each a run of tokens after the prefix, and is sent the model's
log-probabilities for the token after each. It may ask again, and in the end it returns what it found. The
back end runs each round's paths as one tree, in one pass, so tokens that paths share are read once. The
probabilities of a choice's options and the search for an overruled value are both scorings.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Found = TypeVar("Found")
Path: TypeAlias = tuple[int, ...]
Row: TypeAlias = NDArray[np.float32]  # a log-probability for each token id
Scoring: TypeAlias = Generator[list[Path], list[Row], Found]

MOST_PATHS = 256  # in one round, as each has a row as wide as the vocabulary


@dataclass
class _Node:
    """The first `depth` tokens of `path`, in a trie of all the paths."""

    path: Path
    depth: int
    logprob: float = 0.0
    children: dict[int, _Node] = field(default_factory=dict)


def score_paths(paths: Mapping[str, Path]) -> Scoring[dict[str, float]]:
    """Find the log-probability of each whole path."""
    nodes, ends = [_Node((), 0)], {}  # each node comes after its parent
    for name, path in sorted(paths.items(), key=lambda item: item[1]):
        node = nodes[0]
        for depth, token in enumerate(path, 1):
            if token not in node.children:
                nodes.append(node.children.setdefault(token, _Node(path, depth)))
            node = node.children[token]
        ends[name] = node
    stems = [node for node in nodes if node.children]
    for start in range(0, len(stems), MOST_PATHS):
        asked = stems[start : start + MOST_PATHS]
        for stem, row in zip(asked, (yield [each.path[: each.depth] for each in asked]), strict=True):
            for token, child in stem.children.items():
                child.logprob = stem.logprob + float(row[token])
    return {name: node.logprob for name, node in ends.items()}
