"""The mask source over a snapshot and over real indexers."""

import random
import threading
from contextlib import closing

import numpy as np
import psutil
import pytest
from prometheus_client import REGISTRY

import guiderail
from guiderail import Choice, ConstraintError, JsonSchema, Limits, Regex, StoreError
from guiderail.errors import ServiceError
from guiderail.service.access import ClientAccess
from guiderail.store import revisions
from harness.services import wait_until
from harness.stored import true_masks, write_snapshot
from sampler_service.masks import MaskSource
from sampler_service.masks.indexer import IndexerOrigin
from sampler_service.masks.snapshot import SnapshotOrigin
from tests.indexers import Indexer
from tests.matching import BYTES
from tests.origins import CompilingOrigin

WORDS = Regex("([a-zé]{1,8} ){3,9}")


def counts():
    sources = ("cache", "fetched", "computed")
    return np.array(
        [REGISTRY.get_sample_value("guiderail_sampler_masks_total", {"source": s}) for s in sources]
    )


def served(opened, keys):
    futures = {key: opened.mask(key) for key in keys}
    return {key: future.result(120).words.tobytes() for key, future in futures.items()}


def assert_walks_truly(source, constraint, vocabulary, seed=0):
    """Take random tokens by the source's masks, and compare each with a plain cursor's."""
    rng, opened = random.Random(seed), source.open(constraint).result(120)
    cursor, plain = opened.index.cursor(), guiderail.compile(constraint, vocabulary).cursor()
    for _ in range(25):
        words = opened.mask(cursor.state_key).result(120).words
        allowed = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()
        assert allowed == plain.allowed_ids()
        token = rng.choice(allowed)
        cursor.advance(token)
        plain.advance(token)


def over_grpc(address, vocabulary, timeout=120, **settings):
    return closing(
        MaskSource(vocabulary, [IndexerOrigin(address, vocabulary, ClientAccess(), timeout)], **settings)
    )


def over_snapshot(path, vocabulary, **settings):
    return closing(MaskSource(vocabulary, [SnapshotOrigin(path, vocabulary)], **settings))


@pytest.fixture(scope="module")
def indexer(tmp_path_factory):
    with Indexer(tmp_path_factory.mktemp("indexer")) as running:
        yield running


def test_a_snapshot_gives_what_it_has_and_the_rest_is_computed(tmp_path, gpt2):
    truth = true_masks(WORDS, gpt2, 30)
    with over_snapshot(write_snapshot(tmp_path / "s", [WORDS], gpt2, 10), gpt2) as source:
        opened, before = source.open(WORDS).result(), counts()
        assert served(opened, truth) == truth
        assert all(opened.mask(key).done() for key in truth)
        assert (counts() - before).tolist() == [30, 10, 20]


def test_a_snapshot_for_another_tokenizer_is_refused(tmp_path, gpt2):
    with pytest.raises(StoreError, match="another tokenizer"):
        SnapshotOrigin(write_snapshot(tmp_path / "s", [WORDS], BYTES), gpt2)


def test_a_constraint_that_the_snapshot_lacks_is_refused_or_goes_to_the_indexer(
    tmp_path, indexer, monkeypatch
):
    path = write_snapshot(tmp_path / "s", [WORDS, JsonSchema('{ "type" : "null" }')], BYTES)
    origins = [SnapshotOrigin(path, BYTES), IndexerOrigin(indexer.address, BYTES, ClientAccess())]
    with closing(MaskSource(BYTES, origins)) as source:
        before = indexer.describe().compiles
        for constraint in (WORDS, JsonSchema({"type": "null"}), Regex("lacking")):
            assert_walks_truly(source, constraint, BYTES)
        assert indexer.describe().compiles == before + 1
    with over_snapshot(path, BYTES) as source:
        error = source.open(Regex("lacking")).exception()
        assert (error.code, "lacks this constraint" in str(error)) == ("FAILED_PRECONDITION", True)
        monkeypatch.setitem(revisions.COMPILER_REVISIONS, "regex", 1000)
        assert "another revision" in str(source.open(WORDS).exception())


def test_a_snapshot_can_be_replaced_under_a_running_source(tmp_path, caplog):
    path, truth = write_snapshot(tmp_path / "s", [WORDS], BYTES), true_masks(WORDS, BYTES)
    with over_snapshot(path, BYTES) as source:
        running = source.open(WORDS).result()
        write_snapshot(path, [Regex("new"), Regex("newer")], BYTES)
        assert_walks_truly(source, Regex("new"), BYTES)
        path.write_bytes(path.read_bytes()[:-1])
        assert isinstance(source.open(Regex("absent")).exception(), ServiceError)
        assert "the old one stays" in caplog.text
        assert_walks_truly(source, Regex("newer"), BYTES)
        assert served(running, truth) == truth


def test_masks_over_grpc_are_true_and_none_is_computed_here(indexer, gpt2):
    with over_grpc(indexer.address, gpt2) as source:
        before = counts()
        for constraint in (WORDS, JsonSchema({"type": "array"}), Choice(["a b", "a c"])):
            assert_walks_truly(source, constraint, gpt2)
        assert (counts() - before)[2] == 0
        error = source.open(Regex("a(")).exception()
        assert (type(error), error.position) == (ConstraintError, 1)


def test_an_index_that_is_used_again_has_its_stored_states_prefetched(indexer):
    constraint = Regex("[a-z]{100}")
    truth = true_masks(constraint, BYTES)
    with over_grpc(indexer.address, BYTES) as source:
        served(source.open(constraint).result(), truth)
    with over_grpc(indexer.address, BYTES) as source:
        source.open(constraint).result()
        opened, before = source.open(constraint).result(), counts()
        served(opened, [opened.index.start_key])
        wait_until(lambda: all(source._cache.get(opened.index.automaton.id, key) for key in truth))
        assert served(opened, truth) == truth
        assert (counts() - before).tolist() == [101, 1, 0]


def test_a_hung_indexer_blocks_no_call_and_stops_no_stream(indexer):
    constraint = Regex("hung[0-9]{9}")
    truth, process = true_masks(constraint, BYTES), psutil.Process(indexer.process.pid)
    with over_grpc(indexer.address, BYTES) as source:
        opened = source.open(constraint).result()
        process.suspend()
        try:
            waiting, abandoned = source.open(Regex("waits")), source.open(Regex("waits"))
            assert abandoned.cancel()
            assert served(opened, truth) == truth
            assert not waiting.done()
        finally:
            process.resume()
        assert waiting.result(120).index.min_tokens == 5


def test_replicas_share_the_work_and_either_may_be_lost_or_come_back_empty(indexer, tmp_path):
    constraint = Regex("[a-z]{3000}")
    keys, truth = iter(true_masks(constraint, BYTES, 3001)), guiderail.compile(constraint, BYTES)

    def step(opened):
        key = next(keys)
        assert served(opened, [key]) == {key: truth.mask_for(key).words.tobytes()}
        return True

    with Indexer(tmp_path) as other, over_grpc(f"{indexer.address},{other.address}", BYTES) as source:
        before = indexer.describe().compiles
        for number in range(12):
            assert_walks_truly(source, Regex(f"shared{number}"), BYTES)
        assert indexer.describe().compiles > before
        assert other.describe().compiles > 0
        opened = source.open(constraint).result()
        other.kill()
        assert all(step(opened) for _ in range(10))
        assert_walks_truly(source, Regex("with one replica"), BYTES)
        (other.data_dir / "store.mdb").unlink()
        other.start()
        wait_until(lambda: step(opened) and any(row.state_count > 3 for row in other.listing()))


def test_with_no_indexer_a_new_constraint_fails_as_unavailable(tmp_path):
    with over_grpc(f"unix:{tmp_path}/nobody", BYTES, timeout=0.3) as source:
        error = source.open(WORDS).exception()
    assert (error.code, "no indexer answered" in str(error)) == ("UNAVAILABLE", True)


def test_the_caches_are_bounded_and_eviction_breaks_no_holder():
    origin, truth = CompilingOrigin(), true_masks(WORDS, BYTES)
    with closing(MaskSource(BYTES, [origin], cache_bytes=8000, max_open_indexes=2)) as source:
        held = source.open(WORDS).result()
        for constraint in (Regex("a"), Regex("b"), Regex("a"), WORDS):
            source.open(constraint).result()
        assert origin.opened == [WORDS, Regex("a"), Regex("b"), WORDS]
        assert served(held, truth) == truth
        assert 0 < sum(source._cache.get(held.index.automaton.id, key) is not None for key in truth) < 6


def test_concurrent_opens_share_one_and_a_slow_one_holds_up_no_other():
    release = threading.Event()

    class Slow(CompilingOrigin):
        def open(self, constraint):
            assert constraint != WORDS or release.wait(120)
            return super().open(constraint)

    origin = Slow()
    with closing(MaskSource(BYTES, [origin])) as source:
        slow = [source.open(WORDS) for _ in range(5)]
        assert_walks_truly(source, Regex("quick"), BYTES)
        release.set()
        assert len({id(future.result()) for future in slow}) == 1
        assert origin.opened == [Regex("quick"), WORDS]


def test_a_failure_reaches_only_its_own_future():
    with closing(MaskSource(BYTES, [CompilingOrigin()], Limits(max_constraint_size=30))) as source:
        assert source.open(Regex("a" * 31)).exception().limit == "max_constraint_size"
        opened = source.open(WORDS).result()
        bad, good = opened.mask(b"not a key"), opened.mask(opened.index.start_key)
        assert isinstance(bad.exception(), StoreError)
        assert good.result().words.any()
