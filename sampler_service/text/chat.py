"""Chat messages, tools and a schema, rendered as the text that the model reads.

The model's own template does the work, and is given each chat in a form that it takes. What it has no place
for (tools, earlier calls, their results, a system turn) goes into plain turns. A model with no template gets
a transcript of "User:" and "Assistant:" lines. All of the caller's text goes through `PlainText` first.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

from guiderail.replies.derive import Derived
from guiderail.replies.known import HERMES, KIMI
from guiderail.replies.template import Call, Template, Turn
from guiderail.replies.tools import Tool
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, Request, ToolCall
from sampler_service.text.plain import PlainText
from sampler_service.text.schema_prompt import notes_for

# These are the renderer's own arguments.
_NOT_VARIABLES = {
    *("messages", "conversations", "tools", "chat_template"),
    *("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"),
}
_SHORT_ID = re.compile("[0-9A-Za-z]{9}")


class ChatFormat:
    """`derived` is how the model writes its replies."""

    def __init__(self, tokenizer: Any, tool_format: str = "", controls: Iterable[str] = ()) -> None:
        """`controls` are the spellings of the model's control tokens."""
        self._plain = PlainText(controls)
        self.has_template = bool(tokenizer.chat_template)
        source = tokenizer.get_chat_template(tools=[{}]) if self.has_template else ""
        special = tokenizer.special_tokens_map

        def render(turns: list[Turn], /, **variables: Any) -> str:
            # `apply_chat_template` drops a content of None, and some templates write calls only beside that.
            rendered = render_jinja_template([turns], chat_template=source, **special | variables)
            return rendered[0][0]

        self._template = Template(source, render, getattr(tokenizer, "response_template", None))
        self.derived = Derived(self._template, tool_format)
        self._calls = self.derived.format.calls or HERMES

    def render(self, request: Request, tools: Sequence[Tool]) -> str:
        """Return the prompt for `request.messages`, up to where the reply starts or goes on."""
        if reserved := _NOT_VARIABLES & request.template_variables.keys():
            raise RequestError(
                f"chat_template_kwargs cannot set {min(reserved)}", field="chat_template_kwargs"
            )
        plain, notes = self._plain, notes_for(request)
        functions, instructions = [plain(tool.as_function()) for tool in tools], ""
        if functions and not self._template.shows_tools:
            functions, instructions = [], self._tool_instructions(functions)
        messages = _instructed(
            [*map(self._plain_message, request.messages)],
            [instructions, plain(notes.system)],
            plain(notes.user),
        )
        if not self.has_template:
            lines = "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in self._turns(messages))
            return (
                lines
                if request.continue_final_message
                else lines + "\nAssistant:" * request.add_generation_prompt
            )
        render = partial(
            self._template.render,
            tools=functions or None,
            add_generation_prompt=request.add_generation_prompt,
            continue_final_message=request.continue_final_message,
            **plain(dict(request.template_variables)),
        )
        try:
            return render(self._turns(messages))
        except Exception as error:  # a template is a program, and may raise anything
            refusal = f"the model's chat template refuses these messages: {error}"
        try:  # some want the roles to alternate, and some want no thought beside text
            return render(_alternating(self._turns([replace(each, reasoning="") for each in messages])))
        except Exception:
            raise RequestError(refusal, field="messages") from None

    def _plain_message(self, message: Message) -> Message:
        """A call's arguments are marked once they are parsed, as JSON's escapes could hide a spelling."""
        plain = self._plain
        calls = tuple(replace(call, name=plain(call.name), id=plain(call.id)) for call in message.tool_calls)
        content, call_id, reasoning = map(plain, (message.content, message.tool_call_id, message.reasoning))
        return Message(message.role, content, calls, call_id, reasoning)

    def _turns(self, messages: Sequence[Message]) -> list[Turn]:
        template = self._template
        if self.derived.is_native and not template.writes_several_calls:
            messages = list(_one_call_a_turn(messages))
        ids: dict[str, tuple[str, str]] = {}  # each call's name, and its id as the template wants it
        turns = []
        for message in messages:
            calls: list[Call] = []
            for call in message.tool_calls:
                ids[call.id] = call.name, self._call_id(call, len(ids))
                calls.append((*ids[call.id], self._arguments(call)))
            if message.role == "tool":
                turns.append(
                    self._result(message.content, *ids.get(message.tool_call_id, ("", message.tool_call_id)))
                )
            elif message.role == "assistant":
                turns.append(self._reply(message, calls))
            else:
                turns.append(
                    {"role": message.role.replace("developer", "system"), "content": message.content}
                )
        return turns if template.shows_system or not self.has_template else _fold_system(turns)

    def _arguments(self, call: ToolCall) -> Any:
        """Return them as a value, or as text if they are not JSON."""
        try:
            value = json.loads(call.arguments or "{}")
            json.dumps(value, ensure_ascii=False).encode()  # an escape may have spelled a lone surrogate
            return self._plain(value)
        except (ValueError, RecursionError):
            return self._plain(call.arguments)

    def _call_id(self, call: ToolCall, number: int) -> str:
        if self._calls == KIMI:
            return f"functions.{call.name}:{number}"
        is_taken = _SHORT_ID.fullmatch(call.id) or self._template.takes_any_id
        return call.id if is_taken else hashlib.sha256(call.id.encode()).hexdigest()[:9]

    def _reply(self, message: Message, calls: list[Call]) -> Turn:
        template, text = self._template, message.content
        if calls and not self.derived.is_native:
            written = [
                (name, call_id, value if isinstance(value, dict) else {}) for name, call_id, value in calls
            ]
            text, calls = "\n".join(filter(None, [text, self._calls.write(written)])), []
        return template.turn(
            "" if calls and not template.writes_calls_beside_text else text, message.reasoning, calls
        )

    def _result(self, content: str, name: str, call_id: str) -> Turn:
        template = self._template
        if (template.shows_tools or template.writes_calls) and template.writes_results:
            return {"role": "tool", "name": name, "tool_call_id": call_id, "content": content}
        return {"role": "user", "content": f"<tool_response>\n{content}\n</tool_response>"}

    def _tool_instructions(self, functions: Sequence[dict[str, Any]]) -> str:
        listed = "\n".join(json.dumps(each["function"], ensure_ascii=False) for each in functions)
        example = self._calls.write([("<its name>", "0", {"<argument>": "<value>"})])
        example = example.replace('"<its name>"', "<its name>").replace(
            '{"<argument>": "<value>"}', "<a JSON object>"
        )
        return f"You can call these functions:\n{listed}\nTo call one, write:\n{example}"


def _instructed(messages: list[Message], system_notes: list[str], user_note: str) -> list[Message]:
    """Add notes to the system's turn, and to the user's if that is the last."""
    if user_note and messages[-1].role == "user":
        messages = [*messages[:-1], replace(messages[-1], content=f"{messages[-1].content}\n\n{user_note}")]
    if not any(system_notes):
        return messages
    has_system = messages[0].role in ("system", "developer")
    texts = [messages[0].content] * has_system + [*filter(None, system_notes)]
    return [Message("system", "\n\n".join(texts)), *messages[has_system:]]


def _one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Give each call a turn of its own, and its result right after it."""
    moved = 0
    for at, message in enumerate(messages):
        if moved:
            moved -= 1
        elif len(message.tool_calls) < 2:
            yield message
        else:
            results = list(takewhile(lambda each: each.role == "tool", messages[at + 1 :]))
            order = {call.id: number for number, call in enumerate(message.tool_calls)}
            results.sort(key=lambda result: order.get(result.tool_call_id, len(order)))
            moved = len(results)
            for call in message.tool_calls:
                yield replace(message, tool_calls=(call,))
                message = Message(message.role)
                if results and (results[0].tool_call_id == call.id or results[0].tool_call_id not in order):
                    yield results.pop(0)
            yield from results


def _alternating(turns: list[Turn]) -> list[Turn]:
    """Join the plain turns of one role that follow each other."""
    joined = []
    for (role, is_plain), group in groupby(turns, lambda turn: (turn["role"], len(turn) == 2)):
        listed = list(group)
        joined += (
            [{"role": role, "content": "\n\n".join(turn["content"] for turn in listed)}]
            if is_plain
            else listed
        )
    return joined


def _fold_system(turns: list[Turn]) -> list[Turn]:
    """Move the system turn into the first user turn, for a template that has no place for it."""
    if turns[0]["role"] != "system" or len(turns) < 2 or turns[1]["role"] != "user":
        return turns
    return [{"role": "user", "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
