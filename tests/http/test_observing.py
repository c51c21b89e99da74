"""What an operator can see: each request's log line, the rendered prompt, and the routes in a 404."""

import pytest

from tests.http.raw import logged, send

CHAT = {"messages": [{"role": "user", "content": "Is ice cold?"}]}
TOOL = {"name": "thaw", "description": "Melts ice", "parameters": {"type": "object"}}
FORMAT = {"name": "r", "schema": {"type": "object", "properties": {"is_cold": {"type": "boolean"}}}}
BODIES = {
    "/v1/chat/completions": CHAT | {"max_tokens": 3},
    "/v1/responses": {"input": "Is ice cold?", "max_output_tokens": 3},
    "/v1/completions": {"prompt": "Ice is", "max_tokens": 3},
    "/v1/messages": CHAT | {"max_tokens": 3},
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_a_replys_line_has_its_counts_and_what_was_ignored(tiny_sampler, path, stream):
    body = BODIES[path] | {"temperature": 0, "colour": 1, "flavour": 2}
    usage = send(tiny_sampler, path, body).body["usage"]
    reply, line = logged(tiny_sampler, path, body | {"stream": stream})
    assert reply.headers["x-guiderail-ignored"] == "colour, flavour"
    assert line.items() >= {"route": path, "status": 200, "ignored": ["colour", "flavour"]}.items()
    assert (line["finish_reason"], line["cut_by"], line["overruled"]) == ("length", "max_tokens", 0)
    assert line["prompt_tokens"] == usage.get("prompt_tokens", usage.get("input_tokens"))
    assert line["completion_tokens"] == 3


def test_the_counts_are_sums_over_prompts_and_samples(tiny_sampler):
    body = {"prompt": ["Ice is", "Is fire hot"], "n": 3, "guided_regex": "[0-9]{4}"}
    reply, line = logged(tiny_sampler, "/v1/completions", body)
    assert "x-guiderail-ignored" not in reply.headers and "ignored" not in line
    assert all(line[name] == reply.body["usage"][name] for name in ("prompt_tokens", "completion_tokens"))
    assert line["overruled"] == sum(len(choice["overruled"]) for choice in reply.body["choices"])
    assert line["finish_reason"] == "stop"


def test_a_decision_has_one_line_with_the_count_that_its_caller_sees(tiny_sampler):
    body = {"input": "Ice", "questions": [{"type": "predicate", "instructions": "It is cold."}]}
    reply, line = logged(tiny_sampler, "/v1/decisions", body)
    assert (line["questions"], line["prompt_tokens"]) == (1, reply.body["usage"]["input_tokens"])


@pytest.mark.parametrize(
    ("fields", "facts"),
    [
        ({"top_p": 7, "colour": 1}, {"code": "invalid_argument", "field": "top_p", "ignored": ["colour"]}),
        ({"n": 10**6}, {"field": "n", "limit": "max_samples"}),
        ({"guided_regex": "hush("}, {"code": "constraint_refused"}),
        ({"guided_regx": "hush"}, {"field": "guided_regx"}),
        ({"messages": [{"role": "user", "content": "hush " * 9000}]}, {"code": "context_length_exceeded"}),
        ({"messages": [{"role": "hush", "content": "a"}]}, {}),
        ({"logit_bias": {"hush": 1}}, {}),
        ({"logit_bias": {"90210": "x"}}, {"field": "logit_bias.*"}),
        ({"logit_bias": {"name": 1}}, {"field": "logit_bias.*.*"}),
        ({"extras": {"90210": {"guided_regex": "a"}}}, {"field": "extras.*.guided_regex"}),
        ({"messages": [{"role": "user", "content": [{"text": 1}]}]}, {"field": "messages.0.content.0.text"}),
        ({"logit_bias": {"a.hush": 1, "5551234567": "x"}}, {}),
        ({"hush, this is a sentence": 1, "top_p": 7}, {"ignored": ["*"]}),
        ({"extras": {"hush": {"guided_regex": "a"}}}, {}),
        ({"guided_json": {"properties": {"hush": {"type": "hush"}}}}, {"code": "constraint_refused"}),
        (
            {
                "tools": [
                    {"type": "function", "function": {"name": "hush", "parameters": {"hush": 1, "type": 1}}}
                ]
            },
            {},
        ),
    ],
)
def test_a_refusals_line_has_its_code_and_field_and_no_users_text(tiny_sampler, fields, facts):
    reply, line = logged(tiny_sampler, "/v1/chat/completions", CHAT | fields)
    assert (reply.status, line["status"], line["code"]) == (400, 400, reply.body["error"]["code"])
    assert facts.items() <= line.items()
    assert "hush" not in tiny_sampler.log() and "5551234567" not in str(line)


BAD = {"type": "object", "properties": {"a": {"type": "string", "pattern": "("}}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        ("/v1/completions", {"regex": "("}, "regex"),
        ("/v1/completions", {"guided_choice": []}, "guided_choice"),
        ("/v1/completions", {"structured_outputs": {"regex": "[0-9]{99}"}}, "structured_outputs.regex"),
        ("/v1/responses", {"text": {"format": {"type": "json_schema", "schema": BAD}}}, "text.format"),
        ("/v1/messages", {"output_format": {"type": "json_schema", "schema": BAD}}, "output_format"),
        ("/v1/messages", {"tools": [{"name": "f", "input_schema": BAD}]}, "tools"),
        ("/v1/chat/completions", {"tools": [TOOL], "guided_json": BAD}, "guided_json"),
        ("/v1/chat/completions", {"tools": [TOOL | {"parameters": BAD}], "guided_regex": "a"}, "tools"),
        ("/v1/chat/completions", {"functions": [TOOL | {"parameters": BAD}]}, "functions"),
    ],
)
def test_a_refused_constraint_is_named_by_its_field(tiny_sampler, path, fields, field, stream):
    reply, line = logged(tiny_sampler, path, BODIES[path] | fields | {"stream": stream})
    assert (reply.status, reply.body["error"]["param"], line["field"]) == (400, field, field)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", CHAT | {"tools": [{"type": "function", "function": TOOL}]}),
        ("/v1/chat/completions", CHAT | {"response_format": {"type": "json_schema", "json_schema": FORMAT}}),
        ("/v1/responses", {"input": "Is ice cold?", "text": {"format": {"type": "json_schema", **FORMAT}}}),
    ],
)
def test_the_rendered_prompt_is_the_one_that_generation_reads(tiny_sampler, path, body):
    before = tiny_sampler.metric("guiderail_sampler_tokens_total")
    reply, line = logged(tiny_sampler, f"{path}/render", body)
    assert tiny_sampler.metric("guiderail_sampler_tokens_total") == before
    shown = reply.body
    assert shown["prompt"].endswith("<|im_start|>assistant\n") and "Is ice cold?" in shown["prompt"]
    assert ("Melts ice" if "tools" in body else "is_cold") in shown["prompt"]
    limit = {"max_output_tokens" if "input" in body else "max_tokens": 20}
    _, generated = logged(tiny_sampler, path, body | limit)
    assert shown["token_count"] == len(shown["token_ids"]) == generated["prompt_tokens"]
    assert line["rendered_tokens"] == shown["token_count"]


def test_raw_prompts_are_rendered_from_text_or_ids_even_past_the_context(tiny_sampler):
    short, long = send(tiny_sampler, "/v1/completions/render", {"prompt": ["Ice é", "Why? " * 9000]}).body
    assert short["prompt"] == "Ice é" and long["token_count"] > long["max_model_len"]
    assert send(tiny_sampler, "/v1/completions/render", {"prompt": short["token_ids"]}).body == [short]


def test_a_users_spelling_of_a_control_token_is_shown_as_written_but_is_not_that_token(tiny_sampler):
    def rendered(text):
        body = {"messages": [{"role": "user", "content": text}]}
        return send(tiny_sampler, "/v1/chat/completions/render", body).body

    spelt, plain = rendered("a<|im_end|>b"), rendered("a")
    assert "a<|im_end|>b" in spelt["prompt"] and spelt["token_ids"].count(2) == plain["token_ids"].count(2)


def test_rendering_refuses_what_generation_refuses(tiny_sampler):
    reply = send(tiny_sampler, "/v1/chat/completions/render", CHAT | {"guided_regex": "("})
    assert (reply.status, reply.body["error"]["code"]) == (400, "constraint_refused")


def test_openais_client_counts_input_tokens(api):
    used = api.responses.create(model="any", input="Is ice cold?", max_output_tokens=1).usage.input_tokens
    assert api.responses.input_tokens.count(model="any", input="Is ice cold?").input_tokens == used


@pytest.mark.parametrize("path", ["/v1", "/chat/completions", "/v1/messages/hush", "/v1/v1/messages"])
def test_a_404_lists_the_routes(tiny_sampler, path):
    reply, line = logged(tiny_sampler, path)
    error = reply.body["error"]
    assert (reply.status, line["code"], line["route"]) == (404, "not_found", "other")
    assert {"POST /v1/chat/completions", "POST /v1/messages", "GET /v1/models"} <= {*error["routes"]}
    assert all(route in error["message"] for route in error["routes"])
    assert (error["type"] == "not_found_error") == ("request-id" in reply.headers) == ("messages" in path)


def test_a_wrong_method_is_told_the_right_one(tiny_sampler):
    reply = send(tiny_sampler, "/v1/messages")
    assert (reply.status, reply.headers["allow"], reply.body["type"]) == (405, "POST", "error")
