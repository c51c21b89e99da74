"""Everything that the installed `openai` package's types can send is read, or refused for a stated reason."""

import re
import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache

import pytest
import typing_extensions
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsBase as CompletionParams
from openai.types.responses.response_create_params import ResponseCreateParamsBase as ResponseParams

from guiderail import JsonSchema
from sampler_service.api.openai import chat, completions, responses
from sampler_service.api.openai.bodies import ChatBody, CompletionBody
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, ToolCall
from tests.http.test_fields import HELLO, SCHEMA, read

# The refusals that a well-typed value may get. The last two are of examples that leave out what they need.
REASONS = (
    r"only text, not|(audio|modalities): .* only text|keeps no state|hosted tool|cannot block|^(echo|suffix):"
    "|not in tools|json_schema.schema: Field required"
)


@cache
def hints_of(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def examples(kind):
    """Yield values of a type. Between them they have every field, and every member of every union."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        hints = hints_of(kind)
        required = {
            name: next(examples(hint))
            for name, hint in hints.items()
            if typing.get_origin(hint) is typing.Required
        }
        yield required
        yield from (required | {name: each} for name, hint in hints.items() for each in examples(hint))
    elif origin is typing.Literal:
        yield from parts[:8]
    elif origin in (typing.Union, types.UnionType, typing.Required):
        yield from (each for part in parts if part is not type(None) for each in examples(part))
    elif origin is typing.Annotated:
        yield from examples(parts[0])
    elif origin is not None and issubclass(origin, Mapping):
        yield {}
    elif origin is not None:
        assert issubclass(origin, Iterable) or "Sequence" in origin.__name__
        yield from ([each] for each in examples(parts[0]))
    else:
        yield {str: "a", bool: True, int: 1, float: 1.0}.get(kind, {})


@pytest.mark.parametrize(
    ("params", "kind", "request_of"),
    [
        (ChatParams, ChatBody, chat.request_of),
        (CompletionParams, CompletionBody, completions.requests_of),
        (ResponseParams, ResponsesBody, responses.request_of),
    ],
)
def test_every_field_is_read_or_refused_for_a_reason(params, kind, request_of):
    unexplained, served = {}, 0
    for fields in examples(params):
        if isinstance(fields.get("input"), list):
            fields = fields | {"input": [HELLO, *fields["input"]]}
        try:
            request_of(read(fields, kind))
            served += 1
        except RequestError as error:
            if not re.search(REASONS, str(error)):
                unexplained[str(error)] = fields
    assert not unexplained and served > 20


def test_a_chats_history_keeps_all_its_text():
    history = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "assistant", "content": None, "refusal": "Never."},
        {"role": "assistant", "function_call": {"name": "f", "arguments": {"é": 1}}},
        {"role": "function", "name": "f", "content": "done"},
    ]
    assert chat.request_of(read({"messages": history})).messages == (
        Message("developer", "a\nb"),
        Message("assistant", "No."),
        Message("assistant", "Never."),
        Message("assistant", tool_calls=(ToolCall("f", '{"é": 1}', "call_3"),)),
        Message("tool", "done", tool_call_id="call_3"),
    )


def respond_to(*items, **fields):
    return responses.request_of(read({"input": [HELLO, *items], **fields}, ResponsesBody))


def test_the_calls_of_hosted_tools_are_history_like_any_other():
    messages = respond_to(
        {"type": "reasoning", "id": "1", "summary": [{"type": "summary_text", "text": "Ask."}]},
        {"type": "mcp_call", "id": "2", "name": "f", "server_label": "s", "arguments": "{}", "output": "7"},
        {"type": "shell_call", "call_id": "3", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "3", "output": [{"stdout": "a.txt"}]},
        {"type": "function_call", "call_id": "4", "namespace": "crm", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "4", "output": [{"type": "input_text", "text": "Ann"}]},
        {"type": "reasoning", "id": "5", "summary": [], "encrypted_content": "x"},
    ).messages
    assert messages[1:] == (
        Message("assistant", tool_calls=(ToolCall("f", "{}", "2"),), reasoning="Ask."),
        Message("tool", "7", tool_call_id="2"),
        Message("assistant", tool_calls=(ToolCall("shell", '{"action": {"commands": ["ls"]}}', "3"),)),
        Message("tool", '[{"stdout": "a.txt"}]', tool_call_id="3"),
        Message("assistant", tool_calls=(ToolCall("crm__find", "{}", "4"),)),
        Message("tool", "Ann", tool_call_id="4"),
    )


def test_items_may_change_the_tools_the_format_and_the_effort():
    a, b, c = ({"type": "function", "name": name} for name in "abc")

    def update(**fields):
        return {"type": "configuration_update", **fields}

    def names(*items):
        return respond_to(*items, tools=[a]).offer.names

    assert names({"type": "additional_tools", "role": "developer", "tools": [a, b]}) == ("a", "b")
    assert names({"type": "tool_search_output", "tools": [c]}) == ("a", "c")
    assert names(update(tools={"add": [{"definition": b}], "remove": [a]})) == ("b",)
    assert names(update(tools={"replace": [{"definition": c}, {"reference": a}]})) == ("c", "a")

    form = {"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}}
    request = respond_to(update(text=form, reasoning={"effort": "none"}), reasoning={"effort": "high"})
    assert request.constraint == JsonSchema(SCHEMA)
    assert request.template_variables["reasoning_effort"] == "none"
    assert respond_to(update(text={"format": {"type": "text"}}), text=form).constraint is None
