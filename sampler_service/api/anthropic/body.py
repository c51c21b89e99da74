"""The body of `/v1/messages` and of its `count_tokens`, and the sampler's `Request` for it.

The body extends that of a chat, so guiderail's own fields mean here what they mean on the other routes.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from sampler_service.api.anthropic.history import Texts, Turn, messages_of, tool_changes
from sampler_service.api.anthropic.tools import Tool, ToolChoice, offer_for
from sampler_service.api.http.body import Fields, Unsupported
from sampler_service.api.openai.bodies import (
    ChattingBody,
    Effort,
    ResponseFormat,
    Stops,
    is_default,
    is_plain_text,
)
from sampler_service.api.openai.replies import chat_request
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Request


class OutputConfig(Fields):
    unset_by = {"format": is_plain_text, "effort": is_default}

    format: ResponseFormat | None = None
    effort: Effort | None = None


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)
    display: str = "summarized"  # the whole thought comes back, unless this is "omitted"


class MessagesBody(ChattingBody):
    unsupported = {
        **ChattingBody.unsupported,
        "thread": Unsupported(
            "this server keeps no state, so send the whole history each time: leave thread unset (in the "
            'anthropic package, give thread() unsupported_request_behavior="continue_unthreaded")'
        ),
        "compaction": Unsupported("this server does not support it: ask for a summary in a message"),
        # A chat completion has these, and passing them over would change the reply.
        "logprobs": Unsupported("it needs /v1/chat/completions"),
        "documents": Unsupported("give them as document blocks"),
        "max_completion_tokens": Unsupported("this route calls it max_tokens"),
        "reasoning_effort": Unsupported("this route calls it output_config.effort", ("default", "auto")),
        **dict.fromkeys(["functions", "function_call"], Unsupported("give tools and tool_choice", ("auto",))),
    }
    harmless = ChattingBody.harmless | {"mcp_servers"}  # whose `allowed_tools` are hosted ones
    unset_by = {**ChattingBody.unset_by, "output_format": is_plain_text}

    messages: list[Turn] = Field(min_length=1)
    system: Texts = []
    tools: list[Tool] = []  # type: ignore[assignment]
    tool_choice: ToolChoice = ToolChoice.model_validate({"type": "auto"})  # type: ignore[assignment]
    stop_sequences: Stops = []
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig.model_validate({})
    output_format: ResponseFormat | None = None  # the older spelling of `output_config.format`
    metadata: dict[str, Any] = {}
    continue_final_message: bool | None = None  # None: if the last message is the assistant's
    add_generation_prompt: bool | None = None

    @property
    def salt(self) -> str:
        user = self.metadata.get("user_id")
        return json.dumps([super().salt, user]) if user else super().salt

    @property
    def only_fills_cache(self) -> bool:
        return self.max_tokens == 0

    def formats(self) -> dict[str, ResponseFormat]:
        given = {"output_config.format": self.output_config.format, "output_format": self.output_format}
        return {place: form for place, form in given.items() if form is not None} | super().formats()

    @field_validator("n", "top_logprobs")
    @classmethod
    def _refuse_more(cls, value: int, info: ValidationInfo) -> int:
        """A message has no place for a second reply, or for log probabilities."""
        if value != cls.model_fields[info.field_name or ""].default:
            raise ValueError("it needs /v1/chat/completions")
        return value


def request_of(body: MessagesBody) -> Request:
    messages = messages_of(body.system, body.messages)
    if not messages:
        raise RequestError("messages: none of them has any text", field="messages")
    continues = body.continue_final_message
    if continues is None:
        continues = messages[-1].role == "assistant" and not body.add_generation_prompt
    effort, variables = body.output_config.effort, {}
    if body.thinking is not None and body.thinking.type == "disabled":
        effort = "none"
    elif body.thinking is not None:
        variables = {"enable_thinking": True}
    request = chat_request(
        body,
        effort,
        variables,
        messages=messages,
        offer=offer_for(body.tools, tool_changes(body.messages), body.tool_choice, body.parallel_tool_calls),
        max_tokens=None if body.only_fills_cache else body.max_tokens,
        add_generation_prompt=not continues
        if body.add_generation_prompt is None
        else body.add_generation_prompt,
        continue_final_message=continues,
    )
    request = replace(
        request, stop=(*body.stop_sequences, *body.stop), thinking_token_budget=_thinking_budget(body)
    )
    if body.only_fills_cache:  # the sampler writes one token at least, which the caller is not given
        return replace(request, max_tokens=1, min_tokens=0, finish_in_budget=False)
    return request


def _thinking_budget(body: MessagesBody) -> int | None:
    budgets = {body.thinking_token_budget, body.thinking.budget_tokens if body.thinking else None} - {None}
    if len(budgets) > 1:
        raise RequestError("thinking.budget_tokens and thinking_token_budget differ", field="thinking")
    return next(iter(budgets), None)
