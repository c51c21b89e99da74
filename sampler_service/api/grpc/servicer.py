"""The sampler's gRPC service: messages to requests, and chunks back to messages."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Sequence, Sized
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message as Proto

from guiderail.constraints.labels import Option
from guiderail.service.logs import request_id
from guiderail.service.messages import constraint_from_proto
from guiderail.service.tools import TOOL_FIELDS, offer_from_proto
from guiderail.v1 import sampler_pb2 as wire
from guiderail.v1.sampler_pb2_grpc import SamplerServiceServicer
from sampler_service.core.decisions import check_question_count
from sampler_service.core.errors import RequestError
from sampler_service.core.events import CallPiece, Chunk, Finish, FinishReason, Result, TokenScore
from sampler_service.core.questions import MAX_OPTIONS, Question
from sampler_service.core.request import MAX_STOP_STRINGS, Message, Reasoning, Request, Sampling, ToolCall
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import MAX_LISTED_OBJECTS

SERVICE_NAME = wire.DESCRIPTOR.services_by_name["SamplerService"].full_name

_SMALL_BYTES = 4096  # a request of this size is read in less time than a thread takes to start on it
_REASONS = {
    FinishReason.STOP: wire.FINISH_REASON_STOP,
    FinishReason.STOP_STRING: wire.FINISH_REASON_STOP_STRING,
    FinishReason.LENGTH: wire.FINISH_REASON_LENGTH,
    FinishReason.TOOL_CALLS: wire.FINISH_REASON_TOOL_CALLS,
}


def _set_fields(message: Proto) -> dict[str, Any]:
    """The messages name their fields as `Request` does, so what is unset takes its default."""
    return {field.name: value for field, value in message.ListFields()}


def _read_message(turn: wire.ChatMessage) -> Message:
    calls = [
        ToolCall.custom(call.name, call.arguments, call.id)
        if call.is_custom
        else ToolCall(call.name, call.arguments, call.id)
        for call in turn.tool_calls
    ]
    return Message(turn.role, turn.content, tuple(calls), turn.tool_call_id, turn.reasoning)


def _read_variables(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(variables := json.loads(text), dict):
            return variables
    raise RequestError("chat_template_kwargs must be a JSON object", field="chat_template_kwargs")


def _refuse_unknown_fields(message: Proto) -> None:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        text = "the request has a field that this server does not know; is the client newer than the server?"
        raise RequestError(text, field="request")


def _refuse_too_many(*lists: Sized, messages: Sequence[wire.ChatMessage]) -> None:
    """Count a request's parts before any becomes an object. An empty one takes only two bytes to send."""
    count = len(messages) + sum(map(len, lists))
    if count <= MAX_LISTED_OBJECTS:
        count += sum(len(turn.tool_calls) for turn in messages)
    if count > MAX_LISTED_OBJECTS:
        text = f"the request is too large: it has more than {MAX_LISTED_OBJECTS} messages, calls and tools"
        raise RequestError(text, field="request")


def _read_question(message: wire.Question) -> Question:
    listed = message.options[: MAX_OPTIONS + 1]  # one too many is enough to have the question refused
    try:
        options = [Option(json.loads(each.value), each.description) for each in listed]
    except (ValueError, RecursionError):
        raise RequestError("an option's value must be JSON text", field="questions") from None
    return Question(message.instructions, tuple(options), message.is_scale)


def _read_request(message: wire.GenerateRequest) -> Request:
    _refuse_too_many(message.tools, message.tool_choice.names, messages=message.messages)
    _refuse_unknown_fields(message)
    fields: dict[str, Any] = _set_fields(message) | {
        "messages": tuple(map(_read_message, message.messages)),
        "offer": offer_from_proto(message),
        "sampling": Sampling(**_set_fields(message.sampling)),
        "stop": tuple(message.stop[: MAX_STOP_STRINGS + 1]),  # one too many is enough to have it refused
    }
    if "constraint" in fields:
        fields["constraint"] = constraint_from_proto(message.constraint)
    if "reasoning" in fields:
        fields["reasoning"] = Reasoning(**_set_fields(message.reasoning))
    if "chat_template_kwargs" in fields:
        fields["template_variables"] = _read_variables(fields.pop("chat_template_kwargs"))
    return Request(
        **{name: value for name, value in fields.items() if name not in TOOL_FIELDS}, id=request_id.get()
    )


async def _request_of(message: wire.GenerateRequest) -> Request:
    """Reading a large request must not hold up the streams on this loop."""
    is_small = message.ByteSize() < _SMALL_BYTES
    return _read_request(message) if is_small else await asyncio.to_thread(_read_request, message)


def _read_decision(message: wire.DecideRequest) -> tuple[Request, list[Question]]:
    check_question_count(len(message.questions))
    _refuse_too_many(messages=message.messages)
    _refuse_unknown_fields(message)
    messages = tuple(map(_read_message, message.messages))
    subject = Request(messages=messages, cache_salt=message.cache_salt, id=request_id.get())
    return subject, [*map(_read_question, message.questions)]


def _scores(scores: Iterable[TokenScore]) -> list[wire.TokenScore]:
    return [
        wire.TokenScore(
            token_id=score.token_id,
            token=score.token,
            logprob=score.logprob,
            masked_mass=score.masked_mass,
            alternatives=[
                wire.Alternative(token_id=other.token_id, token=other.token, logprob=other.logprob)
                for other in score.alternatives
            ],
        )
        for score in scores
    ]


def _finish(finish: Finish) -> wire.Finish:
    return wire.Finish(
        reason=_REASONS[finish.reason],
        prompt_tokens=finish.prompt_tokens,
        cached_tokens=finish.cached_tokens,
        completion_tokens=finish.completion_tokens,
        reasoning_tokens=finish.reasoning_tokens,
        forced_tokens=finish.forced_tokens,
        cut_by=finish.cut_by,
        reasoning_cut=finish.reasoning_cut,
        budget_narrowed=finish.budget_narrowed,
        options=[
            wire.OptionScore(option=score.option, probability=score.probability, logprob=score.logprob)
            for score in finish.options
        ],
        quotes=[wire.QuoteSpan(**vars(quote)) for quote in finish.quotes],
        overruled=[
            wire.Overruled(path=each.path, text=each.text, wanted=each.wanted, probability=each.probability)
            for each in finish.overruled
        ],
    )


def _calls(pieces: Iterable[CallPiece]) -> list[wire.ToolCall]:
    return [wire.ToolCall(**vars(piece)) for piece in pieces]


def _piece(chunk: Chunk) -> wire.Sample:
    finish, scores = None if chunk.finish is None else _finish(chunk.finish), _scores(chunk.scores)
    if not chunk.is_reasoning:
        return wire.Sample(
            index=chunk.sample,
            text=chunk.text,
            token_ids=chunk.token_ids,
            scores=scores,
            tool_calls=_calls([chunk.call] if chunk.call else []),
            finish=finish,
        )
    return wire.Sample(
        index=chunk.sample,
        reasoning=chunk.text,
        reasoning_token_ids=chunk.token_ids,
        reasoning_scores=scores,
        finish=finish,
    )


def _whole(index: int, result: Result) -> wire.Sample:
    return wire.Sample(
        index=index,
        text=result.text,
        token_ids=result.token_ids,
        scores=_scores(result.scores),
        reasoning=result.reasoning,
        reasoning_token_ids=result.reasoning_token_ids,
        reasoning_scores=_scores(result.reasoning_scores),
        tool_calls=_calls(result.calls),
        finish=_finish(result.finish),
    )


class SamplerServicer(SamplerServiceServicer):
    """Errors are simply raised: the server's interceptor makes statuses of them."""

    sampler: Sampler  # set once the model has loaded; until then the interceptor lets no call in

    async def Generate(self, request: wire.GenerateRequest, context: object) -> wire.GenerateResponse:
        with await self.sampler.submit(await _request_of(request)) as stream:
            results = await stream.results()
        return wire.GenerateResponse(samples=[_whole(index, result) for index, result in enumerate(results)])

    async def GenerateStream(
        self, request: wire.GenerateRequest, context: object
    ) -> AsyncIterator[wire.GenerateStreamResponse]:
        with await self.sampler.submit(await _request_of(request)) as stream:
            async for chunk in stream:
                yield wire.GenerateStreamResponse(chunk=_piece(chunk))

    async def Decide(self, request: wire.DecideRequest, context: object) -> wire.DecideResponse:
        found = await self.sampler.decide(*await asyncio.to_thread(_read_decision, request))
        return wire.DecideResponse(
            decisions=[wire.Decision(probabilities=each) for each in found.probabilities],
            prompt_tokens=found.prompt_tokens,
            cached_tokens=found.cached_tokens,
        )

    async def GetModel(self, request: wire.GetModelRequest, context: object) -> wire.GetModelResponse:
        model = self.sampler.model
        return wire.GetModelResponse(
            name=model.name,
            has_chat_template=model.has_chat_template,
            context_length=model.context_length,
            vocabulary_size=len(model.vocabulary),
            vocabulary_fingerprint=model.vocabulary.fingerprint,
            device=model.device,
            dtype=model.dtype,
        )
