"""`/v1/chat/completions`."""

from __future__ import annotations

from collections.abc import Sequence

from starlette.responses import Response

from sampler_service.api.http.sending import Json
from sampler_service.api.openai.bodies import ChatBody, ChatMessage
from sampler_service.api.openai.replies import Reply, chat_request, logprob_entries
from sampler_service.core.errors import RequestError
from sampler_service.core.events import CallPiece, Chunk, Result, TokenScore
from sampler_service.core.request import Message, Request, ToolCall
from sampler_service.core.sampler import Sampler


def _call(piece: CallPiece) -> Json:
    kind, key = ("custom", "input") if piece.is_custom else ("function", "arguments")
    if not piece.name:
        return {kind: {key: piece.arguments}}
    return {"id": piece.id, "type": kind, kind: {"name": piece.name, key: piece.arguments}}


class _ChatReply(Reply):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    piece_object = "chat.completion.chunk"

    def __init__(self, body: ChatBody, model: str) -> None:
        super().__init__(body, model)
        self._wants_logprobs = body.logprobs or body.top_logprobs > 0
        self._wants_reasoning = body.include_reasoning
        self._begun: set[int] = set()

    def piece(self, chunk: Chunk) -> Json:
        fields: Json = {} if chunk.sample in self._begun else {"role": "assistant", "content": ""}
        self._begun.add(chunk.sample)
        if chunk.is_reasoning:
            return {"delta": fields | self._reasoning(chunk.text), "logprobs": self._logprobs(())}
        if chunk.text:
            fields["content"] = chunk.text
        if chunk.call is not None:
            fields["tool_calls"] = [{"index": chunk.call.index, **_call(chunk.call)}]
        return {"delta": fields, "logprobs": self._logprobs(chunk.scores)}

    def whole(self, chunks: Sequence[Chunk]) -> Json:
        result = Result.join(chunks)
        message = {"role": "assistant", "content": result.text, "refusal": None} | self._reasoning(
            result.reasoning
        )
        if result.calls:
            message |= {
                "content": result.text if result.text.strip() else None,
                "tool_calls": [*map(_call, result.calls)],
            }
        return {"message": message, "logprobs": self._logprobs(result.scores)}

    def _reasoning(self, text: str) -> Json:
        """Clients know it by either name."""
        return {"reasoning": text, "reasoning_content": text} if text and self._wants_reasoning else {}

    def _logprobs(self, scores: Sequence[TokenScore]) -> Json | None:
        return {"content": logprob_entries(scores), "refusal": None} if self._wants_logprobs else None


def _message(message: ChatMessage) -> Message:
    calls = []
    for call in message.tool_calls:
        if call.custom is not None:
            calls.append(ToolCall.custom(call.custom.name, call.custom.input, call.id))
        elif call.function is not None:
            calls.append(ToolCall(call.function.name, call.function.arguments, call.id))
        else:
            raise RequestError(
                "each of a message's tool_calls has a function, or else is custom", field="messages"
            )
    text = "\n".join(part.text for part in message.content)
    return Message(
        message.role, text, tuple(calls), message.tool_call_id, message.reasoning or message.reasoning_content
    )


def request_of(body: ChatBody) -> Request:
    budgets = {body.max_tokens, body.max_completion_tokens} - {None}
    if len(budgets) > 1:
        raise RequestError("max_tokens and max_completion_tokens differ", field="max_completion_tokens")
    documents = {} if body.documents is None else {"documents": body.documents}
    return chat_request(
        body,
        body.reasoning_effort,
        documents,
        messages=tuple(map(_message, body.messages)),
        max_tokens=next(iter(budgets), None),
        logprobs=body.logprobs,
        add_generation_prompt=not body.continue_final_message
        if body.add_generation_prompt is None
        else body.add_generation_prompt,
        continue_final_message=body.continue_final_message,
    )


def chat(sampler: Sampler, body: ChatBody) -> Response:
    return _ChatReply(body, sampler.model.name).response(sampler, [request_of(body)])
