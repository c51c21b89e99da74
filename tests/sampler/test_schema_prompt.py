"""What a chat is told about its answer's schema."""

import json
from datetime import datetime

import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field

from guiderail import JsonSchema, Regex
from guiderail.replies.tools import read_offer
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, Reasoning, Request
from sampler_service.text.schema_prompt import Notes, notes_for


class Order(BaseModel):
    buyer: str = Field(description="Who paid, né")
    count: int | None = Field(None, description="How many")


def notes(*texts, constraint=JsonSchema(Order), **fields):  # noqa: B008
    messages = tuple(Message("user", text) for text in texts or ["Hi"])
    return notes_for(Request(messages=messages, constraint=constraint, **fields))


def test_the_model_is_told_the_fields_but_not_in_a_form_to_copy():
    system = notes(schema_description="An order.").system
    description, _, schema, meaning = system.splitlines()
    assert (description, meaning) == ("An order.", "buyer means: Who paid, né")
    assert json.loads(schema)["properties"] == {
        "buyer": {"type": "string"},
        "count": {"type": ["integer", "null"], "description": "How many"},
    }


@pytest.mark.parametrize(
    "write",
    [json.dumps, repr, lambda schema: json.dumps(schema, indent=2, sort_keys=True, ensure_ascii=False)],
)
def test_a_chat_that_has_the_schema_is_not_told_again(write):
    schema = Order.model_json_schema()
    strict = JsonSchema(schema | {"additionalProperties": False, "title": "Another"})
    assert notes("Hi", f"Follow this: {write(schema)}", constraint=strict) == Notes()
    assert notes(f"Follow this: {write(schema)}", schema_in_prompt=True).system
    del schema["properties"]["count"]["description"]
    assert notes(f"Follow this: {write(schema)}").system


def test_nothing_is_added_where_no_schema_shapes_the_reply():
    tools = [{"name": "now"}]
    assert notes(offer=read_offer(tools)).system
    assert notes(offer=read_offer(tools, "required")) == notes(schema_in_prompt=False) == Notes()
    assert (
        notes(constraint=Regex("a"))
        == notes_for(Request(prompt="Hi", constraint=JsonSchema(Order)))
        == Notes()
    )
    assert notes("Reply in JSON.", constraint=JsonSchema({"type": "object"})) == Notes()


def test_the_schema_reaches_the_prompt_and_a_refusal_for_its_length_says_so(rig):
    chat = (Message("system", "Be brief."), Message("user", "Hi"))
    prompt = rig.preparer.prepare(Request(messages=chat, constraint=JsonSchema(Order))).prompt
    assert "Be brief.\n\nReply with JSON" in rig.model.vocabulary.decode(prompt).decode()
    long = JsonSchema({"type": "boolean", "description": "word " * 2000})
    with pytest.raises(RequestError, match=r"max_context.*schema_in_prompt"):
        rig.one(None, long, messages=chat)
    assert rig.one(None, long, messages=chat, schema_in_prompt=False).text in ("true", "false")


def test_a_class_is_shown_alike_whether_or_not_the_openai_package_has_made_it_strict():
    assert notes(constraint=JsonSchema(to_strict_json_schema(Order))) == notes()


def test_a_description_stays_in_place_if_its_key_would_not_say_whose_it_is():
    def party(meaning):
        return {"properties": {"name": {"type": "string", "description": meaning}}}

    schema = {"properties": {"payer": party("Who pays"), "payee": party("Who is paid")}}
    assert json.loads(notes(constraint=JsonSchema(schema)).system.splitlines()[-1]) == schema


@pytest.mark.parametrize(("key", "fields"), [("total_cents", {}), ("answer", {"description": "In cents"})])
def test_a_model_that_reasons_is_told_what_a_single_field_means(key, fields):
    schema = {"properties": {key: {"type": "integer"}}, "required": [key], **fields}
    assert "cents" in notes(constraint=JsonSchema(schema), reasoning=Reasoning("=")).system


def test_the_generated_patterns_of_a_class_are_not_shown():
    class Visit(BaseModel):
        starts: datetime

    told = notes("When?", constraint=JsonSchema(Visit))
    assert (
        '{"type": "string", "format": "YYYY-MM-DDThh:mm:ss"}' in told.system and "pattern" not in told.system
    )
    (tool,) = read_offer([{"type": "function", "function": {"name": "book", "parameters": Visit}}]).tools
    assert "pattern" not in json.dumps(tool.as_function())
