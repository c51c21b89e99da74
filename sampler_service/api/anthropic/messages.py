"""`/v1/messages` and `/v1/messages/count_tokens`."""

from __future__ import annotations

import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from secrets import token_hex

from starlette.responses import Response

from sampler_service.api.anthropic.body import MessagesBody, request_of
from sampler_service.api.anthropic.content import Content
from sampler_service.api.anthropic.ending import stop_fields, usage_of
from sampler_service.api.http.sending import GeneratedResponse, Json, SendEvent, json_response
from sampler_service.core.events import Chunk, Finish, FinishReason, Result
from sampler_service.core.sampler import Sampler

_PING_SECONDS = 5  # of silence while a call or a thought is held back, which a proxy could take for a hang


def create_message(sampler: Sampler, body: MessagesBody) -> Response:
    request = request_of(body)
    # A stream's first event has the prompt's length, which the sampler reports only with its last chunk.
    prompt_tokens = sampler.render(request).token_count if body.stream else 0
    omits_thought = body.thinking is not None and body.thinking.display == "omitted"
    content = Content(has_thinking=body.include_reasoning, omits_thought=omits_thought)
    message: Json = {
        "id": f"msg_{token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": sampler.model.name,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage_of(prompt_tokens),
    }

    async def produce(send_event: SendEvent) -> Json | None:
        chunks, last_sent = [], time.monotonic()

        async def send(event: Json) -> None:
            nonlocal last_sent
            last_sent = time.monotonic()
            if body.stream:
                await send_event(event)

        with await sampler.submit(request) as stream:
            await send({"type": "message_start", "message": message})
            async for chunk in _without_output(stream) if body.only_fills_cache else stream:
                chunks.append(chunk)
                for event in content.events(chunk):
                    await send(event)
                if time.monotonic() - last_sent > _PING_SECONDS:
                    await send({"type": "ping"})
        result = Result.join(chunks)
        ending, finish = stop_fields(result, request.stop, sampler.model.vocabulary), result.finish
        usage = usage_of(
            finish.prompt_tokens, finish.cached_tokens, finish.completion_tokens, finish.reasoning_tokens
        )
        await send({"type": "message_delta", "delta": ending, "usage": usage})
        await send({"type": "message_stop"})
        return None if body.stream else message | {"content": content.blocks, **ending, "usage": usage}

    return GeneratedResponse(produce, ending=b"")


async def _without_output(chunks: AsyncIterable[Chunk]) -> AsyncIterator[Chunk]:
    """Yield the one chunk of a reply that was cut off before its first token."""
    async for chunk in chunks:
        if (finish := chunk.finish) is not None:
            cut = Finish(
                reason=FinishReason.LENGTH,
                cut_by="max_tokens",
                prompt_tokens=finish.prompt_tokens,
                reused_tokens=finish.reused_tokens,
            )
            yield Chunk(finish=cut)


def count_tokens(sampler: Sampler, body: MessagesBody) -> Response:
    return json_response({"input_tokens": sampler.render(request_of(body)).token_count})


ROUTES: Sequence[tuple[str, type[MessagesBody], Callable[[Sampler, MessagesBody], Response]]] = (
    ("/v1/messages", MessagesBody, create_message),
    ("/v1/messages/count_tokens", MessagesBody, count_tokens),
)
