"""The one constraint that a body asks for, in the fields of any server. None is ever ignored."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.errors import ConstraintError
from sampler_service.api.openai.bodies import Body, ResponseFormat, StructuredOutputs
from sampler_service.core.errors import RequestError

_ANY_OBJECT = {"type": "object"}
# For each type of format: its kind of constraint, and the fields of which one holds the source.
_FORMATS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "text": (None, ()),
    "json_object": (JsonSchema, ("schema", "value")),
    "json": (JsonSchema, ("schema", "value")),
    "json_schema": (JsonSchema, ("json_schema", "schema", "value")),
    "regex": (Regex, ("pattern", "value")),
    "grammar": (Grammar, ("grammar", "value")),
    "structural_tag": (StructuralTag, ("format", "structures", "triggers")),
}


def _read_format(form: ResponseFormat, name: str) -> tuple[Any, Any]:
    """Return the kind of constraint and its source. `name` is where the body has the format."""
    kind, holders = _FORMATS[form.type]
    sources = {
        "json_schema": form.json_schema and form.json_schema.definition,
        "schema": form.definition,
        **{
            key: getattr(form, key)
            for key in ("value", "pattern", "grammar", "format", "structures", "triggers")
        },
    }
    given = {key: source for key, source in sources.items() if source is not None}
    if stray := [key for key in given if key not in holders]:
        raise RequestError(f"{name} cannot have {stray[0]} if its type is {form.type}", field=name)
    if kind is None:
        return None, None
    if kind is StructuralTag:
        return kind, {"type": form.type, **given}
    if not given and form.type in ("json_object", "json"):
        return kind, _ANY_OBJECT
    if len(given) != 1:
        raise RequestError(f"{name} of the type {form.type} needs one of {', '.join(holders)}", field=name)
    [(key, source)] = given.items()
    if kind is not JsonSchema and not isinstance(source, str):
        raise RequestError(f"{name}.{key} must be a string", field=f"{name}.{key}")
    return kind, source


def _is_compact(body: Body, options: StructuredOutputs) -> bool:
    patterns = {
        "structured_outputs.whitespace_pattern": options.whitespace_pattern,
        "guided_whitespace_pattern": body.guided_whitespace_pattern,
    }
    for name, pattern in patterns.items():
        if pattern:
            message = f'{name} can only be "", for no whitespace; by default whitespace is bounded'
            raise RequestError(message, field=name)
    return options.disable_any_whitespace or "" in patterns.values()


def _spelling(kind: Any, source: Any) -> str:
    """Return a text that is the same for equal sources, whether they came as JSON or as its text."""
    with suppress(ValueError, RecursionError):
        is_json_text = kind in (JsonSchema, StructuralTag) and isinstance(source, str)
        return json.dumps(json.loads(source) if is_json_text else source, sort_keys=True)
    return source if isinstance(source, str) else str(id(source))


def _given(body: Body) -> dict[str, tuple[Any, Any]]:
    """Return the kind and the source of each different constraint, by the first field that has it."""
    options = body.structured_outputs or StructuredOutputs.model_validate({})
    fields: dict[str, tuple[Any, Any]] = {
        **{name: _read_format(form, name) for name, form in body.formats().items()},
        "structured_outputs.json": (JsonSchema, options.json_schema),
        "structured_outputs.json_object": (JsonSchema, _ANY_OBJECT if options.json_object else None),
        "structured_outputs.regex": (Regex, options.regex),
        "structured_outputs.choice": (Choice, options.choice),
        "structured_outputs.grammar": (Grammar, options.grammar),
        "structured_outputs.structural_tag": (StructuralTag, options.structural_tag),
        "structural_tag": (StructuralTag, body.structural_tag),
        "guided_json": (JsonSchema, body.guided_json),
        "guided_regex": (Regex, body.guided_regex),
        "guided_choice": (Choice, body.guided_choice),
        "guided_grammar": (Grammar, body.guided_grammar),
        "json_schema": (JsonSchema, body.json_schema),
        "grammar": (Grammar, body.grammar),
        "regex": (Regex, body.regex),
        "ebnf": (Grammar, body.ebnf),
        "format": (JsonSchema, _ANY_OBJECT if body.format == "json" else body.format),
    }
    given = {name: (kind, source) for name, (kind, source) in fields.items() if source is not None}
    if len(given) < 2:
        return given
    # Clients turn on JSON mode beside a schema, which then says what JSON they want.
    has_schema = any(kind is JsonSchema and source is not _ANY_OBJECT for kind, source in given.values())
    firsts: dict[tuple[Any, str], str] = {}
    for name, (kind, source) in given.items():
        if not (has_schema and source is _ANY_OBJECT):
            firsts.setdefault((kind, _spelling(kind, source)), name)
    return {name: given[name] for name in firsts.values()}


def field_at_fault(body: Body, error: ConstraintError) -> str | None:
    """Return the field of the body that holds the constraint, or the tool, which was refused."""
    tools = next((name for name in ("functions", "tools") if getattr(body, name, None)), None)
    place = (error.pointer or "").removeprefix("/").partition("/")[0]
    if place in ("tools", "functions", "input", "messages") and hasattr(body, place):
        return (tools or place) if place == "tools" else place
    return next(iter(_given(body)), tools)


def constraint_of(body: Body) -> Constraint | None:
    options = body.structured_outputs or StructuredOutputs.model_validate({})
    fields = _given(body)
    given = list(fields)
    if len(given) > 1:
        raise RequestError(f"give one constraint, not {' and '.join(given)}", field=given[1])
    kind, source = fields[given[0]] if given else (None, None)
    compact = _is_compact(body, options)
    if options.longest_match and kind is not Grammar:
        raise RequestError("longest_match goes with a grammar", field="structured_outputs.longest_match")
    if kind is JsonSchema:
        if not isinstance(source, dict | bool | str):
            raise RequestError(f"{given[0]} must be a JSON Schema: an object, or its text", field=given[0])
        return JsonSchema(source, any_order=options.any_order, compact=compact, exact=options.exact)
    if compact or options.any_order or options.exact:
        message = "exact, and the options for whitespace and order, go with a JSON Schema"
        raise RequestError(message, field="structured_outputs")
    if options.longest_match and isinstance(source, str):
        return Grammar(source, longest_match=True)
    if kind is None and body.structured_outputs is not None:
        message = (
            "structured_outputs needs one of json, json_object, regex, choice, grammar and structural_tag"
        )
        raise RequestError(message, field="structured_outputs")
    return None if kind is None else kind(source)
