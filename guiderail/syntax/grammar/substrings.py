"""Any run of consecutive chunks of a text, as their suffix automaton, which is linear in their number."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from guiderail.automata.algebra import Work
from guiderail.automata.expression import Graph
from guiderail.errors import ConstraintError

_WORD_CHUNK = re.compile(r"\s+|\w+|[^\s\w]+")


def read_substrings(written: str, work: Work) -> Graph:
    """Read the JSON of llguidance's `%regex`. A word is a run of whitespace, of `\\w`, or of all else."""
    settings = json.loads(written, parse_int=float)
    match list(settings.items()) if isinstance(settings, dict) else None:
        case [("substring_words", str(text))]:
            chunks = _WORD_CHUNK.findall(text)
        case [("substring_chars", str(text))]:
            chunks = list(text)
        case [("substring_chunks", list(chunks))] if all(isinstance(chunk, str) for chunk in chunks):
            pass
        case _:
            raise ConstraintError("it takes one of substring_words, substring_chars and substring_chunks")
    if any(re.search("[\ud800-\udfff]", chunk) for chunk in chunks):
        raise ConstraintError("its text has a surrogate, which UTF-8 cannot spell")
    return substrings(chunks, work)


def substrings(chunks: Iterable[str], work: Work) -> Graph:
    moves: list[dict[str, int]] = [{}]
    links, lengths, last = (
        [-1],
        [0],
        0,
    )  # a state's link is that of its longest suffix that ends elsewhere too
    for chunk in filter(None, chunks):
        work.spend(12)
        state, last = last, len(moves)
        moves.append({})
        links.append(0)
        lengths.append(lengths[state] + 1)
        while state >= 0 and chunk not in moves[state]:
            moves[state][chunk] = last
            state = links[state]
        if state < 0:
            continue
        target = links[last] = moves[state][chunk]
        if lengths[target] > lengths[state] + 1:
            copy = len(moves)
            moves.append(dict(moves[target]))
            links.append(links[target])
            lengths.append(lengths[state] + 1)
            links[target] = links[last] = copy
            while state >= 0 and moves[state].get(chunk) == target:
                moves[state][chunk] = copy
                state = links[state]
    return Graph([list(row.items()) for row in moves], range(len(moves)))
