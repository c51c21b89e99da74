"""The ways to write a string or a key: JSON's, Python's other quotes, or raw between two markers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf

from guiderail.automata.algebra import Language
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import NOTHING, Concat, Expression, Graph, Repeat, Rule
from guiderail.automata.free_text import FreeText
from guiderail.limits import Limits
from guiderail.syntax.schema.cases import StringCase
from guiderail.syntax.schema.emit.characters import SHORT_FORMS, quoted, written
from guiderail.syntax.schema.emit.strings import STRING, any_string_but, emit_string, language_of
from guiderail.syntax.schema.patterns import Patterns


@dataclass(frozen=True)
class Form:
    """Strings between two texts. Each is a whole automaton, so it is slower to compile than `JsonForm`.

    Attributes:
        write: The ways to write a character, if not as itself.
        allowed: The strings that can be written at all, if not every one.
    """

    opening: Expression = ""
    closing: Expression = ""
    write: Callable[[CharSet], Expression] | None = None
    allowed: Language | None = None

    def around(self, characters: Expression) -> Expression:
        """Return these strings, which the caller knows to be allowed."""
        return Concat(
            (self.opening, written(characters, self.write) if self.write else characters, self.closing)
        )

    @cached_property
    def any(self) -> Expression:
        return Rule(
            self.around(Repeat(ANY_CHARACTER) if self.allowed is None else self.allowed.graph()), "string"
        )

    def listed(self, text: str) -> Expression:
        return self.around(text) if self.allowed is None or text in self.allowed else NOTHING

    def emit(self, case: StringCase, patterns: Patterns) -> Expression:
        """Emit a case that has no exclusions and lists no values."""
        return self.any if is_free(case) else Rule(self.around(self.characters(case, patterns)), "string")

    def characters(self, case: StringCase, patterns: Patterns) -> Expression:
        """Return those of such a case's strings that can be written, with nothing around them."""
        language = language_of(case, patterns)
        if self.allowed is not None:
            patterns.charge((language, self.allowed), states=len(language) + len(self.allowed))
            language = _both(language, self.allowed)
        return language.graph(case.least, None if case.most == inf else int(case.most))

    def any_but(self, words: tuple[str, ...], patterns: Patterns) -> Expression:
        return self.emit(StringCase(missed_values=words), patterns)


class JsonForm(Form):
    def around(self, characters: Expression) -> Expression:
        return Concat(('"', written(characters), '"'))

    @cached_property
    def any(self) -> Expression:
        return STRING

    def listed(self, text: str) -> Expression:
        return quoted(text)

    def emit(self, case: StringCase, patterns: Patterns) -> Expression:
        return emit_string(case, patterns)

    def any_but(self, words: tuple[str, ...], patterns: Patterns) -> Expression:
        return any_string_but(words) if words else STRING


JSON_FORM = JsonForm('"', '"')


def is_free(case: StringCase) -> bool:
    is_bounded = case.least or case.most != inf or case.values is not None or case.is_quote
    return not (is_bounded or case.patterns or case.missed_patterns or case.missed_values or case.minus)


@lru_cache(maxsize=256)
def without(words: tuple[str, ...], limits: Limits, *, is_escaped: bool = False) -> Language:
    """Return the strings whose text, with JSON's short escapes if `is_escaped`, holds none of `words`."""
    text = FreeText(words, limits)
    return Language.of(
        Graph(text.edges(SHORT_FORMS if is_escaped else None), range(len(text.prefixes))), limits
    )


@lru_cache(maxsize=64)
def raw_form(ends: tuple[str, ...], limits: Limits) -> Form:
    """Cached, so that all the tools of a reply share one rule for any string."""
    return Form(allowed=without(ends, limits))


@lru_cache(maxsize=256)
def _both(one: Language, other: Language) -> Language:
    return one & other
