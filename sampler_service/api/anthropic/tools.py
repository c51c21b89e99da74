"""A body's `tools` and `tool_choice`, spelt as the library's `read_offer` takes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self

from pydantic import model_validator

from guiderail.errors import ConstraintError
from sampler_service.api.http.body import Fields
from sampler_service.api.http.sending import Json
from sampler_service.core.errors import RequestError

_FUNCTION_POINTER = re.compile(r"/tools/(\d+)(/parameters)?")


class Tool(Fields):
    """A tool with any `type` but "custom" is hosted: Anthropic runs it, or only its models know the schema."""

    type: str = "custom"
    name: str = ""
    description: str = ""
    input_schema: Any = None
    input_examples: list[Any] = []
    allowed_callers: list[str] = ["direct"]
    # These change nothing. Every tool is strict and in the prompt, and every call is sent once it is whole.
    strict: bool = True
    defer_loading: bool = False
    eager_input_streaming: bool = False
    cache_control: Any = None

    @model_validator(mode="before")
    @classmethod
    def _drop_hosted_settings(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("type") not in (None, "custom"):
            if "function" in data or "input_schema" in data or "parameters" in data:
                raise ValueError(
                    'a tool of your own has a name and an input_schema, and no type but "custom"'
                )
            return {key: data[key] for key in ("type", "name") if key in data}
        return data

    @model_validator(mode="after")
    def _require_schema(self) -> Self:
        if self.type == "custom" and self.input_schema is None:
            raise ValueError("a tool needs an input_schema")
        return self

    @property
    def is_offered(self) -> bool:
        """Whether the model may call it. Other callers than "direct" are programs in a hosted tool."""
        return self.type == "custom" and "direct" in self.allowed_callers

    def as_function(self) -> Json:
        examples = [f"Example input: {json.dumps(each, ensure_ascii=False)}" for each in self.input_examples]
        description = "\n".join(filter(None, [self.description, *examples]))
        return {"name": self.name, "description": description, "parameters": self.input_schema}


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @model_validator(mode="after")
    def _require_name(self) -> Self:
        if (self.type == "tool") != (self.name is not None):
            raise ValueError('it has a name if, and only if, its type is "tool"')
        return self


def as_chat_fields(tools: Sequence[Tool], choice: ToolChoice) -> Json:
    """Return `tools` and `tool_choice` as OpenAI spells them. Hosted tools are left out, unless required."""
    wanted = [tool for tool in tools if choice.type == "any" or tool.name == choice.name]
    if wanted and not any(tool.is_offered for tool in wanted):
        name = (wanted[0].name or wanted[0].type)[:64]
        message = f"tool_choice: it requires {name}, which is a hosted tool, and this server has none"
        raise RequestError(message, field="tool_choice")
    choices = {"any": "required", "tool": {"type": "function", "name": choice.name}}
    return {
        "tools": [tool.as_function() for tool in tools if tool.is_offered],
        "tool_choice": choices.get(choice.type, choice.type),
    }


@contextmanager
def pointing_into(tools: Sequence[Tool]) -> Iterator[None]:
    """Make a refusal's JSON pointer name the place in the caller's own tools, not in those made of them."""
    numbers = [number for number, tool in enumerate(tools) if tool.is_offered]
    try:
        yield
    except (ConstraintError, RequestError) as error:
        if (found := _FUNCTION_POINTER.match(error.pointer or "")) and int(found[1]) < len(numbers):
            place = f"/tools/{numbers[int(found[1])]}{'/input_schema' if found[2] else ''}"
            error.pointer = found.string.replace(found[0], place, 1)
            error.args = (str(error).replace(found[0], place),)
        raise
