"""The parts of a message's content, as chat completions and responses write them. Only text is read."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from sampler_service.api.http.body import Echoed

_MEDIA = ("image", "audio", "video", "file", "screenshot")


def refuse_media(kind: object) -> None:
    """Refuse a type of part or item that is not text, as the model would answer without seeing it."""
    if isinstance(kind, str) and any(word in _MEDIA for word in kind.split("_")):
        raise ValueError(f"this server reads only text, not {kind[:40]} parts")


class Part(Echoed):
    type: Literal["input_text", "output_text", "text", "reasoning_text", "summary_text"] = "text"
    text: str

    @model_validator(mode="before")
    @classmethod
    def _as_text(cls, part: Any) -> Any:
        match part:
            case str():
                return {"text": part}
            case {"type": "input_json", "data": data}:
                return {"text": json.dumps(data, ensure_ascii=False)}
            case {"type": "refusal", "refusal": text}:
                return {"text": text}
            case {"type": "thinking", "thinking": str(text)} | {"type": "reasoning", "text": text}:
                return {"type": "reasoning_text", "text": text}
            case {"type": kind}:
                refuse_media(kind)
        return part


Parts = Annotated[list[Part], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
# Clients that follow transformers' chats give an earlier call's arguments as an object.
JsonText = Annotated[
    str,
    BeforeValidator(
        lambda value: json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    ),
]


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts)
