"""OpenAI's `tools` and `tool_choice`, as its chat and its responses write them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from guiderail.constraints.schema_text import describe, dump_schema, dump_tree, pointer_of, within
from guiderail.constraints.shown import as_shown
from guiderail.errors import ConstraintError
from guiderail.limits import DEFAULT_LIMITS
from guiderail.replies.slips import mend

INPUT = "input"  # a custom tool's one argument

_LONGEST_NAME = 128
_FRAME_SIZE = 100  # about as many characters as surround each tool's own texts in a reply's constraint
_ENVELOPE_KEYS = ("schema", "json_schema", "function", "parameters", "input_schema", "inputSchema")
_NO_PARAMETERS = '{"type":"object","properties":{},"additionalProperties":false}'
_INPUT_PARAMETERS = json.dumps(
    {"type": "object", "properties": {INPUT: {"type": "string"}}, "required": [INPUT]}, separators=(",", ":")
)
_MODES = ("auto", "required", "none")


@dataclass(frozen=True)
class Tool:
    """A function; or a custom tool, which the model sees as a function of one string.

    Attributes:
        parameters: A JSON Schema, as text.
        syntax: For a custom tool: "text", or else "lark" or "regex", in which `definition` is written.
        place: The JSON pointer of `parameters` or `definition`, for errors.
    """

    name: str
    description: str = ""
    parameters: str = _NO_PARAMETERS
    syntax: str = ""
    definition: str = ""
    place: str = ""

    @property
    def has_grammar(self) -> bool:
        return self.syntax not in ("", "text")

    @property
    def size(self) -> int:
        """The characters in all its texts."""
        return sum(map(len, (self.name, self.description, self.parameters, self.definition)))

    def as_function(self) -> dict[str, Any]:
        """Return it as a chat template takes it."""
        parameters = as_shown(json.loads(self.parameters))
        if self.syntax:
            kind = "regex" if self.syntax == "regex" else "Lark grammar"
            note = f"Text that matches this {kind}:\n{self.definition}" if self.has_grammar else "Any text."
            parameters["properties"][INPUT]["description"] = note
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Offer:
    """The tools that the model is told of, and the calls that it may make: any number, or `most`."""

    tools: tuple[Tool, ...] = ()
    names: tuple[str, ...] = ()
    is_required: bool = False
    most: int | None = None

    @property
    def callable(self) -> list[Tool]:
        names = set(self.names)
        return [tool for tool in self.tools if tool.name in names]


def _fault(pointer: str, problem: str) -> ConstraintError:
    return ConstraintError(f"{pointer[1:].partition('/')[0]}: {problem} (at {pointer})", pointer=pointer)


def _fields(value: object, pointer: str, known: Collection[str] | None = None) -> dict[str, Any]:
    """Return an object's fields, less those that are null."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True)
    if not isinstance(value, Mapping):
        raise _fault(pointer, f"expected an object, not {describe(value)}")
    fields = {key: each for key, each in value.items() if each is not None}
    for key in fields:
        if known is not None and key not in known:
            raise _fault(
                pointer + pointer_of([key]), f"the field {describe(key)} is not one of {', '.join(known)}"
            )
    return fields


def _text(fields: dict[str, Any], key: str, pointer: str, default: str | None = None) -> str:
    value = fields.get(key, default)
    if not isinstance(value, str):
        problem = "is missing" if value is None else f"must be a string, not {describe(value)}"
        raise _fault(f"{pointer}/{key}", f"{key} {problem}")
    if any("\ud800" <= letter <= "\udfff" for letter in value if not value.isascii()):
        raise _fault(f"{pointer}/{key}", f"{key} has a lone surrogate, which UTF-8 cannot spell")
    return value


def _inner(value: object, pointer: str, kinds: Sequence[str]) -> tuple[str, dict[str, Any], str]:
    """Return a typed object's type, its own fields and their pointer. A chat nests them under the type."""
    fields = _fields(value, pointer)
    kind = fields.pop("type", None) or next((kind for kind in kinds if kind in fields), kinds[0])
    if kind not in kinds:
        raise _fault(
            f"{pointer}/type", f"the type {describe(kind)} is not supported: give {' or '.join(kinds)}"
        )
    if kind not in fields:
        return kind, fields, pointer
    _fields(fields, pointer, [kind])
    return kind, _fields(fields[kind], f"{pointer}/{kind}"), f"{pointer}/{kind}"


def _read_tool(value: object, pointer: str) -> Tool:
    kind, fields, pointer = _inner(value, pointer, ("function", "custom"))
    _fields(
        fields,
        pointer,
        ("name", "description", *(("format",) if kind == "custom" else ("parameters", "strict"))),
    )
    name, description = _text(fields, "name", pointer), _text(fields, "description", pointer, "")
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise _fault(f"{pointer}/name", f"a name has 1 to {_LONGEST_NAME} printable characters")
    if kind == "function":
        place = f"{pointer}/parameters"
        parameters = fields.get("parameters", [])  # PHP writes an empty object as an empty list
        text = _NO_PARAMETERS if parameters == [] else _read_parameters(parameters, name, place)
        return Tool(name, description, text, place=place)
    form, fields, pointer = _inner(fields.get("format", {}), f"{pointer}/format", ("text", "grammar"))
    _fields(fields, pointer, ("type",) if form == "text" else ("syntax", "definition"))
    if form == "text":
        return Tool(name, description, _INPUT_PARAMETERS, form, place=pointer)
    syntax, definition = _text(fields, "syntax", pointer), _text(fields, "definition", pointer)
    if syntax not in ("lark", "regex"):
        raise _fault(f"{pointer}/syntax", f"the syntax must be lark or regex, not {describe(syntax)}")
    return Tool(name, description, _INPUT_PARAMETERS, syntax, definition, f"{pointer}/definition")


def _read_parameters(parameters: object, name: str, pointer: str) -> str:
    if not isinstance(parameters, dict | type):
        raise _fault(
            pointer, f"the parameters of the tool {name!r} must be an object, not {describe(parameters)}"
        )
    with within(pointer, f"the parameters of the tool {name!r}"):
        text = dump_schema(parameters, DEFAULT_LIMITS)
    if isinstance(parameters, dict):
        parameters = json.loads(text)  # a copy, as the caller's own schema must not change
        mend(parameters)
        text = dump_tree(parameters, DEFAULT_LIMITS)
        kinds = parameters.get("type", "object")
        if kinds != "object" and not (isinstance(kinds, list) and "object" in kinds):
            raise _fault(f"{pointer}/type", f"the parameters of the tool {name!r} must have the type object")
        wrapped = [key for key in _ENVELOPE_KEYS if isinstance(parameters.get(key), dict)]
        if wrapped and "properties" not in parameters:
            problem = f"the parameters of the tool {name!r} must be the schema itself, not hold it"
            raise _fault(f"{pointer}/{wrapped[0]}", problem)
    return text


def read_offer(tools: object, choice: object = "auto", parallel: bool = True) -> Offer:
    """Raises `ConstraintError`, with a pointer that starts at /tools or /tool_choice."""
    if not isinstance(tools, list | tuple):
        raise _fault("/tools", f"expected a list of tools, not {describe(tools)}")
    return offer_of({f"/tools/{number}": value for number, value in enumerate(tools)}, choice, parallel)


def offer_of(tools: Mapping[str, object], choice: object, parallel: bool) -> Offer:
    """As `read_offer`, for tools gathered from several places. Each one's key is its JSON pointer."""
    by_name: dict[str, Tool] = {}
    size = _FRAME_SIZE * len(tools)  # counted first, so that a huge list is refused without being read
    for pointer, value in tools.items():
        tool = _read_tool(value, pointer)
        size += tool.size
        if size > DEFAULT_LIMITS.max_constraint_size:
            raise DEFAULT_LIMITS.exceeded("max_constraint_size", "the size of the tools", pointer="/tools")
        if by_name.setdefault(tool.name, tool) is not tool:
            raise _fault(pointer, f"two tools have the same name, {tool.name!r}")
    if isinstance(choice, Mapping) and choice.get("type") in _MODES and len(choice) == 1:
        choice = choice["type"]
    mode, names = (choice, list(by_name)) if choice in _MODES else _read_choice(choice)
    if mode == "none" or (mode == "auto" and not by_name and not names):
        return Offer()
    if missing := [name for name in names or ["a tool"] if name not in by_name]:
        raise _fault("/tool_choice", f"it asks for {missing[0][:_LONGEST_NAME]}, which is not in tools")
    most = None if parallel and mode != "one" else 1
    return Offer(tuple(by_name.values()), tuple(dict.fromkeys(names)), mode != "auto", most)


def _read_choice(choice: object) -> tuple[object, list[str]]:
    """Return "auto", "required" or "one", and the names that may be called."""
    if isinstance(choice, str):
        return "one", [choice]
    kind, fields, pointer = _inner(choice, "/tool_choice", ("function", "custom", "allowed_tools"))
    if kind != "allowed_tools":
        return "one", [_text(fields, "name", pointer)]
    listed = _fields(fields, pointer, ("mode", "tools")).get("tools")
    if fields.get("mode") not in ("auto", "required"):
        raise _fault(f"{pointer}/mode", "the mode must be auto or required")
    if not isinstance(listed, list | tuple) or not listed:
        raise _fault(f"{pointer}/tools", "expected a list of one tool or more")
    named = [_inner(each, f"{pointer}/tools/{at}", ("function", "custom")) for at, each in enumerate(listed)]
    return fields["mode"], [_text(own, "name", place) for _, own, place in named]
