"""Works a model's format out from its chat template.

The template renders replies whose every part is a known word. What stands between those words is the format.
llama.cpp's autoparser has the idea. The result is then tried: a format that cannot read back what the
template writes is not used.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from guiderail.errors import ConstraintError
from guiderail.replies.derive_calls import Underived, derive_calls, end_markers, shared_start
from guiderail.replies.format import UNIT, ReplyFormat
from guiderail.replies.known import HERMES, NAMED, amended
from guiderail.replies.response_template import with_response_template
from guiderail.replies.template import IDS, KEYS, NAMES, QUESTION, TEXT, THOUGHT, Call, Template

_CALL: list[Call] = [(NAMES[0], IDS[0], {KEYS[0]: "?"})]
_THINK = re.compile(r"</([\w:]*think[\w:]*)>")


class Derived:
    """A model's format. `fault` says why it has no calls, if it has none."""

    def __init__(self, template: Template, given: str | None = None) -> None:
        """`given` names a format for the calls, or a template or a model that has it."""
        self.template = template
        self.fault = ""
        self._header = _header(template)
        format = self._with_text(self._thought())
        if template.writes_calls:
            try:
                format = derive_calls(template, format, self._body)
            except Underived as reason:
                self.fault = str(reason)
        format = with_response_template(amended(format, template.source), template.response_template)
        self.is_native = template.writes_calls  # whether it is left to write the calls of earlier turns
        if given:
            format, self.is_native = _with_given(format, given), self.is_native and format.calls is None
        if format.calls is None and not template.writes_calls and self._teaches_hermes():
            format = replace(format, calls=HERMES)
        if format.thought_open:
            format = replace(format, leads=tuple(dict.fromkeys([*format.leads, "\n", "\n\n"])))
        self.format = format

    def require_calls(self, flag: str) -> None:
        if self.format.calls is None:
            reason = self.fault or "it shows the model tools, but never writes a call"
            raise ConstraintError(
                f"this model's format for tool calls cannot be worked out from its chat template: {reason}. "
                f"Give one with {flag}: {', '.join(NAMED)}, or a template's file or a model that has it",
                pointer="/tools",
            )

    def _teaches_hermes(self) -> bool:
        """Whether the prompt asks for that form: as ours does, if the template shows no tools."""
        prompt = self.template.attempt([{"role": "user", "content": QUESTION}], opens_reply=True)
        return not self.template.shows_tools or ("<tool_call>" in prompt and '"arguments"' in prompt)

    def _thought(self) -> ReplyFormat:
        template, header = self.template, self._header
        plain = template.reply(TEXT).removeprefix(header).partition(TEXT)[0]
        for calls in (None, _CALL):  # some templates keep a thought only where it leads to a call
            written = template.reply("" if calls else TEXT, THOUGHT, calls).removeprefix(header)
            before, found, after = written.partition(THOUGHT)
            if not found:
                continue
            between = after.partition(TEXT)[0] if not calls else _first_marker(after)
            if plain.strip() and between.endswith(plain) and between.removesuffix(plain).strip():
                between = between.removesuffix(plain)
            if close := between.strip():
                opening = before.rstrip() or self._opened_by_prompt(close)
                gap = between[len(between.rstrip()) :]
                closes_turns = header.endswith(close) and bool(before.strip())
                return ReplyFormat(
                    thought_open=opening, thought_close=close, thought_gap=gap, closes_turns=closes_turns
                )
        # Others drop every thought, and show its end only by where they cut it off.
        closing = _THINK.search(template.source) or _THINK.match(
            _last_marker(template.prompt).replace("<", "</", 1)
        )
        if closing is None:
            return ReplyFormat()
        gap = plain.partition(closing[0])[2] if closing[0] in header + plain else "\n\n"
        return ReplyFormat(
            thought_open=f"<{closing[1]}>", thought_close=closing[0], thought_gap=gap * gap.isspace()
        )

    def _opened_by_prompt(self, close: str) -> str:
        rest = self.template.prompt.removeprefix(self._header).partition(close)[0].strip()
        return rest or _last_marker(self._header)

    def _body(self, written: str, format: ReplyFormat) -> str:
        """Return a rendered reply from where its thought, which is empty if it has one, has ended."""
        body = written.removeprefix(self._header)
        before, found, after = body.partition(format.thought_close) if format.thought_close else ("", "", "")
        return after if found and before.strip() in ("", format.thought_open.strip()) else body

    def _with_text(self, format: ReplyFormat) -> ReplyFormat:
        before, found, after = self._body(self.template.reply(TEXT), format).partition(TEXT)
        if not found:
            return format
        # A thought that is opened and never closed is the template's slip, not the model's.
        opens = (before,) if before.strip() not in ("", format.thought_open.strip()) else ()
        return replace(format, text_opens=opens, ends=end_markers(after))


def _header(template: Template) -> str:
    """Return what follows a question before every reply."""
    replies = [
        template.reply(TEXT),
        template.reply(TEXT, THOUGHT),
        template.reply(calls=_CALL) * template.writes_calls,
    ]
    header = shared_start(template.prompt, *filter(None, replies))
    # The prompt may have more before the marker that opens a reply than a reply in the history has.
    opener = _last_marker(template.prompt.removeprefix(header))
    is_late = template.prompt.removeprefix(header) != opener and replies[0].startswith(header + opener + TEXT)
    return header + opener * is_late


def _first_marker(text: str) -> str:
    found = re.match(rf"\s*(?:{UNIT.pattern})\s*", text)
    return found[0] if found else ""


def _last_marker(text: str) -> str:
    """Return a text from the start of its last marker."""
    starts = [unit.start() for unit in UNIT.finditer(text)]
    return text[starts[-1] :].strip() if starts else ""


def _with_given(format: ReplyFormat, given: str) -> ReplyFormat:
    if given in NAMED:
        return replace(format, calls=NAMED[given])
    other = None
    with suppress(ValueError):
        other = Derived(Template.load(given))
    if other is None or not other.is_native or other.format.calls is None:
        reason = f": {other.fault}" if other and other.fault else ""
        raise ConstraintError(
            f"the tool format {given!r} is none of {', '.join(NAMED)}, and no chat template or model that "
            f"writes calls{reason}"
        )
    return replace(format, calls=other.format.calls, leads=other.format.leads)
