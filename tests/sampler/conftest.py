from functools import cache

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.models import save_tiny_model
from sampler_service.backends.builtin import mover
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import GPT2, Rig


@pytest.fixture(autouse=True)
def _moves_are_never_slow_by_the_clock(monkeypatch):
    """Tests count passes, and on a busy machine a move that is sent to another thread can add one."""
    monkeypatch.setattr(mover, "_LONGEST_SECONDS", 60)
    monkeypatch.setattr(mover, "_USUAL_SECONDS", 60)


@cache
def _load(name):
    """Load on a GPU where there is one. Tests compare tokens, so the arithmetic is always float32."""
    return load_model(ModelSettings(model=name, dtype="float32"))


@pytest.fixture(scope="session")
def random_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("random"), GPT2, max_position_embeddings=1024)


@pytest.fixture(scope="session")
def random_model(random_folder):
    return _load(random_folder)


@pytest.fixture(scope="module", params=["random", pytest.param(GPT2, marks=pytest.mark.slow)])
def model_name(request, random_folder):
    return random_folder if request.param == "random" else request.param


@pytest.fixture(scope="module")
def small_model(model_name):
    return _load(model_name)


@pytest.fixture(scope="module")
def reference(model_name):
    """The same model, untouched, and its tokenizer."""
    module = AutoModelForCausalLM.from_pretrained(model_name).requires_grad_(False)
    return module, AutoTokenizer.from_pretrained(model_name)


@pytest.fixture(scope="module")
def rig(small_model):
    with Rig(small_model) as rig:
        yield rig
