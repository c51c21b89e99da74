"""A string with "x-quote". The automaton takes it as any other, and names it for the cursor to watch."""

from __future__ import annotations

from base64 import b64encode
from functools import lru_cache
from math import inf

from guiderail.automata.assembler import assemble
from guiderail.automata.charset import ANY_CHARACTER
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Quoted
from guiderail.limits import Limits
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
        return _counted(case.least, None if case.most == inf else int(case.most), logic.limits)
    return _named(written(characters, form.write or character), False, logic.limits)


@lru_cache(maxsize=64)
def _counted(least: int, most: int | None, limits: Limits) -> Expression:
    return _named(written(Repeat(ANY_CHARACTER, least, most)), least <= 1, limits)


def _named(text: Expression, is_free: bool, limits: Limits) -> Expression:
    alone = assemble(Concat(('"', text, '"')), limits).to_bytes()
    return Rule(Concat((Quoted(b64encode(alone).decode(), is_free), text, '"')), "quote")
