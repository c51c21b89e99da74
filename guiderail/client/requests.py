"""From a client's arguments to a request. The service checks the values, and this only their types."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, cast

from guiderail.constraints import Constraint, JsonSchema
from guiderail.errors import ServiceError
from guiderail.replies.tools import read_offer
from guiderail.service.messages import constraint_to_proto
from guiderail.service.tools import TOOL_FIELDS, offer_to_proto
from guiderail.v1.sampler_pb2 import GenerateRequest, Sampling, ToolCall

Chat: TypeAlias = Sequence[Mapping[str, Any]]

Prompt: TypeAlias = str | Chat
"""Raw text, or chat messages such as `[{"role": "user", "content": "Hello"}]`."""

ConstraintLike: TypeAlias = Constraint | type | None
"""A constraint, a Pydantic class as short for its `JsonSchema`, or None for free text."""

_MESSAGE_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name", "reasoning", "reasoning_content"}


class Settings(TypedDict, total=False):
    """The keywords of a generation; sampler.proto describes each. None leaves the default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    finish_in_budget: bool | None
    stop_loops: bool | None
    search: bool | None
    reasoning_marker: str | None
    reasoning_tokens: int | None
    token_healing: bool | None
    jump_forward: bool | None
    schema_in_prompt: bool | None
    logprobs: bool | None
    top_logprobs: int | None
    choice_probabilities: bool | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    chat_template_kwargs: Mapping[str, Any] | None
    thinking_token_budget: int | None
    quote_from: str | None
    cache_salt: str | None
    timeout: float | None


# As over HTTP, these settings take -1 for no limit. The protos say that by leaving the field unset.
_COUNTS, _NO_LIMIT = ("max_tokens", "thinking_token_budget"), -1

_HINTS = {
    "n": "call generate_many",
    "retries": "ask takes it to ask again after a validator's refusal, and Client to repeat a failed call",
}


def as_constraint(guide: ConstraintLike) -> Constraint | None:
    return JsonSchema(guide) if isinstance(guide, type) else guide


def as_chat(prompt: Prompt) -> Chat:
    """Return text as the user's one message, and a chat as it is."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}] * bool(prompt)
    if not isinstance(prompt, Sequence):
        raise TypeError(f"a prompt is text or a list of messages, not {type(prompt).__name__}")
    return cast(Chat, prompt)


def _set_prompt(request: GenerateRequest, prompt: Prompt) -> None:
    if isinstance(prompt, str):
        request.prompt = prompt
        return
    for message in prompt:
        keys = (
            {key for key, value in message.items() if value is not None}
            if isinstance(message, Mapping)
            else set()
        )
        if not ("role" in keys and keys & {"content", "tool_calls"} and keys <= _MESSAGE_KEYS):
            raise TypeError('give text, or a list of {"role": ..., "content": ...}')
        texts = {key: message.get(key) for key in ("role", "content", "tool_call_id")}
        turn = request.messages.add(
            **texts, reasoning=message.get("reasoning") or message.get("reasoning_content")
        )
        turn.tool_calls.extend(map(_call, message.get("tool_calls") or ()))


def _call(call: Any) -> ToolCall:
    match call:
        case {"custom": {"name": name, "input": text}}:
            return ToolCall(id=call.get("id"), name=name, arguments=text, is_custom=True)
        case {"function": {"name": name, **rest}}:
            given = rest.get("arguments", {})
            return ToolCall(
                id=call.get("id"), name=name, arguments=given if isinstance(given, str) else json.dumps(given)
            )
    raise TypeError('a call is {"id": ..., "function": {"name": ..., "arguments": ...}}')


def _set(request: GenerateRequest, name: str, value: Any) -> None:
    if name == "prompt":
        _set_prompt(request, value)
    elif name == "stop":
        request.stop.extend([value] if isinstance(value, str) else value)
    elif name == "reasoning_marker":
        request.reasoning.marker = value
    elif name == "reasoning_tokens":
        request.reasoning.max_tokens = value
    elif name == "chat_template_kwargs":
        request.chat_template_kwargs = json.dumps(dict(value))
    elif name not in ("timeout", *TOOL_FIELDS):
        setattr(request.sampling if name in Sampling.DESCRIPTOR.fields_by_name else request, name, value)


def build_request(
    prompt: Prompt, constraint: Constraint | None, n: int, settings: Settings
) -> GenerateRequest:
    for name in settings.keys() - Settings.__optional_keys__:
        hint = _HINTS.get(name, f"the settings are {', '.join(Settings.__annotations__)}")
        raise TypeError(f"unexpected keyword argument {name!r}: {hint}")
    request = GenerateRequest(constraint=None if constraint is None else constraint_to_proto(constraint))
    tools, choice = settings.get("tools") or (), settings.get("tool_choice") or "auto"
    offer_to_proto(read_offer(tools, choice, settings.get("parallel_tool_calls") is not False), request)
    for name, value in {"prompt": prompt, "n": n, **settings}.items():
        try:
            if value is not None and not (name in _COUNTS and value == _NO_LIMIT):
                _set(request, name, value)
        except UnicodeEncodeError as error:
            message = f"{name} has a lone surrogate at position {error.start}, which UTF-8 cannot spell"
            raise ServiceError(message, code="INVALID_ARGUMENT", field=name) from None
        except (TypeError, ValueError, OverflowError) as error:
            message = f"{name} cannot be sent: {error}"
            raise ServiceError(message, code="INVALID_ARGUMENT", field=name) from None
    return request
