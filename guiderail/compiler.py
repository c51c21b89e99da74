"""From a constraint to an index, in this process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from guiderail.automata.assembler import assemble
from guiderail.automata.automaton import Automaton
from guiderail.automata.expression import Either, Expression
from guiderail.constraints import (
    Choice,
    Constraint,
    Grammar,
    JsonSchema,
    Regex,
    ShapedReply,
    StructuralTag,
    not_a_constraint,
)
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.syntax import LOADING

if TYPE_CHECKING:
    from guiderail.index.index import Index
    from guiderail.vocabulary.vocabulary import Vocabulary


def compile(
    constraint: Constraint,
    vocabulary: Vocabulary,
    *,
    limits: Limits = DEFAULT_LIMITS,
    store: str | os.PathLike[str] | None = None,
) -> Index:
    """Index `vocabulary` by the states of `constraint`. Masks are computed when first asked for.

    Args:
        store: A store's folder or a snapshot, to share the automaton and masks with other processes.

    Raises:
        ConstraintError: The constraint is malformed, cannot be enforced, is past a limit, or matches
            nothing that this vocabulary can spell.
    """
    if store is not None:
        from guiderail.store.local import load_index

        return load_index(store, constraint, vocabulary, limits, lambda: build_automaton(constraint, limits))
    from guiderail.index.index import Index  # numpy stays out of the indexer's compile workers

    return Index(build_automaton(constraint, limits), vocabulary, limits)


def build_automaton(constraint: Constraint, limits: Limits = DEFAULT_LIMITS) -> Automaton:
    return assemble(_parse(constraint, limits), limits)


def _parse(constraint: Constraint, limits: Limits) -> Expression:
    # Each front end is imported on first use: most programs need only one, and `referencing` is slow to load.
    if isinstance(constraint, Regex):
        with LOADING:
            from guiderail.syntax.regex import parse_regex

        return parse_regex(constraint.pattern, limits)
    if isinstance(constraint, JsonSchema):
        with LOADING:
            from guiderail.syntax.schema import parse_schema

        return parse_schema(constraint, limits, needs_value=True)
    if isinstance(constraint, Grammar):
        with LOADING:
            from guiderail.syntax.grammar import parse_grammar

        return parse_grammar(constraint.text, limits, constraint.longest_match)
    if isinstance(constraint, Choice):
        if sum(map(len, constraint.options)) + len(constraint.options) > limits.max_constraint_size:
            raise limits.exceeded("max_constraint_size", "the options' total length")
        return Either(constraint.options)
    if isinstance(constraint, StructuralTag):
        with LOADING:
            from guiderail.syntax.tag import parse_tag

        return parse_tag(constraint.text, limits)
    if isinstance(constraint, ShapedReply):
        return _parse_reply(constraint, limits)
    raise TypeError(not_a_constraint(constraint))


def _parse_reply(constraint: ShapedReply, limits: Limits) -> Expression:
    with LOADING:
        from guiderail.constraints.schema_text import parse_json
        from guiderail.constraints.serialization import check_size, constraint_of
        from guiderail.replies.shape import Shape
        from guiderail.syntax.reply import parse_reply

    check_size(constraint, limits)
    shape = Shape.from_json(constraint.text)
    try:
        answer = (
            None
            if shape.answer is None
            else _parse(constraint_of(parse_json(shape.answer, "answer")), limits)
        )
        return parse_reply(shape, answer, limits)
    except RecursionError:
        raise limits.exceeded("max_nesting", "the reply's nesting") from None
