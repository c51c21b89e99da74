"""A body's `system` and `messages`: turns made of content blocks, which become chat messages.

A chat message has one text, so a turn's blocks are joined. Each tool result becomes a message of its own.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from sampler_service.api.anthropic.signatures import omitted_thought
from sampler_service.api.anthropic.tools import ToolChange
from sampler_service.api.http.body import Echoed
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, ToolCall

# Only Anthropic's own servers can read these blocks, or the results of the tools that they run.
_UNREADABLE = ("redacted_thinking", "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback")
_MEDIA = ("image", "container_upload")
# Claude Code starts its system prompt with this line. It differs in each request, and would defeat the cache.
_BILLING_LINE = "x-anthropic-billing-header:"


def _as_blocks(content: Any) -> Any:
    """Spell all that is only text as text blocks, and refuse media."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [*map(_as_text_block, content)] if isinstance(content, list) else content


def _as_text_block(block: Any) -> Any:
    """Return a block that holds only text as a text block, and any other block as it is."""
    parts: list[Any]
    match block:
        case {
            "type": "document",
            "source": {"type": "text", "data": text} | {"type": "content", "content": text},
        }:
            parts = [block.get("title"), block.get("context"), text]
        case {"type": "document"}:
            raise ValueError("this server reads only text, so a document's source must be text or content")
        case {"type": "search_result", "content": text}:
            parts = [block.get("title"), block.get("source"), text]
        case {"type": "compaction"}:
            parts = [block.get("content")]
        case {"type": "tool_reference", "tool_name": name}:
            parts = [name]
        case {"type": str(kind)} if kind in _UNREADABLE or kind.endswith("_tool_result"):
            # As an unknown field, the block's type is named among those that were passed over.
            return {"type": "text", "text": "", kind: True}
        case {"type": kind} if kind in _MEDIA:
            raise ValueError(f"this server reads only text, not {kind} blocks")
        case _:
            return block
    text = "\n".join(_plain_text(part) for part in parts if part)
    return {"type": "text", "text": text, "citations": block.get("citations")}


def _plain_text(part: Any) -> str:
    """Return the text of a string, or of a list of text blocks."""
    texts = []
    for block in part if isinstance(part, list) else [{"type": "text", "text": part}]:
        match block:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                raise ValueError("this server reads only text, also in a document or a search result")
    return "\n".join(texts)


class TextBlock(Echoed):
    type: Literal["text"]
    text: str


Texts = Annotated[list[TextBlock], BeforeValidator(_as_blocks)]


class ThinkingBlock(Echoed):
    type: Literal["thinking"]
    thinking: str = ""
    signature: str = ""


class ToolUseBlock(Echoed):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any] = {}


class ToolResultBlock(Echoed):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Texts = []
    is_error: bool = False
    status: str = "completed"


Block = Annotated[
    TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock | ToolChange, Field(discriminator="type")
]
_ROLE_OF_BLOCK = {
    "thinking": "assistant",
    "tool_use": "assistant",
    "tool_result": "user",
    "tool_addition": "system",
    "tool_removal": "system",
}


class Turn(Echoed):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[Block], BeforeValidator(_as_blocks)] = []
    clear_at: Literal["never", "next_user_message"] = "never"


def messages_of(system: Sequence[TextBlock], turns: Sequence[Turn]) -> tuple[Message, ...]:
    """Return the chat. If its last message is the assistant's, the reply is to continue that text."""
    _check_roles(turns)
    instructions = [block for block in system if not block.text.startswith(_BILLING_LINE)]
    opening = Turn.model_construct(role="system", content=[*instructions])
    messages: list[Message] = []
    # As at Anthropic, turns of one role in a row are one turn.
    for role, run in groupby([opening, *_uncleared(turns)], lambda turn: turn.role):
        blocks = [block for turn in run for block in turn.content]
        if role == "assistant":
            messages.append(_assistant_message(blocks))
        elif role == "user":
            messages += _user_messages(blocks)
        elif text := _text(blocks):
            messages.append(Message("system", text))
    if messages and messages[-1].role == "assistant":
        if messages[-1].tool_calls:
            message = (
                "messages: the last message has tool_use blocks, so their tool_result blocks must follow"
            )
            raise RequestError(message, field="messages")
        if not messages[-1].content:  # there is no text to continue, so the reply starts afresh
            messages.pop()
    return tuple(messages)


def tool_changes(turns: Sequence[Turn]) -> dict[str, ToolChange]:
    """Return the blocks that change the tools, in order, each under its JSON pointer."""
    return {
        f"/messages/{number}/content/{at}": block
        for number, turn in enumerate(turns)
        for at, block in enumerate(turn.content)
        if isinstance(block, ToolChange)
    }


def _check_roles(turns: Sequence[Turn]) -> None:
    for number, turn in enumerate(turns):
        for block in turn.content:
            if (role := _ROLE_OF_BLOCK.get(block.type, turn.role)) != turn.role:
                place = f"messages.{number}.content"
                raise RequestError(f"{place}: a {block.type} block needs the role {role}", field=place)


def _uncleared(turns: Sequence[Turn]) -> list[Turn]:
    """Leave out the system turns that asked to be shown only until the user's next one."""
    last_user = max((number for number, turn in enumerate(turns) if turn.role == "user"), default=0)
    return [
        turn
        for number, turn in enumerate(turns)
        if turn.role != "system" or turn.clear_at == "never" or number >= last_user
    ]


def _text(blocks: Iterable[Block], separator: str = "\n") -> str:
    return separator.join(block.text for block in blocks if isinstance(block, TextBlock) and block.text)


def _assistant_message(blocks: Sequence[Block]) -> Message:
    thoughts = [
        block.thinking or omitted_thought(block.signature)
        for block in blocks
        if isinstance(block, ThinkingBlock)
    ]
    calls = [
        ToolCall(block.name, json.dumps(block.input, ensure_ascii=False), block.id)
        for block in blocks
        if isinstance(block, ToolUseBlock)
    ]
    # The assistant's texts may meet in mid-sentence: at a citation, or where a reply continued a prefill.
    return Message("assistant", _text(blocks, ""), tuple(calls), reasoning="\n".join(filter(None, thoughts)))


def _user_messages(blocks: Sequence[Block]) -> Iterator[Message]:
    """The results come before any text, because chat templates want them right after their calls."""
    results = [block for block in blocks if isinstance(block, ToolResultBlock)]
    for result in results:
        # Chat templates have no place for a failure, so the text has to say it.
        label = "Error: " if result.is_error or result.status == "failed" else ""
        yield Message("tool", label + _text(result.content), tool_call_id=result.tool_use_id)
    if (text := _text(blocks)) or not results:
        yield Message("user", text)
