"""The real chat templates of the `trl` package, each as a model's folder and a vocabulary of its markers."""

import json
import re
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from transformers.utils.chat_template_utils import _compile_jinja_template

from guiderail import TokenError, Vocabulary

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
BOS, EOS = "<|bos|>", "<|eos|>"
QUESTION = [{"role": "user", "content": "What is the weather like in Oslo?"}]

# One template for each way of writing calls.
FAMILIES = [
    *(
        "qwen2_5",
        "qwen3",
        "qwen3_thinking_2507",
        "qwen3_5_think",
        "qwen3_5_nothink",
        "qwen3_6",
        "qwen3_coder_v2",
    ),
    *("llama3_1", "glm4moe", "glm5", "gptoss", "gemma4", "gemma4_v5", "mistral_large_4", "nemotron_3_ultra"),
    *(
        "deepseekv3",
        "deepseekv3_v3",
        "deepseekv3_v5",
        "deepseekv4_1_flash",
        "inkling",
        "laguna",
        "muse_spark",
    ),
    *("lfm2_2_5", "lfm2_2_5_v3", "lfm2_2_5_vl_v2", "olmo3_instruct"),
]


def function(name, properties, required=(), **keywords):
    parameters = {"type": "object", "properties": properties, "required": list(required), **keywords}
    return {
        "type": "function",
        "function": {"name": name, "description": "A tool.", "parameters": parameters},
    }


def typed(kind, **keywords):
    return {"type": kind, "description": "An argument.", **keywords}


TOOLS = [
    function(
        "get_weather",
        {
            "city": typed("string"),
            "days": typed("integer", minimum=1, maximum=14),
            "unit": typed("string", enum=["C", "F"]),
            "zip": typed("string", pattern="^[0-9]{5}$"),
        },
        ["city", "days"],
    ),
    function(
        "get",
        {
            "tags": typed("array", items={"type": "string", "maxLength": 9}),
            "box": typed("object", properties={"w": typed("number"), "on": typed("boolean")}, required=["w"]),
            "exact": typed("boolean"),
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "An argument."},
            "size": {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 10}], "description": "?"},
            "extra": typed("object"),
            "any": {"description": "An argument."},
        },
    ),
    function("clock.now", {}),
]


def source_of(name):
    return (TEMPLATES / f"{name}.jinja").read_text("utf-8")


def folder_of(name, parent):
    folder = parent / name
    folder.mkdir(exist_ok=True)
    (folder / "chat_template.jinja").write_text(source_of(name), "utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": BOS, "eos_token": EOS}))
    return folder


def render(name, messages, **variables):
    template = _compile_jinja_template(source_of(name))
    return template.render(messages=messages, tools=TOOLS, bos_token=BOS, eos_token=EOS, **variables)


def written(name, calls, content="", thought=""):
    """Return the reply that the template writes after its prompt; None if it cannot write the calls."""
    prompt = render(name, QUESTION, add_generation_prompt=True)
    thoughts = dict.fromkeys(["reasoning_content", "thinking", "reasoning"], thought) if thought else {}
    for nothing, encode in [("", dict), (None, dict), ("", json.dumps), (None, json.dumps)]:
        made = [
            {
                "id": f"abcdefgh{n}",
                "type": "function",
                "function": {"name": tool, "arguments": encode(arguments)},
            }
            for n, (tool, arguments) in enumerate(calls)
        ]
        turn = {
            "role": "assistant",
            "content": content or nothing,
            **thoughts,
            **({"tool_calls": made} if made else {}),
        }
        with suppress(Exception):
            text = render(name, [*QUESTION, turn])
            # Some templates' prompts have a thought, or its opening, that their history leaves out.
            start = max(size for size in range(len(prompt) + 1) if text.startswith(prompt[:size]))
            start = re.search(r"(<\|?)?\Z", text[:start]).start()
            reply = text[start:]
            if prompt.rstrip().endswith("<think>") and "</think>" not in reply:
                reply = "</think>" + reply
            drops_calls = name == "gptoss" and len(calls) > 1
            if not drops_calls and all(tool in reply.partition(EOS)[0] for tool, _ in calls):
                return reply
    return None


_PIECES = [
    *"\n ",
    "\n\n",
    '":',
    '",',
    '"}',
    '"}}',
    "}}\n",
    "true",
    "null",
    "None",
    "parameter",
    "Oslo",
    "é",
    "12",
]


@cache
def vocabulary_of(name):
    """Bytes, a few longer tokens, and a control token for each marker in the template."""
    markers = re.findall(r"<[|｜][^<>\s]+>|<[^<>\s]+\|>|</?\w+>|\[/?[A-Z_]{4,}\]|｜DSML｜", source_of(name))
    markers = sorted(set(markers) - {"</parameter>", "</function>"} | {EOS})
    tokens = [*(bytes([byte]) for byte in range(256)), *(piece.encode() for piece in _PIECES[2:])]
    controls = dict(enumerate(markers, len(tokens)))
    eos = [token for token, text in controls.items() if text in (EOS, "<|call|>", "<|return|>", "<|im_end|>")]
    return Vocabulary.from_tokens(tokens + [None] * len(markers), eos, controls)


def tokens_of(vocabulary, text):
    """Spell a text as a tokenizer would: with a control token for each marker."""
    ids = {spelling: token for token, spelling in vocabulary.controls.items()}
    parts = re.split(f"({'|'.join(map(re.escape, sorted(ids, key=len, reverse=True)))})", text)
    return [token for part in parts for token in ([ids[part]] if part in ids else part.encode())]


def takes(index, text):
    cursor = index.cursor()
    try:
        for token in tokens_of(index.vocabulary, text):
            if not cursor.is_finished:
                cursor.advance(token)
    except TokenError:
        return False
    return cursor.is_complete


def walk(index, rng, budget):
    """Return a random reply, drawn so that markers and punctuation are common."""
    vocabulary = index.vocabulary
    weights = np.array([0.03] * 128 + [0.002] * 128 + [0.5] * (len(vocabulary) - 256))
    weights[list(b"{}[](),\"'<>:=\\\n")], weights[list(vocabulary.controls)] = 1, 3
    weights[list(vocabulary.eos_ids)] = 0.3
    cursor, tokens = index.cursor(budget), []
    while not cursor.is_finished:
        was_complete, allowed = cursor.is_complete, cursor.allowed_ids()
        running = weights[allowed].cumsum()
        tokens += cursor.forced_tokens()[:1] or [allowed[running.searchsorted(rng.random() * running[-1])]]
        cursor.advance(tokens[-1])
    tokens = tokens[: len(tokens) - was_complete]
    assert len(tokens) <= budget
    return vocabulary.decode(tokens, special=True).decode()
