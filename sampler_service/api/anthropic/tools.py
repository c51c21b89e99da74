"""A body's tools and its choice among them, brought to the form that the other routes' `ToolSet` takes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from guiderail.replies.tools import Offer
from sampler_service.api.http.body import Fields
from sampler_service.api.http.field_names import defines_tool
from sampler_service.api.openai import tools as openai
from sampler_service.core.errors import RequestError

_OWN_TYPE = "custom"  # that of a caller's own tool, which at OpenAI is a function


class Tool(Fields):
    """A tool of any other `type` is hosted: Anthropic runs it, or only Anthropic's models know its schema."""

    type: str = _OWN_TYPE
    name: str = ""
    description: str = ""
    input_schema: Any = None
    input_examples: list[Any] = []
    allowed_callers: list[str] = ["direct"]  # any other caller is a program inside a hosted tool
    strict: bool = True  # every schema is held strictly

    @property
    def is_hosted(self) -> bool:
        return self.type != _OWN_TYPE or "direct" not in self.allowed_callers

    def as_offered(self) -> openai.OfferedTool:
        if self.is_hosted:
            return openai.OfferedTool.model_validate({"type": "hosted"})
        examples = [f"Example input: {json.dumps(each, ensure_ascii=False)}" for each in self.input_examples]
        description = "\n".join(filter(None, [self.description, *examples]))
        function = {"name": self.name, "description": description, "parameters": self.input_schema}
        return openai.OfferedTool.model_validate(function)

    @model_validator(mode="before")
    @classmethod
    def _drop_hosted_settings(cls, tool: Any) -> Any:
        match tool:
            case {"type": str(kind)} if kind != _OWN_TYPE:
                if tool.keys() & {"input_schema", "function", "parameters"} or defines_tool(tool):
                    raise ValueError("a tool of your own has a name and an input_schema, and needs no type")
                return {"type": kind, "name": tool.get("name")}
        return tool

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_hosted:
            self.passed_over = (self.type if self.type != _OWN_TYPE else "allowed_callers",)
        elif self.input_schema is None:
            raise ValueError("a tool needs an input_schema")
        return self


class ChangedTool(Fields):
    """The tool in a `tool_addition` or `tool_removal` block. References to MCP's tools are to hosted ones."""

    type: Literal["tool_reference", "tool_definition", "mcp_tool_reference", "mcp_toolset_reference"]
    name: str = ""
    definition: Tool | None = None


class ToolChange(Fields):
    """A block of a system turn, which offers or withdraws a tool from there on."""

    type: Literal["tool_addition", "tool_removal"]
    tool: ChangedTool


class ToolChoice(Fields):
    telling_words = openai.ToolChoice.telling_words

    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @model_validator(mode="after")
    def _require_name(self) -> Self:
        if (self.type == "tool") != (self.name is not None):
            raise ValueError('it has a name if, and only if, its type is "tool"')
        return self


def offer_for(
    tools: Sequence[Tool], changes: Mapping[str, ToolChange], choice: ToolChoice, is_parallel: bool
) -> Offer:
    """Return what the model may call. `changes` are in the history's order, each under its JSON pointer."""
    named = [tool for tool in tools if tool.name == choice.name]
    if named and all(tool.is_hosted for tool in named):
        message = f"tool_choice requires {named[0].name[:64]!r}, a hosted tool, and this server has none"
        raise RequestError(message, field="tool_choice", pointer="/tool_choice")
    offered = openai.ToolSet()
    offered.add([tool.as_offered() for tool in tools], "/tools")
    for pointer, change in changes.items():
        if change.tool.definition is not None and change.type == "tool_addition":
            offered.put(change.tool.definition.as_offered(), f"{pointer}/tool/definition")
        elif change.tool.type == "tool_reference":
            apply = offered.restore if change.type == "tool_addition" else offered.remove
            apply(openai.ToolChoice.model_validate({"name": change.tool.name}))
    kind = {"any": "required", "tool": "function"}.get(choice.type, choice.type)
    is_parallel &= not choice.disable_parallel_tool_use
    return offered.offer(openai.ToolChoice.model_validate({"type": kind, "name": choice.name}), is_parallel)
