"""Offers of as many tools as several MCP servers have together."""

import random

import jsonschema
import pytest

import guiderail
from guiderail import ConstraintError, ToolCalls
from guiderail.replies.tools import read_offer
from tests.replies.families import folder_of, takes, vocabulary_of, walk, written

SERVERS = ["tracker", "calendar", "files", "mail", "wiki"]
VERBS = ["list", "get", "create", "update", "delete", "search", "watch"]


def tool_of(number):
    properties = {
        f"record_{number}": {"type": "string", "description": "The record to act on.", "maxLength": 200},
        "limit": {"type": "integer", "minimum": 1, "maximum": number + 1},
        "state": {"type": "string", "enum": ["open", "closed", f"stage_{number}"]},
        "labels": {"type": "array", "items": {"type": "string"}},
        "since": {"type": "string", "format": "date-time" if number % 10 == 0 else "text"},
        "page": {"type": "object", "properties": {"size": {"type": "number"}, "last": {"type": "boolean"}}},
    }
    return {
        "name": f"mcp__{SERVERS[number % 5]}__{VERBS[number % 7]}_item{number}",
        "description": "Acts on one of the server's records, and returns it as JSON. " * 3,
        "parameters": {"type": "object", "properties": properties, "required": [f"record_{number}"]},
    }


@pytest.mark.parametrize(
    ("count", "family"),
    [
        (129, "llama3_1"),
        (150, "qwen3_coder"),
        (300, "qwen2_5"),
        pytest.param(1000, "qwen2_5", marks=pytest.mark.slow),
    ],
)
def test_each_of_many_tools_keeps_its_own_schema(count, family, tmp_path):
    tools = list(map(tool_of, range(count)))
    calls = ToolCalls(tools, folder_of(family, tmp_path), "required")
    index = guiderail.compile(calls, vocabulary_of(family))
    for number in (0, 12, 128, count - 1):
        name, arguments = tools[number]["name"], {f"record_{number}": "7", "limit": number + 1}
        text = written(family, [(name, arguments)])
        assert takes(index, text)
        assert [(call.name, call.arguments) for call in calls.parse(text).calls] == [(name, arguments)]
        assert not takes(index, written(family, [(name, arguments | {"limit": number + 2})]))
    schemas, rng = {tool["name"]: tool["parameters"] for tool in tools}, random.Random(count)
    for spare in (0, 40, 150):
        for call in calls.parse(walk(index, rng, index.min_tokens + spare)).calls:
            jsonschema.validate(call.arguments, schemas[call.name])


@pytest.mark.parametrize(
    ("count", "description"), [(1_000_000, ""), (30, "word " * 20_000)], ids=["many", "long"]
)
def test_tools_past_the_size_limit_are_refused_before_the_rest_are_read(count, description):
    tools = [{"name": f"t{number}", "description": description} for number in range(30)]
    with pytest.raises(ConstraintError, match="the size of the tools") as refusal:
        read_offer(tools + ["no tool"] * (count - 29))
    assert (refusal.value.limit, refusal.value.pointer) == ("max_constraint_size", "/tools")
