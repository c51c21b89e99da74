"""Regexes, with the meaning that `re.fullmatch` gives them in the running Python."""

from __future__ import annotations

from guiderail.automata.algebra import resolve
from guiderail.automata.expression import Expression
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.patterns.translation import Translator

__all__ = ["parse_regex"]


def parse_regex(pattern: str, limits: Limits = DEFAULT_LIMITS) -> Expression:
    """Return the texts that `pattern` matches in full, or raise `ConstraintError` with the position."""
    translator = Translator(limits)
    expression = translator.translate(pattern, is_whole_text=True)
    return resolve(expression, limits) if translator.has_assertions else expression
