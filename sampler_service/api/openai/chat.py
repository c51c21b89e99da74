"""`/v1/chat/completions`."""

from __future__ import annotations

from collections.abc import Sequence

from starlette.responses import Response

from guiderail.replies.tools import Offer
from sampler_service.api.http.sending import Json
from sampler_service.api.openai.bodies import ChatBody
from sampler_service.api.openai.chat_messages import messages_of
from sampler_service.api.openai.replies import Reply, chat_request, logprob_entries
from sampler_service.api.openai.tools import ToolSet
from sampler_service.core.errors import RequestError
from sampler_service.core.events import CallPiece, Chunk, Result, TokenScore
from sampler_service.core.request import Request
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
        super().__init__(body, model, wants_logprobs=body.logprobs or body.top_logprobs > 0)
        self._wants_reasoning = body.include_reasoning
        self._begun: set[int] = set()
        self._is_legacy = bool(body.functions)
        if self._is_legacy:
            self.call_reason = "function_call"

    def piece(self, chunk: Chunk) -> Json:
        fields: Json = {} if chunk.sample in self._begun else {"role": "assistant", "content": ""}
        self._begun.add(chunk.sample)
        if chunk.is_reasoning:
            return {"delta": fields | self._reasoning(chunk.text), "logprobs": self._logprobs(())}
        if chunk.text:
            fields["content"] = chunk.text
        if chunk.call is not None and self._is_legacy:
            fields["function_call"] = _call(chunk.call)["function"]
        elif chunk.call is not None:
            fields["tool_calls"] = [{"index": chunk.call.index, **_call(chunk.call)}]
        return {"delta": fields, "logprobs": self._logprobs(chunk.scores)}

    def whole(self, chunks: Sequence[Chunk]) -> Json:
        result = Result.join(chunks)
        message = {"role": "assistant", "content": result.text, "refusal": None} | self._reasoning(
            result.reasoning
        )
        if result.calls:
            calls = [*map(_call, result.calls)]
            message["content"] = result.text if result.text.strip() else None
            message |= {"function_call": calls[0]["function"]} if self._is_legacy else {"tool_calls": calls}
        return {"message": message, "logprobs": self._logprobs(result.scores)}

    def _reasoning(self, text: str) -> Json:
        """Clients know it by either name."""
        return {"reasoning": text, "reasoning_content": text} if text and self._wants_reasoning else {}

    def _logprobs(self, scores: Sequence[TokenScore]) -> Json | None:
        return {"content": logprob_entries(scores), "refusal": None} if self._wants_logprobs else None


def _offer(body: ChatBody) -> Offer:
    if body.functions and body.tools:
        raise RequestError("give tools or the legacy functions, not both", field="functions")
    if body.function_call not in (None, body.tool_choice) and "tool_choice" in body.model_fields_set:
        raise RequestError("give tool_choice or the legacy function_call, not both", field="function_call")
    tools = ToolSet()
    tools.add(body.functions or body.tools, "/functions" if body.functions else "/tools")
    choice = body.function_call or body.tool_choice
    # A reply in the legacy shape has room for one call.
    return tools.offer(choice, body.parallel_tool_calls and not body.functions)


def request_of(body: ChatBody) -> Request:
    documents = {} if body.documents is None else {"documents": body.documents}
    return chat_request(
        body,
        body.reasoning_effort,
        documents,
        messages=messages_of(body.messages),
        offer=_offer(body),
        max_tokens=body.token_limit("max_completion_tokens"),
        logprobs=body.logprobs,
        add_generation_prompt=not body.continue_final_message
        if body.add_generation_prompt is None
        else body.add_generation_prompt,
        continue_final_message=body.continue_final_message,
    )


def chat(sampler: Sampler, body: ChatBody) -> Response:
    return _ChatReply(body, sampler.model.name).response(sampler, [request_of(body)])
