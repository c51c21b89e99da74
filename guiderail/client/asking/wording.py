"""What `ask` tells the model about the form of its answer.

The schema goes in the system's turn, where all the prompts of a batch share its cache. Small models copy a
schema's words back as values. So titles are left out, and a free string's description comes before the
schema, in a plain line. Other descriptions are better heeded where they stand.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from guiderail.client.asking import schemas
from guiderail.client.asking.schemas import ANSWER, Schema
from guiderail.client.requests import Prompt

_FORM = "Reply with JSON that is valid under this JSON Schema."
_FORM_AFTER_REASONS = "Work the answer out in your own words. It is then to be given under this JSON Schema."
_OMISSIONS, _NULLS = " Leave out what is not known.", " Use null for what is not known."
_UNSHOWN = "title", "$schema", "$id", "$comment", "discriminator", "x-quote"
_SPELLINGS = {"date": "YYYY-MM-DD", "time": "hh:mm:ssZ", "date-time": "YYYY-MM-DDThh:mm:ssZ"}
_MOST_SHOWN_OPTIONS = 200
# What looks back at the start or sets flags; and what may be refused, by a position that a lead would shift.
_UNLEADABLE = re.compile(r"(?:(?<!\[)|(?<=\\\[))\^|\\[AB1-9]|\(\?(?!:|P<)|[*+?}]\+")


class Notes(NamedTuple):
    """For the end of the system's turn, and of the user's."""

    system: str = ""
    user: str = ""

    def added_to(self, prompt: Prompt) -> Prompt:
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}] * bool(prompt)
        elif not isinstance(prompt, Sequence):
            raise TypeError(f"a prompt is text or a list of messages, not {type(prompt).__name__}")
        messages = [*prompt]
        if not messages or not all(isinstance(each, Mapping) for each in messages):
            return messages  # which is refused
        if self.user and messages[-1].get("role") == "user":
            messages[-1] = _extended(messages[-1], self.user)
        if self.system and messages[0].get("role") in ("system", "developer"):
            messages[0] = _extended(messages[0], self.system)
        elif self.system:
            messages.insert(0, {"role": "system", "content": self.system})
        return messages


def _extended(message: Mapping[str, Any], note: str) -> Mapping[str, Any]:
    content = message.get("content")
    return {**message, "content": f"{content}\n\n{note}"} if isinstance(content, str) else message


def notes_on(schema: Any, *, is_wrapped: bool, reasons: bool) -> Notes:
    """`is_wrapped` says that the value is the schema's one property."""
    shown, meanings = schemas.mapped(schema, _trimmed), dict[str, None]()
    parts = [*schemas.parts(shown)]
    for part in parts:
        for name, each in part["properties"].items() if isinstance(part.get("properties"), dict) else ():
            if _is_free_string(each) and (meaning := each.pop("description", None)):
                meanings[f"{name} means: {meaning}\n"] = None
    legend, text = "".join(meanings) + "\n" * bool(meanings), json.dumps(shown, ensure_ascii=False)
    value = shown["properties"][ANSWER] if is_wrapped else {}
    if reasons and value.keys() == {"type"} and not legend:
        return Notes()  # so the model answers just as it would unguided
    if reasons:
        return Notes(f"{legend}{_FORM_AFTER_REASONS}\n{text}", "Think step by step.")
    unknowns = _NULLS * any(map(schemas.is_nullable, parts))
    system = f"{legend}{_FORM}{_OMISSIONS if any(map(schemas.optional_keys, parts)) else unknowns}\n{text}"
    if any("enum" in each for each in schemas.branches(value, shown)):
        return Notes(system, f'Reply in JSON, with the best option under the key "{ANSWER}".')
    if value.get("format") in _SPELLINGS.values():
        return Notes(system, f'Reply in JSON, with the key "{ANSWER}" (ISO 8601, {value["format"]}).')
    return Notes(system)


def _is_free_string(part: Any) -> bool:
    is_string = isinstance(part, dict) and part.get("type") in ("string", ["string", "null"])
    return is_string and "enum" not in part


def lead_for(pattern: str) -> str:
    """A reply's first word is seldom the answer. Return text to write before it, if the regex allows any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return ""
    return "" if _UNLEADABLE.search(pattern) else "Answer: "


def _trimmed(part: Schema) -> Schema:
    kept = {key: value for key, value in part.items() if key not in _UNSHOWN}
    if kept.get("default", "") is None:
        del kept["default"]
    others = kept.get("additionalProperties")
    if not isinstance(others, dict) or others.keys() <= {"type"}:  # or it is copied back as a key
        kept.pop("additionalProperties", None)
    if part.get("x-quote") is True:
        kept.pop("minLength", None)
    if isinstance(kept.get("enum"), list) and len(kept["enum"]) > _MOST_SHOWN_OPTIONS:
        del kept["enum"]
    if str(kept.get("format")) in _SPELLINGS:
        kept["format"] = _SPELLINGS[kept["format"]]
    match kept:
        case {"anyOf": [{"type": str(kind), **only}, {"type": "null"}], **rest} if "enum" not in only:
            return {"type": [kind, "null"], **only, **rest}  # type: ignore[dict-item]
    return kept
