"""Structural tags for sets of 50 real tools, each with replies that call some of them."""

import json
import random

from benchmarks import bfcl

TOOLS_IN_A_SET = 50
SETS = 6
# For each style of arguments: what comes before them, and after.
STYLES = {
    "json": ('<tool_call>\n{{"name": "{}", "arguments": ', "}\n</tool_call>"),
    "qwen_xml": ("<tool_call>\n<function={}>\n", "\n</function>\n</tool_call>"),
}


def call_tag(tools, style):
    """Free text, in which a trigger starts a call."""
    begin, end = STYLES[style]
    tags = [
        {
            "type": "tag",
            "begin": begin.format(tool["name"]),
            "content": {"type": "json_schema", "json_schema": tool["parameters"], "style": style},
            "end": end,
        }
        for tool in tools
    ]
    format = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": tags}
    return {"type": "structural_tag", "format": format}


def _reply(tool, arguments, style):
    begin, end = STYLES[style]
    ordered = {key: arguments[key] for key in tool["parameters"]["properties"] if key in arguments}
    written = json.dumps(ordered, ensure_ascii=False)
    if style != "json":
        texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in ordered.items()}
        written = "\n".join(f"<parameter={key}>\n{text}\n</parameter>" for key, text in texts.items())
    return f"I will look that up for you.\n{begin.format(tool['name'])}{written}{end}"


def tool_sets(corpus, style, seed):
    """No tool is in two sets, so no engine has seen one before. Each has a reply that calls it."""
    called = {}
    for row in bfcl.rows(corpus):
        for name, expected in row["answer"][0].items() if row["answer"] else ():
            [tool] = [tool for tool in row["tools"] if tool["name"] == name]
            if bfcl.is_valid((name, bfcl.example(expected)), [tool]):
                called[name] = tool, _reply(tool, bfcl.example(expected), style)
    drawn = random.Random(seed).sample(list(called.values()), SETS * TOOLS_IN_A_SET)
    sets = [zip(*drawn[number::SETS], strict=True) for number in range(SETS)]
    return [(f"set {n}", json.dumps(call_tag(tools, style)), texts) for n, (tools, texts) in enumerate(sets)]
