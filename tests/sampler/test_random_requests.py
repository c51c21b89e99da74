"""Random mixes of every option, crowded into a small batch, keep the promises and change no sample."""

import asyncio
import json
import random
import re

import jsonschema
import pytest

from guiderail import BudgetError, Choice, JsonSchema, Regex
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.errors import RequestError
from sampler_service.core.events import FinishReason
from sampler_service.core.request import Reasoning
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import Rig, ask, save_model

PATTERNS = [
    "",
    "fixed text",
    "[0-9]{2} apples and [a-z]+ pears",
    "(é|🦀)*",
    "yes|yes please|no",
    "[^\n]{3,20}",
    "wor[dk]s?(: [ae], the ke[ey]p?)+",
]
PROMPTS = ["a", "Say ", "See http:", "天气", "Words and more words. " * 9 + "Then "]


def random_request(rng):
    constraint = rng.choice([None, Choice(["", "in", "inky", "in the end"]), *map(Regex, PATTERNS)])
    return ask(
        rng.choice(PROMPTS),
        constraint,
        n=rng.choice([1, 1, 3]),
        max_tokens=rng.choice([1, 2, 6, 14, 30]),
        seed=rng.randrange(1000),
        temperature=rng.choice([0.5, 1]),
        presence_penalty=rng.choice([0, 1]),
        finish_in_budget=rng.random() < 0.7,
        jump_forward=rng.random() < 0.7,
        token_healing=rng.choice([None, None, True, False]),
        reasoning=rng.choice([None, None, None, Reasoning(None, 2), Reasoning("e", 3), Reasoning("So: ", 2)]),
        stop=rng.choice([(), (), ("o",)]),
        top_logprobs=rng.choice([0, 2]),
        choice_probabilities=isinstance(constraint, Choice) and rng.random() < 0.5,
    )


def check(request, result, vocabulary):
    assert len(result.token_ids) <= request.max_tokens
    if request.top_logprobs:
        assert [score.token_id for score in result.scores] == list(result.token_ids)
        assert [score.token_id for score in result.reasoning_scores] == list(result.reasoning_token_ids)
    if request.constraint is None:
        return
    assert result.finish.reason is FinishReason.STOP or not request.finish_in_budget
    if result.finish.reason is FinishReason.STOP:
        assert vocabulary.decode(result.token_ids).decode() == result.text
        if isinstance(request.constraint, Choice):
            assert result.text in request.constraint.options
        else:
            assert re.fullmatch(request.constraint.pattern, result.text)


# Healing that draws a prompt's own last token, and an EOS that ends reasoning, are otherwise too rare.
@pytest.mark.parametrize(
    ("favourites", "chunk"),
    [pytest.param((), 19, marks=pytest.mark.slow), ((25, 64, 68, 220, 50_256), 7)],
    ids=["any", ":, a, e, space, EOS"],
)
def test_random_requests(tmp_path, favourites, chunk):
    model = load_model(ModelSettings(model=save_model(tmp_path, 50_257, favourites)))
    rng, requests = random.Random(0), []
    while len(requests) < 100:
        try:
            requests.append(random_request(rng))
        except RequestError:
            continue

    async def outputs(rig, request):
        try:
            results = await asyncio.wait_for(rig.results(request), 120)
        except BudgetError as error:
            assert error.needed > request.max_tokens
            return []
        for result in results:
            check(request, result, model.vocabulary)
        return [(result.reasoning, result.token_ids, result.finish.reason) for result in results]

    async def together(rig):
        return await asyncio.gather(*[outputs(rig, request) for request in requests])

    with Rig(model, max_batch=5, prefill_chunk=chunk, device_masks=1, max_queue=1000) as rig:
        crowded = asyncio.run(together(rig))
        assert [asyncio.run(outputs(rig, request)) for request in requests] == crowded
    assert sum(map(bool, crowded)) > 70


@pytest.mark.parametrize("jump_forward", [False, True])
@pytest.mark.parametrize("item", [{"type": "integer"}, {"type": "string", "maxLength": 2}])
def test_a_model_that_repeats_itself_still_writes_unique_items(tmp_path, item, jump_forward):
    model = load_model(ModelSettings(model=save_model(tmp_path, 50_257, (1, 11, 16))))  # `"`, `,` and `1`
    repeating = {"type": "array", "items": item, "minItems": 4}
    unique = repeating | {"uniqueItems": True}
    options = {"n": 4, "seed": 0, "max_tokens": 40, "finish_in_budget": True, "jump_forward": jump_forward}
    options["search"] = jump_forward  # searches are slow here, so only half of the cases have them
    with Rig(model) as rig:
        plain, watched = (
            [
                json.loads(result.text)
                for result in rig.samples("a", JsonSchema(json.dumps(schema)), **options)
            ]
            for schema in (repeating, unique)
        )
    validator = jsonschema.Draft202012Validator(unique)
    assert not all(map(validator.is_valid, plain))
    assert all(map(validator.is_valid, watched))
