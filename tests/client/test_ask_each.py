"""`ask_each`, the lazy form of `ask_many`, and which errors end it. Each test runs on both clients."""

import asyncio
import math
from contextlib import aclosing, closing
from itertools import count, islice
from typing import Literal

import pytest

from guiderail import AsyncClient, GuiderailError, Quote, Regex, ServiceError
from guiderail.client.asking.decision import question_for
from guiderail.errors import Reason
from harness.services import wait_until

LETTER = Regex("[ab]")


@pytest.fixture(params=["blocking", "async"])
def take(request, tiny_sampler, tiny_client):
    """Return the first `most` outcomes, and close the generator."""

    def blocking(*arguments, most=None, **settings):
        with closing(tiny_client.ask_each(*arguments, **settings)) as outcomes:
            return [*islice(outcomes, most)]

    async def asynchronous(*arguments, most=None, **settings):
        taken = []
        async with (
            AsyncClient(tiny_sampler.address) as client,
            aclosing(client.ask_each(*arguments, **settings)) as outcomes,
        ):
            async for outcome in outcomes:
                taken.append(outcome)
                if len(taken) == most:
                    break
        return taken

    return blocking if request.param == "blocking" else lambda *a, **k: asyncio.run(asynchronous(*a, **k))


def test_endless_prompts_and_sources_are_read_only_a_little_ahead(take):
    numbers = count()
    sources = (chr(0x4E00 + number) for number in count())
    answers = take((f"Go {n}" for n in numbers), Quote, quote_from=sources, concurrency=2, most=3)
    assert answers == ["一", "丁", "丂"]
    assert next(numbers) <= 3 + 4 * 2


def test_an_error_in_place_of_a_prompt_is_its_outcome(take):
    unreadable = GuiderailError("the row is unreadable")
    first, second = take([unreadable, "Go"], LETTER)
    assert first is unreadable and second in "ab"


@pytest.mark.parametrize(("sources", "word"), [("a", "fewer"), ("abc", "more")])
def test_lazy_sources_must_be_as_many_as_the_prompts(take, sources, word):
    with pytest.raises(ValueError, match=word):
        take(["Go", "Go"], Quote, quote_from=iter(sources))


def test_a_detailed_answer_has_the_reply_and_no_made_up_confidence(take):
    [answer] = take(["Go"], LETTER, detailed=True)
    assert answer.result.finish_reason == "stop" and math.isnan(answer.confidence)
    [decided] = take(["Go"], Literal["a", "b"], question="Which?", detailed=True)
    assert 0.5 <= decided.confidence <= 1


def test_closing_it_cancels_what_is_running(take, tiny_sampler):
    def cancelled():
        return tiny_sampler.metric("guiderail_sampler_requests_total", outcome="cancelled")

    # The sampler takes a while to refuse the first prompt, and the second is under way by then.
    before, prompts = cancelled(), ["Why? " * 150_000, "Go"]
    [refusal] = take(prompts, Regex("[ab]{6000}"), stop_loops=False, most=1)
    assert refusal.limit == "max_context"
    wait_until(lambda: cancelled() > before)


def test_the_async_client_reads_an_async_iterable(tiny_sampler):
    async def prompts():
        for prompt in "123":
            yield prompt

    async def ask():
        async with AsyncClient(tiny_sampler.address) as client:
            return await client.ask_many(prompts(), Regex("a"))

    assert asyncio.run(ask()) == ["a"] * 3


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"top_p": 5}, "top_p"),
        ({"top_k": "many"}, "top_k"),
        ({"reason": True, "reasoning_tokens": 10**6}, "reasoning.max_tokens"),
    ],
)
def test_a_faulty_setting_is_raised_once_with_its_field(take, settings, field):
    with pytest.raises(ServiceError) as refusal:
        take(["Go"] * 3, bool, **settings)
    assert refusal.value.field == field


def test_whose_fault_it_is_does_not_depend_on_the_words():
    def refusal(words, **facts):
        return ServiceError(words, code="INVALID_ARGUMENT", **facts)

    question = question_for(bool, {"question": "Is it?"}, is_scored=False, has_source=False)
    for own in [
        refusal("seed is the first word of this", field="messages"),
        refusal("max_tokens does not fit", field="max_tokens", limit="max_context"),
        refusal("questions.0: the question does not fit", field="questions.0", limit="max_context"),
    ]:
        assert question.outcome(own) is own
    for shared in [refusal("non", field="seed"), refusal("non", reason=Reason.INVALID_QUESTION)]:
        with pytest.raises(ServiceError):
            question.outcome(shared)
