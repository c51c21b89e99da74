"""Tool calls, through the official `openai` package."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from tests.http.test_openai import MODEL


class Place(BaseModel):
    city: Literal["Oslo", "Rome", "Lima", "Paris"]


class Weather(BaseModel):
    place: Place  # a $ref to the tool's own $defs


class Dice(BaseModel):
    sides: int = Field(ge=2, le=20)


TOOLS = [openai.pydantic_function_tool(Weather), openai.pydantic_function_tool(Dice)]
KINDS = {"Weather": Weather, "Dice": Dice}


def said(text):
    return {"role": "user", "content": text}


def called(*cities):
    calls = [{"name": "Weather", "arguments": json.dumps({"place": {"city": city}})} for city in cities]
    return {
        "role": "assistant",
        "tool_calls": [{"id": "1", "type": "function", "function": c} for c in calls],
    }


# So small a model opens a call by itself only after seeing some.
PRIMED = [said("Oslo?"), called("Oslo"), said("Rome?"), called("Rome"), said("Lima?")]


def ask(api, messages=PRIMED, **fields):
    asked = {"model": MODEL, "messages": messages, "tools": TOOLS, "max_tokens": 60, "temperature": 0}
    return api.chat.completions.create(**asked | fields)


def checked_calls(choice):
    assert choice.finish_reason == "tool_calls"
    return [
        KINDS[c.function.name].model_validate_json(c.function.arguments) for c in choice.message.tool_calls
    ]


@pytest.mark.slow
def test_auto_lets_the_model_open_a_call_and_takes_the_result_back(chat_api):
    answer = ask(chat_api)
    type(answer).model_validate(answer.to_dict())
    message = answer.choices[0].message
    assert checked_calls(answer.choices[0]) == [Weather(place=Place(city="Lima"))]
    assert message.content is None
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "It is foggy."}
    follow_up = [*PRIMED, message, result]
    answer = ask(
        chat_api,
        follow_up,
        tool_choice="none",
        extra_body={"guided_choice": ["It is foggy.", "It is sunny."]},
    )
    assert answer.choices[0].message.content == "It is foggy."


def test_auto_leaves_text_free(api):
    choice = ask(api, [said("What is the capital of France?")], max_tokens=5).choices[0]
    assert choice.message.content and choice.message.tool_calls is None
    assert choice.finish_reason == "length"


@pytest.mark.slow
def test_several_calls_in_one_reply_unless_that_is_turned_off(chat_api):
    messages = [
        said("Oslo and Rome?"),
        called("Oslo", "Rome"),
        said("Rome and Lima?"),
        called("Rome", "Lima"),
    ]
    messages.append(said("Lima and Paris?"))
    choice = ask(chat_api, messages, max_tokens=100).choices[0]
    assert [call.place.city for call in checked_calls(choice)] == ["Lima", "Paris"]
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert len(checked_calls(ask(chat_api, messages, parallel_tool_calls=False).choices[0])) == 1


def test_required_always_calls_within_the_budget(api):
    options = {
        "n": 3,
        "temperature": 1.5,
        "seed": 1,
        "max_tokens": 32,
        "extra_body": {"finish_in_budget": True},
    }
    answer = ask(api, [said("Hello!")], tool_choice="required", **options)
    assert all(checked_calls(choice) for choice in answer.choices) and len(answer.choices) == 3
    assert 3 * 28 <= answer.usage.completion_tokens <= 3 * 32  # the shortest call takes 28, with its markers


DICE = {"type": "function", "function": {"name": "Dice"}}
ONLY_DICE = [DICE, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [DICE]}}]


@pytest.mark.parametrize("tool_choice", ONLY_DICE)
def test_a_named_tool_is_the_only_one_called(api, tool_choice):
    answer = ask(api, tool_choice=tool_choice, n=8, temperature=1.5, seed=1)
    assert {type(call) for choice in answer.choices for call in checked_calls(choice)} == {Dice}


def test_a_forced_call_streams_in_pieces_and_its_result_is_taken_back(api):
    asked = {"model": MODEL, "messages": PRIMED, "tools": TOOLS, "temperature": 0, "max_tokens": 60}
    asked["extra_body"] = {"search": False}  # which would hold so short a call back
    with api.chat.completions.stream(**asked, tool_choice=DICE, parallel_tool_calls=False) as stream:
        assert sum(event.type == "tool_calls.function.arguments.delta" for event in stream) > 2
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Dice)
    follow_up = [*PRIMED, message, {"role": "tool", "tool_call_id": call.id, "content": "4"}]
    answer = ask(api, follow_up, tool_choice="none", extra_body={"guided_choice": ["Four."]})
    type(answer).model_validate(answer.to_dict())
    assert answer.choices[0].message.content == "Four."


@pytest.mark.parametrize("tool_choice", ONLY_DICE)
@pytest.mark.slow
def test_a_named_tool_is_called_against_the_models_wish(chat_api, tool_choice):
    assert {type(call) for call in checked_calls(ask(chat_api, tool_choice=tool_choice).choices[0])} == {Dice}


@pytest.mark.slow
def test_none_never_calls(chat_api):
    assert ask(chat_api, tool_choice="none", max_tokens=12).choices[0].message.tool_calls is None


@pytest.mark.slow
def test_a_streamed_call_is_parsed_by_the_package(chat_api):
    asked = {"model": MODEL, "messages": PRIMED, "tools": TOOLS, "temperature": 0, "max_tokens": 60}
    asked["extra_body"] = {"search": False}  # which would hold so short a call back
    with chat_api.chat.completions.stream(**asked) as stream:
        assert sum(event.type == "tool_calls.function.arguments.delta" for event in stream) > 2
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert call.function.parsed_arguments == Weather(place=Place(city="Lima"))


@pytest.mark.slow
def test_with_a_constraint_the_reply_is_a_call_or_a_match(chat_api):
    guided = {"extra_body": {"guided_choice": ["Paris"]}}
    assert checked_calls(ask(chat_api, **guided).choices[0])
    assert (
        ask(chat_api, [said("What is the capital of France?")], **guided).choices[0].message.content
        == "Paris"
    )


@pytest.mark.slow
def test_a_call_that_the_budget_cannot_hold_never_looks_whole(chat_api):
    choice = ask(chat_api, max_tokens=20).choices[0]
    assert choice.finish_reason == "length"
    for call in choice.message.tool_calls or ():
        with pytest.raises(json.JSONDecodeError):
            json.loads(call.function.arguments)


def test_a_tool_without_parameters_gets_an_empty_object(api):
    tools = [{"type": "function", "function": {"name": "now"}}]
    call = ask(api, [said("Time?")], tools=tools, tool_choice="required").choices[0].message.tool_calls[0]
    assert json.loads(call.function.arguments) == {}


def test_hundreds_of_tools_with_slips_are_served_over_http_and_grpc(api, tiny_client):
    tools = [{"type": "function", "function": {"name": f"t{number}"}} for number in range(140)]
    for number, tool in enumerate(tools[130:]):
        only = {"type": "int", "minimum": number, "maximum": number, "enum": None}
        tool["function"]["parameters"] = {"type": "dict", "properties": {"n": only}, "required": ["n"]}
    named = {"type": "function", "function": {"name": "t137"}}
    [call] = ask(api, [said("Go")], tools=tools, tool_choice=named).choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("t137", {"n": 7})
    settings = {"parallel_tool_calls": False, "max_tokens": 60, "finish_in_budget": True}
    [call] = tiny_client.generate([said("Go")], tools=tools, tool_choice="required", **settings).calls
    number = int(call.name.removeprefix("t"))
    assert call.arguments == ({"n": number - 130} if number >= 130 else {})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tool_choice": {"type": "function", "function": {"name": "Other"}}}, "not in tools"),
        ({"tool_choice": "required", "tools": []}, "not in tools"),
        ({"tool_choice": "function"}, "tool_choice"),
        ({"tool_choice": "required", "max_tokens": 2}, "would do"),
        ({"tools": [{"function": {"name": "f", "parameters": {"type": "string"}}}]}, "the type object"),
        ({"tools": [{"function": {"name": "f", "parameters": {"name": "f", "schema": {}}}}]}, "itself"),
        ({"tools": [{"function": {"name": "f", "parameters": {"required": 1}}}]}, "tool 'f': "),
        ({"tools": TOOLS * 2}, "same name"),
        ({"tools": [{"name": f"t{number}"} for number in range(20_000)]}, "the size of the tools"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "hosted tool"),
        ({"functions": [{"name": "f"}]}, "not both"),
        ({"tools": [*TOOLS, {"function": {"name": "bad", "parameters": {"type": "text"}}}]}, "tool 'bad'"),
    ],
)
def test_tools_that_cannot_be_honoured_are_errors(api, fields, cause):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(api, **fields)
    assert cause in refusal.value.body["message"]


def test_legacy_functions_get_the_legacy_reply(api):
    asked = {"model": MODEL, "messages": [said("Roll.")], "functions": [TOOLS[1]["function"]], "seed": 0}
    asked |= {"function_call": {"name": "Dice"}, "max_tokens": 40, "extra_body": {"finish_in_budget": True}}
    answer = api.chat.completions.create(**asked)
    type(answer).model_validate(answer.to_dict())
    choice, call = answer.choices[0], answer.choices[0].message.function_call
    assert (choice.finish_reason, choice.message.tool_calls, call.name) == ("function_call", None, "Dice")
    Dice.model_validate_json(call.arguments)

    streamed = [chunk.choices[0] for chunk in api.chat.completions.create(**asked, stream=True)]
    pieces = [each.delta.function_call for each in streamed if each.delta.function_call]
    assert (pieces[0].name, "".join(piece.arguments for piece in pieces)) == ("Dice", call.arguments)
    assert streamed[-1].finish_reason == "function_call"

    history = [said("Roll."), choice.message, {"role": "function", "name": "Dice", "content": "4"}]
    later = api.chat.completions.create(**asked | {"messages": history, "function_call": "none"})
    assert later.choices[0].message.function_call is None
