"""The body of `/v1/responses`, and its input as chat messages."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sampler_service.api.openai.bodies import ChattingBody, Echoed, Effort, Fields, as_parts
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, ToolCall

LOGPROBS = "message.output_text.logprobs"
_STATEFUL = ("previous_response_id", "conversation", "prompt")


class Part(Echoed):
    type: Literal["input_text", "output_text", "text", "reasoning_text", "summary_text"]
    text: str


Parts = Annotated[list[Part], BeforeValidator(as_parts)]


class Item(Echoed):
    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
    ] = "message"
    role: str = ""
    content: Parts = []
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    input: str = ""
    output: Parts = []


class Text(Fields):
    format: dict[str, Any] = {"type": "text"}
    verbosity: Literal["medium"] = "medium"


class Thinking(Fields):
    effort: Effort | None = None
    # The whole thought comes back, so no summary is made.
    summary: str = ""
    generate_summary: str = ""


class ResponsesBody(ChattingBody):
    neutral: ClassVar[dict[str, Any]] = ChattingBody.neutral | {
        "n": 1,
        "max_tokens": None,
        "background": False,
        "truncation": "disabled",
        "enable_response_messages": False,
    }

    input: list[Item] = Field(min_length=1)
    instructions: str | None = None
    max_output_tokens: int | None = None
    max_tool_calls: int | None = Field(None, ge=1)
    text: Text = Text()
    reasoning: Thinking = Thinking()
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = []

    @model_validator(mode="before")
    @classmethod
    def _as_chat(cls, data: Any) -> Any:
        """Refuse what needs a memory, and spell the format as a chat does."""
        if not isinstance(data, dict):
            return data
        for name in _STATEFUL:
            if data.get(name) is not None:
                raise RequestError(
                    f"{name}: this server keeps no state, so send the whole conversation as input", field=name
                )
        form = data["text"].get("format") if isinstance(data.get("text"), dict) else None
        if not isinstance(form, dict) or form == {"type": "text"}:
            return data
        if data.get("response_format") is not None:
            raise RequestError(
                "give one constraint, not text.format and response_format", field="response_format"
            )
        if form.get("type") == "json_schema":
            form = {"type": "json_schema", "json_schema": {key: form[key] for key in form.keys() - {"type"}}}
        return data | {"response_format": form}

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, value: Any) -> Any:
        return [{"role": "user", "content": value}] if isinstance(value, str) else value

    def messages(self) -> tuple[Message, ...]:
        """A thought, a text and calls in a row are one turn of the assistant's."""
        messages = [Message("system", self.instructions)] if self.instructions else []
        for item in self.input:
            text = "\n".join(part.text for part in item.content + item.output)
            if item.type.endswith("_output"):
                messages.append(Message("tool", text, tool_call_id=item.call_id))
            elif item.type == "message" and item.role != "assistant":
                messages.append(Message(item.role, text))
            else:
                turn = (
                    messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
                )
                messages.append(_with_item(turn, item, text))
        return tuple(messages)


def _with_item(turn: Message, item: Item, text: str) -> Message:
    if item.type == "reasoning":
        return replace(turn, reasoning="\n".join(filter(None, [turn.reasoning, text])))
    if item.type == "message":
        return replace(turn, content="\n".join(filter(None, [turn.content, text])))
    call = ToolCall(item.name, item.arguments, item.call_id)
    if item.type == "custom_tool_call":
        call = ToolCall.custom(item.name, item.input, item.call_id)
    return replace(turn, tool_calls=(*turn.tool_calls, call))
