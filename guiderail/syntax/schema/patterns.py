"""The strings in which a `pattern` is found, as an expression and, to combine sets, as a language.

Most patterns are `^...$` or lack anchors, and become expressions with no automaton built. Both forms are
cached by the pattern's text.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

from guiderail.automata.algebra import TEXT_END, TEXT_START, Language, Look, Work, resolve
from guiderail.automata.charset import ANY_CHARACTER
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.limits import Limits
from guiderail.patterns.ecma import parse_pattern

ANY_TEXT = Repeat(ANY_CHARACTER)
_CHARACTERS_PER_STATE = 5  # reading a character takes about as long as a fifth of a state's construction
_STEPS_PER_STATE = 30  # of an operand or the result of a product
_STEPS_PER_CHARACTER = 20  # of the schema: a larger one may have more automata built


class Patterns:
    """One schema's patterns. `max_fsm_states` bounds the work on all of them together, as well as on each.

    What is cached is charged as if it were built anew, so a verdict does not depend on what came before.
    """

    def __init__(self, limits: Limits, schema_size: int) -> None:
        self.limits = limits
        self._work = Work(limits)
        self._work.spend(-schema_size * _STEPS_PER_CHARACTER)
        self._charged: set[Hashable] = set()
        self._languages: dict[tuple[tuple[str, ...], tuple[str, ...]], Language] = {}

    def charge(self, what: Hashable, *, states: int = 0, steps: int = 0) -> None:
        if what not in self._charged:
            self._charged.add(what)
            self._work.spend(steps + states * _STEPS_PER_STATE)

    def expression(self, pattern: str) -> Expression:
        """Return the whole strings that hold a match, with no assertion left."""
        expression, steps = _search(pattern, self.limits)
        self.charge(pattern, steps=steps)
        return expression

    def language(self, found: tuple[str, ...], missed: tuple[str, ...] = ()) -> Language:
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
def _search(pattern: str, limits: Limits) -> tuple[Expression, int]:
    if len(pattern) > limits.max_fsm_states * _CHARACTERS_PER_STATE:
        raise limits.exceeded("max_fsm_states", "the pattern's length")
    work = _CountedWork(limits)
    padded = _pad(parse_pattern(pattern, limits), pad_start=True, pad_end=True)
    return resolve(padded, limits, work) if _asserts(padded) else padded, work.spent


@lru_cache(maxsize=256)
def _determinise(pattern: str, limits: Limits) -> tuple[Language, int]:
    work = _CountedWork(limits)
    return Language.of(_search(pattern, limits)[0], limits, work), work.spent


@lru_cache(maxsize=256)
def _combine(left: Language, right: Language, subtract: bool, limits: Limits) -> Language:
    """`limits` is in the cache's key because languages that are equal may carry different ones."""
    return left - right if subtract else left & right


def _pad(node: Expression, *, pad_start: bool, pad_end: bool) -> Expression:
    """Let any text stand at each end that has no anchor, and drop what that text makes needless."""
    parts: list[Expression] = list(node.parts) if isinstance(node, Concat) else [node]
    while parts and parts[0] is TEXT_START:
        pad_start = False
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
    parts = [ANY_TEXT] * pad_start + parts + [ANY_TEXT] * pad_end
    return parts[0] if len(parts) == 1 else Concat(parts)


def _asserts(node: Expression) -> bool:
    if isinstance(node, Concat):
        return any(map(_asserts, node.parts))
    if isinstance(node, Either):
        return any(map(_asserts, node.options))
    return _asserts(node.body) if isinstance(node, Repeat) else isinstance(node, Look)
