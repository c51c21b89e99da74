"""A schema's source as sets of values. A subschema is read when the logic first asks for its cases."""

from __future__ import annotations

from guiderail.limits import Limits
from guiderail.syntax.schema.applicators import read_cases
from guiderail.syntax.schema.cases import Schema
from guiderail.syntax.schema.document import Document
from guiderail.syntax.schema.keywords import Keywords
from guiderail.syntax.schema.solver import Solver


def read_schema(source: object, limits: Limits, *, is_exact: bool = False) -> tuple[Schema, Solver]:
    """Return the root, and the logic that it and its subschemas belong to."""
    logic = Solver(Document(source, limits), limits, lambda schema: read_cases(keywords, schema))
    keywords: Keywords = Keywords(logic, is_exact)
    return keywords.root(), logic
