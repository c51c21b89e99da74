"""Anthropic's Messages API, through the official `anthropic` package.

Most tests use a model that is scripted to think, call tools and answer in Qwen 3's format, a byte to a token.
"""

import json
import re
from typing import Literal

import anthropic
import pytest
from anthropic.types import Message as WireMessage
from anthropic.types import RawMessageStreamEvent
from pydantic import BaseModel, TypeAdapter

from guiderail import JsonSchema
from guiderail.errors import ServiceError
from harness import services
from sampler_service.api.anthropic import body as bodies
from sampler_service.api.anthropic.content import Content
from sampler_service.api.anthropic.errors import describe
from sampler_service.api.http.observer import IGNORED_HEADER
from sampler_service.core.errors import DrainingError, QueueFullError
from sampler_service.core.events import CallPiece, Chunk, Finish, FinishReason
from sampler_service.core.request import Message, ToolCall
from tests.replies.families import written
from tests.sampler.scripted import save_scripted

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
TOOLS = [
    {"name": "weather", "description": "", "input_schema": CITY},
    {"name": "clock", "description": "", "input_schema": {"type": "object", "properties": {}}},
]
FUNCTIONS = [{"name": tool["name"], "parameters": tool["input_schema"]} for tool in TOOLS]
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})
FORMAT = {"type": "json_schema", "schema": CITY}
# With no script to follow, the model would think at random. Without a thought it writes what is forced.
AT_ONCE = {"thinking": {"type": "disabled"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}

# The scripted model knows a prompt only by its length, so these lengths keep the scripts apart.
COUNT, THINK, ANSWER = "Count.", "Think.".ljust(200), "Where?".ljust(1800)
CALL, CHAT = "Call.", "Chat.".ljust(400)
SCRIPTS = [
    (COUNT, [], None, "one, twö; three. four<|im_end|>"),
    (THINK, [], None, written("qwen3", [], "Yes.", "Let me see about that.")),
    (CALL, FUNCTIONS, None, written("qwen3", [OSLO, ROME], "I will look.", "Two cities.")),
    (CHAT, FUNCTIONS, None, "No need.<|im_end|>"),
    (ANSWER, [], JsonSchema(CITY), written("qwen3", [], '{"city": "Rome"}', "Italy.")),
]
EVENT_ORDER = re.compile(
    "message_start (content_block_start (content_block_delta )*content_block_stop )*"
    "message_delta message_stop"
)


def client_of(sampler):
    url = sampler.http_url.removesuffix("/v1")
    return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, timeout=120)


@pytest.fixture(scope="module")
def scripted(shared_indexer, tmp_path_factory):
    model = save_scripted("qwen3", tmp_path_factory.mktemp("model"), SCRIPTS)
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=model) as sampler:
        yield sampler


@pytest.fixture(scope="module")
def client(scripted):
    with client_of(scripted) as client:
        yield client


def said(content):
    return {"role": "user", "content": content}


def replied(content):
    return {"role": "assistant", "content": content}


def text(value, **fields):
    return {"type": "text", "text": value, **fields}


def asking(prompt, **fields):
    """The client's arguments for a greedy reply. The fields go into the body as they are."""
    messages = [said(prompt)] if isinstance(prompt, str) else prompt
    return {
        "model": "any",
        "max_tokens": 300,
        "messages": messages,
        "extra_body": {"temperature": 0} | fields,
    }


def outline(message):
    keys = {"text": "text", "thinking": "thinking"}
    return [
        (block.name, block.input)
        if block.type == "tool_use"
        else (block.type, getattr(block, keys[block.type]))
        for block in message.content
    ]


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def ask(client, prompt, **fields):
    """Return the plain reply, once it is known to be well formed and the same as the streamed one."""
    plain = client.messages.create(**asking(prompt, **fields))
    WireMessage.model_validate(plain.to_dict())
    with client.messages.stream(**asking(prompt, **fields)) as stream:
        events = [event for event in stream if event.type.startswith(("message_", "content_block_"))]
        streamed = stream.get_final_message()
    assert EVENT_ORDER.fullmatch(" ".join(event.type for event in events))
    for event in events:
        TypeAdapter(RawMessageStreamEvent).validate_python(event.to_dict(warnings=False))
    assert outline(streamed) == outline(plain)
    assert [getattr(block, "signature", None) for block in streamed.content] == [
        getattr(block, "signature", None) for block in plain.content
    ]
    assert (streamed.stop_reason, streamed.stop_sequence) == (plain.stop_reason, plain.stop_sequence)
    assert prompt_tokens(events[0].message) == prompt_tokens(streamed) == prompt_tokens(plain)
    assert streamed.usage.output_tokens == plain.usage.output_tokens
    assert streamed.usage.output_tokens_details == plain.usage.output_tokens_details
    assert events[-2].delta.model_extra.keys() == plain.model_extra.keys()
    return plain


def refusal(client, prompt=COUNT, **fields):
    """Return the error's fields. A stream is refused with the same status and message as a plain call."""
    errors = []
    for stream in (False, True):
        with pytest.raises(anthropic.BadRequestError) as caught:
            client.messages.create(**asking(prompt, **fields), stream=stream)
        assert caught.value.body["type"] == "error" and caught.value.body["request_id"]
        errors.append(caught.value.body["error"])
    assert errors[0] == errors[1] and errors[0]["type"] == "invalid_request_error"
    return errors[0]


def request_of(messages, **fields):
    return bodies.request_of(bodies.MessagesBody.model_validate({"messages": messages, **fields}))


# Text and how it ends


def test_the_smallest_bodies_are_served_and_agree_on_the_count(tiny_sampler):
    body = {"messages": [said("Count from 1 to 5.")], "model": "ibm-granite/granite-4.0-350m"}
    with client_of(tiny_sampler) as client:
        reply = client.post("/v1/messages", body={"max_tokens": 30, **body}, cast_to=WireMessage)
        count = client.post("/v1/messages/count_tokens", body=body, cast_to=object)
    assert reply.content[0].text and count == {"input_tokens": reply.usage.input_tokens}


def test_a_finished_text(client):
    reply = ask(client, COUNT)
    assert outline(reply) == [("text", "one, twö; three. four")]
    assert (reply.stop_reason, reply.stop_sequence, reply.overruled) == ("end_turn", None, [])
    assert reply.usage.output_tokens == len(reply.content[0].text.encode())


@pytest.mark.parametrize(
    ("stops", "before", "reached"),
    [
        (["four", "; ", "."], "one, twö", "; "),
        (["ö;", "twö; t"], "one, tw", "ö;"),
        (["three. f", "three"], "one, twö; ", "three"),
        (["two", "one"], "", "one"),
    ],
)
def test_the_stop_sequence_that_was_reached_is_named(client, stops, before, reached):
    reply = ask(client, COUNT, stop_sequences=stops)
    assert outline(reply) == [("text", before)]
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", reached)


def test_a_stop_sequence_does_not_end_a_thought(client):
    reply = ask(client, THINK, stop_sequences=["see", "."])
    assert outline(reply) == [("thinking", "Let me see about that."), ("text", "Yes")]
    assert reply.stop_sequence == "."


def test_a_cut_text_says_so(client):
    reply = ask(client, COUNT, max_tokens=3)
    assert (outline(reply), reply.stop_reason, reply.cut_by) == (
        [("text", "one")],
        "max_tokens",
        "max_tokens",
    )


def test_the_end_of_the_context_has_its_own_stop_reason(client):
    reply = ask(client, "x" * 4060, guided_regex="a{200}", finish_in_budget=False, max_tokens=4000)
    assert (reply.stop_reason, reply.cut_by) == ("model_context_window_exceeded", "max_context")


def test_a_prompt_past_the_context_is_counted_but_refused(client):
    assert client.messages.count_tokens(model="any", messages=[said("x" * 5000)]).input_tokens > 5000
    error = refusal(client, "x" * 5000)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert error["message"].startswith("prompt is too long")


def test_a_prefill_is_continued(client):
    reply = ask(client, [said(THINK), replied("Ye")], guided_regex="s|p")
    assert reply.content[0].text in ("s", "p") and reply.stop_reason == "end_turn"
    prefilled = request_of([said("Hi"), replied("One, "), replied([text("two")])])
    assert prefilled.messages[-1] == Message("assistant", "One, two")
    assert prefilled.continue_final_message and not prefilled.add_generation_prompt
    assert request_of([said("Hi"), replied("")]) == request_of([said("Hi")])


# Thinking


def test_a_thought_is_a_block_before_the_answer(client):
    reply = ask(client, THINK, thinking={"type": "enabled", "budget_tokens": 1024})
    assert outline(reply) == [("thinking", "Let me see about that."), ("text", "Yes.")]
    assert reply.content[0].signature
    assert 0 < reply.usage.output_tokens_details.thinking_tokens < reply.usage.output_tokens
    assert outline(ask(client, THINK, thinking={"type": "adaptive"})) == outline(reply)
    assert outline(ask(client, THINK, include_reasoning=False)) == [("text", "Yes.")]


def test_a_thought_keeps_to_its_budget_or_is_turned_off(client):
    reply = ask(client, THINK, thinking={"type": "enabled", "budget_tokens": 7}, guided_regex="Yes|No")
    assert reply.content[0].thinking == "Let me" and reply.reasoning_cut and reply.stop_reason == "end_turn"
    reply = ask(client, THINK, thinking={"type": "disabled"}, guided_regex="Yes|No")
    assert [block.type for block in reply.content] == ["text"]


def test_a_reply_that_is_cut_in_its_thought_has_no_answer(client):
    reply = ask(client, THINK, max_tokens=8)
    assert (outline(reply), reply.stop_reason) == ([("thinking", "Let me")], "max_tokens")


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_thought_goes_back_to_the_model_even_if_it_was_omitted(client, display):
    reply = ask(client, CALL, tools=TOOLS, thinking={"type": "adaptive", "display": display})
    assert reply.content[0].thinking == ("" if display == "omitted" else "Two cities.")
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "Fog"} for call in reply.content[2:]
    ]
    turn = [block.to_dict() for block in reply.content]
    assert request_of([said(CALL), replied(turn), said(results)]).messages[1].reasoning == "Two cities."
    counts = [
        client.messages.count_tokens(model="any", messages=[said(CALL), replied(blocks), said(results)])
        for blocks in (reply.content, reply.content[1:])
    ]
    assert counts[0].input_tokens >= counts[1].input_tokens + len("Two cities.")


@pytest.mark.parametrize("signature", ["EqQBCkYIBRgC", "guiderail:%", "guiderail:/w==", "guiderail:é"])
def test_a_foreign_or_damaged_signature_carries_no_thought(signature):
    turn = replied([{"type": "thinking", "thinking": "", "signature": signature}, text("Hi")])
    assert request_of([said("Hi"), turn, said("Hi")]).messages[1] == Message("assistant", "Hi")


# Tools


def calls_of(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def test_auto_gives_a_thought_text_and_calls_or_only_text(client):
    reply = ask(client, CALL, tools=TOOLS)
    assert [block.type for block in reply.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert (calls_of(reply), reply.stop_reason) == ([OSLO, ROME], "tool_use")
    assert reply.content[2].id != reply.content[3].id
    reply = ask(client, CHAT, tools=TOOLS, tool_choice={"type": "auto"})
    assert (outline(reply), reply.stop_reason) == ([("text", "No need.")], "end_turn")


def test_each_tool_choice_is_obeyed(client):
    def choosing(prompt, **choice):
        return ask(client, prompt, tools=TOOLS, tool_choice=choice, **AT_ONCE if prompt == CHAT else {})

    assert calls_of(choosing(CALL, type="auto", disable_parallel_tool_use=True)) == [OSLO]
    assert len(calls_of(choosing(CHAT, type="any", disable_parallel_tool_use=True))) == 1
    assert choosing(CHAT, type="any").stop_reason == "tool_use"
    assert outline(choosing(CHAT, type="tool", name="clock")) == [("clock", {})]
    assert not calls_of(choosing(CALL, type="none"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_tool_runner_goes_on_without_the_thread_that_it_asks_for(client, stream):
    rolls = []

    @anthropic.beta_tool
    def roll(sides: Literal[6, 20]) -> str:
        """Roll a die."""
        rolls.append(sides)
        return "4"

    options = {"tools": [roll], "tool_choice": {"type": "tool", "name": "roll"}, "max_iterations": 2}
    runner = client.beta.messages.tool_runner(**asking(CHAT * 5, **AT_ONCE), **options, stream=stream)
    assert runner.until_done().stop_reason == "tool_use" and rolls


def test_a_call_that_is_cut_is_never_sent(client):
    whole = client.messages.create(**asking(CALL, tools=TOOLS)).usage.output_tokens
    counts = []
    for fewer in (70, 50, 4, 1):  # from inside the first call to just after the second
        reply = ask(client, CALL, tools=TOOLS, max_tokens=whole - fewer)
        assert reply.stop_reason == "max_tokens" and calls_of(reply) == [OSLO, ROME][: len(calls_of(reply))]
        counts.append(len(calls_of(reply)))
    assert counts == [0, 1, 1, 2]


def test_whitespace_around_calls_is_no_block_and_a_huge_number_stays_json():
    content = Content(has_thinking=True, omits_thought=False)
    chunks = [
        Chunk(text="\n"),
        Chunk(call=CallPiece(0, False, "a", "scale", '{"by": 99')),
        Chunk(call=CallPiece(0, False, arguments="e307}")),
        Chunk(text="\n", finish=Finish(reason=FinishReason.TOOL_CALLS, prompt_tokens=1)),
    ]
    assert len([event for chunk in chunks for event in content.events(chunk)]) == 3
    assert content.blocks == [{"type": "tool_use", "id": "a", "name": "scale", "input": {"by": 99 * 10**307}}]


def test_hosted_tools_are_passed_over_unless_required(client):
    hosted = [SEARCH, {"type": "mcp_toolset", "mcp_server_name": "files"}]
    hosted.append(TOOLS[0] | {"name": "in_code", "allowed_callers": ["code_execution_20250825"]})
    assert calls_of(ask(client, CALL, tools=[*hosted, *TOOLS])) == [OSLO, ROME]
    assert ask(client, COUNT, tools=hosted).content[0].text.startswith("one")
    assert request_of([said("Hi")], tools=[SEARCH, *TOOLS], tool_choice={"type": "any"}).offer.is_required
    for tools, choice in [
        (hosted, {"type": "any"}),
        ([SEARCH, *TOOLS], {"type": "tool", "name": "web_search"}),
    ]:
        error = refusal(client, tools=tools, tool_choice=choice)
        assert error["param"] == "tool_choice" and "a hosted tool" in error["message"]


@pytest.mark.parametrize(
    ("schema", "place"),
    [({"type": "array"}, "/type"), ({"properties": {"when": {"type": "datetime"}}}, "/properties/when/type")],
)
def test_a_refused_schema_is_named_by_its_place_in_the_callers_tools(client, schema, place):
    error = refusal(client, tools=[SEARCH, TOOLS[0], {"name": "bad", "input_schema": schema}])
    assert error["pointer"] == f"/tools/2/input_schema{place}" and error["pointer"] in error["message"]


def test_system_turns_add_and_withdraw_tools():
    def change(kind, **tool):
        return {"role": "system", "content": [{"type": f"tool_{kind}", "tool": tool}]}

    turns = [
        said("Hi"),
        change("removal", type="tool_reference", name="weather"),
        change("addition", type="tool_definition", definition=TOOLS[1] | {"name": "timer"}),
        change("removal", type="mcp_tool_reference", server_name="files", name="clock"),
    ]
    request = request_of(turns, tools=TOOLS)
    assert (request.offer.names, request.messages) == (("clock", "timer"), (Message("user", "Hi"),))
    turns.append(change("addition", type="tool_reference", name="weather"))
    assert "weather" in request_of(turns, tools=TOOLS).offer.names


def test_a_tools_examples_are_shown_with_its_description():
    tool = TOOLS[0] | {"description": "The weather.", "input_examples": [OSLO[1]], "type": "custom"}
    [offered] = request_of([said("Hi")], tools=[tool]).offer.tools
    assert offered.description == 'The weather.\nExample input: {"city": "Oslo"}'


# The history


def test_results_come_before_the_text_beside_them():
    calls = [{"type": "tool_use", "id": key, "name": "weather", "input": {"city": "Århus"}} for key in "abc"]
    results = [
        text("Be brief."),
        {"type": "tool_result", "tool_use_id": "a", "content": [text("Fog"), text("4 C")]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No such city", "is_error": True},
        {"type": "tool_result", "tool_use_id": "c"},
    ]
    made = tuple(ToolCall("weather", '{"city": "Århus"}', key) for key in "abc")
    assert request_of([said("Hi"), replied([text("Wait."), *calls]), said(results)]).messages == (
        Message("user", "Hi"),
        Message("assistant", "Wait.", made),
        Message("tool", "Fog\n4 C", tool_call_id="a"),
        Message("tool", "Error: No such city", tool_call_id="b"),
        Message("tool", "", tool_call_id="c"),
        Message("user", "Be brief."),
    )


def test_the_system_prompt_is_text_or_blocks_or_turns():
    expected = (Message("system", "Be kind.\nBe brief."), Message("user", "Hi"))
    blocks = [text("x-anthropic-billing-header: cch=1a2b;"), text("Be kind."), text("Be brief.")]
    brief = {"role": "system", "content": "Be brief."}
    assert request_of([said("Hi")], system="Be kind.\nBe brief.").messages == expected
    assert request_of([said("Hi")], system=blocks).messages == expected
    assert request_of([brief, said("Hi")], system="Be kind.").messages == expected
    passing = brief | {"clear_at": "next_user_message"}
    turns = request_of([said("A"), passing, replied("B"), said("C"), passing]).messages
    assert [turn.role for turn in turns] == ["user", "assistant", "user", "system"]


def test_blocks_that_hold_only_text_are_read_and_those_of_hosted_tools_are_not():
    documents = [
        {
            "type": "document",
            "title": "A",
            "source": {"type": "text", "media_type": "text/plain", "data": "B"},
        },
        {"type": "document", "source": {"type": "content", "content": [text("C")]}},
        {"type": "search_result", "title": "D", "source": "E", "content": [text("F")]},
    ]
    hosted = [
        {"type": "redacted_thinking", "data": "AAAA"},
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": []},
        text("G", citations=[]),
    ]
    messages = request_of([said(documents), replied(hosted), said("H"), said("I")]).messages
    assert [message.content for message in messages] == ["A\nB\nC\nD\nE\nF", "G", "H\nI"]


def test_a_chat_has_the_same_reply_as_on_openais_route(api, tiny_sampler):
    fields = {"temperature": 0, "guided_json": CITY}
    chat = [{"role": "system", "content": "Be brief."}, said("Where?")]
    other = api.chat.completions.create(model="any", messages=chat, extra_body=fields)
    with client_of(tiny_sampler) as client:
        reply = ask(client, "Where?", system="Be brief.", **fields)
    assert reply.content[0].text == other.choices[0].message.content
    assert prompt_tokens(reply) == other.usage.prompt_tokens
    places = [
        [place | {"probability": round(place["probability"], 3)} for place in each.overruled]
        for each in (reply, other.choices[0])
    ]
    assert places[0] == places[1] != []


# Structured output, and guiderail's own fields


class Place(BaseModel):
    city: Literal["Oslo", "Rome"]


@pytest.mark.parametrize("fields", [{"output_config": {"format": FORMAT}}, {"output_format": FORMAT}])
def test_an_output_format_is_enforced(client, fields):
    assert outline(ask(client, ANSWER, **fields)) == [("thinking", "Italy."), ("text", '{"city": "Rome"}')]
    Place.model_validate_json(ask(client, COUNT, **fields, **AT_ONCE).content[0].text)


def test_the_clients_parse_and_its_beta_forms(client):
    for messages in (client.messages, client.beta.messages):
        assert isinstance(
            messages.parse(**asking(COUNT, **AT_ONCE), output_format=Place).parsed_output, Place
        )
        with messages.stream(**asking(COUNT, **AT_ONCE), output_format=Place) as stream:
            assert isinstance(stream.get_final_message().parsed_output, Place)
        count = messages.count_tokens(model="any", messages=[said(ANSWER)], output_config={"format": FORMAT})
        assert count.input_tokens == prompt_tokens(messages.create(**asking(ANSWER, output_format=FORMAT)))


def test_guiderails_own_fields_work(client):
    assert outline(ask(client, COUNT, guided_regex="[a-z]{3}")) == [("text", "one")]
    assert outline(ask(client, COUNT, guided_regex=" ?", **AT_ONCE))[0][1] in ("", " ")
    squeezed = ask(client, COUNT, guided_regex="[^!]+!", max_tokens=4, finish_in_budget=True)
    assert outline(squeezed) == [("text", "one!")] and squeezed.budget_narrowed
    chosen = ask(client, COUNT, guided_choice=["one", "two"], choice_probabilities=True)
    assert chosen.choice_probabilities.keys() == {"one", "two"}
    quote = {"type": "json_schema", "schema": {"type": "string", "x-quote": True, "minLength": 1}}
    quoted = ask(client, COUNT, output_config={"format": quote}, quote_from="Oslo", **AT_ONCE)
    [span] = quoted.quotes
    assert json.loads(quoted.content[0].text) == "Oslo"[span["start"] : span["end"]]


# The cache


def test_a_prompt_is_cached_for_its_own_user_only(client):
    def cached(user, **fields):
        mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
        fields |= {"system": [text("Be brief. " * 120, **mark)], "tools": [TOOLS[0] | mark], **mark}
        return client.messages.create(
            **asking([said([text("Hi", **mark)])], metadata={"user_id": user}, **fields)
        )

    warmed = cached("ann", max_tokens=0)
    assert (warmed.content, warmed.stop_reason, warmed.usage.output_tokens) == ([], "max_tokens", 0)
    again = cached("ann")
    assert again.usage.cache_read_input_tokens >= 1024 and prompt_tokens(again) == warmed.usage.input_tokens
    assert cached("bob").usage.cache_read_input_tokens == 0


def test_no_tokens_at_all_may_be_asked_for_beside_a_constraint(client):
    assert ask(client, COUNT, max_tokens=0, output_format=FORMAT).content == []


# What is passed over, and what is refused


def test_fields_that_ask_for_nothing_of_ours_are_passed_over_and_named(client):
    edits = [{"type": "clear_thinking_20251015", "keep": "all"}]
    reply = client.beta.messages.with_raw_response.create(
        **asking(COUNT),
        betas=["context-management-2025-06-27"],
        context_management={"edits": edits},
        mcp_servers=[{"type": "url", "name": "files", "url": "https://files.invalid"}],
        tools=[SEARCH],
        container="container_1",
        diagnostics={"previous_message_id": "msg_1"},
        inference_geo="us",
        service_tier="auto",
        speed="fast",
        output_config={"effort": "high", "task_budget": {"type": "tokens", "total": 20000}},
        metadata={"user_id": "ann"},
    )
    assert reply.parse().content[0].text.startswith("one")
    named = reply.headers[IGNORED_HEADER]
    assert all(name in named for name in ("context_management", "mcp_servers", "tools.0.web_search_20250305"))


PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
USE = {"type": "tool_use", "id": "a", "name": "clock", "input": {}}
SHOWN = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [said([IMAGE])]}, "only text, not image"),
        ({"messages": [said([PDF])]}, "only text"),
        ({"messages": [said("Hi"), replied([USE]), said([SHOWN])]}, "only text, not image"),
        ({"messages": [said([PDF | {"source": {"type": "content", "content": [IMAGE]}}])]}, "only text"),
        ({"messages": [said([USE])]}, "needs the role assistant"),
        ({"messages": [said("Hi"), replied([USE])]}, "tool_result blocks must follow"),
        ({"messages": [{"role": "tool", "content": "Hi"}]}, "messages.0.role"),
        ({"messages": [said([{"type": "hologram"}])]}, "hologram"),
        ({"messages": [replied("")]}, "none of them has any text"),
        ({"reasoning_effort": "low"}, "output_config.effort"),
        ({"logprobs": True}, "logprobs"),
        ({"messages": [said([{"type": []}, 5])]}, "messages.0.content"),
        ({"messages": []}, "messages"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"tools": [{"name": "roll"}]}, "input_schema"),
        ({"tools": [{"type": "function", "function": FUNCTIONS[0]}]}, "input_schema"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "roll"}}, "roll, which is not in tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool"}}, "has a name"),
        ({"tool_choice": {"type": "any"}}, "not in tools"),
        ({"output_format": FORMAT, "guided_regex": "a"}, "not output_format and guided_regex"),
        ({"output_format": FORMAT, "guided_json": {"type": "null"}}, "give one constraint"),
        ({"output_config": {"format": FORMAT}, "guided_regex": "a"}, "give one constraint"),
        ({"output_config": {"fromat": FORMAT}}, "fromat"),
        ({"output_confg": {"format": FORMAT}}, "output_confg"),
        ({"guided_regx": "a"}, "guided_regx"),
        ({"guided_regex": "("}, "position"),
        ({"thinking": {"type": "enabled", "budget_tokens": 5}, "thinking_token_budget": 6}, "differ"),
        ({"n": 2}, "n: it needs /v1/chat/completions"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "keeps no state"),
        ({"compaction": {"type": "summarize"}}, "compaction"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_reason(client, fields, words):
    assert words in refusal(client, **fields)["message"]


@pytest.mark.parametrize(
    ("error", "status", "kind"),
    [
        (ServiceError("the token is wrong", code="UNAUTHENTICATED"), 401, "authentication_error"),
        (QueueFullError(1), 429, "rate_limit_error"),
        (DrainingError(), 503, "overloaded_error"),
        (KeyError("secret"), 500, "api_error"),
    ],
)
def test_each_failure_has_anthropics_type(error, status, kind):
    given, body = describe(error, "abc")
    assert (given, anthropic.types.ErrorResponse.model_validate(body).error.type) == (status, kind)
    assert body["request_id"] == "abc" and "secret" not in json.dumps(body)


# A model that was trained to call tools


class Product(BaseModel):
    product: int


@pytest.mark.slow
def test_a_real_model_finishes_a_tool_loop_with_a_typed_answer(granite_sampler):
    @anthropic.beta_tool
    def multiply(a: int, b: int) -> str:
        """Multiply two integers."""
        return str(a * b)

    with client_of(granite_sampler) as client:
        options = {"tools": [multiply], "output_format": Product, "max_iterations": 3}
        called, answered = client.beta.messages.tool_runner(**asking("What is 37 times 21?"), **options)
    assert calls_of(called) == [("multiply", {"a": 37, "b": 21})]
    assert answered.parsed_output == Product(product=777)
