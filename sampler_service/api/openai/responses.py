"""`/v1/responses`. Each run of chunks of one kind is an output item, and each change to it an event."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from secrets import token_hex

from starlette.responses import Response

from sampler_service.api.http.body import Fields
from sampler_service.api.http.sending import GeneratedResponse, Json, SendEvent
from sampler_service.api.openai.replies import chat_request, logprob_entries, own_fields
from sampler_service.api.openai.responses_body import LOGPROBS, ResponsesBody
from sampler_service.api.openai.tools import ToolSet
from sampler_service.core.events import Chunk, Finish, FinishReason
from sampler_service.core.request import Request
from sampler_service.core.sampler import Sampler

# For each type of item: its id's prefix, the stem of its events, and what they call its text.
_KINDS = {
    "reasoning": ("rs", "reasoning_text", "text"),
    "message": ("msg", "output_text", "text"),
    "function_call": ("fc", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input", "input"),
}


def usage_of(prompt: int, cached: int, output: int = 0, reasoning: int = 0) -> Json:
    """Each argument is a count of tokens."""
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": prompt + output,
    }


def _as_sent(fields: Fields) -> Json:
    return fields.model_dump(by_alias=True, exclude_unset=True)


class _Item:
    def __init__(self, kind: str, index: int, chunk: Chunk, tools: ToolSet) -> None:
        prefix, self._stem, self._key = _KINDS[kind]
        self.kind, self._index = kind, index
        self._fields: Json = {"id": f"{prefix}_{token_hex(12)}", "type": kind}
        self._place: Json = {"item_id": self._fields["id"], "output_index": index}
        if chunk.call is not None:
            self._fields |= {"call_id": chunk.call.id, **tools.callers_name(chunk.call.name)}
        else:
            own: Json = {"summary": []} if kind == "reasoning" else {"role": "assistant"}
            self._fields |= own
            self._place["content_index"] = 0
        self._has_part = chunk.call is None
        self._status = "in_progress"
        self._texts: list[str] = []
        self._logprobs: list[Json] = []

    def whole(self) -> Json:
        own: Json = {"content": [self._part()]} if self._has_part else {self._key: "".join(self._texts)}
        return self._fields | own | {"status": self._status}

    def opening(self) -> Iterator[Json]:
        item: Json = self.whole() | ({"content": []} if self._has_part else {})
        yield {"type": "response.output_item.added", "output_index": self._index, "item": item}
        if self._has_part:
            yield {"type": "response.content_part.added", **self._place, "part": self._part()}

    def add(self, text: str, logprobs: list[Json]) -> Json:
        self._texts.append(text)
        self._logprobs += logprobs
        return {"type": f"response.{self._stem}.delta", **self._place, "delta": text, **self._rated(logprobs)}

    def closing(self, status: str) -> Iterator[Json]:
        self._status = status
        named = {"name": self._fields["name"]} if self.kind == "function_call" else {}
        text = {self._key: "".join(self._texts)}
        yield {
            "type": f"response.{self._stem}.done",
            **self._place,
            **text,
            **named,
            **self._rated(self._logprobs),
        }
        if self._has_part:
            yield {"type": "response.content_part.done", **self._place, "part": self._part()}
        yield {"type": "response.output_item.done", "output_index": self._index, "item": self.whole()}

    def _part(self) -> Json:
        notes: Json = {"annotations": []} if self.kind == "message" else {}
        return {"type": self._stem, "text": "".join(self._texts), **notes, **self._rated(self._logprobs)}

    def _rated(self, logprobs: list[Json]) -> Json:
        return {"logprobs": logprobs} if self.kind == "message" else {}


class _Output:
    def __init__(self, body: ResponsesBody, model: str) -> None:
        self._body, self._tools = body, body.tool_set()
        self._items: list[_Item] = []
        self._logprobs: list[Json] = []  # of tokens whose text has yet to come
        echoed = (
            "instructions",
            "max_output_tokens",
            "max_tool_calls",
            "parallel_tool_calls",
            "temperature",
            "top_logprobs",
            "top_p",
        )
        self.response: Json = {
            "id": f"resp_{token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            "text": {"format": {"type": "text"}} | _as_sent(body.text),
            "tools": [_as_sent(tool) for tool in body.tools if not tool.is_hosted],
            "tool_choice": body.tool_choice.type if body.tool_choice.is_mode else _as_sent(body.tool_choice),
            "store": False,
            **dict.fromkeys(["error", "incomplete_details", "previous_response_id", "usage"]),
            **{name: getattr(body, name) for name in echoed},
        }

    def events(self, chunk: Chunk) -> Iterator[Json]:
        kind, text = "reasoning" if chunk.is_reasoning else "message", chunk.text
        if chunk.call is not None:
            kind, text = "custom_tool_call" if chunk.call.is_custom else "function_call", chunk.call.arguments
        is_call = chunk.call is not None and bool(chunk.call.name)
        is_shown = self._body.include_reasoning or not chunk.is_reasoning
        self._logprobs = self._logprobs + logprob_entries(chunk.scores) if kind == "message" else []
        if is_call or (text and is_shown and (not self._items or self._items[-1].kind != kind)):
            yield from self._begin(kind, chunk)
        if text and is_shown:
            yield self._items[-1].add(text, self._logprobs)
            self._logprobs = []
        if chunk.finish is not None:
            is_cut = chunk.finish.reason is FinishReason.LENGTH
            if not is_cut and all(item.kind == "reasoning" for item in self._items):
                yield from self._begin("message", chunk)
            yield from self._end("incomplete" if is_cut else "completed", chunk.finish)

    def _begin(self, kind: str, chunk: Chunk) -> Iterator[Json]:
        if self._items:
            yield from self._items[-1].closing("completed")
        self._items.append(_Item(kind, len(self._items), chunk, self._tools))
        yield from self._items[-1].opening()

    def _end(self, status: str, finish: Finish) -> Iterator[Json]:
        if self._items:
            yield from self._items[-1].closing(status)
        self.response = self.response | {
            "status": status,
            "incomplete_details": None if status == "completed" else {"reason": "max_output_tokens"},
            "output": [item.whole() for item in self._items],
            **own_fields(finish),
            "usage": usage_of(
                finish.prompt_tokens, finish.cached_tokens, finish.completion_tokens, finish.reasoning_tokens
            ),
        }
        yield {"type": f"response.{status}", "response": self.response}


def request_of(body: ResponsesBody) -> Request:
    request = chat_request(
        body,
        body.effort(),
        {},
        messages=body.messages(),
        offer=body.tool_set().offer(body.tool_choice, body.parallel_tool_calls),
        max_tokens=body.token_limit("max_output_tokens"),
        logprobs=LOGPROBS in body.include,
    )
    return replace(request, offer=replace(request.offer, most=request.offer.most or body.max_tool_calls))


def respond(sampler: Sampler, body: ResponsesBody) -> Response:
    request = request_of(body)
    output, numbers = _Output(body, sampler.model.name), count()

    async def produce(send_event: SendEvent) -> Json | None:
        async def send(event: Json) -> None:
            if body.stream:
                await send_event(event | {"sequence_number": next(numbers)})

        with await sampler.submit(request) as stream:
            for kind in ("response.created", "response.in_progress"):
                await send({"type": kind, "response": output.response})
            async for chunk in stream:
                for event in output.events(chunk):
                    await send(event)
        return None if body.stream else output.response

    return GeneratedResponse(produce, ending=b"")
