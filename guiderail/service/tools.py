"""A request's tools to and from their protobuf fields."""

from __future__ import annotations

from typing import Any

from guiderail.constraints.schema_text import parse_json, within
from guiderail.errors import ConstraintError
from guiderail.replies.tools import Offer, read_offer
from guiderail.v1 import sampler_pb2 as wire

TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")

_MODES = {
    wire.TOOL_MODE_UNSPECIFIED: "auto",
    wire.TOOL_MODE_REQUIRED: "required",
    wire.TOOL_MODE_NONE: "none",
}


def offer_to_proto(offer: Offer, request: wire.GenerateRequest) -> None:
    for tool in offer.tools:
        custom = wire.CustomInput(syntax=tool.syntax * tool.has_grammar, definition=tool.definition)
        takes: dict[str, Any] = {"custom": custom} if tool.syntax else {"parameters": tool.parameters}
        request.tools.add(name=tool.name, description=tool.description, **takes)
    if offer.tools:
        request.tool_choice.mode = (
            wire.TOOL_MODE_REQUIRED if offer.is_required else wire.TOOL_MODE_UNSPECIFIED
        )
        request.tool_choice.names.extend(offer.names)
        request.parallel_tool_calls = offer.most is None


def offer_from_proto(request: wire.GenerateRequest) -> Offer:
    """Its errors point into the tools as OpenAI's chat writes them."""
    mode, names = _MODES.get(request.tool_choice.mode), request.tool_choice.names
    if mode is None:
        raise ConstraintError("tool_choice has a mode that this server does not know", pointer="/tool_choice")
    listed = {"type": "allowed_tools", "mode": mode, "tools": [{"name": name} for name in names]}
    tools = [_as_json(tool, f"/tools/{number}") for number, tool in enumerate(request.tools)]
    is_parallel = request.parallel_tool_calls or not request.HasField("parallel_tool_calls")
    return read_offer(tools, listed if names and mode != "none" else mode, is_parallel)


def _as_json(tool: wire.Tool, pointer: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": tool.name, "description": tool.description}
    if tool.HasField("custom"):
        grammar = {"syntax": tool.custom.syntax, "definition": tool.custom.definition}
        return {"custom": fields | ({"format": {"grammar": grammar}} if any(grammar.values()) else {})}
    if tool.HasField("parameters"):
        with within(f"{pointer}/function/parameters", f"the parameters of the tool {tool.name[:128]!r}"):
            fields["parameters"] = parse_json(tool.parameters)
    return {"function": fields}
