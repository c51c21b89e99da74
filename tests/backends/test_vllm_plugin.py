"""guiderail inside a stock `vllm serve`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import jsonschema
import lark
import openai
import psutil
import pytest
from transformers import AutoTokenizer

from guiderail import JsonSchema, Vocabulary
from harness.models import save_thinker
from harness.services import SMOLLM2
from harness.stored import write_snapshot
from harness.vllm_server import vllm_serve
from tests.backends import promises
from tests.backends.promises import STORY, as_format, user

pytestmark = pytest.mark.vllm

SUMS = 'start: term ("+" term)+\nterm: /[0-9]/ | "(" start ")"'


def can_speculate():
    """From 0.36, vLLM speculates on a CPU only with triton-cpu."""
    return version("vllm") < "0.36"


def api_of(server):
    return openai.OpenAI(base_url=server.http_url, api_key="none", max_retries=0)


IN_BUDGET = {"vllm_xargs": {"finish_in_budget": True}}


def ask(server, outputs, prompt="Go on.", extra=None, **options):
    body = {"structured_outputs": outputs, **(extra or {})}
    with api_of(server) as api:
        reply = api.chat.completions.create(
            model=server.model, messages=user(prompt), extra_body=body, **options
        )
    return reply.choices


class TestPlain:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        tools = {
            "enable_auto_tool_choice": True,
            "tool_call_parser": "hermes",
            "tool_strict_level": "parameter",
        }
        with vllm_serve(SMOLLM2, **tools) as running:
            yield running

    def test_six_valid_replies_of_six_in_18_tokens(self, server):
        promises.assert_six_valid_replies_in_18_tokens(api_of(server), SMOLLM2, IN_BUDGET)

    def test_a_tool_call(self, server):
        promises.assert_calls_a_tool(api_of(server), SMOLLM2)

    def test_every_kind_of_constraint_holds_within_its_budget(self, server):
        tag = {
            "type": "tag",
            "begin": "<n>",
            "content": {"type": "regex", "pattern": "[0-9]+"},
            "end": "</n>",
        }
        unique = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
        for outputs, holds in [
            ({"regex": "[a-zé]{3,200}\\."}, lambda text: re.fullmatch("[a-zé]{3,200}\\.", text)),
            ({"choice": ["yes", "no"]}, lambda text: text in ("yes", "no")),
            ({"grammar": SUMS}, lark.Lark(SUMS).parse),
            ({"grammar": 'root ::= "a" [0-9]+ "z"'}, lambda text: re.fullmatch("a[0-9]+z", text)),
            ({"json_object": True}, lambda text: isinstance(json.loads(text), dict)),
            ({"json": unique}, lambda text: sorted(json.loads(text)) == [1, 2, 3]),
            ({"json": STORY, "disable_any_whitespace": True}, lambda text: text.startswith('{"title":"')),
            (
                {"structural_tag": json.dumps({"type": "structural_tag", "format": tag})},
                lambda text: re.fullmatch("<n>[0-9]+</n>", text),
            ),
        ]:
            for choice in ask(server, outputs, n=3, max_tokens=14, seed=0, extra=IN_BUDGET):
                assert (choice.finish_reason, bool(holds(choice.message.content))) == ("stop", True), choice

    @pytest.mark.parametrize(
        ("outputs", "options", "cause"),
        [
            ({"regex": "a("}, {}, "position 1"),
            ({"json": {"type": "strng"}}, {}, "/type"),
            ({"json": STORY}, {"max_tokens": 3}, r"max_tokens = 3 is too few.* \d+ would do"),
            ({"regex": "a+"}, {"stop": "a"}, "stop would cut a match short"),
            ({"regex": "a+"}, {"extra": {"ignore_eos": True}}, "ignore_eos"),
            ({"json": STORY, "disable_additional_properties": True}, {}, "additionalProperties"),
        ],
    )
    def test_a_bad_request_is_a_400_with_our_message(self, server, outputs, options, cause):
        with pytest.raises(openai.BadRequestError, match=cause):
            ask(server, outputs, **options)

    def test_a_stop_token_waits_for_the_match(self, server):
        digit = AutoTokenizer.from_pretrained(SMOLLM2).convert_tokens_to_ids("7")
        options = {"extra": {"stop_token_ids": [digit]}, "logit_bias": {digit: 100}, "max_tokens": 9}
        [choice] = ask(server, {"regex": "[0-9]{3,}"}, **options)
        assert re.fullmatch("[0-689]{3}", choice.message.content)

    def test_a_compile_that_hangs_stalls_no_other_request_and_its_indexer_comes_back(self, server):
        children = psutil.Process(server.process.pid).children(recursive=True)
        indexer = next(child for child in children if "indexer_service.main" in child.cmdline())
        ask(server, {"regex": "[0-9]{3}"})
        indexer.suspend()
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(ask, server, {"grammar": 'start: "late"'})
            assert ask(server, {"regex": "[0-9]{3}"})[0].message.content.isdigit()
            assert not waiting.done()
            indexer.resume()
            assert waiting.result()[0].message.content == "late"
        indexer.kill()
        assert ask(server, {"grammar": 'start: "again"'})[0].message.content == "again"


def test_with_reasoning_speculation_a_snapshot_and_an_indexer(tmp_path, shared_indexer):
    model = save_thinker(tmp_path / "model")
    snapshot = write_snapshot(tmp_path / "s", [JsonSchema(STORY)], Vocabulary.from_pretrained(model), 20)
    variables = {"GUIDERAIL_SNAPSHOT": str(snapshot), "GUIDERAIL_INDEXER": shared_indexer.address}
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2}

    def compiles():
        return shared_indexer.metric("guiderail_rpc_calls_total", method="Compile")

    options = {"reasoning_parser": "deepseek_r1"} | (
        {"speculative_config": drafts} if can_speculate() else {}
    )
    with vllm_serve(model, environment=variables, **options) as server:
        before, thoughts = compiles(), set()
        for sampling in ({"temperature": 0}, {"n": 48, "seed": 0}):
            for choice in ask(
                server, None, response_format=as_format(STORY), max_tokens=40, extra=IN_BUDGET, **sampling
            ):
                assert choice.finish_reason == "stop"
                jsonschema.validate(json.loads(choice.message.content), STORY)
                thoughts.add(choice.message.reasoning or "")
        assert len(thoughts) > 2
        assert (server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0) == can_speculate()
        assert compiles() == before
        [choice] = ask(server, {"regex": "[0-9]{3}"}, max_tokens=20, extra=IN_BUDGET)
        assert (choice.message.content.isdigit(), compiles() > before) == (True, True)
