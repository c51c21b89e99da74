"""`/v1/responses`, through the official `openai` package."""

import re

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.http.test_openai import MODEL, QUESTION, City

ASKED = {"model": MODEL, "input": QUESTION[0]["content"], "temperature": 0, "max_output_tokens": 60}
STAMP = {
    "type": "custom",
    "name": "stamp",
    "format": {"type": "grammar", "syntax": "regex", "definition": r'[0-9]{2}\n"[a-c]\\'},
}
BROKEN = {"type": "function", "name": "f", "parameters": {"properties": {"a": {"type": "datetime"}}}}


@pytest.mark.parametrize(
    ("server", "fields"),
    [
        ("api", {"guided_regex": "( [a-z]{2,9}){5}"}),  # or a random model would not end
        pytest.param("chat_api", {}, marks=pytest.mark.slow),
    ],
)
def test_text_is_what_chat_gives(server, fields, request):
    api = request.getfixturevalue(server)
    chat = api.chat.completions.create(model=MODEL, messages=QUESTION, temperature=0, extra_body=fields)
    response = api.responses.create(**ASKED, include=["message.output_text.logprobs"], extra_body=fields)
    Response.model_validate(response.to_dict())
    assert (response.status, response.output_text) == ("completed", chat.choices[0].message.content)
    assert response.usage.total_tokens == chat.usage.total_tokens
    assert "".join(each.token for each in response.output[0].content[0].logprobs) == response.output_text
    cut = api.responses.create(**ASKED | {"max_output_tokens": 2})
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_parse_with_a_pydantic_model(api):
    assert isinstance(api.responses.parse(**ASKED, text_format=City).output_parsed, City)
    with api.responses.stream(**ASKED, text_format=City) as stream:
        assert isinstance(stream.get_final_response().output_parsed, City)


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({"extra_body": {"reasoning_tokens": 3, "guided_choice": ["Paris"]}}, ["reasoning", "message"]),
        ({"tools": [STAMP], "tool_choice": {"type": "custom", "name": "stamp"}}, ["custom_tool_call"]),
        ({"tools": [{"type": "function", "name": "now"}], "tool_choice": "required"}, ["function_call"]),
    ],
)
def test_events_have_the_packages_types_and_add_up_to_the_items(api, fields, kinds):
    events = list(api.responses.create(**ASKED, **fields, max_tool_calls=1, stream=True))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    items = events[-1].response.output
    assert [item.type for item in items] == kinds
    for item in items:
        deltas = [each.delta for each in events if each.type.endswith(".delta") and each.item_id == item.id]
        fields = item.to_dict()
        assert "".join(deltas) == (fields.get("input") or fields.get("arguments") or item.content[0].text)
        assert item.type != "custom_tool_call" or re.fullmatch(STAMP["format"]["definition"], item.input)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id: this server keeps no state"),
        ({"background": True}, "background"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "store: false"),
        ({"input": [{"id": "msg_1"}]}, "store: false"),
        ({"input": [{}]}, "an item needs a type"),
        ({"conversation": {"id": "conv_1"}}, "leave conversation unset"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "requires a hosted tool"),
        ({"tools": [{"type": "web_search"}, STAMP], "tool_choice": {"type": "web_search"}}, "hosted tool"),
        ({"tools": [{"type": "functon", "name": "f"}]}, "tools.0: the type functon"),
        (
            {"tools": [{"type": "shell"}, {"type": "namespace", "name": "n", "tools": [BROKEN]}]},
            "/tools/1/tools/0/parameters/properties/a/type",
        ),
        (
            {"tools": [STAMP | {"format": STAMP["format"] | {"definition": "a("}}]},
            "/tools/0/format/definition",
        ),
        ({"text": {"format": {"type": "json_schema", "name": "x"}}}, "schema"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only text, not input_image"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_honoured_is_an_error(api, fields, cause, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        api.responses.create(**ASKED | fields, stream=stream)
    assert cause in refusal.value.body["message"]


def test_a_calls_result_is_taken_back(api):
    asked = ASKED | {"input": QUESTION, "tools": [{"type": "function", "name": "now"}], "max_tool_calls": 1}
    first = api.responses.create(**asked, tool_choice="required")
    [call] = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "12:00"}
    second = api.responses.create(**asked | {"input": [*QUESTION, call, result]}, tool_choice="required")
    assert second.status == "completed" and second.usage.input_tokens > first.usage.total_tokens


def test_a_namespaces_tool_is_called_by_its_own_name_and_hosted_tools_are_passed_over(api):
    now = {"type": "function", "name": "now", "defer_loading": True}
    spaces = [{"type": "namespace", "name": name, "description": "Clocks.", "tools": [now]} for name in "ab"]
    asked = ASKED | {"input": QUESTION, "tools": [{"type": "web_search"}, *spaces], "max_tool_calls": 1}
    only_b = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "namespace", "name": "b"}]}
    raw = api.responses.with_raw_response.create(**asked, tool_choice=only_b)
    assert "tools.0.web_search" in raw.headers["x-guiderail-ignored"]
    first = Response.model_validate(raw.parse().to_dict())
    [call] = first.output
    assert (call.namespace, call.name, call.arguments.replace(" ", "")) == ("b", "now", "{}")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "12:00"}
    later = asked | {"input": [*QUESTION, call, result], "tool_choice": {"type": "function", "name": "a.now"}}
    with api.responses.stream(**later) as stream:
        [call] = stream.get_final_response().output
    assert (call.namespace, call.name) == ("a", "now")
