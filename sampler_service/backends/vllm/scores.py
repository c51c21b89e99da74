"""The model's own probabilities for tokens that are known, from vLLM's `prompt_logprobs`."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any
from uuid import uuid4

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.events import Alternative, OptionScore, TokenScore
from sampler_service.core.prepared import Prepared
from sampler_service.core.request import Request
from sampler_service.text.choice_scores import score_options


def prompt_for(tokens: list[int], request: Request) -> dict[str, Any]:
    """Return vLLM's prompt. Its salt is a hash, as vLLM limits a salt's length and characters."""
    salt = hashlib.sha256(request.cache_salt.encode(errors="surrogatepass")).hexdigest()
    return {"prompt_token_ids": [*tokens]} | ({"cache_salt": salt} if request.cache_salt else {})


def score_of(token: int, logprobs: dict[int, Any], alternatives: int, vocabulary: Vocabulary) -> TokenScore:
    likeliest = sorted(logprobs, key=lambda each: -logprobs[each].logprob)[:alternatives]
    others = tuple(Alternative(each, vocabulary.decode([each]), logprobs[each].logprob) for each in likeliest)
    return TokenScore(token, vocabulary.decode([token]), logprobs[token].logprob, 0.0, others)


async def score_tokens(
    engine: Any,
    tokens: list[int],
    count: int,
    alternatives: int,
    prepared: Prepared,
    masked: Sequence[float] = (),
) -> list[TokenScore]:
    """Score the last `count` tokens. `masked` are their log-probabilities among what their masks allowed."""
    if not count:
        return []
    params = import_module("vllm").SamplingParams(
        max_tokens=1, prompt_logprobs=alternatives, detokenize=False
    )
    prompt, vocabulary = prompt_for(tokens, prepared.request), prepared.vocabulary
    outputs = [output async for output in engine.generate(prompt, params, uuid4().hex)]
    found = zip(tokens[-count:], outputs[-1].prompt_logprobs[-count:], strict=True)
    scores = [score_of(token, logprobs, alternatives, vocabulary) for token, logprobs in found]
    for at, logprob in enumerate(masked):
        scores[at] = replace(scores[at], masked_mass=max(-math.expm1(scores[at].logprob - logprob), 0.0))
    return scores


async def score_choice(engine: Any, prepared: Prepared) -> tuple[OptionScore, ...]:
    """One request for each option, if their probabilities were asked for."""
    if not prepared.options:
        return ()
    async with asyncio.TaskGroup() as group:
        tasks = {
            text: group.create_task(
                score_tokens(
                    engine, [*prepared.prompt[: prepared.option_start], *tokens], len(tokens), 0, prepared
                )
            )
            for text, tokens in prepared.options.items()
        }
    totals = {text: sum(score.logprob for score in task.result()) for text, task in tasks.items()}
    return score_options(prepared.options, totals)
