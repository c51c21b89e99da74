"""Both clients, against real services."""

import asyncio
import datetime
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from guiderail import (
    AsyncClient,
    BudgetError,
    Choice,
    ConstraintError,
    GuiderailError,
    JsonSchema,
    Regex,
    ServiceError,
)
from harness.services import GPT2, start_sampler, wait_until

ENDLESS = Regex("([a-z]+ ){1800}")  # far longer than any test waits for


class Trip(BaseModel):
    city: str = Field(min_length=12, max_length=20)
    day: datetime.date
    by: Literal["rail", "sea"]


def cancelled(sampler):
    return sampler.metric("guiderail_sampler_requests_total", outcome="cancelled")


def test_the_clients_load_neither_the_engine_nor_torch():
    script = (
        "import sys; from guiderail import AsyncClient, Client;"
        "assert not {'guiderail.index._kernels', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_model_is_described(tiny_client, tiny_model, smollm2):
    model = tiny_client.model(wait=True)
    assert (model.name, model.has_chat_template) == (tiny_model, True)
    assert (model.vocabulary_size, model.vocabulary_fingerprint) == (len(smollm2), smollm2.fingerprint)


@pytest.mark.slow
def test_a_base_model_is_described(gpt2_client):
    model = gpt2_client.model()
    assert (model.name, model.context_length, model.has_chat_template) == (GPT2, 1024, False)


def test_chunks_join_to_the_unary_result(tiny_client, smollm2):
    asked = ("Emoji and Chinese: ", Regex("[😀-😏]{2}[一-龥]{2}"))
    whole = tiny_client.generate(*asked, seed=3)
    chunks = list(tiny_client.stream(*asked, seed=3))
    assert "".join(chunk.text for chunk in chunks) == whole.text == chunks[-1].result.text
    assert [token for chunk in chunks for token in chunk.token_ids] == whole.token_ids
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert smollm2.decode(whole.token_ids).decode() == whole.text
    assert whole.completion_tokens == len(whole.token_ids)


def test_samples_are_independent_and_stream_apart(tiny_client):
    asked = ("Digits:", Regex("( [0-9]{3}){3}"))
    results = tiny_client.generate_many(*asked, n=4, seed=1)
    streamed = {
        chunk.index: chunk.result.text for chunk in tiny_client.stream(*asked, n=4, seed=1) if chunk.result
    }
    assert streamed == {index: result.text for index, result in enumerate(results)}
    assert len(set(streamed.values())) > 1


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}])
def test_sampling_settings_reach_the_engine(tiny_client, narrowing):
    greedy = tiny_client.generate("The capital of", max_tokens=4, temperature=0)
    assert tiny_client.generate("The capital of", max_tokens=4, **narrowing).text == greedy.text


@pytest.mark.slow
def test_stop_strings(gpt2_client):
    result = gpt2_client.generate("1, 2, 3, 4,", max_tokens=10, temperature=0, stop=" 7")
    assert (result.text, result.finish_reason) == (" 5, 6,", "stop_string")


def test_a_pydantic_class_comes_back_parsed_and_streams_in_part(tiny_client):
    chunks = list(
        tiny_client.stream(
            [{"role": "user", "content": "Plan a trip."}], Trip, seed=1, max_tokens=60, search=False
        )
    )
    trip = chunks[-1].result.parsed
    assert isinstance(trip, Trip)
    assert Trip.model_validate(chunks[-1].partial) == trip
    cities = [chunk.partial["city"] for chunk in chunks if "city" in (chunk.partial or {})]
    assert all(trip.city.startswith(city) for city in cities)
    assert len(set(cities)) > 1


def test_cut_off_output_says_so_and_is_not_parsed(tiny_client):
    result = tiny_client.generate("JSON:", JsonSchema(Trip), max_tokens=3, finish_in_budget=False)
    assert result.finish_reason == "length"
    with pytest.raises(GuiderailError, match="cut off"):
        result.parsed  # noqa: B018


def test_a_small_budget_is_refused_with_one_that_works(tiny_client):
    with pytest.raises(BudgetError) as refusal:
        tiny_client.generate("JSON:", Trip, max_tokens=3)
    result = tiny_client.generate(
        "JSON:", Trip, max_tokens=refusal.value.needed, finish_in_budget=True, seed=1
    )
    assert isinstance(result.parsed, Trip) and result.budget_narrowed


@pytest.mark.slow
def test_scores_and_choice_probabilities(gpt2_client):
    options = [" Paris", " a banana split"]
    result = gpt2_client.generate(
        "The capital of France is", Choice(options), temperature=0, top_logprobs=3, choice_probabilities=True
    )
    assert [score.token_id for score in result.scores] == result.token_ids
    first = result.scores[0]
    assert len(first.alternatives) == 3 and 0 < first.masked_mass <= 1 - math.exp(first.logprob) + 1e-6
    assert result.choice_probabilities[" Paris"] > 0.99
    assert sum(result.choice_probabilities.values()) == pytest.approx(1)


def test_reasoning_comes_back_apart_from_the_answer(tiny_client):
    settings = {"reasoning_marker": "\nAnswer: ", "reasoning_tokens": 5, "temperature": 0}
    result = tiny_client.generate("Is it raining? Well", Choice(["yes", "no"]), **settings)
    assert result.text in ("yes", "no")
    assert result.reasoning and result.reasoning_tokens == len(result.reasoning_token_ids) == 5
    *_, last = tiny_client.stream("Is it raining? Well", Choice(["yes", "no"]), **settings)
    assert (last.result.reasoning, last.result.text) == (result.reasoning, result.text)


def test_a_refused_constraint_keeps_its_place(tiny_client):
    with pytest.raises(ConstraintError) as refusal:
        next(tiny_client.stream("p", Regex(r"(.)b\1")))
    assert refusal.value.position == 4
    with pytest.raises(ConstraintError) as refusal:
        tiny_client.generate("p", JsonSchema({"properties": {"a": {"type": "text"}}}))
    assert refusal.value.pointer == "/properties/a/type"


@pytest.mark.parametrize(
    "mistaken", ["[0-9]+", {"type": "integer"}, ["a", "b"], re.compile("a"), int, "", {}]
)
def test_what_is_no_constraint_is_never_ignored(tiny_client, mistaken):
    with pytest.raises(ConstraintError):
        tiny_client.generate("p", mistaken)


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        ("", {}, "the prompt is empty"),
        ("a\ud800", {}, "lone surrogate at position 1"),
        ([{"role": "narrator", "content": "x"}], {}, "role must be"),
        (["text"], {}, "role"),
        ("p", {"temperature": math.nan}, "temperature"),
        ("p", {"top_p": 1.5}, "top_p"),
        ("p", {"max_tokens": 0}, "max_tokens"),
        ("p", {"max_tokens": -2}, "max_tokens"),
        ("p", {"seed": "one"}, "seed"),
        ("word " * 9000, {}, "max_context"),
        ("x" * 2_000_000, {}, "max_prompt_size"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
def test_bad_requests_name_the_cause(tiny_client, prompt, settings, cause):
    with pytest.raises(ServiceError, match=cause) as refusal:
        tiny_client.generate(prompt, **settings)
    assert refusal.value.code == "INVALID_ARGUMENT"


def test_a_misspelt_setting_is_refused(tiny_client):
    with pytest.raises(TypeError, match="temprature"):
        tiny_client.generate("p", temprature=0)


def test_threads_share_a_client_and_a_bad_request_fails_alone(tiny_client):
    patterns = ["[0-9]{3}", "(", "[a-f]{3}", "a{2,1}"] * 2
    with ThreadPoolExecutor(len(patterns) + 1) as threads:
        free = threads.submit(tiny_client.generate, "Once", max_tokens=5, temperature=0)
        calls = [threads.submit(tiny_client.generate, "Code: ", Regex(pattern)) for pattern in patterns]
    assert all(re.fullmatch(p, call.result().text) for p, call in zip(patterns[::2], calls[::2], strict=True))
    assert all(isinstance(call.exception(), ConstraintError) for call in calls[1::2])
    assert free.result().completion_tokens == 5


def test_leaving_a_stream_or_a_deadline_cancels_the_work(tiny_sampler, tiny_client):
    before = cancelled(tiny_sampler)
    for _ in tiny_client.stream("Words: ", ENDLESS):
        break
    with tiny_client.stream("Words: ", ENDLESS) as held:
        next(held)
    assert list(held) == []
    with pytest.raises(ServiceError) as failure:
        tiny_client.generate("Words: ", ENDLESS, timeout=1)
    assert failure.value.code == "DEADLINE_EXCEEDED"
    wait_until(lambda: cancelled(tiny_sampler) == before + 3)
    wait_until(lambda: tiny_sampler.metric("guiderail_sampler_running") == 0)


def test_the_async_client_gives_the_same(tiny_sampler, tiny_client):
    asked = ("Digits:", Regex("( [0-9]{3}){2}"))
    client = AsyncClient(tiny_sampler.address)  # made outside the loop

    async def use():
        async with client:
            assert await client.model() == tiny_client.model()
            with pytest.raises(ConstraintError):
                await anext(client.stream("p", Regex("(")))
            texts = [chunk.text async for chunk in client.stream(*asked, seed=5)]
            return "".join(texts), (await client.generate(*asked, seed=5)).text

    assert asyncio.run(use()) == (tiny_client.generate(*asked, seed=5).text,) * 2


def test_leaving_an_async_stream_cancels_the_work(tiny_sampler):
    before = cancelled(tiny_sampler)

    async def use():
        async with AsyncClient(tiny_sampler.address) as client:
            async for _ in client.stream("Words: ", ENDLESS):
                break
            async with client.stream("Words: ", ENDLESS) as held:
                await anext(held)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.generate("Words: ", ENDLESS), 1)
            # Before the channel closes, which would cancel them anyway.
            await asyncio.to_thread(wait_until, lambda: cancelled(tiny_sampler) == before + 3)

    asyncio.run(use())


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--max-queue=4", "--max-batch=4"]], ids=["default", "small queue"])
def test_a_thousand_calls_to_a_real_sampler_all_come_back(shared_indexer, tiny_model, flags):
    async def one(client, number):
        asked = (f"Number {number}:", Regex("[0-9]{3}"))
        if number % 2:
            return (await client.generate(*asked)).text
        return "".join([chunk.text async for chunk in client.stream(*asked)])

    async def use(address):
        async with AsyncClient(address) as client:
            return await asyncio.gather(*(one(client, number) for number in range(1000)))

    with start_sampler(f"--indexer={shared_indexer.address}", *flags, model=tiny_model) as sampler:
        assert all(re.fullmatch("[0-9]{3}", text) for text in asyncio.run(use(sampler.address)))
        refused = sampler.metric("guiderail_rpc_calls_total", code="RESOURCE_EXHAUSTED")
        assert refused < 400
