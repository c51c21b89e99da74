"""Terminals that are only declared, such as `_INDENT`.

Only a post-lexer gives Lark such a terminal, and no text spells it. So a grammar that uses one is refused.
The two terminals of indentation match nothing, as in a Lark parser that has no post-lexer, so that the rest
of a language such as Python can be used.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.syntax.grammar.source import Source, quoted

log = logging.getLogger(__name__)

_INDENTATION = "_INDENT", "_DEDENT"


def report_declared(source: Source, uses: Mapping[str, int], start: Rule) -> None:
    """`uses` has the place of each declared terminal's first use."""
    for name, position in uses.items():
        if not _can_end(start):
            advice = "it matches no text, and the grammar has no match without it, so define it"
            raise source.error(f"{quoted(name)} is only declared", position, advice)
        if name not in _INDENTATION:
            raise source.error(
                f"{quoted(name)} is only declared", position, "it matches no text, so define it"
            )
    if uses:
        log.warning("_INDENT and _DEDENT match nothing, so the grammar's indented blocks are never written")


def _parts(node: Expression) -> Sequence[Expression]:
    if isinstance(node, Concat | Either):
        return node.parts if isinstance(node, Concat) else node.options
    return [node.body] if isinstance(node, Rule) or (isinstance(node, Repeat) and node.least) else []


def _can_end(start: Rule) -> bool:
    lacking: dict[Expression, int] = {}  # how many more of a node's parts must be found to end
    holders: dict[Expression, list[Expression]] = defaultdict(list)
    waiting: list[Expression] = [start]
    while waiting:
        if (node := waiting.pop()) not in lacking:
            parts = _parts(node)
            lacking[node] = 1 if isinstance(node, Either) else len(parts)
            waiting += parts
            for part in parts:
                holders[part].append(node)
    ending = [node for node, count in lacking.items() if not count]
    for node in ending:
        for holder in holders[node]:
            lacking[holder] -= 1
            if not lacking[holder]:
                ending.append(holder)
    return lacking[start] <= 0
