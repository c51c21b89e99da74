"""The `input` of `/v1/responses` and `/v1/decisions`: a list of items, which become chat messages."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from sampler_service.api.http.body import Echoed, Fields
from sampler_service.api.openai.bodies import Effort, ResponseFormat, is_default, is_plain_text
from sampler_service.api.openai.parts import JsonText, Parts, refuse_media, text_of
from sampler_service.api.openai.tools import OfferedTool, ToolChoice, qualified
from sampler_service.core.request import Message, ToolCall

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_SETTINGS = ("additional_tools", "tool_search_output", "configuration_update")
# These are the bookkeeping of hosted tools, and say nothing to the model.
_PASSED_OVER = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "reasoning_deadline")
_RESULT_FIELDS = ("output", "outputs", "result", "results", "error")
_NOT_ARGUMENTS = {"type", "id", "call_id", "status", "caller", "execution", "fingerprint", *_RESULT_FIELDS}

_NEEDS_STATE = (
    "an item_reference, or an item with only an id, stands for a stored item, and this server keeps no "
    "state: set store: false, so that the client sends each item whole (in the Vercel AI SDK, "
    "providerOptions: { openai: { store: false } })"
)


class Text(Fields):
    unset_by = {"format": is_plain_text}

    format: ResponseFormat | None = None


class Thinking(Fields):
    unset_by = {"effort": is_default}

    effort: Effort | None = None


class ToolEntry(Fields):
    definition: OfferedTool | None = None
    reference: ToolChoice | None = None


class ToolUpdate(Fields):
    replace: list[ToolEntry] | None = None
    add: list[ToolEntry] = []
    remove: list[ToolChoice] = []


class Update(Fields):
    """What a `configuration_update` item sets, from there on."""

    tools: ToolUpdate = ToolUpdate()
    text: Text = Text()
    reasoning: Thinking = Thinking()


class Item(Echoed):
    """A message, a thought, a call or a result. The call of a hosted tool is read as that of a function."""

    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
        "additional_tools",
        "tool_search_output",
        "configuration_update",
        "mcp_list_tools",
        "mcp_approval_request",
        "mcp_approval_response",
        "reasoning_deadline",
    ] = "message"
    id: Any = None
    status: Any = None
    role: str = ""
    content: Parts = []
    summary: Parts = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: JsonText = "{}"
    input: str = ""
    output: Parts = []
    tools: list[OfferedTool] = []  # more for the request's own
    update: Update | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_known(cls, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        kind = item.get("type")
        if kind == "item_reference" or (kind is None and not item.get("role") and item.get("id")):
            raise ValueError(_NEEDS_STATE)
        if kind in (None, "message") and not item.get("role"):
            raise ValueError("an item needs a type, or as a message a role")
        if kind in ("compaction", "compaction_trigger"):
            raise ValueError(
                "this server keeps no state, and can neither make nor read a compaction: turn off the "
                "client's compaction (context_management), and send the history as items"
            )
        if kind == "configuration_update":
            return {"type": kind, "update": {name: item[name] for name in item if name not in ("type", "id")}}
        if kind == "current_time_reminder":
            return {"role": "user", "content": f"The current time is {item.get('current_time')}."}
        if kind in _PASSED_OVER:
            return {"type": kind}
        if not isinstance(kind, str) or kind in (*_CALLS, *_RESULTS, *_SETTINGS):
            return item
        return _hosted(kind, item) if kind.endswith(("_call", "_output")) or kind == "program" else item

    @model_validator(mode="after")
    def _name_if_passed_over(self) -> Item:
        if self.type in _PASSED_OVER:
            self.passed_over = (self.type,)
        return self


def _hosted(kind: str, item: dict[str, Any]) -> dict[str, Any]:
    """Return a hosted tool's call or result as a function's. A call may hold its own result."""
    if kind != "file_search_call":
        refuse_media(kind)
    found = {name: item[name] for name in _RESULT_FIELDS if item.get(name)}
    for value in found.values():
        for part in value if isinstance(value, list) else [value]:
            if (
                isinstance(part, dict) and part.get("type") != "image_result"
            ):  # that one is a link and a caption
                refuse_media(part.get("type"))
    result = next(iter(found.values())) if len(found) == 1 else found or item.get("status") or ""
    call = {
        "call_id": item.get("call_id") or item.get("id"),
        "output": result if isinstance(result, str) else json.dumps(result, ensure_ascii=False),
    }
    if kind.endswith("_output"):
        return call | {"type": "function_call_output"}
    given = {name: value for name, value in item.items() if name not in _NOT_ARGUMENTS and value is not None}
    return call | {
        "type": "function_call",
        "name": item.get("name") or kind.removesuffix("_call"),
        "arguments": given.get("arguments", given),
        "output": None if item.get("call_id") else call["output"],  # with a call_id, a result comes later
    }


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Items = Annotated[list[Item], Field(min_length=1), BeforeValidator(_as_items)]


def messages_of(items: Iterable[Item]) -> tuple[Message, ...]:
    """A thought, a text and calls in a row are one turn of the assistant's."""
    turns: list[list[Item] | Message] = []
    for item in items:
        if item.type == "message" and item.role != "assistant":
            turns.append(Message(item.role, text_of(item.content)))
        elif item.type in ("message", *_CALLS) or (
            item.type == "reasoning" and (item.content or item.summary)
        ):
            if not turns or not isinstance(turn := turns[-1], list):
                turns.append(turn := [])
            turn.append(item)
        if item.type in _RESULTS or (item.type in _CALLS and item.output):
            turns.append(Message("tool", text_of(item.output + item.content), tool_call_id=item.call_id))
        elif item.type == "tool_search_output":
            names = ", ".join(str(tool.name or tool.type) for tool in item.tools)
            turns.append(Message("tool", f"Tools found: {names or 'none'}", tool_call_id=item.call_id))
    return tuple(turn if isinstance(turn, Message) else _assistants_turn(turn) for turn in turns)


def _assistants_turn(items: list[Item]) -> Message:
    texts = [text_of(item.content) for item in items if item.type == "message"]
    thoughts = [text_of(item.content or item.summary) for item in items if item.type == "reasoning"]
    return Message(
        "assistant",
        "\n".join(filter(None, texts)),
        tuple(_call(item) for item in items if item.type in _CALLS),
        reasoning="\n".join(filter(None, thoughts)),
    )


def _call(item: Item) -> ToolCall:
    name = qualified(item.namespace, item.name)
    if item.type == "custom_tool_call":
        return ToolCall.custom(name, item.input, item.call_id)
    return ToolCall(name, item.arguments, item.call_id)
