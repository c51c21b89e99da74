"""Both ports, the indexer, tools and health, over a back end of 40 lines that never imports torch."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import openai
import pytest

from guiderail import BudgetError, JsonSchema, Regex, ServiceError
from harness.services import SMOLLM2, Service, wait_until

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def start(indexer, *flags):
    flags = [f"--model={SMOLLM2}", f"--indexer={indexer}", "--http-port=0", *flags]
    root = str(Path(__file__).parents[2])
    return Service("tests.seam.scripted", flags, {"PYTHONPATH": root}).wait_until_serving()


def wanting(text):
    return [{"role": "user", "content": f"«{text}»"}]


@pytest.fixture(scope="module")
def sampler(shared_indexer):
    with start(shared_indexer.address) as running:
        yield running


def test_grpc(sampler):
    with sampler.client() as client:
        assert client.generate(wanting("Hello there")).text == "Hello there"
        assert client.generate(wanting("one, two"), stop=[","]).text == "one"
        assert client.generate(wanting('{"city": "Oslo"}'), JsonSchema(CITY)).text == '{"city": "Oslo"}'
        cut = client.generate(
            wanting('{"city": "' + "very " * 50 + 'far"}'),
            JsonSchema(CITY),
            max_tokens=9,
            finish_in_budget=True,
        )
        assert (json.loads(cut.text)["city"][:4], cut.budget_narrowed) == ("very", True)
        with client.stream(wanting("no digits"), Regex("[0-9]{3}")) as stream:
            assert "".join(chunk.text for chunk in stream) == "000"
        with pytest.raises(BudgetError):
            client.generate(wanting(""), JsonSchema(CITY), max_tokens=1)


def test_http(sampler):
    call = '<tool_call>\n{"name": "visit", "arguments": {"city": "Oslo"}}\n</tool_call>'
    tools = [{"type": "function", "function": {"name": "visit", "parameters": CITY}}]
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as api:
        [choice] = api.chat.completions.create(model=SMOLLM2, messages=wanting(call), tools=tools).choices
        [made] = choice.message.tool_calls
        assert (made.function.name, json.loads(made.function.arguments)) == ("visit", {"city": "Oslo"})
        texts = ["", ""]
        for event in api.chat.completions.create(model=SMOLLM2, messages=wanting("a b c"), n=2, stream=True):
            texts[event.choices[0].index] += event.choices[0].delta.content or ""
        assert texts == ["a b c", "a b c"]


def test_only_the_sampler_retries_its_indexer():
    with (
        TemporaryDirectory() as folder,  # On macOS, `tmp_path` would be too long for a socket.
        start(f"unix:{folder}/nobody", "--indexer-timeout=0.3") as sampler,
        sampler.client() as client,
    ):
        with pytest.raises(ServiceError, match="no indexer answered within"):
            client.generate(wanting("a"), Regex("a"))
        with (
            openai.OpenAI(base_url=sampler.http_url, api_key="none") as api,
            pytest.raises(openai.APIStatusError),
        ):
            api.chat.completions.create(
                model=SMOLLM2, messages=wanting("a"), extra_body={"guided_regex": "a"}
            )
        assert sampler.metric("guiderail_sampler_requests_total") == 2


def test_a_dead_back_end_fails_health_and_every_waiting_request(shared_indexer):
    with (
        start(shared_indexer.address) as sampler,
        sampler.client(retries=0) as client,
        ThreadPoolExecutor() as threads,
    ):
        calls = [threads.submit(client.generate, wanting("hang"), Regex("[a-z]+"))]
        wait_until(lambda: sampler.metric("guiderail_sampler_index_opens_total"))
        calls.append(threads.submit(client.generate, wanting("die")))
        for call in calls:
            assert isinstance(call.exception(60), ServiceError)
            assert call.exception().code == "UNAVAILABLE"
        assert not sampler.is_serving()
        assert sampler.process.wait(60) == 3
        assert "the script said so" in sampler.log()
        assert "AssertionError" not in sampler.log()
