"""A schema in one of the styles that models write a call's arguments in."""

from __future__ import annotations

import json
from dataclasses import dataclass

from guiderail.automata.expression import Either, Expression, Repeat, Rule
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.replies.argument_types import ArgumentTypes
from guiderail.replies.format import Style
from guiderail.replies.tools import Tool
from guiderail.syntax.schema.cases import TYPE_SCHEMAS, ObjectCase, Schema
from guiderail.syntax.schema.closing import all_closed, closed
from guiderail.syntax.schema.emit.markup import Markup, MarkupEmitter
from guiderail.syntax.schema.emit.notation import notation_of
from guiderail.syntax.schema.emit.punctuation import WHITESPACE
from guiderail.syntax.schema.emit.tags import TagEmitter
from guiderail.syntax.schema.emit.values import ValueEmitter
from guiderail.syntax.schema.reader import read_schema
from guiderail.syntax.schema.solver import Solver

_PADDING = 16  # whitespace characters around a tag or a value, unless the tag says


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The fields of a structural tag's `json_schema`."""

    style: Style | Markup
    any_order: bool
    exact: bool
    whitespace: int | None
    excludes: tuple[str, ...]


def parse_styled(schema: object, layout: Layout, limits: Limits) -> Expression:
    """Return the texts of a structural tag's schema. As in xgrammar, objects are closed by default."""
    root, logic = read_schema(schema, limits, is_exact=layout.exact)
    style = layout.style
    json_style, reserved = (Style(), style.reserved) if isinstance(style, Markup) else (style, ())
    notation = notation_of(json_style, layout.whitespace, layout.excludes, False, limits, reserved)
    emitter = ValueEmitter(logic, notation, any_order=layout.any_order, closes=not layout.exact)
    # A tool with no arguments is written so.
    is_empty = isinstance(schema, dict) and (schema.get("type"), schema.get("properties")) == ("object", {})
    is_empty &= not layout.exact
    if not isinstance(style, Markup):
        return emitter.finish(
            lambda: Either(_objects(root, emitter, True)) if is_empty else emitter.value(root)
        )
    padding = Rule(Repeat(WHITESPACE, 0, _PADDING if layout.whitespace is None else layout.whitespace), "gap")
    outer = MarkupEmitter(emitter, style, layout.excludes, padding)
    return outer.contents.finish(lambda: Either(_objects(root, outer, is_empty) or [outer.bare(root)]))


def parse_arguments(tool: Tool, style: Style, text: Expression | None, limits: Limits) -> Expression:
    """Return a tool's arguments, in any order. `text` is what a custom tool's grammar derives."""
    parameters = json.loads(tool.parameters)
    if not isinstance(parameters, dict):
        raise ConstraintError("they must be an object", pointer="")
    root, logic = read_schema(parameters | {"type": "object"}, limits)  # typed, it is no envelope
    if logic.is_empty(root):
        raise ConstraintError("no arguments are valid under this schema", pointer="")
    own_keys_only = [closed(case, logic, even_if_bare=True) for case in _flat_objects(root, logic)]
    if own_keys_only and logic.is_empty(Schema(own_keys_only)):
        problem = "no arguments are valid that have only the keys it names: allow additionalProperties"
        raise ConstraintError(problem, pointer="")
    notation = notation_of(style, None, (), True, limits)
    outer = emitter = ValueEmitter(logic, notation, any_order=True, closes=True)
    if text is not None:
        emitter.preset(TYPE_SCHEMAS["string"], Either([form.around(text) for form in notation.strings]))
    if style.tags is not None:
        outer = TagEmitter(emitter, style.tags, ArgumentTypes(parameters))
        if text is not None:
            outer.preset_text(text)
    return emitter.finish(lambda: Either(_objects(root, outer, True)))


def _objects(root: Schema, emitter: ValueEmitter, even_if_bare: bool) -> list[Expression]:
    logic = emitter.logic
    cases = _flat_objects(root, logic)
    if even_if_bare:
        return emitter.objects([closed(case, logic, even_if_bare=True) for case in cases])
    return emitter.objects(all_closed(cases, logic) if emitter.closes else cases)


def _flat_objects(root: Schema, logic: Solver) -> list[ObjectCase]:
    logic.focus = root
    cases = logic.cases(root)
    return [flat for case in cases if isinstance(case, ObjectCase) for flat in logic.flatten(case)]
