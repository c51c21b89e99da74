"""Services that all tests share, as a sampler takes seconds to start. Never stop or kill these.

Plumbing is tested on `tiny_sampler`. The others load real models, for tests marked `slow` or `smoke`.
"""

import pytest

from harness import services
from harness.models import save_tiny_model


@pytest.fixture(scope="session")
def shared_indexer(tmp_path_factory):
    with services.start_indexer(tmp_path_factory.mktemp("shared-store")) as indexer:
        yield indexer


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random model with SmolLM2's tokenizer and chat template. Never write to it."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def tiny_sampler(shared_indexer, tiny_model):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=tiny_model) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def gpt2_sampler(shared_indexer):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=services.GPT2) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def chat_sampler(shared_indexer):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=services.SMOLLM2) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def granite_sampler(shared_indexer):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=services.GRANITE) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def tiny_client(tiny_sampler):
    with tiny_sampler.client() as client:
        yield client


@pytest.fixture(scope="session")
def gpt2_client(gpt2_sampler):
    with gpt2_sampler.client() as client:
        yield client


@pytest.fixture(scope="session")
def chat_client(chat_sampler):
    with chat_sampler.client() as client:
        yield client
