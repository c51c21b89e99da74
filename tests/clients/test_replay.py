"""The bodies that real clients sent are still served. This needs none of those clients, and no real model.

`make test-clients RECORD=1` writes `requests.jsonl`. The tiny model almost never ends by itself, so each body
gets a limit on tokens. Its reply is then nearly always cut off, which shows nothing about the constraint. So
a body with a constraint is also sent with `finish_in_budget`, and that reply must be a whole match.
"""

import json
import re
import textwrap
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

import jsonschema
import pytest

HERE = Path(__file__).parent
RECORDED = [json.loads(line) for line in (HERE / "requests.jsonl").read_text().splitlines()]
PROGRAMS = {path.stem.removeprefix("use_"): path for path in HERE.glob("programs/use_*")}


class Reply(NamedTuple):
    is_cut: bool
    text: str
    calls: list[tuple[str, str]]  # each call's name, and its arguments as JSON


def read_chat(events):
    choices = [choice for event in events for choice in event["choices"]]
    parts = [choice.get("message") or choice["delta"] for choice in choices]
    calls = []
    for call in (call["function"] for part in parts for call in part.get("tool_calls") or []):
        name, start = (call["name"], "") if call.get("name") else calls.pop()
        calls.append((name, start + call.get("arguments", "")))
    assert choices[-1]["finish_reason"] in ("stop", "tool_calls", "length")
    text = "".join(part.get("content") or "" for part in parts)
    return Reply(choices[-1]["finish_reason"] == "length", text, calls)


def read_response(events):
    response = events[-1].get("response", events[-1])
    assert response["status"] in ("completed", "incomplete")
    items = response["output"]
    text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    calls = [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    return Reply(response["status"] == "incomplete", text, calls)


def read_message(events):
    """No recorded stream has tools, so the pieces of a call are not read."""
    parts = [part for event in events for part in event.get("content") or [event.get("delta", {})]]
    [reason] = [each["stop_reason"] for each in events + parts if each.get("stop_reason")]
    calls = [(part["name"], json.dumps(part["input"])) for part in parts if part.get("type") == "tool_use"]
    return Reply(reason == "max_tokens", "".join(part.get("text", "") for part in parts), calls)


# For each route, its name for the limit on tokens and the reader of its replies.
ROUTES = {
    "/v1/chat/completions": ("max_tokens", read_chat),
    "/v1/responses": ("max_output_tokens", read_response),
    "/v1/messages": ("max_tokens", read_message),
}


def send(sampler, path, body, most_tokens=8, finish_in_budget=False):
    limit, read = ROUTES[path.partition("?")[0]]
    data = json.dumps(body | {limit: most_tokens, "finish_in_budget": finish_in_budget, "seed": 0}).encode()
    url = sampler.http_url.removesuffix("/v1") + path
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"content-type": "application/json"})
    ) as response:
        assert response.status == 200
        text = response.read().decode()
    events = re.findall(r"^data: (\{.*)", text, re.M) if body.get("stream") else [text]
    return read([json.loads(event) for event in events])


def schema_of(body):
    if "response_format" in body:
        return body["response_format"]["json_schema"]["schema"]
    return (body.get("text") or body.get("output_config") or {}).get("format", {}).get("schema")


def needs_a_call(body):
    return body.get("tool_choice", "auto") != "auto"


def check_match(reply, body):
    tools = {tool["name"]: tool for tool in (tool.get("function", tool) for tool in body.get("tools", []))}
    for name, arguments in reply.calls:
        jsonschema.validate(
            json.loads(arguments), tools[name].get("parameters") or tools[name]["input_schema"]
        )
    if not reply.calls:
        assert not needs_a_call(body)
        if schema := schema_of(body):
            jsonschema.validate(json.loads(reply.text), schema)


@pytest.mark.parametrize("line", RECORDED, ids=lambda line: f"{line['client']}-{line['job']}-")
def test_a_recorded_body_is_served(line, tiny_sampler):
    path, body = line["path"], line["body"]
    if "thread" in body:  # Anthropic's tool runner sends its request again without a thread, on this code
        with pytest.raises(urllib.error.HTTPError) as refusal:
            send(tiny_sampler, path, body)
        assert json.load(refusal.value)["error"]["details"]["error_code"] == "thread_unsupported_request"
        return
    if not (reply := send(tiny_sampler, path, body)).is_cut:
        check_match(reply, body)
    if schema_of(body) or needs_a_call(body):
        reply = send(tiny_sampler, path, body, most_tokens=48, finish_in_budget=True)
        assert not reply.is_cut
        check_match(reply, body)


def test_every_job_of_every_client_is_recorded():
    jobs = {(client, job) for client in PROGRAMS for job in ("structured", "tool_loop", "stream")}
    assert jobs <= {(line["client"], line["job"]) for line in RECORDED}


def test_the_manual_shows_lines_that_the_programs_run():
    """Each block is from the program that its note names. A blank line may stand for lines left out."""
    page = (HERE.parents[1] / "docs" / "clients.md").read_text()
    blocks = re.findall(r"<!-- not run: from use_(\w+)\.\w+ -->\n```\w+\n(.*?)```", page, re.S)
    assert len(blocks) == len(re.findall(r"```(?:python|js)", page))
    assert {client for client, _ in blocks} == set(PROGRAMS)
    for client, code in blocks:
        program = PROGRAMS[client].read_text()
        for lines in re.split(r"\n\n+", code.strip("\n")):
            assert any(f"\n{textwrap.indent(lines, ' ' * depth)}\n" in f"\n{program}" for depth in (0, 4)), (
                lines
            )
