"""The one rule for fields: what is passed over, what is refused, and what the caller is told."""

import json
import random
import re
import string
import time
import urllib.error
import urllib.request
from typing import NamedTuple

import pytest

from sampler_service.api.http.body import MAX_NAMED, read_body
from sampler_service.api.openai.bodies import ChatBody, CompletionBody
from sampler_service.api.openai.decisions import DecisionsBody
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.errors import RequestError

HELLO = {"role": "user", "content": "hi"}
LEAST = {
    ChatBody: {"messages": [HELLO]},
    CompletionBody: {"prompt": "hi"},
    ResponsesBody: {"input": "hi"},
    DecisionsBody: {"input": "hi", "questions": []},
}
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


class Reply(NamedTuple):
    status: int
    body: dict
    ignored: str


def post(sampler, path, body):
    request = urllib.request.Request(
        sampler.http_url + path, json.dumps(body).encode(), {"content-type": "application/json"}
    )
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Reply(response.status, json.load(response), response.headers.get("x-guiderail-ignored", ""))


def read(fields, kind=ChatBody):
    return read_body(json.dumps(LEAST[kind] | fields).encode(), kind)


def refusal(fields, kind=ChatBody):
    with pytest.raises(RequestError) as raised:
        read(fields, kind)
    return raised.value


# As the clients of llama.cpp, OpenRouter and Ollama, LiteLLM and coding agents send them.
NUMBERS = """
    top_a typical_p typ_p tfs_z min_keep top_n_sigma repeat_penalty repeat_last_n dynatemp_range mirostat
    mirostat_tau dry_multiplier dry_base xtc_threshold n_predict n_keep id_slot num_ctx num_predict keep_alive
    max_new_tokens min_new_tokens max_input_tokens max_length max_retries length_penalty priority ttl timeout
    cfg_scale guidance_scale thinking_budget reasoning_budget stream_interval truncate_prompt_tokens
    random_seed schema_version
"""
SWITCHES = """
    cache_prompt timings_per_token return_progress store think enable_thinking safe_prompt do_sample
    separate_reasoning stream_reasoning drop_params strictJsonSchema spaces_between_special_tokens
"""
WORDS = """
    verbosity service_tier speed route mode reasoning_format guided_decoding_backend session_id request_id
    prompt_cache_retention litellm_call_id chat_id user_id id truncation tool_prompt_format
"""
HARMLESS = {
    **dict.fromkeys(NUMBERS.split(), 2),
    **dict.fromkeys(SWITCHES.split(), True),
    **dict.fromkeys(WORDS.split(), "auto"),
    "models": ["a", "b"],
    "samplers": ["top_k"],
    "provider": {"order": ["a"], "require_parameters": True},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "options": {"num_ctx": 4096, "temperature": 0},
    "extra_body": {"top_k": 3, "guided_json": None, "response_format": {"type": "text"}},
    "nvext": {"greed_sampling": True},
    "metadata": {"regex": "a", "format": "json", "schema": {}},
    "client_metadata": {"grammar": "school"},
    "web_search_options": {"search_context_size": "low"},
    "moderation": {"model": "m", "policy": {"input": {"mode": "score"}}},
    "structured": {"type": "none"},
    "grammar_lazy": False,
    "grammar_triggers": [],
    "bad_words": [],
}


@pytest.mark.parametrize("kind", LEAST)
def test_what_real_clients_send_is_passed_over_and_named(kind):
    for name, value in HARMLESS.items():
        assert read({name: value}, kind).ignored_fields == (name,)


def test_fields_are_passed_over_at_every_level_and_a_repeated_one_is_named_once():
    part = {"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}
    echoed = {"role": "assistant", "content": "{}", "parsed": {"regex": "a"}, "refusal": None}
    function = {"name": "f", "output_schema": SCHEMA}
    body = read(
        {
            "messages": [{"role": "user", "content": [part]}, echoed, echoed, HELLO],
            "tools": [{"type": "function", "function": function}],
            "stream_options": {"continuous_usage_stats": True},
            "unset": None,
        }
    )
    assert set(body.ignored_fields) == {
        "stream_options.continuous_usage_stats",
        "messages.1.parsed",
        "messages.0.content.0.cache_control",
        "tools.0.function.output_schema",
    }


def test_the_names_are_bounded_and_safe_for_a_header():
    named = read({f"{at}\r\né\ud800, " + "x" * 999: 1 for at in range(200)}).ignored_fields
    assert len(named) == MAX_NAMED and all(re.fullmatch(r"[\w?]{1,100}", name, re.ASCII) for name in named)


CONSTRAINTS = [
    {"guided_json": SCHEMA},
    {"guided_json": {}},
    {"guided_regex": "text"},
    {"guided_regx": "a"},
    {"guided_choice": ["a"]},
    {"structured_outputs": {"regex": "a"}},
    {"response_format": {"type": "json_object"}},
    {"grammar": {"type": "regex", "value": "a"}},
    {"json_schema": "{}"},
    {"ebnf": "root ::= 'a'"},
    {"format": "json"},
    {"format": SCHEMA},
    {"tool_choice": "required"},
]
UNREAD_CONSTRAINTS = [
    {"regex_pattern": "a"},
    {"grammar_string": "a"},
    {"grammar_lazy": True},
    {"guided_decoding": {"json": SCHEMA}},
    {"structured": {"type": "gbnf", "gbnfGrammar": "a"}},
    {"responseSchema": SCHEMA},
    {"response_mime_type": "application/json"},
    {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    {"output_format": {"type": "json_schema"}},
    {"schema": SCHEMA},
    {"choices": ["a", "b"]},
    {"pattern": "a+"},
    {"lark_grammar": "start: A"},
    {"json_mode": True},
    {"stop_regex": "a"},
    {"allowed_token_ids": [1]},
    {"bad_words": ["a"]},
]


@pytest.mark.parametrize("kind", LEAST)
def test_a_constraint_that_would_not_be_enforced_is_refused_at_any_depth(kind):
    for fields in UNREAD_CONSTRAINTS:
        assert refusal(fields, kind).field.startswith(*fields)
    for fields in CONSTRAINTS + UNREAD_CONSTRAINTS:
        for outer in ("extra_body", "nvext", "parameters", "sampling_params", "options"):
            assert refusal({outer: fields}, kind).field.startswith(f"{outer}.{next(iter(fields))}")
        assert refusal({"a": [{"b": fields}]}, kind).field.startswith("a.0.b.")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"messages": [HELLO | {"guided_regex": "a"}]}, "messages.0.guided_regex"),
        ({"messages": [{"role": "user", "contnet": "hi"}]}, "messages.0.contnet"),
        ({"messages": [HELLO | {"images": ["aGk="]}]}, "messages.0.images"),
        ({"tools": [{"name": "f", "input_schema": SCHEMA}]}, "tools.0.input_schema"),
        ({"tools": [{"function": {"name": "f", "paramters": SCHEMA}}]}, "tools.0.function.paramters"),
        ({"tools": [{"function": {"name": "f", "args": SCHEMA}}]}, "tools.0.function.args.properties"),
        ({"response_format": {"type": "json_object", "shema": SCHEMA}}, "response_format.shema"),
        ({"response_format": SCHEMA | {"type": "json_object"}}, "response_format.properties"),
        ({"structured_outputs": {"json_object": True, "lark": "a"}}, "structured_outputs.lark"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format"),
        ({"tools": [{"type": "func", "name": "f", "parameters": SCHEMA}]}, "tools.0"),
        ({"temprature": 0}, "temprature"),
        ({"maxTokens": 3}, "maxTokens"),
        ({"echo": True}, "echo"),
        ({"best_of": 2}, "best_of"),
        ({"prompt_logprobs": 0}, "prompt_logprobs"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"system": "Be brief."}, "system"),
        ({"moderation": {"policy": {"output": {"mode": "block"}}}}, "moderation"),
    ],
)
def test_what_would_give_a_wrong_reply_is_refused(fields, field):
    assert refusal(fields).field == field


def test_a_value_that_asks_for_nothing_is_not_refused():
    read({"echo": False, "best_of": 1, "suffix": "", "modalities": ["text"], "n_probs": 0, "lora": []})
    assert read({"logit_bias": [[5, False], [6, 1.5]]}).logit_bias == {5: -100, 6: 1.5}
    read({"reasoning_effort": "low", "reasoningEffort": "low"})


@pytest.mark.parametrize(
    "name",
    [
        *("guided_regex", "guided_json", "guided_choice", "guided_grammar", "response_format", "json_schema"),
        *("structured_outputs", "structural_tag", "grammar", "regex", "format", "tools", "tool_choice"),
    ],
)
def test_every_slip_in_a_constraints_name_is_refused(name):
    rng = random.Random(name)
    spellings = {name.upper(), name.title().replace("_", ""), name.replace("_", "-"), f" {name}", name + "s"}
    for at in range(len(name)):
        before, letter, after = name[:at], rng.choice(string.ascii_lowercase), name[at + 1 :]
        spellings |= {before + after, before + letter + after, before + letter + name[at:]}
        spellings |= {before + after[:1] + name[at] + after[1:], before + name[at].upper() + after}
    for spelling in spellings - {name}:
        assert "did you mean" in str(refusal({spelling: "a"})), spelling


def test_one_refusal_names_every_fault(tiny_sampler):
    faults = {"guided_regx": "a", "nvext": {"guided_json": SCHEMA}, "echo": True, "top_p": "high"}
    faults["response_format"] = {"type": "json_schema", "json_schema": {"shema": SCHEMA}}
    reply = post(tiny_sampler, "/chat/completions", LEAST[ChatBody] | faults | {"harmless": 1})
    message = reply.body["error"]["message"]
    assert reply.status == 400 and "harmless" not in message
    for name in ("guided_regx", "nvext.guided_json", "echo", "top_p", "response_format.json_schema.shema"):
        assert name in message


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/chat/completions", {"messages": [{"role": "user", "content": ""}] * 300_000}),
        ("/chat/completions", {"messages": [0] * 2_000_000}),
        ("/chat/completions", {"messages": [{"role": "user", "content": [""] * 300_000}]}),
        ("/chat/completions", {"messages": [HELLO], "a": {f"key {at}": 1 for at in range(100_000)}}),
        ("/responses", {"input": [{}] * 3_000_000}),
    ],
    ids=["messages", "numbers", "parts", "names", "objects"],
)
def test_an_oversized_body_is_refused_quickly(tiny_sampler, path, body):
    started = time.monotonic()
    reply = post(tiny_sampler, path, body)
    assert reply.status == 400 and "too large" in reply.body["error"]["message"]
    assert time.monotonic() - started < 5
