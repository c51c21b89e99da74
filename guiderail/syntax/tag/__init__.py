"""Structural tags, in xgrammar's JSON: free text, markers, tokens and other constraints, put together."""

from __future__ import annotations

from guiderail.automata.expression import Expression
from guiderail.constraints.schema_text import parse_json
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.syntax.tag.fields import Node
from guiderail.syntax.tag.formats import Formats

__all__ = ["parse_tag"]


def parse_tag(text: str, limits: Limits = DEFAULT_LIMITS) -> Expression:
    """Return the replies that a tag describes, or raise `ConstraintError` with a pointer into it."""
    if len(text) > limits.max_constraint_size:
        raise limits.exceeded("max_constraint_size", "the tag's size")
    try:
        return Formats(limits).root(Node(parse_json(text, "tag"), ""))
    except RecursionError:
        raise limits.exceeded("max_nesting", "the tag's nesting") from None
