"""A constraint as a JSON object, and its digest.

The object is what a line of a constraint list holds, what a compile worker is sent, and what the store
keeps beside an automaton so that a later release can compile it again.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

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
from guiderail.limits import Limits

_KINDS = ("regex", "choice", "json_schema", "grammar", "structural_tag", "reply")
_OPTIONS = {"json_schema": ("any_order", "compact", "exact"), "grammar": ("longest_match",)}
_PREVIEW_LENGTH = 80
_ESCAPED_ASCII = re.compile(r"\\+u(00[2-7][0-9A-Fa-f])")
_PROSE = re.compile(
    r',"(?:description|place)":"(?:[^"\\]++|\\.)*+"'
)  # of a reply's tools: it constrains nothing


def source_of(constraint: Constraint) -> dict[str, Any]:
    """The first key is the constraint's kind."""
    match constraint:
        case Regex():
            return {"regex": constraint.pattern}
        case Choice():
            return {"choice": list(constraint.options)}
        case Grammar() if constraint.longest_match:
            return {"grammar": constraint.text, "longest_match": True}
        case Grammar():  # with no key for the option, as stores have always named it
            return {"grammar": constraint.text}
        case JsonSchema():
            options = {"any_order": bool(constraint.any_order), "compact": bool(constraint.compact)}
            return {"json_schema": constraint.text, **options} | ({"exact": True} if constraint.exact else {})
        case StructuralTag():
            return {"structural_tag": constraint.text}
        case ShapedReply():
            return {"reply": constraint.text}
    raise ConstraintError(not_a_constraint(constraint))


def constraint_of(source: object) -> Constraint:
    """The inverse of `source_of`. A key that it would ignore is an error."""
    kinds = [kind for kind in _KINDS if kind in source] if isinstance(source, dict) else []
    if not isinstance(source, dict) or len(kinds) != 1:
        raise ConstraintError(f"expected a JSON object with exactly one of the keys {', '.join(_KINDS)}")
    kind, value = kinds[0], source[kinds[0]]
    options = {name: setting for name, setting in source.items() if name != kind}
    for name, setting in options.items():
        if name not in _OPTIONS.get(kind, ()):
            raise ConstraintError(f"the key {name!r} does not go with {kind!r}")
        if not isinstance(setting, bool):
            raise ConstraintError(f"{name} must be true or false")
    if kind in ("json_schema", "structural_tag", "reply"):
        text = value if isinstance(value, str) else json.dumps(value)
        if kind == "json_schema":
            return JsonSchema(text, **options)
        return ShapedReply(text) if kind == "reply" else StructuralTag(text)
    if kind == "choice":
        if not isinstance(value, list):
            raise ConstraintError("choice must be a list of texts")
        return Choice(value)
    return Regex(value) if kind == "regex" else Grammar(value, **options)


def as_text(constraint: Constraint) -> Constraint:
    """The same constraint with any JSON written out, once. It is then hashable, and its order counts."""
    if isinstance(constraint, JsonSchema):
        return replace(constraint, schema=constraint.text)
    return StructuralTag(constraint.text) if isinstance(constraint, StructuralTag) else constraint


def kind_of(constraint: Constraint) -> str:
    return next(iter(source_of(constraint)))


def preview_of(constraint: Constraint) -> str:
    value = next(iter(source_of(constraint).values()))
    text = value if isinstance(value, str) else json.dumps(value[:_PREVIEW_LENGTH], ensure_ascii=False)
    return text[:_PREVIEW_LENGTH]


def mentions(constraint: Constraint, keyword: str) -> bool:
    """Whether a schema anywhere within it may have this keyword, however its letters are escaped."""
    [(kind, text), *_] = source_of(constraint).items()
    if kind in ("regex", "choice"):
        return False
    return keyword in _ESCAPED_ASCII.sub(lambda escape: chr(int(escape[1], 16)), text)


def check_size(constraint: Constraint, limits: Limits) -> None:
    """Refuse an oversized constraint before it is hashed, sent or queued."""
    value = next(iter(source_of(constraint).values()))
    if (len(value) if isinstance(value, str) else sum(map(len, value))) > limits.max_constraint_size:
        raise limits.exceeded("max_constraint_size", "the constraint's length")


def digest_of(constraint: Constraint) -> bytes:
    """A constraint's name in a store. Those that differ only in JSON's layout and escapes share one."""
    source = source_of(constraint)
    for kind in source.keys() & {"json_schema", "structural_tag"}:
        source[kind] = _without_layout(source[kind])
    if "reply" in source:
        source["reply"] = _PROSE.sub("", source["reply"])
    return hashlib.sha256(json.dumps(source, separators=(",", ":")).encode()).digest()


def _without_layout(text: str) -> object:
    """Keeps all that the compiler may read: the order of keys, repeated keys, and each number's digits."""

    def number(digits: str) -> object:
        return {"n": digits}

    try:
        tree = json.loads(
            text,
            object_pairs_hook=lambda pairs: {"o": pairs},
            parse_float=number,
            parse_int=number,
            parse_constant=number,
        )
        return [json.dumps(tree, separators=(",", ":"))]
    except (ValueError, RecursionError):
        return text
