"""Both mask sources under real samplers, and a short form of the fault run."""

import json
import re

import pytest

from guiderail import ConstraintError, JsonSchema, Regex, ServiceError, StructuralTag
from guiderail.cli import main
from harness.faults import fault_run
from harness.services import start_indexer, start_sampler, wait_until
from harness.stored import SYLLABLES, write_snapshot

WORDS = Regex(r"( [a-zé]{2,12}){3,6}\.")
SCHEMA = {"properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"], "type": "object"}
TAG = {"type": "any_tokens", "max_tokens": 3}
TOOLS = {"tools": [{"name": "visit", "description": "Go there.", "parameters": SCHEMA}]}
REQUIRED = TOOLS | {"tool_choice": "required", "parallel_tool_calls": False}


def texts(client):
    return [
        client.generate("Tell me about", constraint, seed=seed, max_tokens=14).text
        for constraint in (WORDS, JsonSchema(SCHEMA))
        for seed in range(2)
    ]


def replies(client):
    chat = [{"role": "user", "content": "Where to?"}]
    results = [
        client.generate("Tell me about", WORDS, seed=0, max_tokens=14, reasoning_tokens=2),
        client.generate("Tell me about", StructuralTag(TAG), temperature=0),
        client.generate(chat, seed=0, max_tokens=40, **REQUIRED),
        client.generate(chat, WORDS, seed=0, max_tokens=14, **TOOLS),
    ]
    return [result.text or result.tool_calls[0].arguments for result in results]


def syllables(client):
    return client.generate("Tell me about", SYLLABLES, seed=0, max_tokens=4).text


def has_fetched(sampler, client):
    syllables(client)
    return sampler.metric("guiderail_sampler_masks_total", source="fetched")


def test_a_snapshot_alone_gives_the_indexers_text(tmp_path, tiny_model, tiny_sampler, tiny_client):
    rows = [{"regex": WORDS.pattern}, {"json_schema": SCHEMA}, {"structural_tag": TAG}, REQUIRED]
    rows += [TOOLS | rows[0], {"regex": SYLLABLES.pattern}]
    (tmp_path / "list").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", tiny_model, "--output", str(tmp_path / "s")]
    assert main(["snapshot", str(tmp_path / "list"), *flags]) == 0
    with (
        start_sampler(f"--snapshot={tmp_path / 's'}", model=tiny_model) as sampler,
        sampler.client() as client,
    ):
        found = texts(client) + replies(client)
        assert found == texts(tiny_client) + replies(tiny_client)
        assert len(set(found)) == 8
        assert re.fullmatch(WORDS.pattern, found[0])
        wait_until(lambda: has_fetched(sampler, client))
        wait_until(lambda: has_fetched(tiny_sampler, tiny_client))
        assert syllables(client) == syllables(tiny_client)
        with pytest.raises(ServiceError, match="lacks this constraint") as caught:
            client.generate("Tell me about", Regex("other"))
        assert caught.value.code == "FAILED_PRECONDITION"


@pytest.mark.slow
def test_a_snapshot_for_another_tokenizer_stops_the_sampler(tmp_path, gpt2, tiny_model):
    path = write_snapshot(tmp_path / "s", [WORDS], gpt2, 1)
    with pytest.raises(ServiceError, match="is for another tokenizer") as caught:
        start_sampler(f"--snapshot={path}", model=tiny_model)
    assert "Traceback" not in str(caught.value)


def test_a_stream_outlives_its_indexer_and_a_restart_compiles_nothing(tmp_path, tiny_model):
    long, flags = Regex(r"( [a-z]{2,6}){200}"), ["--max-open-indexes=1"]
    with (
        start_indexer(tmp_path, "--fill-states=0") as indexer,
        start_sampler(f"--indexer={indexer.address}", *flags, model=tiny_model) as sampler,
        sampler.client() as client,
    ):
        first = texts(client)
        with client.stream("Once", long, seed=1, max_tokens=800) as stream:
            chunks = [next(stream)]
            with pytest.raises(ConstraintError, match="position"):
                client.generate("Once", Regex("a("))
            indexer.kill()
            chunks += stream
        assert re.fullmatch(long.pattern, chunks[-1].result.text)
        assert sampler.metric("guiderail_rpc_calls_total", code="INVALID_ARGUMENT") == 1

        indexer.start()
        assert texts(client) == first
        assert indexer.metric("guiderail_indexer_compile_cache_hits_total") == 2
        assert indexer.metric("guiderail_indexer_compiles_total") == 0


@pytest.mark.slow
def test_the_fault_run_in_short(tiny_model):
    report = fault_run(requests=100, streams=16, kills=2, model=tiny_model)
    assert report["failures"] == []
    assert min(report["valid"], report["refused"], report["cancelled"]) > 0
    assert report["kills"] == 3
