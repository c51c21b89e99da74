"""Bodies from real clients that were once refused, or answered wrongly. They are in client_requests.jsonl."""

import json
import re
import time
from pathlib import Path

import jsonschema
import pytest

from harness.models import save_tiny_model
from harness.services import start_sampler
from tests.http.test_fields import post
from tests.replies.families import source_of

_LINES = Path(__file__).with_name("client_requests.jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, _LINES)}
JASON = {"name": "Jason", "age": 25, "city": "Paris"}
TOKYO = {"city": "Tokyo", "celsius": 22}


def send(sampler, name, **changes):
    return post(sampler, CASES[name]["route"].removeprefix("/v1"), CASES[name]["body"] | changes)


def choices(sampler, name, **changes):
    reply = send(sampler, name, **changes)
    assert reply.status == 200, reply.body
    return reply.body["choices"]


@pytest.fixture(scope="module")
def granite(granite_sampler):
    return granite_sampler


@pytest.fixture(scope="module")
def ending(smollm2):
    """The field that makes the random model end its text as soon as it may."""
    return {"logit_bias": {smollm2.eos_ids[0]: 100}}


SERVED = {
    "client_metadata": "client_metadata",
    "schema_in_json_object": "",
    "open_schema_in_json_object": "",
    "thinking_disabled": "thinking",
    "stop_beside_a_schema": "",
    "stop_beside_json_object": "",
    "stops_beside_json_object": "",
    "arguments_as_an_object": "",
    "low_verbosity": "text.verbosity",
    "zod_hostname": "",
    "legacy_functions": "",
    "cache_control_on_a_tool": "tools.0.cache_control",
    "cache_prompt": "cache_prompt",
    "cache_salt": "",
    "max_tokens_minus_one": "",
    "max_tokens_past_the_limit": "",
}


def check_format(name, reply):
    if form := CASES[name]["body"].get("response_format"):
        [choice] = reply.body["choices"]
        assert choice["finish_reason"] == "stop"
        schema = form.get("json_schema", form).get("schema", {"type": "object"})
        jsonschema.validate(json.loads(choice["message"]["content"]), schema)


@pytest.mark.parametrize("name", SERVED)
def test_it_is_served(tiny_sampler, ending, name):
    reply = send(tiny_sampler, name, **ending, finish_in_budget=True)
    assert (reply.status, reply.ignored) == (200, SERVED[name]), reply.body
    check_format(name, reply)


def test_an_item_reference_is_told_its_cure(tiny_sampler):
    reply = send(tiny_sampler, "item_reference")
    assert reply.status == 400 and re.search("item_reference.*store: false", reply.body["error"]["message"])


@pytest.mark.slow
def test_an_endless_thought_does_not_look_like_a_normal_finish(shared_indexer, tmp_path):
    model = save_tiny_model(tmp_path, chat_template=source_of("qwen3_5_think"))
    with start_sampler(f"--indexer={shared_indexer.address}", model=model) as sampler:
        [choice] = choices(sampler, "endless_thought")
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVED)
def test_a_real_model_serves_it_unchanged(granite, name):
    reply = send(granite, name, seed=0)
    assert reply.status == 200, reply.body
    if "choices" in reply.body and reply.body["choices"][0]["finish_reason"] != "length":
        check_format(name, reply)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("bare_quote_in_a_string", {"text": '27" monitor with stand'}),
        ("answer_after_a_result", TOKYO),
        ("final_output_after_a_result", TOKYO),
        ("answer_beside_a_needless_tool", {"name": "Jason", "age": 25}),
        ("optional_keys_first", JASON),
        ("no_required_key", JASON),
        ("keys_in_the_prompts_order", JASON),
        ("optional_key_when_sampling", JASON),
        ("description_gives_the_meaning", {"v": "English"}),
    ],
)
def test_a_real_model_gives_the_answer(granite, name, answer):
    for choice in choices(granite, name, seed=CASES[name]["body"].get("seed", 0)):
        assert json.loads(choice["message"]["content"] or "null") == answer


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cut_call_in_chat", "cut_number_in_chat", "cut_call_is_no_refusal"])
def test_a_cut_choice_is_the_start_of_the_whole_one(granite, name):
    def written(choice):
        calls = choice["message"].get("tool_calls", [])
        return choice["message"]["content"] or "".join(call["function"]["arguments"] for call in calls)

    [cut], [whole] = choices(granite, name), choices(granite, name, max_tokens=60)
    assert cut["finish_reason"] == "length" != whole["finish_reason"]
    assert written(whole).startswith(written(cut))
    assert bool(whole["message"].get("tool_calls")) == ("call" in name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cut_call_in_responses", "cut_number_in_responses"])
def test_a_cut_response_is_incomplete(granite, name):
    response = send(granite, name).body
    assert {response["status"], *(item["status"] for item in response["output"])} == {"incomplete"}


@pytest.mark.slow
def test_a_pattern_that_invites_a_loop_is_answered_in_seconds(granite):
    started = time.monotonic()
    [choice] = choices(granite, "pattern_that_invites_a_loop")
    assert time.monotonic() - started < 40
    assert choice["finish_reason"] == "stop"
    assert re.fullmatch("a[a-z_]*z", json.loads(choice["message"]["content"])["v"])


@pytest.mark.slow
def test_a_real_model_finishes_a_loop_with_a_namespace(granite):
    [rain] = CASES["client_metadata"]["body"]["tools"]
    rain = rain | {"description": "Say whether it is raining in a town."}
    space = {"type": "namespace", "name": "weather", "description": "Live weather.", "tools": [rain]}
    asked = {"tools": [{"type": "web_search"}, space], "temperature": 0}
    [call] = send(granite, "client_metadata", **asked).body["output"]
    assert (call["namespace"], call["name"]) == ("weather", "rain")
    assert json.loads(call["arguments"]) == {"town": "Graz"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "No, it is dry."}
    history = [{"role": "user", "content": "Is it raining in Graz?"}, call, result]
    [answer] = send(granite, "client_metadata", **asked, input=history).body["output"]
    assert re.search("dry|not", answer["content"][0]["text"])


@pytest.mark.slow
def test_a_real_model_finishes_a_loop_with_legacy_functions(granite):
    question = [{"role": "user", "content": "What is the weather in Tokyo?"}]
    [first] = choices(granite, "legacy_functions", messages=question, temperature=0)
    assert json.loads(first["message"]["function_call"]["arguments"]) == {"city": "Tokyo"}
    history = [
        *question,
        first["message"],
        {"role": "function", "name": "get_weather", "content": "22C, sun"},
    ]
    [second] = choices(granite, "legacy_functions", messages=history, temperature=0)
    assert second["finish_reason"] == "stop" and "22" in second["message"]["content"]
