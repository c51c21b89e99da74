"""Puts a `TerminalEnd` after each terminal, if names can touch or the grammar takes the longest match."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from guiderail.automata import opcodes as op
from guiderail.automata.algebra import Language, Work
from guiderail.automata.algebra.extent import Extents
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Expression, Graph, Repeat, Rule, TerminalEnd
from guiderail.syntax.grammar.adjacency import TERMINAL, can_split_names, is_broad, letter_loops
from guiderail.syntax.grammar.ignored import either
from guiderail.syntax.grammar.whitespace import MOST_WHITESPACE, can_be_blank, with_bounded_whitespace

EXIT = TerminalEnd(op.EXITING)
_LONGEST_WORD, _MANY_WORDS = 100, 50


def with_split_names(root: Expression) -> Expression:
    """For a grammar with no terminals: if names can touch, add a terminal end after each loop of letters."""
    loops = letter_loops(root) if can_split_names(root) else []
    for loop in loops:
        loop.body = Rule(
            Concat((Repeat(loop.body, loop.least, loop.most), TerminalEnd(op.SPLITTING))), TERMINAL
        )
        loop.least = loop.most = 1
    return Concat((root, EXIT)) if loops else root


class TerminalEnds:
    """Terminal ends of one `kind`, but for the terminals in `kinds`. `outlines` are as for `Gaps`."""

    def __init__(
        self,
        kind: int,
        kinds: Mapping[Expression, int],
        outlines: Mapping[Expression, Expression],
        extents: Extents,
        work: Work,
    ) -> None:
        self._kinds, self._outlines = kinds, outlines
        self._work, self._extents = work, extents
        self._words: dict[Expression, Expression] = {}
        self._rules: dict[Expression, Rule] = {}
        self._terminal_end = TerminalEnd(kind, int(kind == op.GREEDY))

    def ended(self, terminals: Sequence[Expression]) -> Expression:
        """Return any one of `terminals`, and its end. Words share one, and so are not calls."""
        words: list[Expression] = []
        others: list[Expression] = []
        for terminal in terminals:
            if terminal not in self._words and terminal not in self._rules:
                self._sort(terminal)
            if terminal in self._words:
                words.append(self._words[terminal])
            else:
                others.append(self._rules[terminal])
        if words:
            others.insert(0, Concat((either(words), self._terminal_end)))
        return either(others)

    def _sort(self, terminal: Expression) -> None:
        """Note that a new terminal is a word, or else make the rule that reads it and marks its end."""
        body = terminal.body if isinstance(terminal, Rule) else terminal
        if _is_word(body) and terminal not in self._kinds:
            self._words[terminal] = body
            return
        outline = self._outlines.get(terminal, terminal)
        may_be_empty = outline != "" and not self._extents[outline].narrowest
        kind = self._kinds.get(terminal, self._terminal_end.kind)
        kind = op.PLAIN if may_be_empty and kind == op.COMMITTING else kind
        terminal_end = TerminalEnd(kind, 0 if may_be_empty else self._terminal_end.charge)
        self._rules[terminal] = Rule(Concat((body, terminal_end)), TERMINAL)

    def greedy_gap(self, ignored: Sequence[Expression]) -> Expression:
        """Return a run of ignored terminals. From now on, each terminal is charged for the shortest."""
        if not ignored:
            return ""
        shortest = min(_LONGEST_WORD, *[self._extents[one].narrowest for one in ignored])
        self._terminal_end = TerminalEnd(self._terminal_end.kind, int(max(1, shortest)))
        work = self._work
        runs, singles, comments = list[Expression](), list[Expression](), list[Expression]()
        for terminal in ignored:
            language = Language.of(terminal, work.limits, work)
            if not can_be_blank(language):
                comments.append(with_bounded_whitespace(language))
            else:
                (runs if language.longest is None else singles).append(terminal)
        # A terminal such as /\s+/ never follows itself, as it takes all that it can. One such as " " does.
        blank: Expression = ""
        if runs:
            merged = Language.of(Repeat(either(runs), 1), work.limits, work)
            blank = Repeat(ignored_terminal([with_bounded_whitespace(merged)]), 0, 1)
        if singles:
            blank = Concat((blank, Repeat(Concat((ignored_terminal(singles), blank)), 0, MOST_WHITESPACE)))
        if comments:
            blank = Concat((blank, Repeat(Concat((ignored_terminal(comments), blank)))))
        return Rule(blank, "%ignore")


def ignored_terminal(options: Sequence[Expression]) -> Rule:
    return Rule(Concat((either(options), TerminalEnd(op.GREEDY))), TERMINAL)


def with_words_merged(terminals: list[Expression]) -> list[Expression]:
    """Return the terminals, with many words in any letter case as one trie, like plain ones."""
    if len(terminals) < _MANY_WORDS:
        return terminals
    words = {one: one.body for one in terminals if isinstance(one, Rule) and _is_word(one.body)}
    if len(words) < _MANY_WORDS:
        return terminals
    edges: list[dict[Expression, int]] = [{}]
    ends = []
    for word in words.values():
        state = 0
        for part in word.parts if isinstance(word, Concat) else [word]:
            state = edges[state].setdefault(part, len(edges))
            edges += [{}] * (state == len(edges))
        ends.append(state)
    trie = Rule(Graph([list(row.items()) for row in edges], ends), TERMINAL)
    return [trie, *[one for one in terminals if one not in words]]


def _is_word(node: Expression) -> bool:
    """Whether it is a short literal, in any letter case."""
    length = 0
    for part in node.parts if isinstance(node, Concat) else (node,):
        if isinstance(part, str) and part:
            length += len(part)
        elif isinstance(part, CharSet) and not is_broad(part):
            length += 1
        else:
            return False
    return 0 < length < _LONGEST_WORD
