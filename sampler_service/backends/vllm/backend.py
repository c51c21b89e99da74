"""The vLLM `Backend`. It has an event loop of its own, on which each of our requests is one task."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from guiderail.errors import GuiderailError
from sampler_service.backends.loading import load_tokenizer
from sampler_service.backends.vllm.engine import engine_options, start_engine
from sampler_service.backends.vllm.plugin import vocabulary_of
from sampler_service.backends.vllm.sample import Sample
from sampler_service.backends.vllm.scores import score_choice
from sampler_service.core.backend import Model
from sampler_service.core.errors import DrainingError, GenerationError, RequestError
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.core.stream import Stream

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_WATCH_SECONDS = 0.25
# Past these, a worker raises, which ends the engine.
_MOST_BIASES, _MOST_STOP_IDS = 1024, 100


class VllmBackend:
    def __init__(self, settings: ModelSettings, limits: SamplerLimits, metrics: Metrics) -> None:
        async def start() -> Any:
            return start_engine(settings, options)

        options = engine_options(settings, limits)
        self.failure: Future[BaseException] = Future()
        self._metrics = metrics
        self._samples: set[Sample] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="vllm", daemon=True).start()
        self._engine = self._run(start()).result()
        self._watching = self._run(self._watch())
        config = self._engine.model_config
        vocabulary = vocabulary_of(config)
        self.model = Model(
            name=settings.model,
            tokenizer=load_tokenizer(replace(settings, model=config.tokenizer)),
            vocabulary=vocabulary,
            input_size=len(vocabulary),
            context_length=min(config.max_model_len - 1, limits.max_context),  # scoring adds a token
            device=str(self._engine.vllm_config.device_config.device),
            dtype=str(config.dtype).removeprefix("torch."),
        )
        metrics.running.set_function(lambda: len(self._samples) - self.waiting)

    @property
    def waiting(self) -> int:
        return sum(not sample.has_begun for sample in self._samples.copy())

    def start(self, prepared: Prepared, stream: Stream) -> None:
        request = prepared.request
        for name, count, most in (
            ("logit_bias", len(request.sampling.logit_bias), _MOST_BIASES),
            ("stop_token_ids", len(request.stop_token_ids), _MOST_STOP_IDS),
        ):
            if count > most:
                raise RequestError(f"on vLLM, {name} takes {most} tokens at most, not {count}", field=name)
        if request.search:
            raise RequestError("on vLLM there is no search: leave search unset", field="search")
        if request.logprobs or request.top_logprobs:
            if request.token_healing:
                raise RequestError("on vLLM, token_healing cannot go with logprobs", field="token_healing")
            prepared = replace(prepared, healing=None)
        # vLLM appends only what it samples, so forced text is sampled too, under its mask.
        prepared = replace(prepared, request=replace(request, jump_forward=False))
        samples = [Sample(self._engine, prepared, number, self._metrics) for number in range(request.n)]
        self._samples.update(samples)
        running = self._run(self._generate(prepared, samples, stream))
        running.add_done_callback(lambda _: self._samples.difference_update(samples))
        stream.on_close.append(running.cancel)  # leaving vLLM's generator aborts its request
        if stream.is_closed:
            running.cancel()

    def close(self) -> None:
        async def shut_down() -> None:
            self._engine.shutdown()

        self._watching.cancel()
        self._run(shut_down()).result()

    def _run(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _generate(self, prepared: Prepared, samples: list[Sample], stream: Stream) -> None:
        async def run(sample: Sample) -> None:
            await sample.run(stream, options)
            self._samples.discard(sample)

        try:
            options = await score_choice(self._engine, prepared)
            async with asyncio.TaskGroup() as group:
                for sample in samples:
                    group.create_task(run(sample))
        except Exception as error:
            stream.send(self._explain(error, prepared.request.id))

    def _explain(self, error: Exception, request_id: str) -> GuiderailError:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if self._engine.errored:
            return DrainingError()
        if isinstance(error, GuiderailError):
            return error
        if type(error).__name__ == "VLLMValidationError":
            return RequestError(
                f"vLLM refuses this: {error}", field=getattr(error, "parameter", None) or "request"
            )
        log.error("generation failed", exc_info=error, extra={"request_ids": [request_id]})
        return GenerationError(f"generation failed with {type(error).__name__}; the log has the details")

    async def _watch(self) -> None:
        while not self._engine.errored:
            await asyncio.sleep(_WATCH_SECONDS)
        self.failure.set_result(self._engine.dead_error)
