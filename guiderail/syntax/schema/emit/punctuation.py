"""JSON's punctuation, with the whitespace that may go with it.

A gap is one space, or one line break and an indent. That admits compact text and every `json.dumps` layout
with an indent, and leaves a model no way to write whitespace for ever.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule

WIDEST_INDENT = 64


class Punctuation(NamedTuple):
    open_object: Expression
    close_object: Expression
    open_array: Expression
    close_array: Expression
    comma: Expression
    after_colon: Expression


_GAP = Rule(Either(("", " ", Concat(("\n", Repeat(CharSet.of(" \t"), 0, WIDEST_INDENT))))), "gap")

COMPACT = Punctuation("{", "}", "[", "]", ",", "")
WHITESPACE = CharSet.of(" \t\r\n")


def _with_gaps(gap: Expression, after_colon: Expression) -> Punctuation:
    brackets = Concat(("{", gap)), Concat((gap, "}")), Concat(("[", gap)), Concat((gap, "]"))
    return Punctuation(*brackets, Concat((",", gap)), after_colon)


SPACED = _with_gaps(_GAP, Repeat(" ", 0, 1))


def spaced_by(most: int) -> Punctuation:
    """Return punctuation with up to `most` whitespace characters in each place."""
    gap = Rule(Repeat(WHITESPACE, 0, most), "gap")
    return _with_gaps(gap, gap) if most else COMPACT
