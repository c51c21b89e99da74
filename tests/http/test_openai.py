"""The HTTP port, through the official `openai` package."""

import json
import re
import urllib.error
import urllib.request
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from harness.services import SMOLLM2, wait_until

MODEL = "any"  # a sampler serves its one model under every name
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
FLAG = {
    "type": "object",
    "properties": {"ok": {"const": 1}},
    "required": ["ok"],
    "additionalProperties": False,
}
FLAG_TEXT = r'\s*\{\s*"ok"\s*:\s*1(\.0)?\s*\}\s*'
COMPACT_FLAG_TEXT = r'\{"ok":1(\.0)?\}'
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": {"type": "token", "token": "<file_sep>"},
        "content": {"type": "regex", "pattern": "[0-9]{2}"},
        "end": "!",
    },
}
TAG_TEXT = "<file_sep>[0-9]{2}!"


class Country(BaseModel):
    name: str = Field(max_length=12)
    continent: Literal["Europe", "Asia"]


class City(BaseModel):
    name: str = Field(max_length=12)
    country: Country
    rank: int | None = Field(ge=1, le=9)


def ask(api, **fields):
    return api.chat.completions.create(**{"model": MODEL, "messages": QUESTION, "max_tokens": 12} | fields)


def test_models(api, tiny_model):
    assert [model.id for model in api.models.list()] == [tiny_model]
    assert api.models.retrieve(tiny_model).id == tiny_model
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("another")


def test_plain_and_streamed_chat_agree_with_grpc(api, tiny_client):
    expected = tiny_client.generate(QUESTION, temperature=0, max_tokens=12)
    answer = ask(api, temperature=0)
    assert answer.choices[0].message.content == expected.text != ""
    assert answer.choices[0].finish_reason == expected.finish_reason
    assert answer.usage.prompt_tokens == expected.prompt_tokens
    assert answer.usage.total_tokens == expected.prompt_tokens + expected.completion_tokens

    *chunks, last = ask(api, temperature=0, stream=True, stream_options={"include_usage": True})
    assert len(chunks) > 2 and chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert chunks[-1].choices[0].finish_reason == expected.finish_reason
    assert (last.choices, last.usage.total_tokens) == ([], answer.usage.total_tokens)
    for body in (answer, last, *chunks):  # the package itself does not check what it receives
        type(body).model_validate(body.to_dict())


@pytest.mark.slow
def test_a_real_model_answers_through_both_ports(chat_api, chat_client):
    text = chat_client.generate(QUESTION, temperature=0, max_tokens=12).text
    assert "Paris" in text and ask(chat_api, temperature=0).choices[0].message.content == text


@pytest.mark.slow
def test_a_hub_id_is_the_models_name(chat_api):
    assert [model.id for model in chat_api.models.list()] == [SMOLLM2]
    assert chat_api.models.retrieve(SMOLLM2).id == SMOLLM2


def test_parse_with_a_pydantic_model(api):
    asked = {"model": MODEL, "messages": QUESTION, "response_format": City, "max_completion_tokens": 60}
    asked["extra_body"] = {"finish_in_budget": True}
    assert all(isinstance(c.message.parsed, City) for c in api.chat.completions.parse(**asked, n=2).choices)
    with api.chat.completions.stream(**asked) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, City)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_object"}}, r"(?s)\s*\{.*\}\s*"),
        ({"structured_outputs": {"json_object": True}}, r"(?s)\s*\{.*\}\s*"),
        ({"structured_outputs": {"json": FLAG, "disable_any_whitespace": True}}, COMPACT_FLAG_TEXT),
        ({"structured_outputs": {"json": json.dumps(FLAG), "regex": None}}, FLAG_TEXT),
        ({"structured_outputs": {"regex": "[0-9]{2}"}}, "[0-9]{2}"),
        ({"structured_outputs": {"choice": ["C++", "inky"]}}, r"C\+\+|inky"),
        ({"structured_outputs": {"grammar": 'root ::= "x" [0-9]'}}, "x[0-9]"),
        (
            {"guided_json": FLAG, "guided_whitespace_pattern": "", "guided_decoding_backend": "x"},
            COMPACT_FLAG_TEXT,
        ),
        ({"guided_regex": "[0-9]{2}", "response_format": {"type": "text"}, "top_k": -1}, "[0-9]{2}"),
        ({"guided_regex": "", "guided_choice": ["in"]}, "in"),
        ({"guided_choice": ["in"], "user": "me", "logit_bias": {}, "stop": None}, "in"),
        ({"guided_grammar": 'start: "x" /[0-9]/'}, "x[0-9]"),
        ({"response_format": TAG}, TAG_TEXT),
        ({"json_schema": FLAG, "grammar": ""}, FLAG_TEXT),
        ({"json_schema": json.dumps(FLAG)}, FLAG_TEXT),
        ({"json_schema": {"name": "flag", "schema": FLAG}}, FLAG_TEXT),
        ({"grammar": 'root ::= "x" [0-9]'}, "x[0-9]"),
        ({"ebnf": 'root ::= "x" [0-9]'}, "x[0-9]"),
        ({"regex": "[0-9]{2}"}, "[0-9]{2}"),
        ({"format": FLAG}, FLAG_TEXT),
        ({"format": "json"}, r"(?s)\s*\{.*\}\s*"),
        ({"response_format": {"type": "json_object", "schema": FLAG}}, FLAG_TEXT),
        ({"response_format": {"type": "json_schema", "schema": FLAG}}, FLAG_TEXT),
        ({"response_format": {"type": "json", "value": FLAG}}, FLAG_TEXT),
        ({"response_format": {"type": "regex", "value": "[0-9]{2}"}}, "[0-9]{2}"),
        ({"response_format": {"type": "regex", "pattern": "[0-9]{2}"}}, "[0-9]{2}"),
        ({"response_format": {"type": "grammar", "grammar": 'root ::= "x" [0-9]'}}, "x[0-9]"),
        ({"guided_regex": "aba", "stop": "b", "stop_token_ids": [7]}, "aba"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, TAG_TEXT),
        ({"structural_tag": TAG, "tools": [{"function": {"name": "shown"}}]}, TAG_TEXT),
        ({"guided_regex": "a", "reasoning_effort": "low", "verbosity": "medium", "ignore_eos": False}, "a"),
    ],
)
def test_each_constraint_field_is_honoured(api, fields, pattern):
    choice = ask(api, extra_body=fields | {"finish_in_budget": True}).choices[0]
    assert re.fullmatch(pattern, choice.message.content)
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"guided_regex": "a", "guided_choice": ["b"]}, "give one constraint"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "give one constraint"),
        ({"guided_regx": "a"}, "guided_regx"),
        ({"guided_regex": "a("}, "position 1"),
        ({"guided_regex": "[0-9]{99}"}, "would do"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_json": False}, "no value is valid"),
        ({"guided_json": [FLAG]}, "must be a JSON Schema"),
        ({"guided_json": FLAG, "guided_whitespace_pattern": " *"}, "guided_whitespace_pattern"),
        ({"structural_tag": "{}"}, "structural tag at /type"),
        ({"structured_outputs": {"type": "string"}}, "needs one of"),
        ({"response_format": {"type": "structural_tag", "format": {"type": "or"}}}, "/format"),
        ({"structured_outputs": {"json": FLAG, "disable_additional_properties": True}}, "disable_additional"),
        ({"response_format": {"type": "json_schema"}}, "json_schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "schema"),
        ({"response_format": {"type": "json_schema", "json_schema": FLAG}}, "schema"),
        ({"response_format": {"type": "text", "schema": FLAG}}, "cannot have schema"),
        ({"response_format": {"type": "json", "schema": FLAG, "value": FLAG}}, "needs one of"),
        ({"response_format": {"type": "regex", "value": 1}}, "must be a string"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"grammar": 'root ::= "x"', "json_schema": FLAG}, "give one constraint"),
        ({"format": "yaml"}, "JSON"),
        ({"logit_bias": {"99999": 5}}, "logit_bias"),
        ({"ignore_eos": True}, "ignore_eos"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
        ({"temperature": -1}, "temperature"),
        ({"n": 0}, "n must be"),
        ({"max_completion_tokens": 5}, "differ"),
        ({"messages": []}, "messages"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            "only text, not image_url",
        ),
    ],
)
def test_what_cannot_be_honoured_is_an_error(api, fields, cause, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(api, extra_body=fields, stream=stream)
    assert cause in refusal.value.body["message"]
    assert refusal.value.type == "invalid_request_error" and refusal.value.request_id


@pytest.mark.parametrize(
    ("path", "data", "status", "cause"),
    [
        ("/completions", b"{", 400, "not JSON"),
        ("/completions", b"\xff\xff\xff", 400, "not JSON"),
        ("/completions", b"[]", 400, "should be an object"),
        ("/completions", b"[" * 100_000, 400, "too deeply"),
        ("/completions", b'{"prompt": "p", "temperature": NaN}', 400, "NaN"),
        ("/completions", b'{"prompt": "\\ud800"}', 400, "surrogate"),
        ("/completions", b'{"prompt": "p", "\\ud800": {"regex": "a"}}', 400, "?.regex"),
        ("/completions", b'{"prompt": "p", "guided_regex": "a", "guided_regex": null}', 400, "twice"),
        ("/completions", b'{"prompt": ""}', 400, "empty"),
        ("/completions", b" " * (16 * 2**20 + 1), 413, "max_message_bytes"),
        ("/completions", None, 405, "Method"),
        ("/embeddings", b"{}", 404, "no such route"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_malformed_requests_get_openais_error_shape(tiny_sampler, path, data, status, cause):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(tiny_sampler.http_url + path, data)
    error = json.load(refusal.value)["error"]
    assert refusal.value.code == status and cause in error["message"]
    assert {"message", "type", "param", "code"} <= set(error)
    assert refusal.value.headers["allow"] == ("POST" if status == 405 else None)


def test_completions_with_several_prompts_and_samples(api, tiny_client):
    prompts, settings = ["1, 2, 3,", "a, b, c,"], {"temperature": 0, "max_tokens": 6}
    first, second = (tiny_client.generate(prompt, **settings).text for prompt in prompts)
    assert first != second
    asked = {"model": MODEL, "prompt": prompts, "n": 2, **settings}
    answer = api.completions.create(**asked, logprobs=2)
    assert [choice.text for choice in answer.choices] == [first, first, second, second]
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    scores = answer.choices[2].logprobs
    assert ("".join(scores.tokens), scores.text_offset[0], len(scores.top_logprobs[0])) == (second, 0, 2)
    streamed, stop = [""] * 4, second[-4:]
    for chunk in api.completions.create(**asked, stop=stop, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == [text.partition(stop)[0] for text in (first, first, second, second)]


@pytest.mark.slow
def test_a_real_model_continues_several_prompts_up_to_a_stop(chat_api):
    asked = {"model": MODEL, "prompt": ["1, 2, 3,", "a, b, c,"], "n": 2, "temperature": 0, "max_tokens": 6}
    answer = chat_api.completions.create(**asked, stop=",", logprobs=2)
    assert [choice.text for choice in answer.choices] == [" 4", " 4", " d", " d"]
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    scores = answer.choices[2].logprobs
    assert (scores.tokens[0], scores.text_offset[0], len(scores.top_logprobs[0])) == (" d", 0, 2)
    streamed = [""] * 4
    for chunk in chat_api.completions.create(**asked, stop=",", stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == [" 4", " 4", " d", " d"]


def test_one_prompt_past_the_context_fails_the_request(api):
    with pytest.raises(openai.BadRequestError) as refusal:
        api.completions.create(model=MODEL, prompt=["Hi", "word " * 10_000])
    assert refusal.value.code == "context_length_exceeded"


def test_chat_logprobs_and_reasoning(api):
    fields = {"guided_choice": ["Paris", "Rome"], "reasoning_tokens": 3, "reasoning_marker": "\nAnswer: "}
    answer = ask(api, logprobs=True, top_logprobs=2, temperature=0, extra_body=fields)
    choice = answer.choices[0]
    assert (
        b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == choice.message.content
    )
    assert len(choice.logprobs.content[0].top_logprobs) == 2
    assert choice.message.reasoning_content and answer.usage.completion_tokens_details.reasoning_tokens == 3


def test_fields_that_steer_free_text(api, tiny_client, smollm2):
    def said(**fields):
        return ask(api, temperature=0, extra_body=fields).choices[0].message.content

    token_ids = tiny_client.generate(QUESTION, temperature=0, max_tokens=3).token_ids
    start, third, end = smollm2.decode(token_ids[:2]).decode(), token_ids[2], smollm2.eos_ids[0]
    assert said(stop_token_ids=[third]) == start
    assert said(logit_bias={third: -100}, max_tokens=3) != said(max_tokens=3)
    assert said(logit_bias={end: 100}) == ""
    assert said(logit_bias={end: 100}, min_tokens=2) == start
    assert said(logit_bias={1: 100}, max_tokens=1, skip_special_tokens=False) == "<|im_start|>"


def test_a_final_message_is_continued_with_no_turn_after_it(api):
    begun = [*QUESTION, {"role": "assistant", "content": "It is"}]
    continued = ask(api, messages=begun, extra_body={"continue_final_message": True})
    assert continued.usage.prompt_tokens == ask(api).usage.prompt_tokens + 2


@pytest.mark.slow
def test_fields_that_steer_a_real_models_text(chat_api, smollm2):
    def said(**fields):
        return ask(chat_api, temperature=0, extra_body=fields).choices[0].message.content

    paris, end = smollm2.tokens.index(b" Paris"), smollm2.eos_ids[0]
    assert said() == said(stop_token_ids=[paris]) + " Paris."
    assert " Paris" not in said(logit_bias={paris: -100})
    assert said(logit_bias={end: 100}) == ""
    assert said(logit_bias={end: 100}, min_tokens=2) == "The capital"
    begun = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    assert said(messages=begun, continue_final_message=True).startswith(" Paris")
    assert said(logit_bias={1: 100}, max_tokens=1, skip_special_tokens=False) == "<|im_start|>"


def test_with_no_max_tokens_a_reply_may_fill_the_context(api, smollm2):
    fields = {"logit_bias": {smollm2.tokens.index(b"a"): 100}, "guided_regex": "(a1234567890){1,28}"}
    fields |= {"stop_loops": False, "search": False}
    assert ask(api, max_tokens=None, extra_body=fields).usage.completion_tokens == 11 * 28


def test_a_dropped_connection_cancels_the_request(api, tiny_sampler):
    def cancelled():
        return tiny_sampler.metric("guiderail_sampler_requests_total", outcome="cancelled")

    endless = {"extra_body": {"guided_regex": "[0-9]{8000}"}, "max_tokens": None, "n": 8}
    before = cancelled()
    with ask(api, stream=True, **endless) as stream:
        next(stream)
    wait_until(lambda: cancelled() == before + 1)
    with pytest.raises(openai.APITimeoutError):
        ask(api, timeout=1, **endless)
    wait_until(lambda: cancelled() == before + 2)


def test_users_text_stays_out_of_the_log(api, tiny_sampler):
    ask(api, messages=[{"role": "user", "content": "secret"}], extra_body={"guided_choice": ["secret"]})
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("secret", extra_headers={"x-request-id": "mine"})
    wait_until(lambda: any(event.get("request_id") == "mine" for event in tiny_sampler.events("request")))
    assert "secret" not in tiny_sampler.log() and "Traceback" not in tiny_sampler.log()


def test_cached_tokens_are_rounded_and_partitioned(api):
    def cached(text, **fields):
        body = {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": 1}
        return api.chat.completions.create(
            **body, extra_body=fields
        ).usage.prompt_tokens_details.cached_tokens

    assert [cached("The code is 4711. " * 20) for _ in range(2)] == [0, 0]
    long = "word " * 1200
    for name in ("user", "prompt_cache_key", "cache_salt", "safety_identifier"):
        assert [cached(long, **{name: owner}) for owner in ("ann", "ann", "bob")] == [0, 1152, 0]


def test_exact_goes_beside_any_order(api):
    schema = {"const": None, "type": "string", "nullable": True}
    assert ask(api, extra_body={"structured_outputs": {"json": schema}}).choices[0].message.content == "null"
    with pytest.raises(openai.BadRequestError, match="no value is valid"):
        ask(api, extra_body={"structured_outputs": {"json": schema, "exact": True}})
