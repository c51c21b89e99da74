"""Formats that are not derived: for what a template does not show and for `--tool-format` to name."""

from __future__ import annotations

from dataclasses import replace

from guiderail.replies.format import CallFormat, ReplyFormat, Style, Tags

# Also the form that a model with no tool template is taught.
HERMES = CallFormat(
    firsts=('<tool_call>\n{"name": "{name}", "arguments": ',),
    nexts=('}\n</tool_call>\n<tool_call>\n{"name": "{name}", "arguments": ',),
    last="}\n</tool_call>",
)
# The weights put the recipient after the channel, and often add a `<|constrain|>`; the template does neither.
HARMONY = CallFormat(
    firsts=(
        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.{name}<|constrain|>json<|message|>",
        "to=functions.{name}<|channel|>commentary <|constrain|>json<|message|>",
        "to=functions.{name}<|channel|>commentary json<|message|>",
    ),
    bridge="<|end|><|start|>assistant",
)
# The weights may open a call with a marker that the template keeps for built-in tools.
LLAMA = CallFormat(
    firsts=('{"name": "{name}", "parameters": ', '<|python_tag|>{"name": "{name}", "parameters": '), last="}"
)
# Its templates write a call's id where the weights write the name.
KIMI = CallFormat(
    firsts=(
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>",
    ),
    nexts=("<|tool_call_end|><|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>",),
    last="<|tool_call_end|><|tool_calls_section_end|>",
)
# Its first templates write no calls.
LFM2 = CallFormat(
    firsts=("<|tool_call_start|>[{name}(",),
    nexts=("), {name}(",),
    last=")]<|tool_call_end|>",
    style=Style(tags=Tags(key_open="", value_open="=", value_close="", separator=", "), python=True),
)
NAMED = {"hermes": HERMES, "harmony": HARMONY, "llama": LLAMA, "kimi": KIMI, "lfm2": LFM2}
TOOL_FORMAT_HELP = (
    f"how the model writes tool calls, where its chat template does not show it: {', '.join(NAMED)}, or a "
    "template's file or a model that does"
)


def amended(format: ReplyFormat, source: str) -> ReplyFormat:
    """Add what is known of a family to the format that its template, `source`, shows."""
    if format.thought_open == "<|channel|>analysis<|message|>":
        return replace(
            format,
            calls=HARMONY,
            text_opens=(*format.text_opens[:1], "<|channel|>commentary<|message|>"),
            leads=(" ",),
            ends=("<|return|>", "<|call|>", "<|end|>"),
        )
    if format.calls and format.calls.firsts == LLAMA.firsts[:1] and "<|python_tag|>" in source:
        return replace(format, calls=LLAMA, ends=(*format.ends, "<|eom_id|>"))
    if format.calls is None and "<|tool_call_argument_begin|>" in source:
        return replace(format, calls=KIMI)
    if format.calls is None and "<|tool_list_start|>" in source:
        return replace(format, calls=LFM2)
    return format
