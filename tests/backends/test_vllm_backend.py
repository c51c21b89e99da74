"""What is particular to `--backend vllm`."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec

import openai
import psutil
import pytest

from guiderail import Client, Regex, ServiceError, Vocabulary
from harness.services import SMOLLM2, Service, clean_environment, wait_until
from harness.stored import write_snapshot
from harness.vllm_environment import ENGINE_OPTIONS, VARIABLES
from sampler_service.backends.vllm.engine import engine_options, start_engine
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings, SamplerLimits
from tests.backends.promises import ENDLESS

WORDS = Regex(ENDLESS)


@pytest.mark.parametrize(
    ("settings", "limits", "cause"),
    [
        ({"device": "cuda:1"}, {}, "--device is for the built-in back end"),
        ({}, {"max_batch": 64}, "--max-batch .* max_num_seqs"),
        ({"backend_options": "tensor_parallel_size=2"}, {}, "must be a JSON object"),
        ({"backend_options": '{"model": "other"}'}, {}, "cannot set model"),
        ({"backend_options": '{"dtype": "half"}', "dtype": "float32"}, {}, "not both"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(settings, limits, cause):
    with pytest.raises(ModelError, match=cause):
        engine_options(ModelSettings(**settings), SamplerLimits(**limits))


def test_flags_and_options_reach_the_engine():
    settings = ModelSettings(dtype="bfloat16", backend_options='{"tensor-parallel-size": 2}')
    assert engine_options(settings, SamplerLimits()).items() >= {
        ("dtype", "bfloat16"),
        ("tensor_parallel_size", 2),
    }


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_a_missing_vllm_is_named():
    with pytest.raises(ModelError, match="needs vLLM"):
        start_engine(ModelSettings(), {})


@pytest.mark.vllm
def test_an_unknown_option_is_named():
    command = [sys.executable, "-m", "guiderail.cli", "serve", "--port=0", "--backend=vllm"]
    command.append('--backend-options={"tensor_parallel": 2}')
    done = subprocess.run(command, env=clean_environment(**VARIABLES), capture_output=True, text=True)
    assert (done.returncode, "has tensor_parallel, which is no argument" in done.stderr) == (2, True)


@pytest.mark.vllm
def test_healing_with_scores_is_refused_by_name(vllm_sampler):
    with (
        vllm_sampler.client() as client,
        pytest.raises(ServiceError, match="token_healing cannot go with logprobs"),
    ):
        client.generate("A ", Regex("[a-z]+"), token_healing=True, logprobs=True)


@pytest.mark.vllm
def test_more_biases_than_a_worker_holds_are_refused(vllm_sampler):
    with (
        openai.OpenAI(base_url=vllm_sampler.http_url, api_key="none") as api,
        pytest.raises(openai.BadRequestError, match="logit_bias"),
    ):
        api.completions.create(model="any", prompt="A", logit_bias=dict.fromkeys(range(1025), 1))


@pytest.mark.vllm
def test_from_a_snapshot_cancelling_frees_vllms_request_and_a_dead_engine_fails_health(tmp_path):
    snapshot = write_snapshot(tmp_path / "s", [WORDS], Vocabulary.from_pretrained(SMOLLM2), 20)
    options = json.dumps(ENGINE_OPTIONS | {"max_num_seqs": 1, "disable_log_stats": False})
    flags = [f"--model={SMOLLM2}", f"--snapshot={snapshot}", "--backend=vllm", f"--backend-options={options}"]
    in_workers = VARIABLES | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}  # as with several GPUs
    with Service("sampler", [*flags, "--dtype=float32"], in_workers).wait_until_serving() as sampler:
        client = Client(sampler.address, retries=0)
        with client.stream("Words:", WORDS, max_tokens=1500) as stream:
            assert re.fullmatch("( [a-z]*)?", next(stream).text)
        client.generate("Only one runs at a time", max_tokens=2)
        assert 0 < sampler.metric("vllm:generation_tokens_total") < 100

        with (
            client.stream("Words:", WORDS, max_tokens=1500) as stream,
            pytest.raises(ServiceError) as failure,
        ):
            next(stream)
            children = psutil.Process(sampler.process.pid).children()
            next(child for child in children if "EngineCor" in child.name()).kill()
            list(stream)
        assert failure.value.code == "UNAVAILABLE"
        wait_until(lambda: not sampler.is_serving())
        assert sampler.process.wait(60) == 3
