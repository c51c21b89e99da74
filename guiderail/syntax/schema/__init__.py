"""JSON Schema to expression, in two stages.

1. Meaning. `reader` reads each subschema, when first needed, as a union of `cases`: a case is one JSON
   type, its constraints, and other cases that it excludes. `logic` intersects and negates these, and loses
   nothing.
2. Syntax. `emit` writes each case as an expression. Only this stage narrows (an object's keys and their
   order, how numbers are written), and nothing is negated after it, so a narrowing cannot become a widening.
"""

from __future__ import annotations

from functools import partial

from guiderail.automata.expression import Expression
from guiderail.constraints import JsonSchema
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.syntax.schema.diagnosis import no_value_error
from guiderail.syntax.schema.emit.notation import COMPACT_JSON, SPACED_JSON
from guiderail.syntax.schema.emit.values import ValueEmitter
from guiderail.syntax.schema.reader import read_schema

__all__ = ["parse_schema"]


def parse_schema(
    constraint: JsonSchema, limits: Limits = DEFAULT_LIMITS, *, needs_value: bool = False
) -> Expression:
    """Return JSON texts that are valid under the schema. With `needs_value`, having none is an error."""
    try:
        root, logic = read_schema(constraint.schema, limits, is_exact=bool(constraint.exact))
        notation = COMPACT_JSON if constraint.compact else SPACED_JSON
        emitter = ValueEmitter(
            logic, notation, any_order=bool(constraint.any_order), closes=not constraint.exact
        )
        expression = emitter.finish(partial(emitter.value, root))
        if needs_value and logic.is_empty(root):
            raise no_value_error(root, logic)
        return expression
    except RecursionError:
        raise limits.exceeded("max_nesting", "the schema's nesting") from None
