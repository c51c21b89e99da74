import openai
import pytest


def api_of(sampler):
    return openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0)


@pytest.fixture(scope="session")
def api(tiny_sampler):
    with api_of(tiny_sampler) as client:
        yield client


@pytest.fixture(scope="session")
def chat_api(chat_sampler):
    """A real model, for slow tests that judge its answers."""
    with api_of(chat_sampler) as client:
        yield client
