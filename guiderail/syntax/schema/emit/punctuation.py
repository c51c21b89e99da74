"""JSON's punctuation, with the whitespace that may go with it.

A gap is one space, or one line break and an indent. That admits compact text and every `json.dumps` layout
with an indent, and leaves a model no way to write whitespace for ever.
"""

from __future__ import annotations

from typing import NamedTuple

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule
from guiderail.automata.names import Distinct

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


def separated(entry: Expression, comma: Expression, least: int, most: int | None) -> Expression:
    """Return from `least` to `most` entries, with commas between them."""
    if least > 1:
        return Concat((entry, Repeat(Concat((comma, entry)), least - 1, most and most - 1)))
    # One call of the entry, so that the first and the later ones share their states.
    entries = Graph([[(entry, 1)], [(comma, 0)]], (1,), most and 2 * most - 1)
    return entries if least else Either(("", entries))


def marked(mark: Distinct, opening: Expression, entries: Expression, closing: Expression) -> Expression:
    """Return a JSON container as a rule of its own, with a mark in place of its opening bracket."""
    gap = opening.parts[1:] if isinstance(opening, Concat) else ()
    return Rule(Concat((mark, *gap, entries, closing)), "distinct")
