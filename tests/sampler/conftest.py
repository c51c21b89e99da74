import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from sampler_service.backends.builtin.model import load_model
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import GPT2, Rig


@pytest.fixture(scope="session")
def small_model():
    return load_model(ModelSettings(model=GPT2, device="cpu"))


@pytest.fixture(scope="session")
def reference():
    """The same model, untouched, and its tokenizer."""
    return AutoModelForCausalLM.from_pretrained(GPT2).requires_grad_(False), AutoTokenizer.from_pretrained(
        GPT2
    )


@pytest.fixture(scope="module")
def rig(small_model):
    with Rig(small_model) as rig:
        yield rig
