"""A limit cuts a reply off, and never rewrites it. Each route is swept from one token to enough.

The model is real but scripted: after each of three prompts, it wants to write one reply.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import openai
import pytest

from guiderail import AnswerError, BudgetError, JsonSchema
from guiderail.cli import main
from harness import services
from tests.sampler.scripted import save_scripted

MOVE = {
    "name": "mv",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}, "keep": {"type": "integer"}}},
}
TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}, "to": {"type": "string"}}}


class Case(NamedTuple):
    prompt: str
    reply: str
    value: object
    tools: tuple = ()
    schema: dict | None = None


# The prompts differ in length by more than a reply, so that the replies' positions do not meet.
CASES = {
    "record": Case(
        "Sum.", '\n</think>\n\n{"total": 12345, "to": "/a/b"}', {"total": 12345, "to": "/a/b"}, schema=TOTAL
    ),
    "thought": Case("Think. " * 15, 'Two and two.\n</think>\n\n{"total": 44}', {"total": 44}, schema=TOTAL),
    "call": Case(
        "Move it.",
        "\n</think>\n\n<tool_call>\n<function=mv>\n<parameter=path>\n/a/b\n</parameter>\n"
        "<parameter=keep>\n12\n</parameter>\n</function>\n</tool_call>",
        [{"path": "/a/b", "keep": 12}],
        tools=(MOVE,),
    ),
}
CUT, REFUSED = "cut off", "refused"


@pytest.fixture(scope="module")
def sampler(shared_indexer, tmp_path_factory):
    scripts = [(case.prompt, case.tools, constraint_of(case), case.reply) for case in CASES.values()]
    model = save_scripted("qwen3_5_think", tmp_path_factory.mktemp("model"), scripts)
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=model) as sampler:
        yield sampler


@pytest.fixture(scope="module")
def client(sampler):
    with sampler.client() as client:
        yield client


@pytest.fixture(scope="module")
def api(sampler):
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as api:
        yield api


def constraint_of(case):
    return case.schema and JsonSchema(case.schema)


def chat_of(case):
    return [{"role": "user", "content": case.prompt}]


def as_a_careless_client_reads(case, text, arguments, is_cut):
    """It runs whatever parses, and takes empty arguments for none. So that must be the whole reply's."""
    with suppress(ValueError):
        value = [json.loads(each or "{}") for each in arguments] if arguments else json.loads(text)
        assert value == case.value
        return CUT if is_cut else value
    assert is_cut
    return CUT


def by_grpc(client, case, most, *, stream, **settings):
    settings |= {"tools": case.tools, "max_tokens": most, "temperature": 0}
    if stream:
        result = [*client.stream(chat_of(case), constraint_of(case), **settings)][-1].result
    else:
        result = client.generate(chat_of(case), constraint_of(case), **settings)
    is_cut = result.finish_reason == "length"
    assert result.completion_tokens == most or not is_cut
    assert (result.cut_by, result.budget_narrowed) == ("max_tokens" * is_cut, False)
    as_a_careless_client_reads(case, result.text, [call.arguments for call in result.tool_calls], is_cut)
    try:
        return [call.arguments for call in result.calls] if case.tools else result.parsed
    except AnswerError as error:
        assert result.text in error.text
        return CUT


def by_ask(client, case, most):
    try:
        value = client.ask(case.prompt, constraint_of(case) or str, tools=case.tools, max_tokens=most)
    except AnswerError as error:
        assert "max_tokens" in str(error)
        return CUT
    return [call.arguments for call in value] if case.tools else value


def by_chat(api, case, most, *, stream):
    body = {"model": "any", "messages": chat_of(case), "temperature": 0, "max_tokens": most, "stream": stream}
    if case.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in case.tools]
    else:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "r", "schema": case.schema}}
    reply = api.chat.completions.create(**body)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    parts = [choice.delta if stream else choice.message for choice in choices]
    pieces = [call.function.arguments for part in parts for call in part.tool_calls or ()]
    text = "".join(part.content or "" for part in parts)
    return as_a_careless_client_reads(
        case, text, ["".join(pieces)] * bool(pieces), choices[-1].finish_reason == "length"
    )


def by_responses(api, case, most, *, stream):
    body = {
        "model": "any",
        "input": case.prompt,
        "temperature": 0,
        "max_output_tokens": most,
        "stream": stream,
    }
    if case.tools:
        body["tools"] = [{"type": "function", **tool} for tool in case.tools]
    else:
        body["text"] = {"format": {"type": "json_schema", "name": "r", "schema": case.schema}}
    reply = api.responses.create(**body)
    response = [*reply][-1].response if stream else reply
    arguments = [item.arguments for item in response.output if item.type == "function_call"]
    return as_a_careless_client_reads(case, response.output_text, arguments, response.status == "incomplete")


def sweep(case, attempt, threads=16, stride=1):
    """Every limit is refused, cut off or whole, and in that order. A `stride` skips some limits."""

    def outcome(most):
        try:
            return attempt(most)
        except (BudgetError, openai.BadRequestError) as error:
            assert "too few" in str(error)
            return REFUSED

    with ThreadPoolExecutor(threads) as pool:
        outcomes = [*pool.map(outcome, range(len(case.reply) + 1, 0, -stride)[::-1])]
    refused, cut = outcomes.count(REFUSED), outcomes.count(CUT)
    assert outcomes == [REFUSED] * refused + [CUT] * cut + [case.value] * (len(outcomes) - refused - cut)
    assert cut > 10 // stride and outcomes[-1] == case.value


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("route", [by_grpc, by_chat, by_responses])
@pytest.mark.parametrize("name", CASES)
def test_whatever_parses_is_the_unlimited_reply(client, api, name, route, stream):
    sweep(
        CASES[name], lambda most: route(client if route is by_grpc else api, CASES[name], most, stream=stream)
    )


@pytest.mark.parametrize("name", CASES)
def test_ask_raises_or_gives_the_unlimited_value(client, name):
    sweep(CASES[name], lambda most: by_ask(client, CASES[name], most))


@pytest.mark.parametrize(
    "stream", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["whole", "streamed"]
)
def test_a_completion_is_a_prefix_of_the_unlimited_one_even_when_its_first_token_is_healed(
    tiny_sampler, stream
):
    def complete(most):
        body = {"prompt": "It was a ", "max_tokens": most, "seed": 1, "stream": stream}
        reply = api.completions.create(
            model="any", **body, extra_body={"guided_regex": "[a-z]+( [a-z]+){0,3}\\."}
        )
        choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
        return "".join(choice.text for choice in choices), choices[-1].finish_reason

    with openai.OpenAI(base_url=tiny_sampler.http_url, api_key="none", max_retries=0) as api:
        whole, _ = complete(200)
        for text, reason in map(complete, range(2, 14)):
            assert whole.startswith(text) and (reason == "length" or text == whole)


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("command", ["generate", "batch"])
@pytest.mark.parametrize("name", CASES)
def test_the_commands_fail_or_give_the_unlimited_value(sampler, tmp_path, capsys, name, command, stride):
    case = CASES[name]
    flags = ["--tools", json.dumps(case.tools)] if case.tools else ["--json-schema", json.dumps(case.schema)]
    flags += ["--address", sampler.address, "--temperature", "0"]
    (rows := tmp_path / "in.jsonl").write_text(json.dumps({"text": case.prompt}))

    def attempt(most):
        output = tmp_path / f"{most}.jsonl"
        own = [case.prompt] if command == "generate" else [str(rows), "--prompt={text}", f"--output={output}"]
        status, printed = main([command, *own, *flags, f"--max-tokens={most}"]), capsys.readouterr()
        if status == 2:
            raise BudgetError(printed.err)
        if status == 1:
            assert "limit max_tokens" in (
                printed.err if command == "generate" else json.loads(output.read_text())["error"]
            )
            return CUT
        value = json.loads(printed.out) if command == "generate" else json.loads(output.read_text())["answer"]
        if case.tools:
            return [call["arguments"] for call in ([value] if command == "generate" else value)]
        return value

    sweep(case, attempt, threads=1, stride=stride)


@pytest.mark.parametrize("name", ["record", "thought"])
def test_under_finish_in_budget_a_reply_is_narrowed_exactly_when_it_is_changed(client, name):
    case = CASES[name]

    def generate(most):
        with suppress(BudgetError):
            return client.generate(
                chat_of(case), constraint_of(case), temperature=0, max_tokens=most, finish_in_budget=True
            )

    whole = generate(None)
    results = [*filter(None, map(generate, range(1, whole.completion_tokens + 3)))]
    for result in results:
        assert isinstance(result.parsed, dict)
        assert result.budget_narrowed == ((result.reasoning, result.text) != (whole.reasoning, whole.text))
    assert [result.budget_narrowed for result in results[-4:]] == [True, False, False, False]
