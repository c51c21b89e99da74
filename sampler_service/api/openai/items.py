"""The `input` of `/v1/responses` and `/v1/decisions`: a list of items, which become chat messages."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from sampler_service.api.http.body import Echoed
from sampler_service.api.openai.bodies import as_parts
from sampler_service.core.request import Message, ToolCall


class Part(Echoed):
    type: Literal["input_text", "output_text", "text", "reasoning_text", "summary_text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _as_text(cls, part: Any) -> Any:
        match part:
            case {"type": "input_json", "data": data}:
                return {"type": "text", "text": json.dumps(data, ensure_ascii=False)}
            case {"type": "refusal", "refusal": text}:
                return {"type": "text", "text": text}
        return part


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


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Items = Annotated[list[Item], Field(min_length=1), BeforeValidator(_as_items)]


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts)


def messages_of(items: Iterable[Item]) -> tuple[Message, ...]:
    """A thought, a text and calls in a row are one turn of the assistant's."""
    messages: list[Message] = []
    for item in items:
        text = text_of(item.content + item.output)
        if item.type.endswith("_output"):
            messages.append(Message("tool", text, tool_call_id=item.call_id))
        elif item.type == "message" and item.role != "assistant":
            messages.append(Message(item.role, text))
        else:
            turn = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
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
