"""Tells, from its name and value, whether a field that we do not read is safe to pass over.

Two kinds are not safe: a field that asks for a constraint, in the words of any server, and a misspelling of a
name that we know. Both tests lean toward refusal, because a refusal is seen at once and unguided text is not.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

# The fields that constrain the text in OpenAI's API, vLLM, SGLang, llama.cpp, TGI, NIM, TabbyAPI and Gemini.
CONSTRAINT_NAMES = (
    *("response_format", "structured_outputs", "structural_tag", "json_schema", "regex", "grammar", "ebnf"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "guided_decoding"),
    *("regex_pattern", "grammar_string", "response_schema", "response_mime_type", "json_object", "json_mode"),
    *("tool_choice", "quote_from", "allowed_token_ids", "allowed_tokens", "bad_words", "bad_words_ids"),
    *("banned_strings", "banned_tokens", "custom_token_bans", "logits_processors", "custom_logit_processor"),
)
# A name with one of these words asks for a constraint, whichever server it was written for.
_CONSTRAINT_WORDS = {
    *("guided", "structured", "constraint", "constraints", "constrained"),
    *("regex", "regexp", "grammar", "grammars", "bnf", "ebnf", "gbnf", "lark", "cfg", "llguidance"),
}
# A name that ends in one of these does not, as `cfg_scale` and `guided_decoding_backend` show.
_SETTING_WORDS = {"scale", "backend"}
# These ordinary names, and those of a reply's format, ask for one only if their value is a schema or "json".
_JSON_NAMES = {"json", "properties"}
_FORMAT_NAME = re.compile(r"((resp|out|text|answer|reply|result|return)[a-z]*)?format|response(type|model)")
_LIST_NAMES = {"choice", "choices", "enum"}
# The first of these ask for a constraint under any name, and the second as a `type`.
_JSON_MODES = ("json_object", "json_schema")
_FORMAT_TYPES = ("json", "regex", "grammar", "structural_tag")
# A name with a word of each of these sets limits what may be written, as `suppress_tokens` does.
_LIMITING_WORDS = {
    *("bad", "ban", "banned", "blocked", "forbidden", "suppress", "suppressed"),
    *("force", "forced", "allowed", "disallowed"),
}
_LIMITED_WORDS = {
    "token",
    "tokens",
    "words",
    "strings",
    "phrases",
    "decoder",
    "function",
    "functions",
    "tools",
}
# In a turn of the history, a name that ends in one of the first holds data, and one of the second settings.
_DATA_WORDS = {"content", "data", "result", "results", "response", "answer", "arguments"}
_GROUP_WORDS = {"config", "configuration", "options", "settings", "body", "nvext", "text"}
_NO_CONSTRAINT: tuple[Any, ...] = (None, False, "", [], {"type": "text"}, {"type": "none"})
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", "none", {"type": "auto"}, {"auto": {}}),
    "function_call": ("auto", "none"),
    "response_format": ("text",),
    "response_mime_type": ("text/plain",),
}
# Real clients send these on purpose, though each is close to a name that we know.
_LOOKALIKES = {
    *("models", "mode", "speed", "context", "image", "audit"),
    *("reasoning_context", "chat_template_args", "stop_tokens"),
}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST_NAME = 64
_UNSAFE = re.compile(r"[^A-Za-z0-9_$-]")


def shown(name: object) -> str:
    """Return a name as it may go in an HTTP header or a log: short, and in plain ASCII."""
    return _UNSAFE.sub("?", str(name)[:_LONGEST_NAME]) or "?"


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[:_LONGEST_NAME])]


def has_word(name: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(_words(name))


def is_blank(value: Any) -> bool:
    """Whether a value is null, false or "", or an object that holds nothing else. Zero is not blank."""
    values = value.values() if isinstance(value, dict) else [value]
    return all(each is None or each is False or each == "" for each in values)


def asks_for_something(name: str, value: Any) -> bool:
    """Whether a constraint's field has a value other than those that clients send to mean no constraint."""
    if value in (*_NO_CONSTRAINT, *_DEFAULTS.get(name, ())):
        return False
    if not is_blank(value):
        return True
    # As a schema, `{}` asks for any JSON, and `{"const": ""}` for one value. `format` may be a schema.
    return has_word(name, frozenset({"json", "schema"})) or (name == "format" and value != {})


def asks_for_constraint(name: str, value: Any) -> bool:
    """Judge a field that is not one of `CONSTRAINT_NAMES`, by the words in its name and by its value."""
    words = _words(name)
    if not asks_for_something(name, value) or _SETTING_WORDS.intersection(words[-1:]):
        return False
    letters = "".join(words)
    if value in _JSON_MODES or (letters == "type" and value in _FORMAT_TYPES):
        return True
    if letters in _JSON_NAMES:
        return _asks_for_json(value)
    if letters in _LIST_NAMES:
        return isinstance(value, list)
    if letters == "pattern":
        return isinstance(value, str)
    if letters == "functioncall":
        return asks_for_something("function_call", value)
    if letters in ("toolconfig", "functioncallingconfig") and isinstance(value, dict):  # Gemini's tool_choice
        return str(value.get("mode") or "auto").lower() not in ("auto", "mode_unspecified")
    if _LIMITING_WORDS.intersection(words) and _LIMITED_WORDS.intersection(words):
        return "max" not in words
    return (value is True and "json" in words and "schema" not in words) or _names_constraint(words, value)


def turn_asks_for_constraint(name: str, value: Any) -> bool:
    """As `asks_for_constraint`, but in the history, where a name such as `json` or `choices` holds data."""
    words = _words(name)
    is_other = not (_DATA_WORDS | _SETTING_WORDS).isdisjoint(words[-1:])
    return not is_other and asks_for_something(name, value) and _names_constraint(words, value)


def holds_settings(name: str) -> bool:
    """Whether a field in the history is a group of settings, such as `output_config`, and so is not data."""
    return not _GROUP_WORDS.isdisjoint(_words(name)[-1:])


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.lstrip().startswith("{"))


def _asks_for_json(value: Any) -> bool:
    return _is_schema(value) or value is True or (isinstance(value, str) and value.lower().startswith("json"))


def _names_constraint(words: list[str], value: Any) -> bool:
    if _FORMAT_NAME.fullmatch("".join(words)):
        return _asks_for_json(value)
    return ("schema" in words and _is_schema(value)) or not _CONSTRAINT_WORDS.isdisjoint(words)


def defines_tool(fields: Any) -> bool:
    """Whether an object has a name, and a description or a schema. No hosted tool has both."""
    return (
        isinstance(fields, dict)
        and bool(fields.get("name"))
        and any(
            key in ("description", "parameters")
            or _names_constraint(_words(key), value)
            or (isinstance(value, dict) and "properties" in value)
            for key, value in fields.items()
            if value is not None
        )
    )


class Spellings:
    """Finds the known name that another name is a misspelling of."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {"".join(_words(name)): name for name in names}

    def meant_by(self, name: str) -> str | None:
        """Case and punctuation do not count, so `guidedRegex` means `guided_regex`."""
        letters = "".join(_words(name))
        if letters in self._names or name in _LOOKALIKES:
            return self._names.get(letters)
        for slips in (1, 2):
            for known, meant in self._names.items():
                # Changing a letter of a short name mostly gives another real one, as `top_a` for `top_k`.
                if slips <= _most_slips(known) and _is_within(letters, known, slips, len(known) > 4):
                    return meant
        return None


def _most_slips(known: str) -> int:
    return 0 if len(known) < 4 else 1 if len(known) < 10 else 2


def _is_within(first: str, second: str, slips: int, may_change: bool) -> bool:
    """Whether the texts are at most `slips` apart. A slip adds, drops or changes a letter, or swaps two."""
    if abs(len(first) - len(second)) > slips:
        return False
    same = 0
    while same < min(len(first), len(second)) and first[same] == second[same]:
        same += 1
    first, second = first[same:], second[same:]
    if not first or not second or not slips:
        return max(len(first), len(second)) <= slips
    rests = [(first[1:], second), (first, second[1:])]
    if may_change:
        rests.append((first[1:], second[1:]))
    if first[:2] == second[1::-1]:
        rests.append((first[2:], second[2:]))
    return any(_is_within(*rest, slips - 1, may_change) for rest in rests)
