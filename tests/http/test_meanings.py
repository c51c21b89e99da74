"""What a body comes to mean: no constraint is lost, and no value that asks for nothing is refused."""

import json

import pytest

from guiderail.constraints import JsonSchema, Regex
from sampler_service.api.anthropic import body as anthropic
from sampler_service.api.http.body import read_body
from sampler_service.api.openai import chat, completions, responses
from sampler_service.api.openai.bodies import ChatBody, CompletionBody
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.errors import RequestError

HELLO = {"role": "user", "content": "hi"}
ROUTES = {
    "chat": (ChatBody, chat.request_of, {"messages": [HELLO]}),
    "responses": (ResponsesBody, responses.request_of, {"input": [HELLO]}),
    "messages": (anthropic.MessagesBody, anthropic.request_of, {"messages": [HELLO]}),
    "completions": (CompletionBody, lambda body: completions.requests_of(body)[0], {"prompt": "hi"}),
}
CHATS = {"chat": "messages", "responses": "input", "messages": "messages"}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
APPLE = {"name": "apple"}
TOOLS = [{"type": "function", "name": name} for name in ("apple", "pear")]


def asked(fields, route="chat"):
    kind, request_of, least = ROUTES[route]
    return request_of(read_body(json.dumps(least | fields).encode(), kind))


def refused(fields, route="chat"):
    with pytest.raises(RequestError) as raised:
        asked(fields, route)
    return raised.value.field


def allowed(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": tools}


@pytest.mark.parametrize("route", ["chat", "responses"])
@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize(
    "tool", [APPLE, {"function": APPLE}, {"tools": [APPLE]}, {"allowed_tools": {"tools": [APPLE]}}]
)
def test_a_mode_beside_a_tool_keeps_both(route, mode, tool):
    meant = asked({"tools": TOOLS, "tool_choice": allowed(mode, APPLE)}, route).offer
    assert meant != asked({"tools": TOOLS, "tool_choice": mode}, route).offer
    for key in ("type", "mode"):
        assert asked({"tools": TOOLS, "tool_choice": {key: mode} | tool}, route).offer == meant


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "auto", "allowed_tools": {"mode": "required", "tools": [APPLE]}},
        {"type": "function", "name": "pear", "function": APPLE},
        {"function": APPLE, "allowed_tools": {"mode": "auto", "tools": [{"name": "pear"}]}},
        {"type": "required", "tool_name": "apple"},
        {"type": "required", "function": {"name": "plum"}},
        allowed("auto", {"type": "funtion", "function": APPLE}),
        allowed("auto", {"type": "funtion", **APPLE}, {"name": "pear"}),
        allowed("auto", {"type": "tool", **APPLE}),
        allowed("auto", {"type": "auto"}),
    ],
)
def test_a_choice_that_would_lose_a_part_is_refused(choice):
    assert refused({"tools": TOOLS, "tool_choice": choice}).startswith("tool_choice")


def test_hosted_tools_may_be_listed_among_the_allowed():
    hosted = [{"type": "web_search"}, {"type": "mcp", "server_label": "a", "name": "b"}]
    with_hosted = asked({"tools": TOOLS, "tool_choice": allowed("auto", APPLE, *hosted)})
    assert with_hosted == asked({"tools": TOOLS, "tool_choice": allowed("auto", APPLE)})


def test_a_namespace_allows_only_the_tools_that_it_lists():
    space = {"type": "namespace", "name": "fruit", "tools": TOOLS}
    meant = asked({"tools": [space], "tool_choice": allowed("required", APPLE)})
    for choice in (space | {"tools": [APPLE]}, allowed("required", space | {"tools": [APPLE]})):
        assert asked({"tools": [space], "tool_choice": choice}) == meant


NOTHING = [
    *({name: ""} for name in ("regex", "guided_regex", "grammar", "guided_grammar", "guided_json", "ebnf")),
    *({"format": value} for value in ({}, False, "", "text", {"type": "text"})),
    *({"structured_outputs": value} for value in ({}, False, {"json": None, "json_object": False})),
    *({"response_format": value} for value in ({}, {"type": None}, {"type": "text", "json_schema": {}})),
    *({"stop": value} for value in ("", [""])),
    {"structured_outputs": {"regex": ""}},
    {"tool_choice": ""},
    {"tool_choice": {}},
    {"function_call": "auto"},
    {"function_call": {}},
    {"stop_sequences": [""]},
    {"text": {"format": {}}, "output_config": {"format": {}}, "output_format": {}},
    {"reasoning_effort": "default", "reasoning": {"effort": "default"}},
    {"logprobs": False},
    {"extra_body": {"response_format": {}, "structured_outputs": {"regex": None}}},
    {"json_output": False, "suppress_tokens": [], "max_allowed_tokens": 9},
    {"tool_config": {"function_calling_config": {"mode": "AUTO"}}},
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("fields", NOTHING, ids=json.dumps)
def test_a_value_that_asks_for_nothing_is_unset(route, fields):
    assert asked(fields, route) == asked({}, route)


def test_values_that_only_look_empty_keep_their_meaning():
    assert asked({"format": {"const": ""}}).constraint == JsonSchema({"const": ""})
    assert asked({"guided_json": {}}).constraint == JsonSchema({})
    assert asked({"logprobs": 0}, "completions").logprobs
    assert asked({"stop": ["", " "]}).stop == (" ",)
    assert asked({"user": 12}).cache_salt == asked({"user": "12"}).cache_salt != ""


@pytest.mark.parametrize("call", [{}, {"name": None, "arguments": None}, {"name": "", "arguments": ""}])
def test_an_empty_call_in_the_history_is_no_call(call):
    said = {"role": "assistant", "content": "a"}
    assert asked({"messages": [said | {"function_call": call}, HELLO]}) == asked({"messages": [said, HELLO]})


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"guided_regex": "a"}},
        {"chat_template_kwargs": {"guidedJson": SCHEMA}},
        {"chat_template_kwargs": {"response_format": {"type": "json_object"}}},
        {"chat_template_kwargs": {"extra_body": {"guided_choice": ["a"]}}},
        {"text": {"type": "json_object"}},
        {"resp_format": {"type": "json_object"}},
        {"resp_format": "json"},
        {"wanted": {"type": "regex", "value": "a"}},
        {"function_call": APPLE},
        {"extra_body": {"function_call": APPLE}},
        {"tools": [{"type": "tool", "name": "f", "input_schema": SCHEMA}]},
        {"tools": [{"type": "tool", "name": "f", "inputSchema": {"type": "object"}}]},
        {"tool_choice": {"type": "auto", "function": APPLE}},
        {"bad_token_ids": [1]},
        {"suppress_tokens": [1]},
        {"force_words_ids": [[1]]},
        {"json_output": True},
        {"tool_config": {"function_calling_config": {"mode": "ANY"}}},
        {"toolConfig": {"mode": "any"}},
    ],
    ids=json.dumps,
)
def test_a_constraint_that_would_be_lost_is_refused(route, fields):
    assert refused(fields, route).startswith((*fields, "tool_choice"))


@pytest.mark.parametrize("route", CHATS)
def test_a_templates_own_variables_pass(route):
    variables = {
        "enable_thinking": False,
        "reasoning_effort": "low",
        "tool_call_format": "json",
        "guideline": "a",
        "controls": {"length": "short", "format": "json"},
        "documents": [{"text": "a", "format": "json", "grammar": "b"}],
        "custom_tools": [{"name": "f", "parameters": SCHEMA}],
        "response_format": None,
    }
    assert asked({"chat_template_kwargs": variables}, route).template_variables == variables


@pytest.mark.parametrize(("route", "name"), CHATS.items())
def test_a_turn_may_hold_data_but_no_constraint(route, name):
    form = {"type": "json_schema", "schema": SCHEMA}
    for fields in ({"output_config": {"format": form}}, {"format": "json"}, {"output_schema": SCHEMA}):
        assert refused({name: [HELLO | fields]}, route).startswith(f"{name}.0.{next(iter(fields))}")
    data = dict.fromkeys(["parsed", "parsed_output", "structuredContent", "json", "additional_kwargs"], form)
    said = {"role": "assistant", "content": "a"}
    echoed = said | data | {"format": "markdown", "output_config": {"effort": "low"}}
    assert asked({name: [HELLO, echoed, HELLO]}, route) == asked({name: [HELLO, said, HELLO]}, route)


@pytest.mark.parametrize("route", ROUTES)
def test_one_constraint_may_come_twice(route):
    assert asked({"regex": "a", "guided_regex": "a"}, route).constraint == Regex("a")
    for other in (
        {"json_schema": json.dumps(SCHEMA, indent=1)},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"response_format": {"type": "json_object"}},
        {"format": "json"},
    ):
        assert asked({"guided_json": SCHEMA} | other, route).constraint == JsonSchema(SCHEMA)
    assert refused({"guided_json": {"const": 1}, "json_schema": {"const": True}}, route) == "json_schema"
    assert refused({"guided_regex": "a", "grammar": "a"}, route) == "grammar"


def test_a_choice_may_come_under_both_its_names():
    once = {"tools": TOOLS, "tool_choice": "required"}
    assert asked(once | {"function_call": "required"}) == asked(once)
    assert refused(once | {"function_call": "none"}) == "function_call"
