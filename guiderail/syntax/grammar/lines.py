"""Spells the terminals of a grammar with indentation: with its marks, and with two kinds of gap.

Inside brackets, Lark's `Indenter` drops every newline, so there the newline terminal is part of the gap.
Outside, it ends with a mark, at which a cursor's filter supplies any _INDENT or _DEDENT.
"""

from __future__ import annotations

from collections.abc import Mapping

from guiderail.automata.algebra import Language, Work
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Layout
from guiderail.syntax.grammar.adjacency import TERMINAL
from guiderail.syntax.grammar.ignored import either
from guiderail.syntax.grammar.indentation import BLANKS, Newline
from guiderail.syntax.grammar.terminal_ends import TerminalEnds, ignored_terminal


class LineTerminals:
    """`gap` is the ignored text outside brackets. The rules in `declared` get their bodies here."""

    def __init__(
        self,
        newline: Newline,
        declared: Mapping[str, Rule],
        ignored: list[Expression],
        ends: TerminalEnds,
        work: Work,
    ) -> None:
        self._newline, self._ends = newline.terminal, ends
        languages = {each: Language.of(each, work.limits, work) for each in ignored}
        comments = [each for each in ignored if _is_line_comment(languages[each])]
        # Only a newline ends a line comment, so one may stand nowhere else.
        others = [each for each in ignored if each not in comments]
        comments = [each for each in comments if not _starts(languages[each], newline.language, work)]
        any_comment = Repeat(Either([languages[each].graph() for each in comments]), 0, 1)
        line_end = Concat((any_comment, newline.terminal.body))
        self._inner_gap = ends.greedy_gap([*others, line_end])
        self.gap = ends.greedy_gap(others)
        # A token such as " return" has blanks that belong to the newline, and then the line's first terminal.
        # If the state after the marks can read blanks too, its shared mask decides such a token whole.
        blanks = Repeat(ignored_terminal([Repeat(BLANKS, 1)]), 0, 1)
        leading = Rule(Repeat(Concat((Layout("text"), blanks, self.gap)), 0, 1), "%ignore")
        for rule in declared.values():
            rule.body = Concat((rule.body, leading))
        text = ends.ended([Rule(line_end, TERMINAL)])
        self._line_end = Rule(Concat((text, newline.mark, leading)), "newline")

    def spell(self, terminals: list[Expression], is_in_brackets: bool) -> Expression:
        """Return any one of some terminals, with what may follow it."""
        plain = [each for each in terminals if each is not self._newline]
        gap = self._inner_gap if is_in_brackets else self.gap
        options: list[Expression] = [Concat((self._ends.ended(plain), gap))] if plain else []
        options += [self._line_end] * (len(plain) < len(terminals) and not is_in_brackets)
        return either(options) if options else Either(())


def _starts(comment: Language, newline: Language, work: Work) -> bool:
    """Whether the newline terminal can itself begin with a comment."""
    line = Language.of(Concat((comment.graph(), "\n")), work.limits, work)
    return bool(line & newline)


def _is_line_comment(language: Language) -> bool:
    """Whether a terminal, wherever it can end, would take any character but a line break."""
    rest_of_line = ~CharSet.of("\r\n")
    for state in language.accepting:
        taken = CharSet(
            span for label, to in language.edges[state] if to in language.accepting for span in label.ranges
        )
        if rest_of_line - taken or ord("\n") in taken:
            return False
    return True
