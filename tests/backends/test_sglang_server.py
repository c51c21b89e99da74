"""guiderail inside a stock `python -m sglang.launch_server`."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
from huggingface_hub import snapshot_download

from guiderail import JsonSchema, Vocabulary
from harness.models import save_thinker, save_tiny_model
from harness.services import SMOLLM2, clean_environment
from harness.sglang_environment import VARIABLES
from harness.sglang_server import sglang_serve
from harness.stored import write_snapshot
from tests.backends import promises
from tests.backends.promises import CITY, STORY, WEATHER, as_format, user

pytestmark = pytest.mark.sglang

IN_BUDGET = {"custom_params": {"finish_in_budget": True}}
DATE = r"It fell on [0-9]{1,2} [A-Z][a-z]{2,8} [0-9]{4}\."


def api_of(server):
    return openai.OpenAI(base_url=server.http_url, api_key="none", max_retries=0, timeout=120)


def ask(server, extra, prompt="Go on.", **options):
    with api_of(server) as api:
        return api.chat.completions.create(
            model=server.model, messages=user(prompt), extra_body=extra, **options
        ).choices


class TestPlain:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        # Given a hub id, SGLang spends some seconds looking for files that this model lacks.
        folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors", "*.txt"])
        # This parser has no structural tag, so SGLang asks for a required call by a JSON Schema.
        with sglang_serve(folder, tool_call_parser="pythonic") as running:
            yield running

    def test_a_schemas_match(self, server):
        [choice] = ask(server, {}, "Name a city, as JSON.", response_format=as_format(CITY), temperature=0)
        jsonschema.validate(json.loads(choice.message.content), CITY)
        assert choice.finish_reason == "stop"

    def test_a_regexs_match(self, server):
        for choice in ask(server, {"regex": DATE}, "When did the Berlin Wall fall?", n=2):
            assert choice.finish_reason == "stop" and re.fullmatch(DATE, choice.message.content)

    def test_a_tool_call(self, server):
        promises.assert_calls_a_tool(api_of(server), server.model)

    def test_a_reply_that_is_cut_says_length(self, server):
        [choice] = ask(server, {"regex": "[a-z ]{5,}[.]"}, max_tokens=6, logit_bias={30: -100})  # 30 is "."
        assert choice.finish_reason == "length"

    def test_six_valid_replies_of_six_in_18_tokens(self, server):
        promises.assert_six_valid_replies_in_18_tokens(api_of(server), server.model, IN_BUDGET)

    def test_a_bad_request_is_a_400_with_our_message(self, server):
        for extra, cause in [({"regex": "a("}, "position 1"), ({"regex": "a+", "stop": "a"}, "cut a match")]:
            with pytest.raises(openai.BadRequestError, match=cause):
                ask(server, extra)

    def test_a_compile_that_hangs_stalls_no_other_request_and_its_indexer_comes_back(self, server):
        [indexer] = server.indexers()
        indexer.suspend()
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(ask, server, {"ebnf": 'root ::= "late"'})
            assert ask(server, {"regex": "[0-9]{2}"})[0].message.content.isdigit()
            assert not waiting.done()
            indexer.resume()
            assert waiting.result()[0].message.content == "late"
        indexer.kill()
        assert ask(server, {"ebnf": 'root ::= "again"'})[0].message.content == "again"


def test_with_reasoning_a_tool_parser_a_snapshot_and_an_indexer(tmp_path, shared_indexer):
    model = save_thinker(tmp_path / "model")
    snapshot = write_snapshot(tmp_path / "s", [JsonSchema(STORY)], Vocabulary.from_pretrained(model), 20)
    variables = {"GUIDERAIL_SNAPSHOT": str(snapshot), "GUIDERAIL_INDEXER": shared_indexer.address}

    def compiles():
        return shared_indexer.metric("guiderail_rpc_calls_total", method="Compile")

    parsers = {"reasoning_parser": "deepseek-r1", "tool_call_parser": "qwen"}
    with sglang_serve(model, environment=variables, **parsers) as server:
        before, thoughts = compiles(), set()
        for sampling in ({"temperature": 0}, {"n": 12}):
            for choice in ask(server, IN_BUDGET, response_format=as_format(STORY), max_tokens=30, **sampling):
                assert choice.finish_reason == "stop"
                jsonschema.validate(json.loads(choice.message.content), STORY)
                thoughts.add(choice.message.reasoning_content)
        assert (len(thoughts) > 2, compiles(), server.indexers()) == (True, before, [])

        strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
        [choice] = ask(
            server, IN_BUDGET, tools=[strict], tool_choice="required", max_tokens=50, temperature=0
        )
        jsonschema.validate(json.loads(choice.message.tool_calls[0].function.arguments), CITY)
        assert (choice.finish_reason, compiles() > before) == ("tool_calls", True)


# A second plugin for SGLang. On the second rank only, it breaks the constraints that ask for it.
FAULTS = """
import time

def register():
    from sglang.srt.runtime_context import get_parallel
    from guiderail.errors import ServiceError
    from guiderail.index.cursor import Cursor
    from sampler_service.masks.cache import IndexCache

    def is_second():
        return get_parallel().tp_rank + get_parallel().pp_rank == 1

    def open(self, constraint, original=IndexCache.open):
        if is_second() and "lost" in str(constraint):
            raise ServiceError("no indexer answered")
        if is_second() and "slow" in str(constraint):
            time.sleep(3600 if get_parallel().tp_rank else 8)  # SGLang gives a later stage no time limit.
        return original(self, constraint)

    def fill_mask(self, out, original=Cursor.fill_mask):
        if is_second() and self.forced_bytes() == b"maskless":
            raise MemoryError
        original(self, out)

    IndexCache.open, Cursor.fill_mask = open, fill_mask
"""


@pytest.mark.parametrize("split", ["tp_size", "pp_size"])
def test_two_ranks_share_an_indexer_and_stay_in_step_when_one_fails(tmp_path, split):
    (tmp_path / "faults.py").write_text(FAULTS)
    (metadata := tmp_path / "faults-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: faults\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sglang.srt.plugins]\nfaults = faults:register\n")
    variables = {
        "PYTHONPATH": f"{tmp_path}:{clean_environment().get('PYTHONPATH', '')}",
        "SGLANG_GRAMMAR_MAX_POLL_ITERATIONS": "600",  # of at least 5 ms each
        "SGLANG_CPU_OMP_THREADS_BIND": "0|1",
    }
    model = save_tiny_model(tmp_path / "model", hidden_size=128, num_key_value_heads=2)

    def outcome(word):
        try:
            return ask(server, {"regex": word})[0].message.content
        except openai.APIStatusError as error:
            return error.status_code
        finally:
            for choice in ask(server, IN_BUDGET, response_format=as_format(STORY), max_tokens=16, n=3):
                jsonschema.validate(json.loads(choice.message.content), STORY)

    with sglang_serve(model, environment=variables, **{split: 2}) as server:
        assert len(server.indexers()) == 1
        if split == "tp_size":
            assert [outcome("lost"), outcome("slow")] == [400, 400]
        else:
            assert [outcome("lost"), outcome("slow")] == ["lost", "slow"]
        with pytest.raises(openai.BadRequestError, match="position 1"):
            ask(server, {"regex": "a("})
        assert outcome("maskless") in ("maskless", 500)


NOT_CHOOSING = """
import sys
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.plugins import load_plugins

before, methods = set(sys.modules), dict(vars(GrammarManager))
load_plugins()
assert dict(vars(GrammarManager)) == methods
print(*set(sys.modules) - before)
"""


def test_an_sglang_that_does_not_choose_guiderail_is_not_patched_and_loads_little():
    command = [sys.executable, "-c", NOT_CHOOSING]
    loaded = subprocess.check_output(command, env=clean_environment(**VARIABLES), text=True).split()
    assert "guiderail.integrations.sglang.hooks" in loaded and "guiderail.index" not in loaded
    assert {name.partition(".")[0] for name in loaded} == {"guiderail", "sampler_service"}
