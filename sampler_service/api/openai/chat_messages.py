"""The `messages` of `/v1/chat/completions`."""

from __future__ import annotations

from collections.abc import Iterable

from sampler_service.api.http.body import Echoed, Unsupported
from sampler_service.api.http.field_names import is_blank
from sampler_service.api.openai.parts import JsonText, Parts, text_of
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, ToolCall


class CalledFunction(Echoed):
    name: str
    arguments: JsonText = "{}"


class CalledCustom(Echoed):
    name: str
    input: str = ""


class MadeCall(Echoed):
    unset_by = dict.fromkeys(["function", "custom"], is_blank)

    id: str = ""
    type: str = ""
    function: CalledFunction | None = None
    custom: CalledCustom | None = None

    def call(self) -> ToolCall:
        if self.custom is not None:
            return ToolCall.custom(self.custom.name, self.custom.input, self.id)
        if self.function is not None:
            return ToolCall(self.function.name, self.function.arguments, self.id)
        raise RequestError(
            "each of a message's tool_calls has a function, or else is custom", field="messages"
        )


class ChatMessage(Echoed):
    unsupported = dict.fromkeys(["audio", "images"], Unsupported("this server reads only text"))
    unset_by = dict.fromkeys(["function_call", "tool_calls"], is_blank)

    role: str
    content: Parts = []
    refusal: str = ""
    tool_calls: list[MadeCall] = []
    tool_call_id: str = ""
    function_call: CalledFunction | None = None  # the legacy form of one call
    reasoning: str = ""
    reasoning_content: str = ""


def messages_of(chat: Iterable[ChatMessage]) -> tuple[Message, ...]:
    """A legacy call has no id, so it is given one, which the next turn of the role `function` answers."""
    messages: list[Message] = []
    legacy_id = ""
    for at, turn in enumerate(chat):
        calls = [made.call() for made in turn.tool_calls]
        if turn.function_call is not None and not calls:
            legacy_id = f"call_{at}"
            calls.append(ToolCall(turn.function_call.name, turn.function_call.arguments, legacy_id))
        role, call_id = ("tool", legacy_id) if turn.role == "function" else (turn.role, turn.tool_call_id)
        text = text_of(part for part in turn.content if part.type != "reasoning_text") or turn.refusal
        thought = text_of(part for part in turn.content if part.type == "reasoning_text")
        messages.append(
            Message(role, text, tuple(calls), call_id, turn.reasoning or turn.reasoning_content or thought)
        )
    return tuple(messages)
