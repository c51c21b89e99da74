"""`guiderail.local` starts the services, and ends them."""

import asyncio

import psutil
import pytest

import guiderail


def children():
    return set(psutil.Process().children())


def test_the_services_last_as_long_as_the_block(tiny_model, tmp_path):
    async def use(client):
        async with client as twin:
            return await twin.ask("Go", bool)

    before = children()
    client = guiderail.local(tiny_model, data_dir=tmp_path, max_context=300)
    assert len(children() - before) == 2
    assert client.model().context_length == 300
    assert client.ask("Go", bool) == asyncio.run(use(client))
    assert children() <= before
    client.close()


def test_a_failed_start_leaves_nothing_running(tmp_path, capfd):
    before = children()
    with pytest.raises(guiderail.ServiceError, match="the sampler stopped"):
        guiderail.local(data_dir=tmp_path, no_such_flag=1)
    assert "--no-such-flag" in capfd.readouterr().err
    assert children() <= before
