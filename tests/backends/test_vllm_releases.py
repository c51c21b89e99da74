"""guiderail under vLLM's real scheduler and manager, with a scripted worker. It runs on every release.

The worker samples at random under the masks, so each reply is judged by `re` or `jsonschema`, and each
thought by vLLM's own parser.
"""

import json
import random
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import jsonschema
import numpy as np
import pytest
from transformers import AutoTokenizer

from guiderail.index.mask import has_token, unpack
from harness.models import save_tiny_model
from harness.services import GRANITE, SMOLLM2, clean_environment
from harness.vllm_environment import VARIABLES

pytestmark = pytest.mark.vllm

RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "tags": {"type": "array", "items": {"enum": ["a", "b", "c"]}, "minItems": 2, "uniqueItems": True},
        "n": {"type": "integer", "maximum": 99},
    },
    "required": ["name", "tags", "n"],
}
PATTERN = r"[a-zé]{2,300}-[0-9]+\."
# Each constraint, and its judge.
CONSTRAINTS = [
    ({"json": RECORD}, lambda text: jsonschema.Draft202012Validator(RECORD).is_valid(json.loads(text))),
    ({"regex": PATTERN}, lambda text: re.fullmatch(PATTERN, text)),
    ({"choice": ["yes", "no, never"]}, lambda text: text in ("yes", "no, never")),
    ({"grammar": 'root ::= "(" [0-9]+ ")"'}, lambda text: re.fullmatch(r"\([0-9]+\)", text)),
]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
MUSE_MARKERS = ["<|start|>", "<|message|>", "<|eom|>"]


class Babbler:
    """Takes any token that is allowed. It likes drafts, stopping, and whatever `habits` has."""

    def __init__(self, tokenizer, habits=(), opening=""):
        self.rng, self.size, self.eos = random.Random(0), len(tokenizer), tokenizer.eos_token_id
        self.habits = [self.eos, *tokenizer.convert_tokens_to_ids(list(habits))]
        self.words = tokenizer.encode("a b the 12 , so", add_special_tokens=False)
        self.opening = tokenizer.encode(opening, add_special_tokens=False)
        self.drafted = self.accepted = 0

    def sample(self, request_id, output, mask, drafted):
        rng = self.rng
        if len(output) < len(self.opening):
            wishes = [self.opening[len(output)]]
        else:
            wishes = [drafted] if drafted is not None and rng.random() < 0.8 else []
            wishes += [rng.choice(self.habits)] if rng.random() < 0.2 else []
        wishes += [rng.choice(self.words), rng.randrange(self.size)]
        token = next((each for each in wishes if mask is None or has_token(mask, each)), None)
        token = int(rng.choice(unpack(mask))) if token is None else token
        self.drafted, self.accepted = self.drafted + (drafted is not None), self.accepted + (token == drafted)
        return token

    def draft(self, request_id, output, count):
        return self.rng.choices([*self.words, *self.words, *self.habits], k=count)


@pytest.fixture(scope="module", autouse=True)
def own_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUIDERAIL_DATA_DIR", str(tmp_path_factory.mktemp("store")))
        yield


def save_model(folder, tokenizer):
    tokenizer.save_pretrained(folder)
    return save_tiny_model(folder, folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.add_tokens(MARKERS)
    tokenizer.add_tokens(MUSE_MARKERS, special_tokens=True)
    return save_model(tmp_path_factory.mktemp("model"), tokenizer)


def start(folder, habits=(), opening="", **options):
    model = Babbler(AutoTokenizer.from_pretrained(folder), habits, opening)
    return import_module("harness.vllm_scripted").ScriptedEngine(folder, model, **options), model


def sampling(outputs, max_tokens, extra_args=None, **others):
    params = import_module("vllm.sampling_params")
    asked = outputs and params.StructuredOutputsParams(**outputs)
    return params.SamplingParams(
        max_tokens=max_tokens, structured_outputs=asked, extra_args=extra_args, **others
    )


def add_many(engine, count, prompt="Go on.", spare=0, **request_fields):
    """Every other request asks to finish in its budget. Return each one's judge, and whether it asked."""
    rng, judges = random.Random(1), {}
    for number in range(count):
        (outputs, judge), finishes = CONSTRAINTS[number // 2 % len(CONSTRAINTS)], number % 2 == 0
        extra = {"finish_in_budget": True} if finishes else None
        tokens = engine.tokenizer.encode(f"{number} {prompt}")
        engine.add(
            str(number), tokens, sampling(outputs, spare + rng.randint(22, 40), extra), **request_fields
        )
        judges[str(number)] = judge, finishes
    return judges


def assert_whole_or_cut_off(engine, judges, split=lambda text: (None, text)):
    """`split` returns a reply's thought and its answer. Return the thoughts of the whole replies."""
    replies, thoughts = engine.run(), []
    for name, (judge, finishes) in judges.items():
        reply = replies[name]
        assert reply.finish_reason in (("stop",) if finishes else ("stop", "length")), (name, reply)
        if reply.finish_reason == "stop":
            text = engine.tokenizer.decode(reply.tokens[:-1])
            thought, answer = split(text)
            assert answer and judge(answer), text
            thoughts.append(thought or "")
    assert len(thoughts) < len(judges)  # Some were cut off, so the budget was what made the others whole.
    return thoughts


def splitter(engine):
    request = import_module("vllm.entrypoints.openai.chat_completion.protocol").ChatCompletionRequest(
        messages=[]
    )
    return lambda text: engine.manager.reasoner_cls(engine.tokenizer).extract_reasoning(text, request)


@pytest.mark.parametrize("is_async", [True, False], ids=["async", "sync"])
@pytest.mark.parametrize("drafts", [0, 3])
def test_160_requests_at_once_with_preemption(folder, is_async, drafts):
    engine, model = start(folder, is_async=is_async, drafts=drafts, num_gpu_blocks_override=170)
    with engine:
        judges = add_many(engine, 160)
        engine.add("free", [1, 2], sampling(None, 20))
        requests = list(engine.requests.values())
        engine.wait_for_grammars()
        engine.step()
        assert len(engine.core.scheduler.running) > 128
        assert_whole_or_cut_off(engine, judges)
    assert sum(request.num_preemptions for request in requests) > 0
    assert (0 < model.accepted < model.drafted) == bool(drafts)


def test_jumps_are_drafts_that_are_always_accepted(folder):
    if import_module("vllm").__version__ >= "0.34":
        pytest.skip("this release has no custom proposers")
    jumps = {
        "method": "custom_class",
        "model": "guiderail.integrations.vllm.Jumps",
        "num_speculative_tokens": 3,
    }
    engine, model = start(folder, is_async=False, speculative_config=jumps)
    model.draft = lambda *_: []
    with engine:
        assert_whole_or_cut_off(engine, add_many(engine, 32))
    assert model.accepted == model.drafted > 20


@pytest.mark.parametrize(
    ("parser", "is_async", "drafts"),
    [
        ("qwen3", True, 0),
        ("qwen3", True, 3),
        ("qwen3", False, 3),
        ("deepseek_r1", True, 3),
        ("minimax_m2_append_think", True, 2),
    ],
)
def test_a_thought_never_stops_the_reply_and_ends_in_time(folder, parser, is_async, drafts):
    engine, _ = start(folder, MARKERS[1:3], reasoning_parser=parser, is_async=is_async, drafts=drafts)
    with engine:
        judges = add_many(engine, 136, "<think>", spare=1)
        thoughts = assert_whole_or_cut_off(engine, judges, lambda text: text.split("</think>", 1))
    assert len(set(thoughts)) > 20


def test_a_stop_in_a_thought_is_never_a_success(folder):
    engine, model = start(folder, reasoning_parser="qwen3")
    with engine:
        prompt, closing = engine.tokenizer.encode("<think>"), engine.tokenizer.encode("</think>")
        engine.add(
            "marker", prompt, sampling({"regex": "a"}, 12, {"finish_in_budget": 1}, stop_token_ids=closing)
        )
        engine.add("unmasked", prompt, sampling({"regex": "a"}, 12))
        model.sample = lambda *_: model.eos  # This worker ignores its masks.
        replies = engine.run()
    assert "the end of the thought is a stop token" in replies["marker"].error
    assert replies["unmasked"].finish_reason == "error"


def test_a_tool_call_may_end_a_thought_only_while_it_fits(folder):
    call = {"type": "tag", "begin": "<tool_call>", "content": {"type": "const_string", "value": "1" * 12}}
    either = [call | {"end": "</tool_call>"}, {"type": "const_string", "value": "no"}]
    tag = json.dumps({"type": "structural_tag", "format": {"type": "or", "elements": either}})
    engine, _ = start(folder, ["<tool_call>"], reasoning_parser="qwen3", drafts=2)
    with engine:
        for number in range(64):
            asked = sampling({"structural_tag": tag}, 24, {"finish_in_budget": True})
            engine.add(str(number), engine.tokenizer.encode("<think>"), asked)
        replies = engine.run().values()
    assert {reply.finish_reason for reply in replies} == {"stop"}
    texts = [engine.tokenizer.decode(reply.tokens[:-1]) for reply in replies]
    endings = {re.search("(<tool_call>1{12}</tool_call>|</think>no)$", text)[1] for text in texts}
    assert len(endings) == 2


def test_a_marker_of_several_tokens_that_the_parser_does_not_publish(tmp_path):
    # Hunyuan's parser has the ids of its markers built in, and Granite's tokenizer has the same ones.
    source = json.loads(AutoTokenizer.from_pretrained(GRANITE).backend_tokenizer.to_str())
    (tmp_path / "tokenizer.json").write_text(re.sub("<(/?)think>", r"<\1unused>", json.dumps(source)))
    tokenizer = import_module("transformers").PreTrainedTokenizerFast(
        tokenizer_file=str(tmp_path / "tokenizer.json"), eos_token="<|end_of_text|>"
    )
    folder = save_model(tmp_path, tokenizer)
    engine, _ = start(folder, opening="<think>\na", reasoning_parser="hunyuan_a13b", drafts=3)
    with engine:
        for number in range(24):
            outputs = CONSTRAINTS[number % len(CONSTRAINTS)][0]
            engine.add(str(number), [1], sampling(outputs, 34 + number, {"finish_in_budget": True}))
        for name, reply in engine.run().items():
            thought, answer = tokenizer.decode(reply.tokens[:-1]).split("\n</think>\n<answer>\n", 1)
            assert reply.finish_reason == "stop"
            assert thought and CONSTRAINTS[int(name) % len(CONSTRAINTS)][1](answer)


@pytest.mark.parametrize(
    ("parser", "opening"),
    [("granite", "Here is my thought process:"), ("muse_glimmer", " to=self<|message|>")],
)
def test_a_parser_that_never_says_when_a_thought_has_ended(folder, parser, opening):
    engine, model = start(folder, opening=opening, reasoning_parser=parser, drafts=2)
    header = "<|start|>assistant"
    with engine:
        thoughts = assert_whole_or_cut_off(engine, add_many(engine, 32, header, 20), splitter(engine))
        assert len(set(thoughts)) > 5
        model.opening = []  # The model may also answer at once.
        assert "" in assert_whole_or_cut_off(engine, add_many(engine, 32, header, 20), splitter(engine))
        engine.add("raw", engine.tokenizer.encode("The year is"), sampling({"regex": "[0-9]{3}"}, 20))
        assert engine.tokenizer.decode(engine.run()["raw"].tokens[:-1]).isdigit()


def test_finish_in_budget_is_refused_if_no_marker_is_known(folder):
    reasoning = import_module("vllm.reasoning")

    class Mute(reasoning.ReasoningParser):
        def is_reasoning_end(self, input_ids):
            return False

    reasoning.ReasoningParserManager.register_module("mute", module=Mute)
    engine, _ = start(folder, reasoning_parser="mute")
    with engine:
        engine.add("asks", [1], sampling({"regex": "a"}, 40, {"finish_in_budget": True}))
        engine.add("plain", [1], sampling({"regex": "a"}, 40))
        replies = engine.run()
    assert "--reasoning-config" in replies["asks"].error
    assert replies["plain"].finish_reason == "length"  # It is not free text that is called a success.


def test_a_bad_request_fails_alone(folder):
    engine, _ = start(folder)
    with engine:
        with pytest.raises(import_module("vllm.exceptions").VLLMValidationError, match="ignore_eos"):
            engine.add("early", [1], sampling({"regex": "a"}, 9, ignore_eos=True))
        with pytest.raises(import_module("vllm.exceptions").VLLMValidationError, match="needs a constraint"):
            engine.add("free", [1], sampling(None, 9, {"quote_from": "a"}))
        engine.add("bad", [1], sampling({"regex": "a("}, 9))
        engine.add("small", [1], sampling({"json": RECORD}, 3))
        quoted = {"json": {"type": "string", "x-quote": True}}
        engine.add("good", [1], sampling(quoted, 9, {"quote_from": "to Lisbon", "finish_in_budget": 1}))
        replies = engine.run()
    assert "position 1" in replies["bad"].error
    assert re.search(r"max_tokens = 3 is too few.* \d+ would do", replies["small"].error)
    assert json.loads(engine.tokenizer.decode(replies["good"].tokens[:-1])) in "to Lisbon"


def _masks_nothing(original):
    return lambda *given: np.full_like(original(*given), -1)


def _turns_rows_around(original):
    return lambda *given: original(*given)[::-1]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("grammar_bitmask", _masks_nothing),
        ("grammar_bitmask", _turns_rows_around),
        ("accept_tokens", lambda original: lambda *given: True),
    ],
)
def test_a_hook_that_no_longer_works_stops_the_start_by_name(folder, monkeypatch, name, spoil):
    import_module("harness.vllm_scripted")
    manager = import_module("vllm.v1.structured_output").StructuredOutputManager
    monkeypatch.setattr(manager, name, spoil(getattr(manager, name)))
    with pytest.raises(
        RuntimeError, match=f"cannot run in vLLM .*StructuredOutputManager.{name} does not work"
    ):
        start(folder)


WITHOUT_A_HOOK = """
import sys, vllm
from vllm.config import StructuredOutputsConfig
from vllm.plugins import load_general_plugins
from vllm.v1.structured_output import StructuredOutputManager
vllm.__version__ = "9.9.0"
for name in sys.argv[1:]:
    delattr(StructuredOutputManager, name)
load_general_plugins()
assert StructuredOutputsConfig().backend == "auto"
assert StructuredOutputsConfig(backend="xgrammar", disable_any_whitespace=True)
assert "guiderail.index" not in sys.modules
print("others work")
StructuredOutputsConfig(backend="guiderail")
"""


@pytest.mark.parametrize("missing", [[], ["grammar_init"]], ids=["a later release", "a hook is gone"])
def test_only_choosing_guiderail_fails_and_only_for_a_missing_hook(missing):
    command = [sys.executable, "-c", WITHOUT_A_HOOK, *missing]
    done = subprocess.run(command, env=clean_environment(**VARIABLES), capture_output=True, text=True)
    assert "others work" in done.stdout, done.stderr
    message = "guiderail cannot run in vLLM 9.9.0, because StructuredOutputManager.grammar_init is missing"
    assert (done.returncode != 0, message in done.stderr) == (bool(missing), bool(missing))


def test_the_front_end_is_python_only_if_guiderail_is_chosen(folder, monkeypatch):
    import_module("harness.vllm_scripted")
    if not find_spec("vllm.entrypoints.launchers.frontend_selection"):
        pytest.skip("this release does not choose its front end")
    selection = import_module("vllm.entrypoints.launchers.frontend_selection")
    parser = import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
    parser = import_module("vllm.entrypoints.common.cli_args").make_arg_parser(parser)
    monkeypatch.setattr(selection, "rust_dry_run", lambda *_: None)  # The Rust program is not unpacked.
    monkeypatch.setattr(selection.envs, "VLLM_USE_RUST_FRONTEND", None, raising=False)  # This is "auto".
    chosen = [folder, "--structured-outputs-config.backend", "guiderail"]
    assert selection.resolve_frontend(parser.parse_args([folder])).frontend == "rust"
    decision = selection.resolve_frontend(parser.parse_args(chosen))
    assert (decision.frontend, "guiderail" in decision.reason) == ("python", True)
