"""The one constraint that a body asks for, in OpenAI's fields or vLLM's. None is ever ignored."""

from __future__ import annotations

from typing import Any

from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from sampler_service.api.openai.bodies import Body, ResponseFormat, StructuredOutputs
from sampler_service.core.errors import RequestError

_ANY_OBJECT = {"type": "object"}


def _format_schema(form: ResponseFormat) -> Any:
    if (form.type == "json_schema") != (form.json_schema is not None):
        message = "response_format has json_schema if, and only if, its type is json_schema"
        raise RequestError(message, field="response_format")
    if form.json_schema is not None:
        return form.json_schema.definition
    return _ANY_OBJECT if form.type == "json_object" else None


def _format_tag(form: ResponseFormat) -> Any:
    fields = {
        name: value
        for name in ("format", "structures", "triggers")
        if (value := getattr(form, name)) is not None
    }
    if fields and form.type != "structural_tag":
        message = f"response_format has {min(fields)} only if its type is structural_tag"
        raise RequestError(message, field="response_format")
    return {"type": form.type, **fields} if form.type == "structural_tag" else None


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


def constraint_of(body: Body) -> Constraint | None:
    options = body.structured_outputs or StructuredOutputs.model_validate({})
    schema, tag = _format_schema(body.response_format), _format_tag(body.response_format)
    fields: dict[str, tuple[Any, Any]] = {
        "response_format": (JsonSchema, schema) if tag is None else (StructuralTag, tag),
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
    }
    given = [name for name, (_, source) in fields.items() if source is not None]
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
