"""The strings in which a `pattern` is found, as an expression and, to combine sets, as a language.

Most patterns are `^...$` or lack anchors, and become expressions with no automaton built. Both forms are
cached by the pattern's text.

A language has no counter, so a bound such as `(?=.{1,253}$)` would multiply its states by 253. Therefore
`Patterns.ways` takes such bounds out of a pattern, and they are then treated as `maxLength` is.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple, TypeAlias

from guiderail.automata.algebra import TEXT_END, TEXT_START, Language, Look, Work, resolve
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.algebra.lengths import Bounded, Lengths
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.limits import Limits
from guiderail.patterns.ecma import parse_pattern

ANY_TEXT = Repeat(ANY_CHARACTER)
_CHARACTERS_PER_STATE = 5  # reading a character takes about as long as a fifth of a state's construction
_STEPS_PER_STATE = 30  # of an operand or the result of a product
_STEPS_PER_CHARACTER = 20  # of the schema: a larger one may have more automata built
_LONGEST_KEPT = 64  # characters in a pattern's own repeat that are few enough to unroll in a language
_MOST_WAYS = 8  # each is a case, and cases multiply where they are excluded


class Unbounded(NamedTuple):
    """One of the ways to match the pattern `source`, with its bound on length taken out."""

    source: str
    number: int


Pattern: TypeAlias = str | Unbounded


class Patterns:
    """One schema's patterns. `max_fsm_states` bounds the work on all of them together, as well as on each.

    What is cached is charged as if it were built anew, so a verdict does not depend on what came before.
    """

    def __init__(self, limits: Limits, schema_size: int) -> None:
        self.limits = limits
        self._work = Work(limits)
        self._work.spend(-schema_size * _STEPS_PER_CHARACTER)
        self._charged: set[Hashable] = set()
        self._languages: dict[tuple[tuple[Pattern, ...], tuple[Pattern, ...]], Language] = {}

    def charge(self, what: Hashable, *, states: int = 0, steps: int = 0) -> None:
        if what not in self._charged:
            self._charged.add(what)
            self._work.spend(steps + states * _STEPS_PER_STATE)

    def ways(self, source: str) -> list[tuple[Pattern, float]]:
        """Return patterns, each with a greatest length, that match the strings of `source` between them."""
        _, lifted, steps = _read(source, self.limits)
        self.charge(("ways", source), steps=steps)
        ways: list[tuple[Pattern, float]] = [
            (Unbounded(source, number), way.most) for number, way in enumerate(lifted)
        ]
        return ways or [(source, inf)]

    def expression(self, pattern: Pattern) -> Expression:
        """Return the whole strings that hold a match, with no assertion left."""
        expression, steps = _search(pattern, self.limits)
        self.charge(pattern, steps=steps)
        return expression

    def language(self, found: tuple[Pattern, ...], missed: tuple[Pattern, ...] = ()) -> Language:
        """Return the strings in which all of `found` are found, and none of `missed`."""
        key = found, missed
        if key not in self._languages:
            if missed or len(found) > 1:
                subtract = bool(missed) and not (found and ((), missed) in self._languages)
                if subtract:
                    left, right = self.language(found, missed[:-1]), self.language(missed[-1:])
                elif missed:
                    left, right = self.language(found), self.language((), missed)
                else:
                    left, right = self.language(found[:-1]), self.language(found[-1:])
                language = _combine(left, right, subtract, self.limits)
                self.charge(key, states=len(left) + len(right) + len(language))
            else:
                language, steps = _determinise(found[0] if found else "", self.limits)
                self.charge(key, steps=steps)
            self._languages[key] = language
        return self._languages[key]


class _CountedWork(Work):
    spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        super().spend(steps)


@lru_cache(maxsize=1024)
def _read(source: str, limits: Limits) -> tuple[Expression, list[Bounded], int]:
    """Return the whole strings that hold a match, their ways if any has a bound, and the steps taken."""
    if len(source) > limits.max_fsm_states * _CHARACTERS_PER_STATE:
        raise limits.exceeded("max_fsm_states", "the pattern's length")
    work = _CountedWork(limits)
    padded = _pad(parse_pattern(source, limits), pad_start=True, pad_end=True)
    ways = _lift(padded, Lengths(Extents(work), work)) if "{" in source else []
    is_lifted = len(ways) <= _MOST_WAYS and any(way.most < inf for way in ways)
    return padded, ways if is_lifted else [], work.spent


def _lift(node: Expression, lengths: Lengths) -> list[Bounded]:
    """Return the ways to match a whole string, with the bounds on its length taken out."""
    if isinstance(node, Repeat) and (node.least, node.most) == (0, 1):
        node = Either(["", node.body])
    if isinstance(node, Either) and _asserts(node):
        ways = [way for option in node.options for way in _lift(option, lengths)]
        others = [Concat(way.parts) for way in ways if way.most == inf]
        return [way for way in ways if way.most < inf] + [Bounded([Either(others)])] * bool(others)
    parts = node.parts if isinstance(node, Concat) else [node]
    if _asserts(node):
        return lengths.lift_lookaheads(parts)
    # The emitter puts the bound of a lone repeat of one character back, and so builds no automaton for it.
    repeats = [part for part in parts if isinstance(part, Repeat) and (part.most or 0) > _LONGEST_KEPT]
    ways = lengths.lift_repeat(parts) if len(repeats) == 1 and isinstance(repeats[0].body, CharSet) else []
    return ways if len(ways) == 1 else [Bounded(parts)]


@lru_cache(maxsize=1024)
def _search(pattern: Pattern, limits: Limits) -> tuple[Expression, int]:
    if isinstance(pattern, Unbounded):
        padded = _in_turn(_read(pattern.source, limits)[1][pattern.number].parts)
    else:
        padded = _read(pattern, limits)[0]
    work = _CountedWork(limits)
    return resolve(padded, limits, work) if _asserts(padded) else padded, work.spent


@lru_cache(maxsize=256)
def _determinise(pattern: Pattern, limits: Limits) -> tuple[Language, int]:
    work = _CountedWork(limits)
    return Language.of(_search(pattern, limits)[0], limits, work), work.spent


@lru_cache(maxsize=256)
def _combine(left: Language, right: Language, subtract: bool, limits: Limits) -> Language:
    """`limits` is in the cache's key because languages that are equal may carry different ones."""
    return left - right if subtract else left & right


def _pad(node: Expression, *, pad_start: bool, pad_end: bool) -> Expression:
    """Let any text stand at each end that has no anchor, and drop what that text makes needless."""
    parts: list[Expression] = list(node.parts) if isinstance(node, Concat) else [node]
    pad_start = pad_start and not _is_anchored(node)
    while parts and parts[0] is TEXT_START:
        del parts[0]
    while parts and parts[-1] is TEXT_END:
        pad_end = False
        del parts[-1]
    if len(parts) == 1 and isinstance(parts[0], Either) and _asserts(parts[0]):
        return Either([_pad(option, pad_start=pad_start, pad_end=pad_end) for option in parts[0].options])
    for end in [0] * pad_start + [-1] * pad_end:
        while parts and isinstance(edge := parts[end], Repeat):
            if edge.least:
                parts[end] = edge.body if edge.least == 1 else Repeat(edge.body, edge.least, edge.least)
                break
            del parts[end]
    if not parts and (pad_start or pad_end):
        return ANY_TEXT
    return _in_turn([ANY_TEXT] * pad_start + parts + [ANY_TEXT] * pad_end)


def _in_turn(parts: Sequence[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Concat(parts)


def _is_anchored(node: Expression) -> bool:
    """Whether a `^` comes before any character, by itself or in a lookahead as in `(?=^.{4,253}$)`."""
    for part in node.parts if isinstance(node, Concat) else [node]:
        if not isinstance(part, Look):
            break
        if part is TEXT_START or (not part.behind and not part.negated and _is_anchored(part.pattern)):
            return True
    return False


def _asserts(node: Expression) -> bool:
    if isinstance(node, Concat):
        return any(map(_asserts, node.parts))
    if isinstance(node, Either):
        return any(map(_asserts, node.options))
    return _asserts(node.body) if isinstance(node, Repeat) else isinstance(node, Look)
