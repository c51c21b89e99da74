import json

import openai
import pytest

from harness.services import SMOLLM2, start_sampler
from harness.vllm_environment import ENGINE_OPTIONS, VARIABLES


@pytest.fixture(scope="session")
def vllm_sampler(shared_indexer):
    flags = ["--backend=vllm", f"--backend-options={json.dumps(ENGINE_OPTIONS)}", "--dtype=float32"]
    flags.append(f"--indexer={shared_indexer.address}")
    with start_sampler(*flags, model=SMOLLM2, environment=VARIABLES) as running:
        yield running


@pytest.fixture(
    scope="module",
    params=[
        "tiny_sampler",
        pytest.param("chat_sampler", marks=pytest.mark.slow),
        pytest.param("vllm_sampler", marks=pytest.mark.vllm),
    ],
)
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def client(sampler):
    with sampler.client() as client:
        yield client


@pytest.fixture(scope="module")
def api(sampler):
    with openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as client:
        yield client
