"""Rows of the Berkeley Function Calling Leaderboard (Patil et al.), and when a call is right.

A row's `answer` has, for each call, the right values of each argument; "" among them lets it be left out.
"""

import json
import re
from pathlib import Path

import jsonschema


def rows(corpus):
    return list(map(json.loads, Path(corpus, "tasks", "calls.jsonl").read_text("utf-8").splitlines()))


def is_valid(call, tools):
    """Whether a call names a tool, fits its schema, and has no argument that the schema does not declare."""
    name, arguments = call
    schemas = [tool["parameters"] | {"additionalProperties": False} for tool in tools if tool["name"] == name]
    return any(jsonschema.Draft202012Validator(schema).is_valid(arguments) for schema in schemas)


def is_right(calls, answer):
    """The calls may come in any order."""
    if not calls or len(calls) != len(answer):
        return len(calls) == len(answer)
    (name, arguments), *others = calls
    return any(
        name in expected
        and _fits(arguments, expected[name])
        and is_right(others, answer[:at] + answer[at + 1 :])
        for at, expected in enumerate(answer)
    )


def example(expected):
    """Return a right value."""
    if isinstance(expected, dict):
        return {key: example(values[0]) for key, values in expected.items() if values and values[0] != ""}
    return list(map(example, expected)) if isinstance(expected, list) else expected


def _fits(value, expected):
    if isinstance(expected, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= expected.keys()
            and all(
                any(_fits(value[key], each) for each in options) if key in value else "" in options
                for key, options in expected.items()
            )
        )
    if isinstance(expected, list):
        return isinstance(value, list) and len(value) == len(expected) and all(map(_fits, value, expected))
    if isinstance(expected, str):
        return isinstance(value, str) and _plain(value) == _plain(expected)
    return value == expected and isinstance(value, bool) == isinstance(expected, bool)


def _plain(text):
    """As the leaderboard compares texts: without case, spaces or some punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
