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


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("random"), GPT2, max_position_embeddings=1024)
    return load_model(ModelSettings(model=folder, device="cpu"))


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
