"""Constraints to and from their protobuf message."""

from __future__ import annotations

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
from guiderail.errors import ConstraintError
from guiderail.v1 import constraint_pb2


def constraint_to_proto(constraint: Constraint) -> constraint_pb2.Constraint:
    match constraint:
        case Regex():
            return constraint_pb2.Constraint(regex=constraint.pattern)
        case Choice():
            return constraint_pb2.Constraint(choice=constraint_pb2.Choice(options=constraint.options))
        case Grammar() if constraint.longest_match:
            return constraint_pb2.Constraint(longest_match_grammar=constraint.text)
        case Grammar():
            return constraint_pb2.Constraint(grammar=constraint.text)
        case JsonSchema():
            schema = constraint_pb2.JsonSchema(
                text=constraint.text,
                any_order=constraint.any_order,
                compact=constraint.compact,
                exact=constraint.exact,
            )
            return constraint_pb2.Constraint(json_schema=schema)
        case StructuralTag():
            return constraint_pb2.Constraint(structural_tag=constraint.text)
        case ShapedReply():
            return constraint_pb2.Constraint(reply=constraint.text)
    raise ConstraintError(not_a_constraint(constraint))


def constraint_from_proto(message: constraint_pb2.Constraint) -> Constraint:
    """Raises `ConstraintError` if no kind is set, which is also how a newer client's kind arrives."""
    match message.WhichOneof("kind"):
        case "regex":
            return Regex(message.regex)
        case "choice":
            return Choice(message.choice.options)
        case "grammar":
            return Grammar(message.grammar)
        case "longest_match_grammar":
            return Grammar(message.longest_match_grammar, longest_match=True)
        case "json_schema":
            schema = message.json_schema
            return JsonSchema(
                schema.text, any_order=schema.any_order, compact=schema.compact, exact=schema.exact
            )
        case "structural_tag":
            return StructuralTag(message.structural_tag)
        case "reply":
            return ShapedReply(message.reply)
    raise ConstraintError(
        "the constraint sets none of regex, choice, json_schema, grammar and structural_tag"
    )
