"""Works out how a chat template writes calls and their arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from os.path import commonprefix

from guiderail.replies.format import ID, NAME, UNIT, CallFormat, ReplyFormat, Style, Tags, literal_start
from guiderail.replies.reader import read_whole
from guiderail.replies.shape import Shape
from guiderail.replies.template import IDS, KEYS, NAMES, TEXT, Call, Template
from guiderail.replies.tools import Offer, Tool

_VALUE, _NUMBER = "Qzvalue", 70707
_AWKWARD = "a\"b'c\\d\ne"
_PYTHON = re.compile(rf"True|None|'{TEXT}'")
_OBJECT = re.compile(rf"""\{{\s*(["']?){KEYS[0]}\1\s*:\s*(\S+?){_VALUE}\2\s*\}}""")
_COUNT = re.compile(r"(?<![\w|])\d+(?![\w|])")
_TRIED = {"a": _AWKWARD, "b": -1.5, "c": [True, None, "x", {"y": 2}], "d": False, "e": "7", "f": {}}
_TYPES = {"a": "string", "b": "number", "c": "array", "d": "boolean", "e": "string", "f": "object"}

_MOST_END_MARKERS = 6

_Write = Callable[..., str]


class Underived(Exception):
    """The argument says what the template does that no format describes."""


def shared_start(*texts: str) -> str:
    """Return the texts' common start, short of a marker that they begin alike and end differently."""
    size = len(commonprefix(texts))
    cut = [unit.start() for text in texts for unit in UNIT.finditer(text) if unit.start() < size < unit.end()]
    shared = texts[0][: min(cut, default=size)]
    return shared.removesuffix("<")


def derive_calls(
    template: Template, format: ReplyFormat, body: Callable[[str, ReplyFormat], str]
) -> ReplyFormat:
    """Return `format` with its calls. `body` cuts a rendered reply down to what follows its thought."""

    def write(*arguments: object, text: str = "") -> str:
        calls: list[Call] = [(NAMES[number], IDS[number], each) for number, each in enumerate(arguments)]
        return body(template.reply(text, calls=calls), format)

    one = write({KEYS[0]: _VALUE})
    style, arguments = _object_style(one, write) or _tagged_style(one, write)
    first, _, last = _with_holes(one).partition(arguments)
    if NAME not in first or NAME in last:
        raise Underived("it does not write a tool's name before its arguments, and only there")
    nexts: tuple[str, ...] = ()
    ends = format.ends
    if template.writes_several_calls:
        two, three = (_with_holes(write(*[{KEYS[0]: _VALUE}] * count)).split(arguments) for count in (2, 3))
        if (len(two), len(three)) != (3, 4):
            raise Underived("it writes later calls' arguments in another way")
        nexts = (two[1],)
        if three[1] != three[2] and _COUNT.sub(ID, three[1]) == _COUNT.sub(ID, three[2]):  # it numbers them
            first, last, nexts = _COUNT.sub(ID, first), _COUNT.sub(ID, last), (_COUNT.sub(ID, two[1]),)
        elif two[2] != last and two[2].startswith(last):  # it forgets to close a list of one
            ends += end_markers(two[2].removeprefix(last))
    last, ends = (
        (last.rstrip(), ends)
        if ends != format.ends
        else _cut_end(last, template.reply(TEXT).partition(TEXT)[2], ends)
    )
    if style.tags and style.tags.string_close.strip() in (
        "'",
        '"',
    ):  # a lone quote is too common to end a string
        following = (style.tags.separator + style.tags.key_open, *map(literal_start, (*nexts, last)))
        style = replace(
            style,
            tags=replace(style.tags, string_ends=tuple(style.tags.string_close + each for each in following)),
        )
    lead, first = first[: len(first) - len(first.lstrip())], first.lstrip()
    calls = CallFormat(firsts=(first,), nexts=nexts, last=last, style=style)
    format = replace(format, calls=calls, ends=ends, leads=(lead,) * bool(lead))
    format = _with_preface(format, calls, write({KEYS[0]: _VALUE}, text=TEXT))
    if not format.text_opens and not calls.trigger(first):
        raise Underived("nothing marks the start of a call")
    _try(format, write, 2 if nexts else 1)
    return format


def end_markers(text: str) -> tuple[str, ...]:
    """Return each way to stop within what ends a turn, as any of its markers may be the model's EOS."""
    text = text.strip()
    cuts = [unit.end() for unit in UNIT.finditer(text)] or [len(text)]
    return tuple(text[:cut] for cut in cuts[:_MOST_END_MARKERS] if cut)


def _with_holes(text: str) -> str:
    return re.sub("|".join(IDS), ID, re.sub("|".join(NAMES), NAME, text))


def _is_python(write: _Write) -> bool:
    return any(_PYTHON.search(write({KEYS[0]: value})) for value in (True, None, [True, None, TEXT]))


def _object_style(one: str, write: _Write) -> tuple[Style, str] | None:
    """Return the style of arguments that are one object, and the text of the probe's."""
    if (found := _OBJECT.search(one)) is None:
        return None
    quote = "" if found[2] in ("'", '"') else found[2]
    return Style(quote=quote, python=_is_python(write)), found[0]


def _tagged_style(one: str, write: _Write) -> tuple[Style, str]:
    """The same for arguments that are written one by one."""

    def around(value: object) -> tuple[str, str, str]:
        """Return the texts before a value and after it: up to another key, and to the end."""
        rest = write({KEYS[0]: value, KEYS[1]: "?"}).partition(KEYS[0])[2]
        opening, _, following = rest.partition(str(value))
        return opening, following.partition(KEYS[1])[0], write({KEYS[0]: value}).partition(str(value))[2]

    (string_open, string_next, string_last), (value_open, value_next, value_last) = (
        around(_VALUE),
        around(_NUMBER),
    )
    value_close = shared_start(value_next, value_last)
    between, tail = value_next.removeprefix(value_close), value_last.removeprefix(value_close)
    string_close = string_last.removesuffix(tail)
    head, none = one.partition(KEYS[0])[0], write({})
    key_open = head.removeprefix(shared_start(head, none))
    empty = none.removeprefix(shared_start(head, none)).removesuffix(tail)
    if (
        not value_open
        or string_next != string_close + between
        or not between.endswith(key_open)
        or empty.strip()
    ):
        raise Underived("its arguments are neither one object nor a list of keys and values")
    tags = Tags(
        key_open=key_open,
        value_open=value_open,
        value_close=value_close,
        separator=between.removesuffix(key_open),
        empty=empty,
    )
    if _AWKWARD in write({KEYS[0]: _AWKWARD}):
        if not string_close.strip():
            raise Underived("nothing marks the end of a string")
        tags = replace(
            tags, string_open=string_open, string_close=string_close, string_ends=(string_close.strip(),)
        )
    is_python = _is_python(write) or string_close in ("'", '"')
    return Style(tags=tags, python=is_python), f"{key_open}{KEYS[0]}{string_open}{_VALUE}{string_close}"


def _cut_end(last: str, after_text: str, ends: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Take what ends the turn off `last`: as much as also ends a text, or else a marker of the calls' own."""
    last, after_text = last.rstrip(), after_text.strip()
    if not after_text:
        return last, ends
    starts = sorted({unit.start() for unit in UNIT.finditer(last)} | {max(len(last) - len(after_text), 0)})
    own = [unit.start() for unit in UNIT.finditer(last) if unit.end() == len(last)]
    cut = next((start for start in starts if after_text.endswith(last[start:])), own[0] if own else len(last))
    return last[:cut].rstrip(), tuple(dict.fromkeys([*ends, *end_markers(last[cut:])]))


def _with_preface(format: ReplyFormat, calls: CallFormat, written: str) -> ReplyFormat:
    """Add how text comes before a call, where each is a message of its own."""
    before, _, after = written.partition(TEXT)
    bridge, found, _ = _with_holes(after).partition(calls.firsts[0])
    if not (format.text_opens and found and bridge.strip()) or before.strip() == format.thought_open.strip():
        return format
    opens = tuple(dict.fromkeys([*format.text_opens, before]))
    return replace(format, text_opens=opens, calls=replace(calls, bridge=bridge.strip()))


def _try(format: ReplyFormat, write: _Write, count: int) -> None:
    parameters = json.dumps({"properties": {key: {"type": kind} for key, kind in _TYPES.items()}})
    offer = Offer(tuple(Tool(name, parameters=parameters) for name in NAMES), NAMES)
    nothing: dict[str, object] = {}
    for arguments in ([_TRIED, nothing][:count], [nothing]):
        try:
            calls = read_whole(Shape(format=format, offer=offer), write(*arguments)).calls
        except ValueError:
            calls = []
        if [(call.name, call.arguments) for call in calls] != list(zip(NAMES, arguments, strict=False)):
            raise Underived("a call that it writes cannot be read back")
