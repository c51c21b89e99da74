"""A model's chat template, and what it can and cannot render."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from guiderail.errors import VocabularyError
from guiderail.vocabulary.model_files import locate, read_json

Turn: TypeAlias = dict[str, Any]
Call: TypeAlias = tuple[str, str, object]  # a name, an id and arguments

# Probes. They are in no template, and a template has no cause to change them.
QUESTION, TEXT, THOUGHT = "Qzquestion", "Qztext", "Qzthought"
NAMES = ("qzfirst", "qzsecond", "qzthird")
IDS = ("qzidaaaaa", "qzidbbbbb", "qzidccccc")  # Mistral takes nine letters or digits
KEYS = ("qzkeya", "qzkeyb")

_SETTINGS = "tokenizer_config.json"
_TEMPLATE_FILES = ("additional_chat_templates/tool_use.jinja", "chat_template.jinja")
_ASKED: list[Turn] = [{"role": "user", "content": QUESTION}]
_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "?"} for key in KEYS},
    "required": [],
}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "?", "parameters": _PARAMETERS}}
    for name in NAMES
]


class Template:
    """Its properties are found by rendering probes, each when first asked for.

    Attributes:
        source: The template's text; empty if the model has none.
        render: Takes messages, `tools` and `add_generation_prompt`, and may raise anything.
        response_template: transformers' description of the model's replies, if the model has one.
    """

    def __init__(self, source: str, render: Callable[..., str], response_template: object = None) -> None:
        self.source, self.render, self.response_template = source, render, response_template

    @classmethod
    def load(cls, name: str, revision: str | None = None) -> Template:
        """Read it from a hub id, a model's folder, or a file of the template itself."""
        path = locate(name, revision, _SETTINGS, _TEMPLATE_FILES)
        if path.is_file() and path.suffix != ".json":
            return cls.from_source(_read_text(path))
        folder = path if path.is_dir() else path.parent
        settings = read_json(folder / _SETTINGS) if (folder / _SETTINGS).is_file() else {}
        source = settings.get("chat_template") or ""
        if isinstance(source, list):
            named = {each.get("name"): each.get("template") for each in source if isinstance(each, dict)}
            source = named.get("tool_use") or named.get("default") or ""
        source = next(
            (_read_text(folder / file) for file in _TEMPLATE_FILES if (folder / file).is_file()), source
        )
        tokens = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, dict | str)
        }
        return cls.from_source(str(source), tokens, settings.get("response_template"))

    @classmethod
    def from_source(
        cls, source: str, tokens: Turn | None = None, response_template: object = None
    ) -> Template:
        special: Turn = {"bos_token": "", "eos_token": ""} | (tokens or {})
        return cls(source, partial(_render, source, **special), response_template)

    def attempt(self, turns: list[Turn], *, opens_reply: bool = False, with_tools: bool = True) -> str:
        """Return what the template makes of a chat, or "" if it refuses."""
        try:
            return (
                self.render(turns, tools=_TOOLS if with_tools else None, add_generation_prompt=opens_reply)
                if self.source
                else ""
            )
        except Exception:  # a template is a program, and may raise anything
            return ""

    @cached_property
    def prompt(self) -> str:
        """What follows a question, up to where the reply starts."""
        return self.attempt(_ASKED, opens_reply=True).rpartition(QUESTION)[2]

    def reply(self, text: str = "", thought: str = "", calls: list[Call] | None = None) -> str:
        """Return what follows a question, to the end of a reply; or "" if the template refuses it."""
        return self.attempt([*_ASKED, self.turn(text, thought, calls or [])]).rpartition(QUESTION)[2]

    def turn(self, text: str, thought: str, calls: list[Call]) -> Turn:
        return _turn(text, thought, calls, *(self._call_habits or ("", False)) if calls else ("", False))

    @cached_property
    def shows_tools(self) -> bool:
        return NAMES[0] in self.attempt(_ASKED, opens_reply=True)

    @cached_property
    def shows_system(self) -> bool:
        return TEXT in self.attempt(
            [{"role": "system", "content": TEXT}, *_ASKED], opens_reply=True, with_tools=False
        )

    @property
    def writes_calls(self) -> bool:
        return self._call_habits is not None

    @cached_property
    def writes_several_calls(self) -> bool:
        calls: list[Call] = [(NAMES[n], IDS[n], {KEYS[n]: TEXT}) for n in range(2)]
        return KEYS[1] in self.reply(calls=calls)

    @cached_property
    def writes_calls_beside_text(self) -> bool:
        return KEYS[0] in self.reply(TEXT, calls=[(NAMES[0], IDS[0], {KEYS[0]: "?"})])

    @cached_property
    def takes_any_id(self) -> bool:
        return bool(self.reply(calls=[(NAMES[0], f"call_{IDS[0]}", {KEYS[0]: "?"})]))

    @cached_property
    def writes_results(self) -> bool:
        called = self.turn("", "", [(NAMES[0], IDS[0], {KEYS[0]: "?"})])
        result = {"role": "tool", "name": NAMES[0], "tool_call_id": IDS[0], "content": TEXT}
        return TEXT in self.attempt([*_ASKED, called, result], opens_reply=True)

    @cached_property
    def _call_habits(self) -> tuple[str | None, bool] | None:
        """What stands for no content beside calls, and whether arguments must be JSON text."""
        for as_text in (False, True):
            found = {}
            for nothing in ("", None):
                turn = _turn("", "", [(NAMES[0], IDS[0], {KEYS[0]: TEXT})], nothing, as_text)
                written = self.attempt([*_ASKED, turn]).rpartition(QUESTION)[2]
                if KEYS[0] in written and TEXT in written:
                    found[nothing] = len(written)
            if found:  # the longer has an empty message, or the word "None"
                return min(found, key=found.__getitem__), as_text
        return None


def _turn(text: str, thought: str, calls: list[Call], nothing: str | None, as_text: bool) -> Turn:
    turn: Turn = {"role": "assistant", "content": text or nothing}
    if thought:  # templates differ in what they call it
        turn |= dict.fromkeys(["reasoning_content", "reasoning", "thinking"], thought)
    for name, call_id, arguments in calls:
        written = (
            json.dumps(arguments, ensure_ascii=False)
            if as_text and not isinstance(arguments, str)
            else arguments
        )
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": written}}
        turn.setdefault("tool_calls", []).append(call)
    return turn


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise VocabularyError(f"cannot read the chat template {path}: {error}") from None


def _render(source: str, messages: list[Turn], **variables: Any) -> str:
    text: str = _compiled(source).render(messages=messages, **variables)
    return text


@lru_cache(maxsize=8)
def _compiled(source: str) -> Any:
    """Compile it in a sandbox, with the additions to Jinja that transformers gives chat templates."""
    from jinja2 import TemplateError
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    return environment.from_string(source)
