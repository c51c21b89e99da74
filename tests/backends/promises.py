"""What OpenAI's client must get, whether from our sampler or from `vllm serve` with our plugin."""

import json

import jsonschema

from harness.workloads import STORY_SCHEMA as STORY

CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
WEATHER = {
    "type": "function",
    "function": {"name": "weather", "description": "A forecast", "parameters": CITY},
}
ENDLESS = "( [a-z]{2,9}){450}"


def user(text):
    return [{"role": "user", "content": text}]


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def assert_six_valid_replies_in_18_tokens(api, model, in_budget):
    """`in_budget` is how this server is asked for `finish_in_budget`. Unasked, it cuts the replies off."""
    asked = user("Write a long story about a lighthouse, as JSON.")
    reasons = set()
    for seed in range(6):
        body = {
            "model": model,
            "messages": asked,
            "response_format": as_format(STORY),
            "max_tokens": 18,
            "seed": seed,
        }
        reasons.add(api.chat.completions.create(**body).choices[0].finish_reason)
        reply = api.chat.completions.create(**body, extra_body=in_budget)
        jsonschema.validate(json.loads(reply.choices[0].message.content), STORY)
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens <= 18) == ("stop", True)
    assert "length" in reasons


def assert_calls_a_tool(api, model):
    reply = api.chat.completions.create(
        model=model,
        messages=user("What is the weather in Oslo?"),
        tools=[WEATHER],
        tool_choice="required",
        parallel_tool_calls=False,
        max_tokens=60,
        temperature=0,
    )
    [call] = reply.choices[0].message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), CITY)
    assert (call.function.name, reply.choices[0].finish_reason) == ("weather", "tool_calls")
