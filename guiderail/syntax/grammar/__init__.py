"""Context-free grammars, in Lark's syntax with llguidance's additions, or in GBNF with xgrammar's.

Each rule becomes a `Rule`, as written: the engine copes with left recursion, empty rules and ambiguity.
"""

from __future__ import annotations

import re

from guiderail.automata.expression import Expression
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.syntax import LOADING
from guiderail.syntax.grammar.gbnf import read_gbnf
from guiderail.syntax.grammar.source import Source
from guiderail.syntax.grammar.terminal_ends import with_split_names

__all__ = ["parse_grammar"]

_GBNF_OPENING = re.compile(r"(?:\s++|(?:#|//)[^\n]*+)*+[^\s:#\[]*+(?:\[[^\n\]]*+\])?\s*+::=")


def parse_grammar(text: str, limits: Limits = DEFAULT_LIMITS, longest_match: bool = False) -> Expression:
    """Return the texts that a grammar derives, or raise `ConstraintError` with the line and column."""
    if len(text) > limits.max_constraint_size:
        raise limits.exceeded("max_constraint_size", "the grammar's length")
    if text.startswith("\ufeff"):
        text = " " + text[1:]  # a byte-order mark; positions stay as they were
    source = Source(text, limits)
    try:
        if _GBNF_OPENING.match(text):
            if longest_match:
                raise source.error("GBNF has no terminals for longest_match", 0, "write the grammar for Lark")
            return with_split_names(read_gbnf(source))
        with LOADING:
            from guiderail.syntax.grammar.lark_rules import read_lark  # GBNF has no need of these modules

        return read_lark(source, longest_match=longest_match)
    except RecursionError:
        raise limits.exceeded("max_nesting", "the depth of the grammar") from None
