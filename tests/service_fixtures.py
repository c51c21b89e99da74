"""Services that all tests share, as each model takes seconds to load. Never stop or kill these."""

import pytest

from harness import services


@pytest.fixture(scope="session")
def shared_indexer(tmp_path_factory):
    with services.start_indexer(tmp_path_factory.mktemp("shared-store")) as indexer:
        yield indexer


@pytest.fixture(scope="session")
def gpt2_sampler(shared_indexer):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=services.GPT2) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def chat_sampler(shared_indexer):
    with services.start_sampler(f"--indexer={shared_indexer.address}", model=services.SMOLLM2) as sampler:
        yield sampler


@pytest.fixture(scope="session")
def gpt2_client(gpt2_sampler):
    with gpt2_sampler.client() as client:
        yield client


@pytest.fixture(scope="session")
def chat_client(chat_sampler):
    with chat_sampler.client() as client:
        yield client
