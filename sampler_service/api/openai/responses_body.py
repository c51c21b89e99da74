"""The body of `/v1/responses`."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from sampler_service.api.http.body import Fields
from sampler_service.api.openai.bodies import ChattingBody, Effort
from sampler_service.api.openai.items import Items, messages_of
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message

LOGPROBS = "message.output_text.logprobs"
_STATEFUL = ("previous_response_id", "conversation", "prompt")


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

    input: Items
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

    def messages(self) -> tuple[Message, ...]:
        system = (Message("system", self.instructions),) if self.instructions else ()
        return system + messages_of(self.input)
