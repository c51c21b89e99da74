"""A body's tools and its choice among them, brought to the plain form that `guiderail.replies.tools` reads.

A model knows no namespaces, so it sees a namespace's tool as `namespace__name`. A tool of any type but
`function` and `custom` is hosted: only OpenAI's servers or models know how to use it, so it is passed over.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from guiderail.errors import ConstraintError
from guiderail.replies.tools import Offer, offer_of
from sampler_service.api.http.body import Fields
from sampler_service.api.http.field_names import Spellings, defines_tool, is_blank, shown
from sampler_service.core.errors import RequestError

_CALLABLE = ("function", "custom")
_READ_TYPES = (*_CALLABLE, "namespace")
_TYPE_SPELLINGS = Spellings(_READ_TYPES)
_MODES = ("auto", "none", "required")
_CHOICE_TYPES = (*_READ_TYPES, "allowed_tools", *_MODES)
_CHOICE_SPELLINGS = Spellings(_CHOICE_TYPES)
_LONGEST_NAMESPACE = 62  # which leaves room in a tool's name for the 64 characters that OpenAI allows


def qualified(namespace: str, name: str) -> str:
    """Return the name by which the model knows a tool."""
    return f"{namespace.rstrip('_')[:_LONGEST_NAMESPACE]}__{name}" if namespace else name


class Function(Fields):
    """A tool's own fields. `offer_of` checks their values, and its errors point at them."""

    # These describe what the tool returns, or give examples. They say nothing of what the model may write.
    harmless = frozenset(
        {"output_schema", "outputSchema", "response", "returns", "return_parameters"}
        | {"examples", "input_examples", "few_shot_examples", "annotations"}
    )

    name: Any = None
    description: Any = None
    parameters: Any = None
    strict: Any = None  # every schema is held strictly
    format: Any = None


class OfferedTool(Function):
    """A chat nests a tool's own fields under its type, and responses do not."""

    type: str = "function"
    function: Function | None = None
    custom: Function | None = None
    tools: list[OfferedTool] = []  # of a namespace

    @property
    def is_hosted(self) -> bool:
        return self.type not in _READ_TYPES

    @model_validator(mode="before")
    @classmethod
    def _drop_hosted_settings(cls, tool: Any) -> Any:
        match tool:
            case {"type": str(kind)} if kind not in _READ_TYPES:
                is_callable = any(map(tool.get, _CALLABLE)) or any(map(defines_tool, [tool, tool.get(kind)]))
                if is_callable or _TYPE_SPELLINGS.meant_by(kind):
                    raise ValueError(f"the type {shown(kind)} is not one of {', '.join(_READ_TYPES)}")
                return {"type": kind}
        return tool

    @model_validator(mode="after")
    def _name_if_hosted(self) -> Self:
        if self.is_hosted:
            self.passed_over = (self.type,)
        return self


class ToolChoice(Fields):
    """A mode, one tool or a list of them, or a mode with either. A chat nests the fields under the type."""

    # An entry of `allowed_tools` may be the tool's whole definition.
    harmless = frozenset({"parameters", "format", *Function.harmless})
    unset_by = dict.fromkeys(["function", "custom", "allowed_tools"], is_blank)
    telling_words = frozenset({"tool", "tools", "function", "functions", "custom", "name", "names", "mode"})

    type: str = "function"
    name: str = ""
    namespace: str = ""
    mode: str = ""
    tools: list[ToolChoice] = []
    function: ToolChoice | None = None
    custom: ToolChoice | None = None
    allowed_tools: ToolChoice | None = None

    @property
    def is_mode(self) -> bool:
        """Whether this is a mode alone, with no tool."""
        return (
            self.type in _MODES and len(self.levels) == 1 and not (self.name or self.namespace or self.tools)
        )

    @property
    def levels(self) -> list[ToolChoice]:
        """This object and those nested in it, which together make one choice."""
        nested = filter(None, [self.function, self.custom, self.allowed_tools])
        return [self, *(level for each in nested for level in each.levels)]

    @property
    def modes(self) -> set[str]:
        """The one mode, if any level gives it."""
        levels = self.levels
        return {each.type for each in levels if each.type in _MODES} | {
            each.mode for each in levels if each.mode
        }

    @property
    def own(self) -> ToolChoice:
        """The level that has the tool's name, or the list."""
        return next((each for each in self.levels if each.name or each.tools), self)

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a choice of which some part would be lost."""
        levels = self.levels
        if self.type not in _CHOICE_TYPES:
            # Only MCP's hosted tools have names of their own.
            is_named = self.type != "mcp" and not self.type.startswith(self.name)
            if is_named or len(levels) > 1 or self.tools or _CHOICE_SPELLINGS.meant_by(self.type):
                raise ValueError(f"the type {shown(self.type)} is not one of {', '.join(_CHOICE_TYPES)}")
        if len(self.modes) > 1:
            raise ValueError("it has two modes: give one")
        names = {each.name for each in levels if each.name}
        lists = [each for each in levels if each.tools and each.type != "namespace"]
        if len(names) + len(lists) > 1:
            raise ValueError("it names tools in two places: give one tool, or one list of allowed_tools")
        return self

    @model_validator(mode="before")
    @classmethod
    def _as_object(cls, choice: Any) -> Any:
        if choice == "any":  # Mistral's word
            return {"type": "required"}
        if isinstance(choice, dict) and choice.get("type") == "any":
            return choice | {"type": "required"}
        if isinstance(choice, str):
            return {"type": choice} if choice in _MODES else {"type": "function", "name": choice}
        return choice


class _Entry(NamedTuple):
    namespace: str
    name: str
    pointer: str
    definition: dict[str, Any]


class ToolSet:
    """The tools that can be called, which a request may give in several places."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}  # by the name that the model sees
        self._removed: dict[str, _Entry] = {}
        self._has_hosted = False

    def add(self, tools: Iterable[Function], pointer: str) -> None:
        """Add the list of tools at `pointer`. They take the place of earlier lists' tools of their names."""
        added: dict[str, _Entry] = {}
        for at, tool in enumerate(tools):
            for entry in self._entries_of(tool, f"{pointer}/{at}"):
                name = qualified(entry.namespace, entry.name)
                if added.setdefault(name or entry.pointer, entry) is not entry:
                    message = f"two tools have the same name, {name[:128]!r} (at {entry.pointer})"
                    raise RequestError(message, field=pointer.split("/")[1], pointer=entry.pointer)
        self._entries |= added

    def put(self, tool: OfferedTool, pointer: str) -> None:
        """Add one tool or namespace, in the place of any of the same name."""
        self._entries |= {
            qualified(each.namespace, each.name): each for each in self._entries_of(tool, pointer)
        }

    def remove(self, reference: ToolChoice | None = None) -> None:
        """Withdraw what a reference names, or else every tool."""
        for name in list(self._entries) if reference is None else _named(reference, self._entries):
            if name in self._entries:
                self._removed[name] = self._entries.pop(name)

    def restore(self, reference: ToolChoice) -> None:
        """Offer again what `remove` withdrew."""
        for name in _named(reference, self._removed):
            if name in self._removed:
                self._entries.setdefault(name, self._removed[name])

    def callers_name(self, name: str) -> dict[str, str]:
        """Return the `name`, and any `namespace`, by which the caller knows the tool that the model named."""
        entry = self._entries[name]
        return {"name": entry.name} | ({"namespace": entry.namespace} if entry.namespace else {})

    def offer(self, choice: ToolChoice, is_parallel: bool) -> Offer:
        definitions = {entry.pointer: entry.definition for entry in self._entries.values()}
        try:
            return offer_of(definitions, self._plain_choice(choice), is_parallel)
        except ConstraintError as error:
            field = (error.pointer or "/tools").split("/")[1]
            raise RequestError(str(error), field=field, limit=error.limit, pointer=error.pointer) from None

    def _entries_of(self, tool: Function, pointer: str, namespace: str = "", note: str = "") -> list[_Entry]:
        """`note` goes before the tool's description."""
        if isinstance(tool, OfferedTool) and tool.is_hosted:
            self._has_hosted = True
            return []
        if isinstance(tool, OfferedTool) and tool.type == "namespace":
            if namespace or not isinstance(tool.name, str) or not tool.name:
                message = f"a namespace has a name, and is not inside another (at {pointer})"
                raise RequestError(message, field=pointer.split("/")[1], pointer=pointer)
            # A namespace's description may be long, so the model reads it once, with the first tool.
            note = f"About the {tool.name} tools: {tool.description}\n\n" if tool.description else ""
            return [
                entry
                for at, each in enumerate(tool.tools)
                for entry in self._entries_of(each, f"{pointer}/tools/{at}", tool.name, "" if at else note)
            ]
        definition = tool.model_dump(exclude_unset=True)
        nested = [definition[kind] for kind in _CALLABLE if kind in definition]
        own = nested[0] if nested else definition
        for key in ("name", "description", "strict") if nested else ():
            if key in definition:  # some clients give these beside the function, or in both places
                own.setdefault(key, definition.pop(key))
        own.pop("strict", None)
        name = own["name"] if isinstance(own.get("name"), str) else ""
        if name:
            own["name"] = qualified(namespace, name)
        if note and isinstance(description := own.get("description", ""), str):
            own["description"] = (note + description).strip()
        return [_Entry(namespace, name, pointer, definition)]

    def _plain_choice(self, choice: ToolChoice) -> object:
        """Return the choice as `offer_of` takes it."""
        mode, own = next(iter(choice.modes), ""), choice.own
        has_list = bool(own.tools) and own.type != "namespace"
        is_list = choice.type == "allowed_tools" or choice.allowed_tools is not None or has_list
        if mode == "none" or choice.is_mode:
            if mode == "required" and self._has_hosted and not self._entries:
                raise _requires_hosted()
            return mode
        if not is_list and not mode and choice.type in _CALLABLE:
            [name] = _named(choice, self._entries)
            return {"name": name or None}
        mode, listed = (mode, own.tools) if is_list else (mode or "required", [choice])
        names = [name for each in listed for name in _named(each, self._entries)]
        if listed and not names and mode == "required":
            raise _requires_hosted()
        if listed and not names and mode == "auto":
            return "none"
        return {"type": "allowed_tools", "mode": mode, "tools": [{"name": name} for name in names]}


def _named(choice: ToolChoice, entries: dict[str, _Entry]) -> list[str]:
    """Return the model's names for what a choice names. A hosted tool has none."""
    own = choice.own
    if choice.type == "namespace" and own.tools:
        return [qualified(own.name, each.own.name) for each in own.tools]
    if choice.type == "namespace":
        return [name for name, entry in entries.items() if entry.namespace == own.name] or [own.name]
    if choice.type not in _CHOICE_TYPES:
        return []
    namespace = own.namespace or choice.namespace
    if (name := qualified(namespace, own.name)) in entries or namespace:
        return [name]
    # A choice has no field for a namespace in OpenAI's API, so clients give the name alone or after a dot.
    meant = [key for key, each in entries.items() if name in (each.name, f"{each.namespace}.{each.name}")]
    return meant if len(meant) == 1 else [name]


def _requires_hosted() -> RequestError:
    message = "tool_choice requires a hosted tool, and this server has none: give a function or a custom tool"
    return RequestError(message, field="tool_choice", pointer="/tool_choice")
