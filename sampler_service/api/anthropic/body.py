"""The body of `/v1/messages` and of its `count_tokens`, and the sampler's `Request` for it.

The body extends that of a chat, so guiderail's own fields mean here what they mean on the other routes.
"""

from __future__ import annotations

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sampler_service.api.anthropic.history import Texts, Turn, messages_of
from sampler_service.api.anthropic.tools import Tool, ToolChoice, as_chat_fields
from sampler_service.api.http.body import Fields
from sampler_service.api.openai.bodies import ChattingBody, Effort, NamedSchema, ResponseFormat
from sampler_service.api.openai.replies import chat_request
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Request


class OutputFormat(Fields):
    type: Literal["json_schema"]
    definition: dict[str, Any] = Field(alias="schema")


class OutputConfig(Fields):
    format: OutputFormat | None = None
    effort: Effort | None = None


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)
    display: str = "summarized"  # the whole thought comes back, unless this is "omitted"


class MessagesBody(ChattingBody):
    neutral: ClassVar[dict[str, Any]] = ChattingBody.neutral | {"n": 1, "top_logprobs": 0, "logprobs": False}

    messages: list[Turn] = Field(min_length=1)
    system: Texts = []
    tools: list[Tool] = []
    tool_choice: ToolChoice = ToolChoice(type="auto")
    stop_sequences: list[str] = []
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None  # the older spelling of `output_config.format`
    cache_control: Any = None

    @model_validator(mode="after")
    def _refuse_two_answers(self) -> Self:
        return self

    def request(self) -> Request:
        messages = messages_of(self.system, self.messages)
        is_prefilled = bool(messages) and messages[-1].role == "assistant"
        effort, variables = self.output_config.effort, {}
        if self.thinking is not None and self.thinking.type == "disabled":
            effort = "none"
        elif self.thinking is not None:
            variables = {"enable_thinking": True}
        return chat_request(
            self._as_chat(),
            effort,
            variables,
            messages=messages,
            max_tokens=self.max_tokens,
            add_generation_prompt=not is_prefilled,
            continue_final_message=is_prefilled,
        )

    def _as_chat(self) -> ChattingBody:
        fields = as_chat_fields(self.tools, self.tool_choice)
        fields["stop"] = [*self.stop_sequences, *self.stop]
        if self.tool_choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False
        if self.thinking is not None and self.thinking.budget_tokens is not None:
            fields["thinking_token_budget"] = self.thinking.budget_tokens
        if form := self.output_config.format or self.output_format:
            if self.response_format.type != "text" or (self.output_config.format and self.output_format):
                raise RequestError("give one constraint", field="output_config.format")
            schema = NamedSchema(schema=form.definition)
            fields["response_format"] = ResponseFormat(type="json_schema", json_schema=schema)
        return self.model_copy(update=fields)
