"""Whole tool loops with a model that was trained to call tools, through each way in."""

import json
import sqlite3

import openai
import pytest
from pydantic import BaseModel

from guiderail import ConstraintError, ToolCalls
from harness.services import GRANITE

pytestmark = pytest.mark.slow

MULTIPLY = {
    "name": "multiply",
    "description": "Multiply two integers.",
    "parameters": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}, "round_to": {"type": "integer"}},
        "required": ["a", "b"],
    },
}
TOOLS = [{"type": "function", "function": MULTIPLY}]
QUESTION = [{"role": "user", "content": "What is 37 times 21?"}]
ASKED = {"model": GRANITE, "temperature": 0}
SQL = """
start: "SELECT " column " FROM users" (" WHERE " column " " OPERATOR " " /[0-9]{1,3}/)?
column: "name" | "age"
OPERATOR: "<" | ">" | "="
"""


class Product(BaseModel):
    product: int


@pytest.fixture(scope="module")
def sampler(granite_sampler):
    return granite_sampler


@pytest.fixture(scope="module")
def api(sampler):
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as client:
        yield client


@pytest.mark.parametrize("is_streamed", [False, True])
def test_in_chat(api, is_streamed):
    def ask(messages):
        if not is_streamed:
            return api.chat.completions.create(**ASKED, messages=messages, tools=TOOLS).choices[0]
        with api.chat.completions.stream(**ASKED, messages=messages, tools=TOOLS) as stream:
            return stream.get_final_completion().choices[0]

    first = ask(QUESTION)
    [call] = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"a": 37, "b": 21})
    second = ask([*QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": "777"}])
    assert second.finish_reason == "stop" and "777" in second.message.content


@pytest.mark.parametrize("is_streamed", [False, True])
def test_in_responses(api, is_streamed):
    def ask(items):
        asked = ASKED | {"input": items, "tools": [{"type": "function", **MULTIPLY}]}
        if not is_streamed:
            return api.responses.create(**asked)
        with api.responses.stream(**asked) as stream:
            return stream.get_final_response()

    [call] = ask(QUESTION).output
    assert (call.type, call.name, json.loads(call.arguments)) == (
        "function_call",
        "multiply",
        {"a": 37, "b": 21},
    )
    second = ask(
        [*QUESTION, call, {"type": "function_call_output", "call_id": call.call_id, "output": "777"}]
    )
    assert second.status == "completed" and "777" in second.output_text


def test_in_the_client_with_a_record_for_the_answer(sampler):
    with sampler.client() as client:
        first = client.generate(QUESTION, tools=TOOLS, temperature=0)
        [call] = first.calls
        assert (first.finish_reason, call.name, call.arguments) == (
            "tool_calls",
            "multiply",
            {"a": 37, "b": 21},
        )
        later = [*QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": "777"}]
        assert client.generate(later, Product, tools=TOOLS, temperature=0).parsed == Product(product=777)
        *chunks, last = client.stream(QUESTION, tools=TOOLS, tool_choice="multiply", temperature=0)
        pieces = [piece.arguments for chunk in [*chunks, last] for piece in chunk.tool_calls]
        assert len(pieces) > 2 and "".join(pieces) == last.result.tool_calls[0].arguments
        whole = client.generate(QUESTION, ToolCalls(TOOLS, GRANITE), temperature=0)
        assert whole.text.startswith("<tool_call>") and whole.calls[0].arguments == call.arguments
        with pytest.raises(ConstraintError) as refusal:
            client.generate(
                QUESTION,
                tools=[{"function": MULTIPLY | {"parameters": {"properties": {"a": {"type": "int"}}}}}],
            )
        assert refusal.value.pointer == "/tools/0/function/parameters/properties/a/type"


def test_at_most_one_sample_in_twenty_repeats_a_finished_call(api):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "multiply", "arguments": '{"a": 37, "b": 21}'},
    }
    chat = [*QUESTION, {"role": "assistant", "tool_calls": [call]}]
    chat.append({"role": "tool", "tool_call_id": "1", "content": "777"})
    form = {"type": "json_schema", "json_schema": {"name": "Product", "schema": Product.model_json_schema()}}
    reply = api.chat.completions.create(
        model=GRANITE, messages=chat, tools=TOOLS, response_format=form, n=40, seed=0
    )
    assert sum(bool(choice.message.tool_calls) for choice in reply.choices) <= 2


def test_a_custom_tools_grammar_is_enforced(api):
    database = sqlite3.connect(":memory:")
    database.executescript("create table users(name, age); insert into users values ('Ada', 36), ('Bo', 9)")
    tool = {"name": "run_sql", "description": "Run a query on the table users(name, age)."}
    grammar = {"syntax": "lark", "definition": SQL}
    asked = [{"role": "user", "content": "Get the name of each user with an age over 30."}]
    flat = {"type": "custom", **tool, "format": {"type": "grammar", **grammar}}
    [call] = api.responses.create(**ASKED, input=asked, tools=[flat]).output
    assert (call.type, database.execute(call.input).fetchall()) == ("custom_tool_call", [("Ada",)])
    nested = {"type": "custom", "custom": tool | {"format": {"type": "grammar", "grammar": grammar}}}
    message = api.chat.completions.create(**ASKED, messages=asked, tools=[nested]).choices[0].message
    assert message.tool_calls[0].custom.input == call.input
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Ada"}
    assert "Ada" in api.responses.create(**ASKED, input=[*asked, call, result], tools=[flat]).output_text
