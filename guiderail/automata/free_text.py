"""Free text that holds none of some words: what lies between a reply's markers.

It is Aho and Corasick's automaton for the words, less the states in which one has been found. A marker is
not read by that automaton but beside it, from every state, so that a control token can take its place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Expression, Graph
from guiderail.automata.names import Tokens
from guiderail.limits import DEFAULT_LIMITS, Limits

Edges = list[list[tuple[Expression, int]]]

_EDGES_PER_STATE = 10  # on average, within `max_fsm_states`


class FreeText:
    """Its states are the prefixes of the words that hold no word, with the empty one first."""

    def __init__(self, words: Iterable[str], limits: Limits = DEFAULT_LIMITS) -> None:
        words = set(filter(None, words))
        if sum(map(len, words)) > limits.max_fsm_states:
            raise limits.exceeded("max_fsm_states", "the length of the texts that free text must not hold")
        following: dict[str, set[str]] = defaultdict(set)
        for word in words:
            for at, letter in enumerate(word):
                following[word[:at]].add(letter)
        self.prefixes = [""]
        self._moves: list[dict[str, int | None]] = []  # None finds a word; a letter not listed leads to 0
        fallbacks, room = [0], limits.max_fsm_states * _EDGES_PER_STATE
        for state, prefix in enumerate(self.prefixes):  # it grows, breadth-first
            moves = dict(self._moves[fallbacks[state]]) if state else {}
            for letter in sorted(following[prefix]):
                fallback = moves.get(letter, 0)
                if fallback is None or prefix + letter in words:
                    moves[letter] = None
                else:
                    moves[letter] = len(self.prefixes)
                    self.prefixes.append(prefix + letter)
                    fallbacks.append(fallback)
            self._moves.append(moves)
            if (room := room - len(moves)) < 0:
                raise limits.exceeded("max_fsm_states", "the number of texts that free text must not hold")

    def after(self, state: int, text: str) -> int | None:
        """Return the state after `text`, or None if a word is found on the way."""
        for letter in text:
            if (target := self._moves[state].get(letter, 0)) is None:
                return None
            state = target
        return state

    def edges(self, spelled: Mapping[str, str] | None = None) -> Edges:
        """Return each state's edges. `spelled` has the characters that are written as other texts."""
        rows: Edges = []
        for state, moves in enumerate(self._moves):
            if spelled:
                moves = moves | {letter: self.after(state, text) for letter, text in spelled.items()}
            row: list[tuple[Expression, int]] = [(_all_but("".join(sorted(moves))), 0)]
            row += [(CharSet.of(letter), target) for letter, target in moves.items() if target is not None]
            rows.append(row)
        return rows

    def graph(self, most: int | None = None) -> Graph:
        """Return the text alone, of at most so many characters."""
        return Graph(self.edges(), range(len(self.prefixes)), most)

    def before(self, marker: str, rivals: Collection[str]) -> list[int]:
        """Return the states after which `marker` is where a reader finds the first of `rivals`.

        After "#", the marker "###" would be found one character early.
        """

        def is_early(prefix: str, rival: str) -> bool:
            return 0 <= (prefix + marker[:-1]).find(rival) < len(prefix)

        return [
            state
            for state, prefix in enumerate(self.prefixes)
            if not any(is_early(prefix, rival) for rival in rivals)
        ]

    def until(self, exits: Mapping[str, Expression], *, may_end: bool = False, loops: bool = False) -> Graph:
        """Return the text, and then what goes with the first of some of the words, which starts with it.

        Args:
            may_end: The text may also end with no such word.
            loops: The text goes on afterwards.
        """
        edges, end = self.edges(), len(self.prefixes)
        edges.append([])
        for word, expression in exits.items():
            for state in self.before(word, exits):
                edges[state].append(("", len(edges)))
            edges.append([(expression, 0 if loops else end)])
        return Graph(edges, range(0 if may_end else end, end + 1))

    def allow_controls(self, edges: Edges, spellings: Collection[str]) -> None:
        """Let the control tokens of these spellings stand in the text, wherever they complete no word."""
        from_start = {spelling: self.after(0, spelling) for spelling in sorted(spellings)}
        shared: dict[tuple[tuple[str, ...], int], int] = {}
        for state, moves in enumerate(self._moves):
            by_target: dict[int | None, list[str]] = defaultdict(list)
            for spelling, target in from_start.items():
                is_alike = moves.get(spelling[0], 0) == self._moves[0].get(spelling[0], 0)
                by_target[target if is_alike else self.after(state, spelling)].append(spelling)
            for target, texts in by_target.items():
                if target is not None:
                    reader = shared.setdefault((tuple(texts), target), len(edges))
                    if reader == len(edges):
                        edges.append([(Tokens(texts=tuple(texts)), target)])
                    edges[state].append(("", reader))


@lru_cache(maxsize=1024)
def _all_but(letters: str) -> CharSet:
    return ~CharSet.of(letters)
