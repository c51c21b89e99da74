import asyncio
from pathlib import Path

import pytest

from guiderail import AsyncClient
from harness.services import SMOLLM2, Service


@pytest.fixture(scope="session")
def reader_sampler(shared_indexer):
    """A sampler with a context of 512 tokens, whose replies follow the rules in reader_service/main.py."""
    flags = [
        f"--model={SMOLLM2}",
        f"--indexer={shared_indexer.address}",
        "--http-port=0",
        "--max-context=512",
    ]
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Service("tests.client.reader", flags, environment).wait_until_serving() as sampler:
        yield sampler


@pytest.fixture(scope="session")
def reader(reader_sampler):
    with reader_sampler.client() as client:
        yield client


@pytest.fixture(params=["blocking", "async"])
def call_reader(request, reader_sampler, reader):
    """Call a method, by its name, on each kind of client in turn."""

    async def call_async(method, *arguments, **settings):
        async with AsyncClient(reader_sampler.address) as client:
            return await getattr(client, method)(*arguments, **settings)

    if request.param == "blocking":
        return lambda method, *arguments, **settings: getattr(reader, method)(*arguments, **settings)
    return lambda *arguments, **settings: asyncio.run(call_async(*arguments, **settings))
