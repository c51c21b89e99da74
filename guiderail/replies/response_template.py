"""The format that transformers' `response_template` describes, for what a chat template does not show.

It is made for parsing, so its markers may be regexes. Each becomes the plainest text that it matches.
"""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from typing import Any

from guiderail.replies.format import ID, NAME, CallFormat, ReplyFormat, Style, Tags
from guiderail.replies.known import LFM2

parser: Any = import_module("re._parser")  # private, and so without stubs
codes: Any = import_module("re._constants")

_THOUGHT_FIELDS = ("reasoning_content", "thinking", "reasoning")
_KEY, _VALUE = "{key}", "{value}"
_HOLES = {"name": NAME, "id": ID, "key": _KEY, "value": _VALUE}
_UNUSABLE = (AttributeError, LookupError, TypeError, ValueError, codes.error)


def with_response_template(format: ReplyFormat, template: Any) -> ReplyFormat:
    """Fill in the thought and the calls, if `format` lacks them and `template` has them."""
    try:
        fields = template["fields"]
        if not format.thought_open and (name := next(filter(fields.get, _THOUGHT_FIELDS), None)):
            opening, close = _anchor(fields[name], "open").strip(), _anchor(fields[name], "close").strip()
            if opening and close:
                format = replace(format, thought_open=opening, thought_close=close)
        if format.calls is None:
            format = replace(format, calls=_calls(fields["tool_calls"], format.ends))
    except _UNUSABLE:
        pass  # the model then has no format for calls, which is reported when one is needed
    return format


def _calls(field: dict[str, Any], ends: tuple[str, ...]) -> CallFormat:
    first, last = _anchor(field, "open").lstrip(), _anchor(field, "close").rstrip()
    for end in reversed(ends):
        last = last.removesuffix(end)
    options, kind, style = field.get("content_args") or {}, field.get("content"), Style()
    between = last + first if field.get("repeats") and last.endswith((">", "]")) else None
    if kind == "python-call-list":
        return replace(
            LFM2,
            firsts=(f"{first}[{NAME}(",),
            last=f")]{last}",
        )
    if kind == "xml-inline":
        key_open, rest = _plainest(options["tag_pattern"]).split(_KEY)
        opening, close = rest.split(_VALUE)
        strings = {"string_open": opening, "string_close": close}
        style = Style(
            tags=Tags(
                key_open=key_open,
                value_open=opening,
                value_close=close,
                string_ends=(close.strip(),),
                **strings,
            )
        )
    elif kind == "json" and options.get("unquoted_keys"):
        style = Style(quote=options["string_delims"][0][0])
    elif kind == "json" and NAME not in first:  # the content is the whole call, or a list of calls
        head, transform = f'{{"name": "{NAME}", "arguments": ', field.get("transform") or {}
        if field.get("transform_each") or not (field.get("repeats") or transform):
            return CallFormat(firsts=(f"{first}[{head}",), nexts=(f"}}, {head}",), last=f"}}]{last}")
        first, last, between = first + head, "}" + last, between and f"}}{between}{head}"
    elif kind != "json":
        raise ValueError(kind)
    if NAME not in first or first.startswith(NAME) or (style.tags and not style.tags.string_ends[0]):
        raise ValueError(first)
    return CallFormat(firsts=(first,), nexts=(between,) if between else (), last=last, style=style)


def _anchor(field: dict[str, Any], side: str) -> str:
    if f"{side}_pattern" in field:
        return _plainest(field[f"{side}_pattern"])
    text = field.get(side) or ""
    return str(text if isinstance(text, str) else text[0])


def _plainest(pattern: str) -> str:
    """Return a text that the pattern matches: first alternatives, with holes for the named groups."""
    tree = parser.parse(pattern)
    holes = {number: _HOLES[name] for name, number in tree.state.groupdict.items() if name in _HOLES}

    def spell(nodes: Any) -> str:
        text = ""
        for code, value in nodes:
            if code is codes.LITERAL:
                text += chr(value)
            elif code is codes.SUBPATTERN:
                text += holes.get(value[0]) or spell(value[3])
            elif code is codes.BRANCH:
                text += spell(value[1][0])
            elif code in (codes.MAX_REPEAT, codes.MIN_REPEAT):
                # An optional marker is written; optional whitespace is not.
                is_marker = value[1] == 1 and len(value[2]) > 1
                text += spell(value[2]) * max(value[0], is_marker) if value[0] or is_marker else ""
            elif code is codes.IN and (codes.CATEGORY, codes.CATEGORY_SPACE) in value:
                text += " "
            elif code not in (codes.AT, codes.ASSERT, codes.ASSERT_NOT):
                raise ValueError(pattern)
        return text

    return spell(tree)
