"""The one constraint for a request's tools and answer, as a sampler asks for it and a snapshot holds it."""

from __future__ import annotations

import json
from dataclasses import replace

from guiderail.constraints import Constraint, JsonSchema, ShapedReply
from guiderail.constraints.serialization import source_of
from guiderail.errors import ConstraintError
from guiderail.index.index import Index
from guiderail.index.trie import trie_of
from guiderail.replies.format import ReplyFormat
from guiderail.replies.shape import Shape
from guiderail.replies.tools import Offer
from guiderail.vocabulary.vocabulary import longest_match


def calls_or_answer(
    format: ReplyFormat, offer: Offer, answer: tuple[Constraint, Index] | None
) -> ShapedReply:
    """Return all that follows the thought. Raises `ConstraintError` if an answer could pass for a call."""
    shape = Shape(format=format, offer=offer)
    if answer is None or offer.is_required:
        return ShapedReply(shape.to_json())
    constraint, index = answer
    for start in () if format.text_opens else shape.call_starts():
        if may_start_with(index, start):
            if not isinstance(constraint, JsonSchema) or " " not in start.strip():
                message = (
                    f"the constraint allows text that cannot be told from the start of a call, {start!r}"
                )
                raise ConstraintError(message, pointer="/tools")
            constraint = replace(constraint, compact=True)  # a call has spaces
    return ShapedReply(replace(shape, answer=json.dumps(source_of(constraint))).to_json())


def may_start_with(index: Index, text: str) -> bool:
    cursor, trie = index.start(), trie_of(index.vocabulary)
    for token in longest_match(text.encode(), trie.ids, trie.longest):
        if not cursor.allows(token):
            return False
        cursor.advance(token)
    return True
