"""Turns a sample's chunks into a message's content blocks, and into the events that stream them.

The plain reply and the stream come from the same blocks, so a client that adds up the events gets the same
message. Thoughts and text stream as they are written. A call waits until it is whole, and one that was cut
off is never sent: a call's input is an object here, and Anthropic's clients complete a partial one.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from decimal import Decimal

from sampler_service.api.anthropic.signatures import sign
from sampler_service.api.http.sending import Json
from sampler_service.core.events import CallPiece, Chunk, FinishReason


class Content:
    """`blocks` is the content so far. A block is added to it when its last event has been made."""

    def __init__(self, *, has_thinking: bool, omits_thought: bool) -> None:
        """Without `has_thinking` there is no thinking block. With `omits_thought` the block has no text."""
        self.blocks: list[Json] = []
        self._has_thinking, self._omits_thought = has_thinking, omits_thought
        self._kind: str | None = None  # of the open block: "thinking" or "text"
        self._pieces: list[str] = []  # the open block's text, or the held call's arguments
        self._call: CallPiece | None = None  # the first piece of a call that may not be whole yet
        self._blank = ""  # whitespace, which opens no block if only calls follow it

    def events(self, chunk: Chunk) -> Iterator[Json]:
        """Take the next chunk, and return its events."""
        if chunk.call is not None:
            if chunk.call.name:
                yield from self._close()
                self._call, self._blank = chunk.call, ""
            self._pieces.append(chunk.call.arguments)
        elif chunk.is_reasoning:
            yield from self._add_thought(chunk.text)
        else:
            yield from self._add_text(chunk.text)
        if chunk.finish is not None:
            yield from self._end(chunk.finish.reason)

    def _add_thought(self, text: str) -> Iterator[Json]:
        if not text or not self._has_thinking:
            return
        if self._kind != "thinking":
            yield from self._open({"type": "thinking", "thinking": "", "signature": ""})
        self._pieces.append(text)
        if not self._omits_thought:
            yield self._delta({"type": "thinking_delta", "thinking": text})

    def _add_text(self, text: str, *, may_wait: bool = True) -> Iterator[Json]:
        if self._kind != "text":
            self._blank += text
            if may_wait and not text.strip():
                return
            text, self._blank = self._blank, ""
            yield from self._open({"type": "text", "text": ""})
        if text:
            self._pieces.append(text)
            yield self._delta({"type": "text_delta", "text": text})

    def _end(self, reason: FinishReason) -> Iterator[Json]:
        is_cut = reason is FinishReason.LENGTH
        has_call = self._call is not None or any(block["type"] == "tool_use" for block in self.blocks)
        if not has_call and (self._blank or not is_cut):  # a finished answer has a block, even an empty one
            yield from self._add_text("", may_wait=False)
        if is_cut and self._call is not None and not _is_json("".join(self._pieces)):
            self._call = None
        yield from self._close()

    def _open(self, empty_block: Json) -> Iterator[Json]:
        yield from self._close()
        self._kind = empty_block["type"]
        yield self._start(empty_block)

    def _close(self) -> Iterator[Json]:
        """End the open block, or send the held call."""
        text, kind, call = "".join(self._pieces), self._kind, self._call
        self._pieces, self._kind, self._call = [], None, None
        if call is not None:
            block: Json = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
            yield self._start(block)
            yield self._delta({"type": "input_json_delta", "partial_json": text})
            yield self._stop(block | {"input": json.loads(text, parse_float=_finite)})
        elif kind == "thinking":
            shown, signature = ("", sign(text)) if self._omits_thought else (text, sign())
            yield self._delta({"type": "signature_delta", "signature": signature})
            yield self._stop({"type": "thinking", "thinking": shown, "signature": signature})
        elif kind == "text":
            yield self._stop({"type": "text", "text": text})

    def _start(self, empty_block: Json) -> Json:
        return {"type": "content_block_start", "index": len(self.blocks), "content_block": empty_block}

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": len(self.blocks), "delta": delta}

    def _stop(self, whole_block: Json) -> Json:
        self.blocks.append(whole_block)
        return {"type": "content_block_stop", "index": len(self.blocks) - 1}


def _finite(number: str) -> float | int:
    """Read a number such as 99e307 as an integer. As a float it is infinite, which JSON cannot spell."""
    return value if math.isfinite(value := float(number)) else int(Decimal(number))


def _is_json(arguments: str) -> bool:
    """The sampler promises that the arguments of a call that was cut off do not parse."""
    try:
        json.loads(arguments)
    except json.JSONDecodeError:
        return False
    return True
