"""What the model is told about the schema of its answer. A mask alone tells it nothing of what a key means.

The schema goes in the system's turn, where all the prompts of a batch share its cache. Small models copy a
schema's words back as values. So titles are left out, and a free string's description comes after the
schema, in a plain line. Other descriptions are better heeded where they stand. `benchmarks.accuracy` chose
this wording.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from guiderail.constraints import JsonSchema, subschemas
from guiderail.constraints.schema_text import parse_json
from guiderail.constraints.shown import as_shown
from guiderail.constraints.subschemas import Schema
from sampler_service.core.request import Request

_FORM = "Reply with JSON that is valid under this JSON Schema."
_FORM_BESIDE_TOOLS = "Give your final answer as JSON that is valid under this JSON Schema."
_FORM_AFTER_REASONS = "Work the answer out in your own words. It is then to be given under this JSON Schema."
_OMISSIONS, _NULLS = " Leave out what is not known.", " Use null for what is not known."
_UNSHOWN = "title", "$schema", "$id", "$comment", "discriminator", "x-quote"
_SPELLINGS = {"date": "YYYY-MM-DD", "time": "hh:mm:ssZ", "date-time": "YYYY-MM-DDThh:mm:ssZ"}
_SPELLINGS |= {"time-local": "hh:mm:ss", "date-time-local": "YYYY-MM-DDThh:mm:ss"}
_MOST_SHOWN_OPTIONS = 200
_words = re.compile(r"\w+").findall


class Notes(NamedTuple):
    """For the end of the system's turn, and of the user's."""

    system: str = ""
    user: str = ""


def notes_for(request: Request) -> Notes:
    """Return nothing unless the request is a chat whose reply may be JSON under a schema."""
    constraint, is_asked = request.constraint, request.schema_in_prompt
    if is_asked is False or not request.messages or not isinstance(constraint, JsonSchema):
        return Notes()
    schema = as_shown(parse_json(constraint.text))
    if request.offer.is_required or (not is_asked and _is_in_chat(schema, request)):
        return Notes()
    notes = _notes_on(schema, reasons=request.reasoning is not None, has_tools=bool(request.offer.names))
    system = "\n".join(filter(None, [request.schema_description, notes.system]))
    return notes._replace(system=system.encode(errors="backslashreplace").decode())  # of a lone surrogate


def _says_nothing(schema: Any) -> bool:
    return schema is True or schema in ({}, {"type": "object"})


def _is_in_chat(schema: Any, request: Request) -> bool:
    """Whether one message has all the schema's words, in whatever layout, order and quotes."""
    texts = [message.content for message in request.messages if message.role != "assistant"]
    if _says_nothing(schema):
        return any("json" in text.casefold() for text in texts)
    bare = subschemas.mapped(schema, _without_extras)
    spellings = [
        set(_words(json.dumps(bare, ensure_ascii=escapes))) - {"true", "false", "null"}
        for escapes in (False, True)
    ]
    return any("{" in text and any(words <= set(_words(text)) for words in spellings) for text in texts)


def _notes_on(schema: Any, *, reasons: bool, has_tools: bool) -> Notes:
    if _says_nothing(schema):
        return Notes() if reasons else Notes("Reply in JSON.")
    shown, meanings = subschemas.mapped(schema, _trimmed), list[str]()
    parts = [*subschemas.parts(shown)]
    members = [member for part in parts for member in _properties(part).items()]
    uses = Counter(name for name, _ in members)
    for name, each in members:
        # A name that several objects have would not say which is meant.
        if uses[name] == 1 and _is_free_string(each) and (meaning := each.pop("description", None)):
            meanings.append(f"\n{name} means: {meaning}")
    text = json.dumps(shown, ensure_ascii=False) + "".join(meanings)
    key, value = subschemas.sole_member(shown)
    if reasons and key == "answer" and value.keys() == {"type"} and not (meanings or "description" in shown):
        return Notes()  # so the model answers just as it would unguided
    if reasons:
        return Notes(f"{_FORM_AFTER_REASONS}\n{text}", "Think step by step.")
    unknowns = _NULLS * any(map(subschemas.is_nullable, parts))
    unknowns = _OMISSIONS if any(map(subschemas.optional_keys, parts)) else unknowns
    if has_tools:  # a note in the user's turn would talk the model out of its calls
        return Notes(f"{_FORM_BESIDE_TOOLS}{unknowns}\n{text}")
    system = f"{_FORM}{unknowns}\n{text}"
    if any("enum" in each for each in subschemas.branches(value, shown)):
        return Notes(system, f'Reply in JSON, with the best option under the key "{key}".')
    if value.get("format") in _SPELLINGS.values():
        return Notes(system, f'Reply in JSON, with the key "{key}" (ISO 8601, {value["format"]}).')
    return Notes(system)


def _properties(part: Any) -> dict[str, Any]:
    found = part.get("properties") if isinstance(part, dict) else None
    return found if isinstance(found, dict) else {}


def _may_be_null(part: Any) -> bool:
    return any(map(subschemas.is_nullable, subschemas.branches(part, None)))


def _is_free_string(part: Any) -> bool:
    is_string = isinstance(part, dict) and part.get("type") in ("string", ["string", "null"])
    return is_string and "enum" not in part


def _without_extras(part: Schema) -> Schema:
    """Leave out what tells the model nothing, which clients also add and remove as they please."""
    kept = {key: value for key, value in part.items() if key not in _UNSHOWN}
    if kept.get("default", "") is None:
        del kept["default"]
    others = kept.get("additionalProperties")
    if not isinstance(others, dict) or others.keys() <= {"type"}:  # or it is copied back as a key
        kept.pop("additionalProperties", None)
    return kept


def _trimmed(part: Schema) -> Schema:
    kept = _without_extras(part)
    if part.get("x-quote") is True:
        kept.pop("minLength", None)
    if isinstance(kept.get("enum"), list) and len(kept["enum"]) > _MOST_SHOWN_OPTIONS:
        del kept["enum"]
    if str(kept.get("format")) in _SPELLINGS:
        kept["format"] = _SPELLINGS[kept["format"]]
    properties, required = _properties(kept), kept.get("required")
    if len(properties) > 1 and isinstance(required, list):
        # OpenAI's strict schemas write an optional field as a required one that may be null. A model that is
        # told that a field is required invents a value for it.
        kept["required"] = [name for name in required if not _may_be_null(properties.get(str(name)))]
        if not kept["required"]:
            del kept["required"]
    match kept:
        case {"anyOf": [{"type": str(kind), **only}, {"type": "null"}], **rest} if "enum" not in only:
            return {"type": [kind, "null"], **only, **rest}  # type: ignore[dict-item]
    return kept
