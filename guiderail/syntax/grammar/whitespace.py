"""Bounds runs of `%ignore`d whitespace, so that a model which loops on it has to move on.

Only whitespace between terminals and comments is counted. What is inside a comment or a terminal is not.
"""

from __future__ import annotations

from guiderail.automata.algebra import Language
from guiderail.automata.algebra.neighbours import overlap
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Expression, Graph

MOST_WHITESPACE = 128  # characters in a row

# The characters of which `str.isspace` is true. None is past U+3000.
_WHITESPACE = CharSet.of(filter(str.isspace, map(chr, range(0x3001))))


def _blank_states(language: Language) -> list[int]:
    """Return the states that whitespace alone leads to from the start, and the start itself first."""
    states = [0]
    for state in states:
        for label, target in language.edges[state]:
            if target not in states and overlap(label, _WHITESPACE):
                states.append(target)
    return states


def can_be_blank(language: Language) -> bool:
    """Whether one of its texts is nothing but whitespace."""
    return not language.accepting.isdisjoint(_blank_states(language))


def with_bounded_whitespace(language: Language) -> Graph:
    """Return the language, less its texts that stay too long among the states that whitespace leads to."""
    blanks = _blank_states(language)
    if language.longest is not None or not any(overlap(label, _WHITESPACE) for label, _ in language.edges[0]):
        return language.graph()
    edges: list[list[tuple[Expression, int]]] = [[*row] for row in language.edges]
    accepting = sorted(language.accepting.difference(blanks))
    # Each blank state is split in two: a counted run of whitespace leads from the first to a second, which
    # has the state's other edges.
    after_run = {state: len(edges) + number for number, state in enumerate(blanks)}
    others = {
        state: [(rest, to) for label, to in language.edges[state] if (rest := label - _WHITESPACE)]
        for state in blanks
    }
    edges += [[*others[state]] for state in blanks]
    accepting += [after_run[state] for state in blanks if state in language.accepting]
    entries = {0, *[to for state, row in enumerate(edges) if state not in blanks for _, to in row]}
    for state in blanks:
        edges[state] = []
    for start in sorted(entries.intersection(blanks)):
        order = [start, *[state for state in blanks if state != start]]
        run = [
            [
                (label & _WHITESPACE, order.index(to))
                for label, to in language.edges[state]
                if overlap(label, _WHITESPACE)
            ]
            for state in order
        ]
        # States that go on alike after the run share one count.
        ends: dict[tuple[object, ...], list[int]] = {}
        for number, state in enumerate(order):
            ends.setdefault((state in language.accepting, *others[state]), []).append(number)
        edges[start] = [(Graph(run, own, MOST_WHITESPACE), after_run[order[own[0]]]) for own in ends.values()]
    return Graph(edges, accepting)
