"""A string with "x-quote". The automaton takes it as any other, with a mark for the cursor's filter."""

from __future__ import annotations

from functools import lru_cache
from math import inf

from guiderail.automata.charset import ANY_CHARACTER
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Quoted
from guiderail.syntax.schema.cases import StringCase
from guiderail.syntax.schema.emit.characters import character, written
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.scalars import listed_values


def emit_quote(case: StringCase, emitter: Emitter) -> Expression:
    """Emit a case that has no exclusions."""
    logic, form = emitter.logic, emitter.notation.strings[0]
    if not emitter.notation.is_json:
        raise logic.refusal(case, "x-quote", "can be enforced only where strings are written as in JSON")
    characters: Expression
    if case.values is not None:
        values = listed_values(case, logic.patterns)
        characters = Either([value for value in values if form.allowed is None or value in form.allowed])
    elif case.patterns or case.missed_patterns or case.missed_values or form.allowed is not None:
        characters = form.characters(case, logic.patterns)
    else:
        return _counted(case.least, None if case.most == inf else int(case.most))
    return _marked(Quoted(), written(characters, form.write or character))


@lru_cache(maxsize=64)
def _counted(least: int, most: int | None) -> Expression:
    return _marked(Quoted(True, least, most), written(Repeat(ANY_CHARACTER, least, most)))


def _marked(mark: Quoted, text: Expression) -> Expression:
    return Rule(Concat((mark, text, '"')), "quote")
