"""guiderail under SGLang's own manager, masks and tree walks, with no model. `re` and `jsonschema` judge."""

import json
import random
import re
import sys
from contextlib import ExitStack
from importlib import import_module

import jsonschema
import pytest

from guiderail import ConstraintError
from guiderail.compiler import build_automaton
from guiderail.integrations.options import Options
from guiderail.integrations.sglang import hooks
from guiderail.integrations.sglang.requests import Asked
from harness.services import SMOLLM2
from harness.sglang_environment import VARIABLES
from tests.backends.promises import CITY, STORY, WEATHER

pytestmark = pytest.mark.sglang

PATTERN = "[a-c]{2,30}-x-[0-9]+"
IN_BUDGET = {"finish_in_budget": True}
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[THINK]", "[/THINK]"]


@pytest.fixture(scope="module")
def tokenizer_folder(tmp_path_factory):
    """SmolLM2's tokenizer with some markers, and an environment for SGLang and the indexer."""
    from transformers import AutoTokenizer

    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.add_tokens(MARKERS)
    tokenizer.save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (VARIABLES | {"GUIDERAIL_DATA_DIR": str(folder / "store")}).items():
            patch.setenv(name, value)
        yield str(folder)


@pytest.fixture
def start(tokenizer_folder):
    from harness.sglang_scripted import scripted_sglang

    with ExitStack() as stack:
        yield lambda **flags: stack.enter_context(scripted_sglang(tokenizer_folder, **flags))


def ids(engine, *texts):
    return [token for text in texts for token in engine.tokenizer.encode(text, add_special_tokens=False)]


def refusal(req):
    return req.to_finish.message


def is_valid(schema):
    return lambda text: jsonschema.validate(json.loads(text), schema) is None


@pytest.mark.parametrize("nodes", [1, 8], ids=["plain", "speculating"])
def test_every_kind_of_constraint_is_whole_within_its_budget(start, nodes):
    engine, rng = start(), random.Random(0)
    likely = ids(engine, *'ab-x1{}":,', "<f>", "</f>", "<|im_end|>")
    structure = {"begin": "<f>", "schema": None, "end": "</f>"}
    legacy = {"structures": [structure], "triggers": ["<f"], "at_least_one": True, "stop_after_first": True}
    tag = {"format": {"type": "tag", "begin": "<f>", "content": {"type": "json_schema"}, "end": "</f>"}}
    unique = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}

    def is_tagged(text):
        return is_valid({})(re.fullmatch("<f>(.*)</f>", text, re.DOTALL)[1])

    for asked, holds in [
        ({"regex": PATTERN}, re.compile(PATTERN).fullmatch),
        ({"json_schema": json.dumps(STORY)}, is_valid(STORY)),
        ({"json_schema": json.dumps(unique)}, is_valid(unique)),
        ({"json_schema": "$$ANY$$"}, is_valid({})),
        ({"ebnf": 'root ::= "a" [0-9]+ "z"'}, re.compile("a[0-9]+z").fullmatch),
        ({"ebnf": 'start: "a"+ "b"', "ebnf_full_assistant": True}, re.compile("a+b").fullmatch),
        ({"structural_tag": json.dumps(legacy)}, is_tagged),
        ({"structural_tag": json.dumps(tag)}, is_tagged),
    ]:
        for _ in range(10):
            req = engine.admit(max_new_tokens=rng.randint(12, 24), custom_params=IN_BUDGET, **asked)
            reason, text = engine.finish(req, rng, likely, nodes)
            assert (reason, bool(holds(text))) == ("stop", True), (asked, text)


@pytest.mark.parametrize("nodes", [1, 8], ids=["plain", "speculating"])
@pytest.mark.parametrize(
    ("flags", "marker"),
    [
        ({"reasoning_parser": "qwen3"}, "</think>"),
        ({"reasoning_parser": "qwen3", "enable_strict_thinking": True}, "</think>"),
        ({"reasoning_parser": "kimi"}, "◁/think▷"),
        ({"reasoning_parser": "mistral"}, "[/THINK]"),
    ],
    ids=["usual", "strict", "a marker of several tokens", "an optional thought"],
)
def test_a_thought_is_closed_in_time_and_never_ends_a_reply(start, flags, marker, nodes):
    engine, rng, thoughts, reasons = start(**flags), random.Random(0), set(), set()
    likely = ids(engine, *"ab-x1" * 3, "<|im_end|>", marker, *["[THINK]"] * 6, "<tool_call>")
    for attempt in range(60):
        asked = IN_BUDGET if attempt % 2 else None
        most = len(ids(engine, marker)) + rng.randint(6, 24)
        req = engine.admit(True, regex=PATTERN, max_new_tokens=most, custom_params=asked)
        reason, text = engine.finish(req, rng, likely, nodes)
        thought, closed, answer = text.rpartition(marker)
        assert reason == "stop" or (reason == "length" and not asked), text
        if reason == "stop":
            assert re.fullmatch(PATTERN, answer) and (closed or marker == "[/THINK]"), text
        thoughts.add(thought), reasons.add(reason)
    assert (len(thoughts) > 5, reasons) == (True, {"stop", "length"})


def test_a_call_may_end_a_thought_only_if_it_can_finish(start):
    engine, rng, calls = start(reasoning_parser="qwen3"), random.Random(0), 0
    structure = {"begin": "<tool_call>", "schema": CITY, "end": "</tool_call>"}
    tag = json.dumps({"structures": [structure], "triggers": ["<tool_call>"]})
    for _ in range(40):
        req = engine.admit(
            True, structural_tag=tag, max_new_tokens=rng.randint(3, 16), custom_params=IN_BUDGET
        )
        reason, text = engine.finish(req, rng, ids(engine, *"abc", "<tool_call>"), nodes=4)
        found = re.findall("<tool_call>(.*?)</tool_call>", text, re.DOTALL)
        assert reason == "stop" and len(found) == text.count("<tool_call>"), text
        calls += sum(map(is_valid(CITY), found))
    assert calls


def test_a_reasoning_parsers_frame_goes_around_the_constraint(start, monkeypatch):
    frames = import_module("sglang.srt.parser.answer_frame")
    detector = import_module("sglang.srt.parser.reasoning_parser").Qwen3Detector
    monkeypatch.setattr(detector, "get_answer_frame", lambda _: frames.MuseAnswerFrame())
    # These are Muse's tokens, moved to ids that are special in SmolLM2.
    for token, name in enumerate(
        [frames.START, frames.MESSAGE, frames.EOM, frames.EOT, frames.END_OF_TEXT], 3
    ):
        monkeypatch.setitem(frames.MUSE_SPECIAL_TOKEN_IDS, name, token)
    engine, rng = start(reasoning_parser="qwen3"), random.Random(0)
    header = " to=user" + engine.tokenizer.decode([4])
    for asked, holds in [
        ({"regex": PATTERN}, re.compile(PATTERN).fullmatch),
        ({"json_schema": json.dumps(CITY)}, is_valid(CITY)),
        ({"ebnf": 'root ::= "a"+'}, re.compile("a+").fullmatch),
    ] * 4:
        reason, text = engine.finish(
            engine.admit(True, max_new_tokens=30, custom_params=IN_BUDGET, **asked), rng
        )
        assert reason == "stop" and header in text and holds(text.rpartition(header)[2]), text


@pytest.mark.parametrize("reasons", [False, True])
def test_a_rollback_of_the_whole_output_starts_afresh(start, reasons):
    engine = start(reasoning_parser="qwen3")
    req = engine.admit(reasons, regex=PATTERN, max_new_tokens=20, custom_params=IN_BUDGET)
    first = engine.finish(req, random.Random(0))
    req.grammar.rollback(len(req.output_ids))
    del req.output_ids[:]
    req.finished_reason = None
    assert first[0] == "stop" and engine.finish(req, random.Random(0)) == first


def test_quotes_and_the_switches_come_through_custom_params(start):
    engine, rng, source = start(), random.Random(0), "Pets are not allowed."
    schema = json.dumps({"type": "string", "x-quote": True, "minLength": 4})
    req = engine.admit(json_schema=schema, custom_params={"quote_from": source})
    assert json.loads(engine.finish(req, rng)[1]) in source

    def takes(text, **switches):
        req = engine.admit(
            json_schema=json.dumps(STORY | {"additionalProperties": True}), custom_params=switches
        )
        return req.grammar.try_accept_tokens(ids(engine, text))

    last = json.dumps({STORY["required"][-1]: ""})[:-3]
    assert (takes(last), takes(last, any_order=True)) == (False, True)
    nullable = json.dumps({"type": "string", "nullable": True})
    grammars = [engine.admit(json_schema=nullable, custom_params={"exact": each}).grammar for each in (0, 1)]
    assert [grammar.try_accept_tokens(ids(engine, "null")) for grammar in grammars] == [True, False]


def test_what_cannot_be_honoured_is_refused(start):
    engine = start(reasoning_parser="qwen3")
    for asked, cause in [
        ({"regex": "a("}, "position 1"),
        ({"json_schema": '{"type": "strng"}'}, "/type"),
        ({"structural_tag": "{"}, "the tag is not JSON"),
        ({"structural_tag": '{"structures": [3]}'}, "/structures/0"),
        ({"json_schema": '{"type": "string", "x-quote": true}'}, "quote_from must give its source"),
        ({"regex": "a[0-9]b", "max_new_tokens": 3}, r"= 3 is too few.* 4 would do"),
        ({"regex": "a[0-9]b", "max_new_tokens": 4, "reasons": True}, r"= 4 is too few.* 5 would do"),
        ({"regex": "a+", "stop": "a"}, 'stop "a" would cut a match short'),
        ({"regex": "a+", "stop_regex": "a"}, "stop_regex"),
        ({"regex": "a+", "ignore_eos": True}, "ignore_eos"),
        ({"regex": "a+", "min_new_tokens": 2}, "min_new_tokens"),
        ({"regex": "a+", "stop_token_ids": ids(engine, "</think>"), "reasons": True}, "end of the thought"),
        ({"regex": "a+", "custom_params": {"finish_in_budget": "maybe"}}, "must be true or false"),
        ({"regex": "a+", "custom_params": {"exact": True}}, "go with a JSON Schema"),
        ({"custom_params": {"quote_from": "a"}}, "quote_from needs a constraint"),
    ]:
        assert re.search(cause, refusal(engine.admit(**asked)))
    assert engine.admit(stop="a", ignore_eos=True).to_finish is None


def test_the_stop_strings_that_sglang_adds_are_not_refused_and_cut_nothing(start):
    engine = start(chat_template="deepseek-vl2")
    req = engine.admit(regex="User: [0-9]", stop=["User:", "<|close|>tools<|sep|>"])
    reason, text = engine.finish(req, random.Random(0))
    assert reason == "stop" and re.fullmatch("User: [0-9]", text)


def test_stop_tokens_wait_for_the_match_and_so_do_stop_strings_that_spell_them(start):
    engine, rng = start(), random.Random(0)
    for stop, asked in [
        ("7", {"stop_token_ids": ids(engine, "7")}),
        ("<repo_name>", {"stop": "<repo_name>"}),
    ]:
        req = engine.admit(regex="[0-9]{3,}", **asked)
        reason, text = engine.finish(req, rng, ids(engine, stop))
        assert reason == "stop" and re.fullmatch("[0-9]{3,}", text) and stop not in text
        assert [req.output_ids[-1]] == ids(engine, stop)


def test_a_limit_in_mid_text_ends_one_request_with_an_error(start, monkeypatch):
    monkeypatch.setenv("GUIDERAIL_MAX_STACK_DEPTH", "6")
    engine, rng = start(), random.Random(0)
    for nodes in (1, 8):
        requests = [engine.admit(ebnf='root ::= "[" root "]" | "a"') for _ in range(20)]
        ends = [engine.finish(req, rng, ids(engine, "[") * 9, nodes) for req in requests]
        assert {reason for reason, _ in ends} == {"stop", "abort"}
        assert all(text.count("[") == text.count("]") for reason, text in ends if reason == "stop")


@pytest.mark.parametrize(
    ("flags", "most"),
    [
        ({"constrained_json_disable_any_whitespace": True}, 0),
        ({"constrained_json_whitespace_pattern": ""}, 0),
        ({"constrained_json_max_whitespace_cnt": 2}, 2),
    ],
)
def test_the_flags_for_whitespace_bound_it(start, flags, most):
    engine = start(**flags)
    for spaces in (most, most + 1):
        grammar = engine.admit(json_schema=json.dumps(CITY)).grammar
        assert grammar.try_accept_tokens(ids(engine, '{"city":' + " " * spaces + '"a"}')) == (spaces == most)


def test_any_other_pattern_for_whitespace_fails_at_start(start):
    with pytest.raises(ConstraintError, match="--constrained-json-whitespace-pattern"):
        start(constrained_json_whitespace_pattern=" *")


@pytest.mark.parametrize(("mode", "most"), [("prefill", 1), ("null", 0)])
def test_a_request_that_only_reads_the_prompt_is_not_refused_for_its_limit(start, mode, most):
    engine = start(disaggregation_mode=mode)
    req = engine.admit(regex=PATTERN, max_new_tokens=most, custom_params=IN_BUDGET)
    assert engine.finish(req, random.Random(0))[0] == "length"


@pytest.mark.parametrize("hook", ["BaseGrammarBackend.set_cache", "ReasonerGrammarObject._grammar_active"])
def test_a_missing_hook_fails_at_start_by_name(start, monkeypatch, hook):
    [path] = [each for each in hooks.HOOKS if each.endswith(hook)]
    monkeypatch.delattr(hooks.find(path.rpartition(".")[0]), hook.partition(".")[2])
    with pytest.raises(hooks.MissingHook, match=hook):
        start()


def test_with_no_registry_only_choosing_guiderail_fails(tokenizer_folder, monkeypatch):
    monkeypatch.delattr("sglang.srt.constrained.base_grammar_backend.register_grammar_backend")
    hooks.install(start=None)
    monkeypatch.setattr(sys, "argv", ["sglang", "--grammar-backend=guiderail"])
    with pytest.raises(SystemExit, match="register_grammar_backend"):
        hooks.install(start=None)


def test_the_constraint_of_every_tool_parser_compiles(start):
    engine, compiled = start(), set()
    parsers = import_module("sglang.srt.function_call.function_call_parser").FunctionCallParser
    tool = import_module("sglang.srt.entrypoints.openai.protocol").Tool
    # These need their own model's tokenizer.
    for name in parsers.ToolCallParserEnum.keys() - {"beam", "ergo", "response_template"}:
        for strict in (True, False):
            tools = [tool(type="function", function=WEATHER["function"] | {"strict": strict})]
            parser = parsers(tools, name, tokenizer=engine.tokenizer)
            kind, made = parser.get_structure_constraint("required") or (None, None)
            if kind == "structural_tag":
                asked = Asked(kind, made.model_dump_json(by_alias=True))
            elif kind is not None:
                asked = Asked("json", json.dumps(made)) if kind == "json_schema" else Asked("ebnf", made)
            else:
                continue
            build_automaton(asked.constraint(Options(), None))
            compiled.add(name)
    assert len(compiled) > 40
