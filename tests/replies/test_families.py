"""`ToolCalls` against the replies that real chat templates write, and random walks against `jsonschema`."""

import json
import random
import re

import jsonschema
import lark
import pytest

import guiderail
from guiderail import ConstraintError, ToolCalls
from tests.matching import BYTES, accepts
from tests.replies.families import (
    FAMILIES,
    QUESTION,
    TEMPLATES,
    TOOLS,
    folder_of,
    render,
    takes,
    vocabulary_of,
    walk,
    written,
)

EVERY_TEMPLATE = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if "training" not in path.stem)
WEATHER = (
    "get_weather",
    {"days": 3, "city": 'Tromsø, "the\nnorth" \\ it\'s <b>', "zip": "90210", "unit": "C"},
)
NESTED = {"tags": ["a, b", "7"], "box": {"on": True, "w": -1.5}, "exact": False, "note": None, "size": 12}
OTHER = ("get", {"extra": {"a key": [1, None, {"b": "c"}]}, "note": "nullish", "size": "1.5", "any": [1]})
CALLS = [[WEATHER], [("get", NESTED)], [OTHER], [("clock.now", {})], [WEATHER, ("clock.now", {})]]
WRONG = [{"days": "soon"}, {"days": 15}, {"unit": "K"}, {"zip": 12}, {"invented": 1}]
SCHEMAS = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}


def pairs(reply):
    return [(call.name, call.arguments) for call in reply.calls]


def streamed(calls, text, rng):
    """Return what the reader makes of a text that is cut at random."""
    reader, pieces, at = calls.reader(), [], 0
    while at < len(text):
        pieces += reader.feed(text[at : (at := at + rng.choice([1, 1, 2, 5]))])
    return joined(pieces + reader.close())


def joined(pieces):
    parts = []
    for part, text in pieces:
        if parts and parts[-1][0] == part != "name":
            parts[-1][1] += text
        else:
            parts.append([part, text])
    return parts


@pytest.mark.parametrize("name", [name for name in EVERY_TEMPLATE if written(name, [WEATHER])])
def test_a_call_that_the_template_writes_is_accepted_and_read_back(name, tmp_path):
    calls = ToolCalls(TOOLS, folder_of(name, tmp_path))
    index = guiderail.compile(calls, vocabulary_of(name))
    for made in CALLS if name in FAMILIES else CALLS[:2]:
        if text := written(name, made):
            assert takes(index, text), text
            assert (pairs(reply := calls.parse(text)), reply.content, reply.reasoning) == (made, "", "")
    for change in WRONG:
        assert not takes(index, written(name, [("get_weather", WEATHER[1] | change)]))
    assert not takes(index, written(name, [("get_weather", {"city": "Oslo"})]))
    assert not takes(index, written(name, [("get_lost", {})]))


@pytest.mark.parametrize("name", FAMILIES)
def test_thoughts_text_and_choices(name, tmp_path):
    folder, vocabulary = folder_of(name, tmp_path), vocabulary_of(name)
    auto, call, other = ToolCalls(TOOLS, folder), written(name, [WEATHER]), written(name, [OTHER])
    may_think = "I wonder." in render(name, QUESTION, add_generation_prompt=True) + written(
        name, [], "Cold.", "I wonder."
    )
    may_think &= not re.search(
        r"(</think>|<channel\|>)\s*$", render(name, QUESTION, add_generation_prompt=True)
    )
    thought = "I wonder." * may_think
    for made, content in (([], "It is <b>cold</b>."), ([WEATHER], "")):
        text = written(name, made, content, thought)
        assert takes(guiderail.compile(auto, vocabulary), text) and accepts(
            guiderail.compile(auto, BYTES), text
        )
        assert (pairs(reply := auto.parse(text)), reply.content, reply.reasoning) == (made, content, thought)
    for choice, verdicts in {"required": [True, True, False], "get": [False, True, False]}.items():
        index = guiderail.compile(ToolCalls(TOOLS, folder, choice), vocabulary)
        assert [takes(index, text) for text in (call, other, written(name, [], "Cold."))] == verdicts
    if several := written(name, [WEATHER, OTHER]):
        assert takes(guiderail.compile(ToolCalls(TOOLS, folder, "required"), vocabulary), several)
        assert not takes(guiderail.compile(ToolCalls(TOOLS, folder, parallel=False), vocabulary), several)


SUMS = 'start: sum\nsum: atom | sum "+" atom\natom: /[0-9]+/ | "(" sum ")" | /"[^"]*"/'
CUSTOM = [
    {"type": "custom", "name": "sum", "format": {"type": "grammar", "syntax": "lark", "definition": SUMS}},
    {
        "type": "custom",
        "name": "tag",
        "format": {"type": "grammar", "syntax": "regex", "definition": "<[^a]*'"},
    },
    {"type": "custom", "custom": {"name": "say"}},
]


@pytest.mark.parametrize(
    "name",
    [name if name in FAMILIES[::3] else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES],
)
def test_random_walks_under_tight_budgets_parse_to_valid_calls(name, tmp_path):
    rng, folder, seen = random.Random(name), folder_of(name, tmp_path), set()
    sums = lark.Lark(SUMS)
    for choice, tools in (("auto", TOOLS), ("required", TOOLS), ("get", TOOLS), ("required", CUSTOM)):
        calls = ToolCalls(tools, folder, choice)
        index = guiderail.compile(calls, vocabulary_of(name))
        for spare in (0, 1, 5, 20, 60, 150, 300, 400):
            text = walk(index, rng, index.min_tokens + spare)
            reply, reader = calls.parse(text), calls.reader()
            assert streamed(calls, text, rng) == joined(reader.feed(text) + reader.close()), text
            assert reply.calls or choice == "auto", text
            for call in reply.calls:
                seen.add(call.name)
                if call.name == "sum":
                    sums.parse(call.arguments["input"])
                elif call.name == "tag":
                    assert re.fullmatch("<[^a]*'", call.arguments["input"]), text
                elif call.name != "say":
                    jsonschema.validate(call.arguments, SCHEMAS[call.name] | {"additionalProperties": False})
    assert len(seen) >= 3


def test_a_marker_that_is_mentioned_in_a_thought_makes_no_call(tmp_path):
    calls = ToolCalls(TOOLS, folder_of("qwen3", tmp_path))
    index = guiderail.compile(calls, vocabulary_of("qwen3"))
    text = "<think>\nNo <tool_call> is needed.\n</think>\n\nCold."
    assert takes(index, text) and not takes(index, text.replace("<tool_call>", "<|im_start|>"))
    assert (calls.parse(text).reasoning, calls.parse(text).calls) == ("No <tool_call> is needed.", [])


def test_the_prompt_says_whether_a_thought_is_open(tmp_path):
    folder, text = folder_of("qwen3_5_think", tmp_path), "Cold."
    closed = render("qwen3_5_think", QUESTION, add_generation_prompt=True, enable_thinking=False)
    assert ToolCalls(TOOLS, folder).parse(text).reasoning == text
    assert ToolCalls(TOOLS, folder, prompt=closed).parse(text).content == text


def test_gpt_oss_may_write_calls_as_its_weights_do(tmp_path):
    calls = ToolCalls(TOOLS, folder_of("gptoss", tmp_path))
    messages = [
        "<|channel|>analysis<|message|>Hm.",
        "<|channel|>commentary<|message|>One moment.",
        "<|channel|>commentary to=functions.get <|constrain|>json<|message|>{}<|call|>",
    ]
    text = "<|end|><|start|>assistant".join(messages)
    assert takes(guiderail.compile(calls, vocabulary_of("gptoss")), text)
    assert (pairs(reply := calls.parse(text)), reply.content, reply.reasoning) == (
        [("get", {})],
        "One moment.",
        "Hm.",
    )


def test_a_grammars_text_may_spell_the_end_of_its_own_string(tmp_path):
    calls, text = ToolCalls(CUSTOM, folder_of("qwen3_coder", tmp_path)), '1+"\n</parameter>\n</function>"'
    reply = written("qwen3_coder", [("sum", {"input": text})])
    assert takes(guiderail.compile(calls, vocabulary_of("qwen3_coder")), reply)
    assert pairs(calls.parse(reply)) == [("sum", {"input": text})]


@pytest.mark.parametrize("name", ["smollm2", "gemma3", None])
def test_a_model_with_no_tool_template_keeps_the_hermes_form(name, tmp_path):
    calls = ToolCalls(TOOLS, folder_of(name, tmp_path) if name else tmp_path)
    text = 'Let me see.\n<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'
    assert accepts(calls, text) and (calls.parse(text).content, pairs(calls.parse(text))) == (
        "Let me see.",
        [("get", {})],
    )


def one_tool(parameters, tmp_path):
    return ToolCalls([{"type": "function", "function": {"name": "pay", "parameters": parameters}}], tmp_path)


def test_closed_arguments_keep_the_keys_that_another_key_requires(tmp_path):
    calls = one_tool({"properties": {"card": {}}, "dependentRequired": {"card": ["cvc"]}}, tmp_path)
    for keys, is_valid in [(["card", "cvc"], True), (["card"], False), (["card", "cvc", "pin"], False)]:
        call = json.dumps({"name": "pay", "arguments": dict.fromkeys(keys, 1)})
        assert accepts(calls, f"<tool_call>\n{call}\n</tool_call>") == is_valid


def test_arguments_that_need_a_key_with_no_name_are_refused(tmp_path):
    parameters = {"properties": {"card": {}}, "not": {"propertyNames": {"const": "card"}}}
    with pytest.raises(ConstraintError, match="only the keys it names: allow additionalProperties"):
        guiderail.compile(one_tool(parameters, tmp_path), BYTES)


def test_a_format_that_cannot_be_worked_out_names_the_way_to_give_one(tmp_path):
    (tmp_path / "chat_template.jinja").write_text(
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    with pytest.raises(ConstraintError, match=r"cannot be worked out.*--tool-format"):
        ToolCalls(TOOLS, tmp_path)
    with pytest.raises(ConstraintError, match=r"hermis' is none of hermes"):
        ToolCalls(TOOLS, tmp_path, format="./hermis")
    for given, name in (("llama", "llama3_1"), (str(TEMPLATES / "glm5.jinja"), "glm5")):
        text = written(name, [WEATHER]).removeprefix("</think>").removesuffix("<|eot_id|>")
        assert pairs(ToolCalls(TOOLS, tmp_path, format=given).parse(text)) == [WEATHER]


@pytest.mark.parametrize(
    ("field", "text"),
    [
        (
            {"open_pattern": r"\n?<call>", "close": "</call>", "repeats": True, "content": "json"},
            '<call>{"name": "get", "arguments": {"size": "7a"}}</call>',
        ),
        (
            {"open_pattern": r"<do (?P<name>\w+)>\s*", "close": ["</do>"], "content": "xml-inline"}
            | {"content_args": {"tag_pattern": r"<arg (?P<key>\w+)>(?P<value>.*?)</arg>"}},
            "<do get><arg size>7a</arg></do>",
        ),
        ({"open": "<py>", "close": "</py>", "content": "python-call-list"}, "<py>[get(size='7a')]</py>"),
    ],
)
def test_a_response_template_gives_what_the_chat_template_does_not(field, text, tmp_path):
    fields = {"thinking": {"open": "[MUSE]", "close_pattern": r"\[/MUSE\]\s*"}, "tool_calls": field}
    settings = {
        "chat_template": "{{ tools }}{{ messages[0].content }}",
        "response_template": {"fields": fields},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    calls, text = ToolCalls(TOOLS, tmp_path), f"[MUSE]Hm.[/MUSE]{text}"
    assert accepts(calls, text) and not accepts(calls, text.replace("size", "sighs"))
    assert (calls.parse(text).reasoning, pairs(calls.parse(text))) == ("Hm.", [("get", {"size": "7a"})])


def test_a_broken_call_is_an_error_with_its_place(tmp_path):
    calls, text = ToolCalls(TOOLS, folder_of("qwen2_5", tmp_path)), written("qwen2_5", [WEATHER])
    with pytest.raises(ConstraintError, match="ends at position 60") as refusal:
        calls.parse(text[:60])
    assert refusal.value.position == 60
