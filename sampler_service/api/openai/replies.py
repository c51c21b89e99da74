"""What the routes share: the sampler's request for a body, and a reply as choices."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from secrets import token_hex
from typing import Any

from guiderail.service.logs import request_id
from sampler_service.api.http.sending import GeneratedResponse, Json, SendEvent
from sampler_service.api.openai.bodies import Body, ChattingBody
from sampler_service.api.openai.constraints import constraint_of
from sampler_service.core.events import Alternative, Chunk, Finish, FinishReason, Overruled, TokenScore
from sampler_service.core.request import UNSET, Reasoning, Request, Sampling
from sampler_service.core.sampler import Sampler
from sampler_service.core.tasks import run_together

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON cannot spell


def request_for(body: Body, **fields: Any) -> Request:
    settings = {name: getattr(body, name) for name in Sampling.__dataclass_fields__}
    settings |= {"top_k": 0 if body.top_k == UNSET else body.top_k}
    settings["logit_bias"] = tuple(body.logit_bias.items())
    return Request(
        constraint=constraint_of(body),
        sampling=Sampling(**settings),
        n=body.n,
        stop=tuple(body.stop),
        stop_token_ids=tuple(body.stop_token_ids),
        min_tokens=body.min_tokens,
        skip_special_tokens=body.skip_special_tokens,
        add_special_tokens=body.add_special_tokens,
        finish_in_budget=body.finish_in_budget,
        quote_from=body.quote_from,
        choice_probabilities=body.choice_probabilities,
        stop_loops=body.stop_loops,
        search=body.search,
        cache_salt=body.salt,
        id=request_id.get(),
        **fields,
    )


def chat_request(body: ChattingBody, effort: str | None, variables: Json, **fields: Any) -> Request:
    """`effort` goes to the chat template, which may know it or only whether to think."""
    if effort is not None:
        variables = variables | {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    reasoning = None
    if body.reasoning_marker is not None or body.reasoning_tokens is not None:
        reasoning = Reasoning(body.reasoning_marker, body.reasoning_tokens)
    descriptions = [(form.json_schema or form).description for form in body.formats().values()]
    return request_for(
        body,
        template_variables=variables | body.chat_template_kwargs,
        reasoning=reasoning,
        thinking_token_budget=body.thinking_token_budget,
        schema_in_prompt=body.schema_in_prompt,
        schema_description="".join(dict.fromkeys(descriptions)),
        top_logprobs=body.top_logprobs,
        **fields,
    )


def finite(logprob: float) -> float:
    return logprob if logprob > _LEAST_LOGPROB else _LEAST_LOGPROB


def logprob_entries(scores: Iterable[TokenScore]) -> list[Json]:
    def rated(token: TokenScore | Alternative) -> Json:
        text = token.token.decode(errors="replace")
        return {"token": text, "bytes": list(token.token), "logprob": finite(token.logprob)}

    return [
        rated(score)
        | {"top_logprobs": [*map(rated, score.alternatives)]}
        | {"forced": score.is_forced, "masked_mass": score.masked_mass}  # OpenAI has neither
        for score in scores
    ]


class Reply(ABC):
    """The frame of a route's answer. Each prompt has `body.n` choices in a row."""

    id_prefix: str
    whole_object: str
    piece_object: str
    call_reason = "tool_calls"  # the `finish_reason` of a choice that has calls

    def __init__(self, body: Body, model: str, wants_logprobs: bool) -> None:
        self._body, self._wants_logprobs = body, wants_logprobs
        self._head = {"id": self.id_prefix + token_hex(12), "created": int(time.time()), "model": model}

    @abstractmethod
    def piece(self, chunk: Chunk) -> Json:
        """A streamed choice's own fields. Each choice's chunks come in order, with its index as `sample`."""

    @abstractmethod
    def whole(self, chunks: Sequence[Chunk]) -> Json:
        """A whole choice's own fields."""

    def response(self, sampler: Sampler, requests: Sequence[Request]) -> GeneratedResponse:
        return GeneratedResponse(lambda send_event: self._produce(sampler, requests, send_event))

    async def _produce(
        self, sampler: Sampler, requests: Sequence[Request], send_event: SendEvent
    ) -> Json | None:
        chunks: dict[int, list[Chunk]] = defaultdict(list)
        finishes: dict[int, Finish] = {}
        piece_head = self._head | {"object": self.piece_object}

        async def run(request: Request, first_index: int) -> None:
            with await sampler.submit(request) as stream:
                async for own in stream:
                    chunk = replace(own, sample=first_index + own.sample) if first_index else own
                    if chunk.finish is not None:
                        finishes[chunk.sample] = chunk.finish
                    if self._body.stream:
                        await send_event(piece_head | {"choices": [self._choice(chunk, self.piece(chunk))]})
                    else:
                        chunks[chunk.sample].append(chunk)

        await run_together(run(request, at * self._body.n) for at, request in enumerate(requests))
        usage = _usage(finishes, self._body.n)
        if not self._body.stream:
            choices = [self._choice(chunks[index][-1], self.whole(chunks[index])) for index in sorted(chunks)]
            return self._head | {"object": self.whole_object, "choices": choices, "usage": usage}
        if self._body.stream_options.include_usage:
            await send_event(piece_head | {"choices": [], "usage": usage})
        return None

    def _choice(self, last: Chunk, fields: Json) -> Json:
        if last.finish is None:
            return {"index": last.sample, **fields, "finish_reason": None}
        reasons = {FinishReason.LENGTH: "length", FinishReason.TOOL_CALLS: self.call_reason}
        reason = reasons.get(last.finish.reason, "stop")
        own = own_fields(last.finish, lists_tokens=self._wants_logprobs)
        return {"index": last.sample, **fields, "finish_reason": reason, **own}


def _overruled(place: Overruled, lists_tokens: bool) -> Json:
    fields = {
        "path": place.path,
        "text": place.text,
        "wanted": place.wanted,
        "probability": place.probability,
    }
    if lists_tokens and place.tokens:
        return fields | {"token_start": place.tokens.start, "token_end": place.tokens.stop}
    return fields


def own_fields(finish: Finish, *, lists_tokens: bool = False) -> Json:
    """What OpenAI's replies have no place for. One that `lists_tokens`, in `logprobs`, can refer to them."""
    asked = {
        "choice_probabilities": {score.option: score.probability for score in finish.options},
        "quotes": [*map(vars, finish.quotes)],
        "cut_by": finish.cut_by,
        "reasoning_cut": finish.reasoning_cut,
    }
    overruled = [_overruled(place, lists_tokens) for place in finish.overruled]
    always = {"budget_narrowed": finish.budget_narrowed, "overruled": overruled}
    return always | {name: each for name, each in asked.items() if each}


def _usage(finishes: dict[int, Finish], n: int) -> Json:
    prompts = [finish for index, finish in finishes.items() if index % n == 0]
    prompt_tokens = sum(finish.prompt_tokens for finish in prompts)
    completion_tokens = sum(finish.completion_tokens for finish in finishes.values())
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(finish.cached_tokens for finish in prompts)},
        "completion_tokens_details": {"reasoning_tokens": sum(f.reasoning_tokens for f in finishes.values())},
    }
