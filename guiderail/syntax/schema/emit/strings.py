"""A string case as an expression. An automaton is built only where constraints must be intersected."""

from __future__ import annotations

import re
from functools import lru_cache
from math import inf

from guiderail.automata.algebra import Language, Work
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import NOTHING, Besides, Concat, Either, Expression, Repeat, Rule
from guiderail.limits import Limits
from guiderail.syntax.schema.cases import StringCase
from guiderail.syntax.schema.emit.characters import ESCAPABLE, PLAIN, character, escapes, written
from guiderail.syntax.schema.patterns import Patterns

_CHARACTER = character(ANY_CHARACTER)
_REST = Rule(Repeat(_CHARACTER), "characters")
_ANY_ESCAPE = escapes(ESCAPABLE)
_NEEDS_ESCAPE = re.compile(r'["\\\0-\x1f]')
STRING = Rule(Concat(('"', Repeat(_CHARACTER), '"')), "string")


def emit_string(case: StringCase, patterns: Patterns) -> Expression:
    """Emit a case that has no exclusions and lists no values."""
    least, most, found, missed = case.least, case.most, case.patterns, case.missed_patterns
    words = case.missed_values
    if least > most:
        return NOTHING
    if not found and not missed:
        if not words:
            return _counted(least, most) if least or most != inf else STRING
        if not least and most == inf:
            return any_string_but(words)
    if len(found) == 1 and not missed and not _missed_words(case, patterns):
        direct = _direct(patterns.expression(found[0]), least, most, patterns.limits)
        if direct is not None:
            return direct
    return _by_automaton(language_of(case, patterns), least, most, patterns.limits)


def _missed_words(case: StringCase, patterns: Patterns) -> tuple[str, ...]:
    words = [word for word in case.missed_values if case.least <= len(word) <= case.most]
    return tuple([word for word in words if word in patterns.language(case.patterns, case.missed_patterns)])


def language_of(case: StringCase, patterns: Patterns) -> Language:
    """Return the case's strings, of any length."""
    least, found, missed = case.least, case.patterns, case.missed_patterns
    language = patterns.language(found, missed)
    if words := _missed_words(case, patterns):
        language -= Language.of(Either(words), patterns.limits)
        patterns.charge((found, missed, words), states=2 * len(language))
    if least > (language.shortest or 0):
        patterns.charge(
            (found, missed, least), states=min(least + len(language), patterns.limits.max_fsm_states)
        )
    return language


def any_string_but(words: tuple[str, ...]) -> Expression:
    """An escape parts from the words only if it stands for a character that none of them has."""
    letters = "".join(words)
    if letters.isascii() and letters.isprintable() and '"' not in letters and "\\" not in letters:
        return Concat(('"', Besides(words, PLAIN, _REST, _ANY_ESCAPE), '"'))
    # A word that needs an escape is followed as far as that, or a text could part from it too early.
    stems = [_NEEDS_ESCAPE.split(word, maxsplit=1)[0] for word in words]
    others = Besides(stems, PLAIN, _REST, escapes(ESCAPABLE - CharSet.of(letters)))
    return Concat(('"', Either((others, *sorted(set(stems) - set(words)))), '"'))


def _bound(most: float) -> int | None:
    return None if most == inf else int(most)


def _in_quotes(characters: Expression) -> Rule:
    return Rule(Concat(('"', written(characters), '"')), "string")


@lru_cache(maxsize=512)
def _counted(least: int, most: float) -> Expression:
    return _in_quotes(Repeat(ANY_CHARACTER, least, _bound(most)))


@lru_cache(maxsize=512)
def _direct(expression: Expression, least: int, most: float, limits: Limits) -> Expression | None:
    fitted = _fit(expression, least, most, limits) if least or most != inf else expression
    return None if fitted is None else _in_quotes(fitted)


@lru_cache(maxsize=256)
def _by_automaton(language: Language, least: int, most: float, limits: Limits) -> Expression:
    """`limits` is in the cache's key because languages that are equal may carry different ones."""
    return _in_quotes(language.graph(least, _bound(most)))


def _fit(expression: Expression, least: int, most: float, limits: Limits) -> Expression | None:
    """Apply the lengths directly, if they hold already or only one repeat of a character can vary."""
    extents = Extents(Work(limits))
    if least <= extents[expression].narrowest and extents[expression].widest <= most:
        return expression
    parts = list(expression.parts) if isinstance(expression, Concat) else [expression]
    varying = [place for place, part in enumerate(parts) if extents[part].narrowest != extents[part].widest]
    if len(varying) != 1:
        return None
    repeat = parts[varying[0]]
    if not isinstance(repeat, Repeat) or not isinstance(repeat.body, CharSet):
        return None
    fixed = sum(int(extents[part].narrowest) for place, part in enumerate(parts) if place != varying[0])
    turns = min(most - fixed, inf if repeat.most is None else repeat.most)
    if turns < max(repeat.least, least - fixed):
        return NOTHING
    parts[varying[0]] = Repeat(repeat.body, max(repeat.least, least - fixed), _bound(turns))
    return Concat(parts)
