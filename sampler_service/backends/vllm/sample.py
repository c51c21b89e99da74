"""One sample, as one or more of vLLM's requests.

vLLM's engine core masks each step with a cursor of its own. The sample's guide follows here, so it checks
every token, and it decides what the text is and when it ends. Where it takes a turn that the engine cannot
(around a mask of its own, at the end of reasoning, or when `finish_in_budget` first refuses a token), a new
request goes on from there, and finds the tokens so far in vLLM's prefix cache.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from importlib import import_module
from typing import Any
from uuid import uuid4

import numpy as np

from guiderail.index.memory import TooSlow
from sampler_service.backends.vllm.scores import prompt_for, score_of, score_tokens
from sampler_service.backends.vllm.start import KEY, Start
from sampler_service.core.errors import GenerationError
from sampler_service.core.events import OptionScore
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared
from sampler_service.core.stream import Stream
from sampler_service.guidance.guide import Guide
from sampler_service.text.transcript import Transcript

_BRIEF_SECONDS = 0.005  # for a move on the event loop


class Sample:
    def __init__(self, engine: Any, prepared: Prepared, number: int, metrics: Metrics) -> None:
        request = prepared.request
        self.has_begun = False
        self._engine, self._prepared, self._number, self._metrics = engine, prepared, number, metrics
        self._transcript = Transcript(prepared, number)
        self._guide = Guide(prepared, self._transcript)
        self._tokens = prepared.prompt[: -1 if prepared.healing else None]  # for the model
        self._taken: list[int] = []  # by the cursor
        self._cached_tokens = 0
        self._alternatives = request.top_logprobs if request.logprobs or request.top_logprobs else None
        # vLLM scores a token after its mask. The model's own scores take a second pass, which the chunks
        # await.
        self._masked_logprobs: list[float] | None = None
        if self._alternatives is not None and prepared.index is not None:
            self._masked_logprobs = []
        self._guide.move()

    async def run(self, stream: Stream, options: tuple[OptionScore, ...]) -> None:
        while not self._guide.is_done:
            await self._go_on(stream)
        if masked := self._masked_logprobs:
            count = self._alternatives or 0
            for score in await score_tokens(
                self._engine, self._tokens, len(masked), count, self._prepared, masked
            ):
                self._transcript.add_score(score)
        stream.send(self._transcript.flush(self._cached_tokens, options))

    async def _go_on(self, stream: Stream) -> None:
        """Make one request, and follow it for as long as the guide does."""
        prompt, taken = prompt_for(self._tokens, self._prepared.request), len(self._taken)
        has_own_mask = self._guide.has_own_mask
        priority = self._number if self._engine.vllm_config.scheduler_config.policy == "priority" else 0
        outputs = self._engine.generate(prompt, self._sampling_params(), uuid4().hex, priority=priority)
        async with aclosing(outputs):
            async for output in outputs:
                if not self.has_begun:
                    self.has_begun, self._cached_tokens = True, output.num_cached_tokens or 0
                [new] = output.outputs
                if new.finish_reason in ("error", "abort"):
                    raise GenerationError("vLLM ended the request with an error; the log has the details")
                for at, token in enumerate(new.token_ids):
                    if not await self._take(token, new.logprobs[at] if new.logprobs else None, stream):
                        return
                if self._masked_logprobs is None:
                    stream.send(self._transcript.flush())
        if len(self._taken) == taken and not has_own_mask:
            raise GenerationError("vLLM ended the request with no token")

    async def _take(self, token: int, logprobs: Any, stream: Stream) -> bool:
        """Return whether the guide goes on as the engine will."""
        guide, room, healing = self._guide, self._transcript.room, self._guide.healing
        had_own_mask = guide.has_own_mask
        if guide.refuses(token):
            guide.take(token)
            return False
        score = None
        if logprobs is not None and self._masked_logprobs is None:
            score = score_of(token, logprobs, self._alternatives or 0, self._prepared.vocabulary)
        read = guide.take(token, score)
        if read and self._masked_logprobs is not None:
            self._masked_logprobs.append(logprobs[token].logprob)
        self._tokens += read
        self._taken += [token] if healing is None else healing.rest_of(token)
        self._metrics.tokens.labels("drawn").inc()

        def move_slowly() -> None:
            with stream.taking_turns():
                guide.move()

        try:
            while guide.is_moving:
                guide.apply(guide.find_move(_BRIEF_SECONDS))
        except TooSlow:
            await asyncio.to_thread(move_slowly)
        is_plain = not (had_own_mask or guide.has_own_mask or guide.is_done)
        return bool(read) and is_plain and self._transcript.room == room - 1

    def _sampling_params(self) -> Any:
        vllm, prepared, room = import_module("vllm.sampling_params"), self._prepared, self._transcript.room
        request, sampling = prepared.request, prepared.request.sampling
        limits: dict[str, Any] = {
            "max_tokens": min(
                room + self._guide.may_look_past_budget,
                self._engine.model_config.max_model_len - len(self._tokens),
            )
        }
        if self._guide.has_own_mask:
            limits = {"max_tokens": 1, "extra_args": {KEY: self._guide.mask.tobytes()}}
        elif prepared.index is not None:
            start = Start.of(prepared.index, self._taken, room if self._guide.is_narrowed else None)
            limits["extra_args"] = {KEY: start._asdict()}
        else:
            limits["min_tokens"] = min(max(request.min_tokens - self._transcript.length, 0), room)
        if "extra_args" in limits:
            limits["structured_outputs"] = vllm.StructuredOutputsParams(regex="")  # those stand in for it
        # Under a mask, the engine would keep a stop token out of a match. The guide ends free text at it.
        stop_ids = request.stop_token_ids if prepared.index is None else ()
        seed = None
        if sampling.seed is not None:
            parts = [sampling.seed % 2**64, self._number, len(self._taken)]
            seed = int(np.random.default_rng(parts).integers(2**63))
        return vllm.SamplingParams(
            temperature=sampling.temperature,
            top_k=sampling.top_k if sampling.top_p else 1,
            top_p=sampling.top_p or 1.0,
            min_p=sampling.min_p,
            repetition_penalty=sampling.repetition_penalty,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            logit_bias=dict(sampling.logit_bias) or None,
            seed=seed,
            logprobs=self._alternatives,
            stop_token_ids=[*prepared.vocabulary.eos_ids, *stop_ids],
            detokenize=False,
            output_kind=vllm.RequestOutputKind.DELTA,
            **limits,
        )
