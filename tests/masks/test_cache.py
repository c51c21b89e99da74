"""The cache of open indexes, over a snapshot and over real indexers."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from prometheus_client import REGISTRY

import guiderail
from guiderail import Choice, ConstraintError, JsonSchema, Limits, Regex, StoreError
from guiderail.errors import ServiceError
from guiderail.index.index import Index
from guiderail.service.access import ClientAccess
from guiderail.store import revisions
from guiderail.store.fill import Fill
from guiderail.store.records import encode_mask
from harness.services import wait_until
from harness.stored import SYLLABLES, true_masks, write_snapshot
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.snapshot import SnapshotSource
from tests.indexers import Indexer
from tests.mask_sources import CompilingSource
from tests.matching import BYTES

WORDS = Regex("([a-zé]{1,8} ){3,9}")


def fetched():
    return REGISTRY.get_sample_value("guiderail_sampler_masks_total", {"source": "fetched"}) or 0


def opened(cache, constraint):
    """Open it, and wait for any fetch that this starts."""
    index = cache.open(constraint)
    cache._fetcher.submit(int).result(120)
    return index


def served(index, keys):
    return {key: index.mask_for(key).words.tobytes() for key in keys}


def costly_keys(constraint, vocabulary):
    return [state.key for batch in Fill(guiderail.compile(constraint, vocabulary)) for state in batch]


def list_calls(indexer):
    return indexer.metric("guiderail_rpc_calls_total", method="ListMasks")


def refusal(cache, constraint):
    with pytest.raises(guiderail.GuiderailError) as caught:
        cache.open(constraint)
    return caught.value


def assert_walks_truly(cache, constraint, vocabulary, seed=0):
    """Take random tokens under a budget, and compare each mask with a plain index's."""
    rng = random.Random(seed)
    cursor, plain = opened(cache, constraint).cursor(30), guiderail.compile(constraint, vocabulary).cursor(30)
    for _ in range(25):
        assert cursor.allowed_ids() == plain.allowed_ids()
        token = rng.choice(cursor.allowed_ids())
        cursor.advance(token)
        plain.advance(token)


def over_grpc(address, vocabulary, timeout=120):
    return closing(IndexCache(vocabulary, [IndexerSource(address, vocabulary, ClientAccess(), timeout)]))


def over_snapshot(path, vocabulary):
    return closing(IndexCache(vocabulary, [SnapshotSource(path, vocabulary)]))


@pytest.fixture(scope="module")
def indexer(tmp_path_factory):
    with Indexer(tmp_path_factory.mktemp("indexer"), fills=True) as running:
        yield running


@pytest.mark.parametrize("limit", [None, 300])
def test_a_snapshot_gives_its_costly_masks_once_and_the_rest_are_computed(tmp_path, gpt2, limit):
    truth, costly, before = true_masks(SYLLABLES, gpt2, 50), costly_keys(SYLLABLES, gpt2), fetched()
    with over_snapshot(write_snapshot(tmp_path / "s", [SYLLABLES, WORDS], gpt2, limit), gpt2) as cache:
        index = opened(cache, SYLLABLES)
        served(index, costly)
        assert index.masks_computed == 0
        assert served(opened(cache, SYLLABLES), truth) == truth
        assert_walks_truly(cache, WORDS, gpt2)
    assert fetched() - before == len(costly) > 0


def test_a_sources_min_tokens_is_not_worked_out_again(tmp_path, indexer, monkeypatch):
    path, expected = (
        write_snapshot(tmp_path / "s", [WORDS], BYTES),
        guiderail.compile(WORDS, BYTES).min_tokens,
    )
    monkeypatch.setattr(Index, "attempt", lambda *_: pytest.fail("the index did some work"))
    for source in (over_snapshot(path, BYTES), over_grpc(indexer.address, BYTES)):
        with source as cache:
            assert cache.open(WORDS).min_tokens == expected
    monkeypatch.setattr(revisions, "MASK_REVISION", revisions.MASK_REVISION + 1)
    for source in (SnapshotSource(path, BYTES), IndexerSource(indexer.address, BYTES, ClientAccess())):
        with closing(source):
            assert source.open(WORDS).min_tokens is None


def test_a_snapshot_for_another_tokenizer_is_refused(tmp_path, gpt2):
    with pytest.raises(StoreError, match="another tokenizer"):
        SnapshotSource(write_snapshot(tmp_path / "s", [WORDS], BYTES), gpt2)


def test_a_constraint_that_the_snapshot_lacks_is_refused_or_goes_to_the_indexer(
    tmp_path, indexer, monkeypatch
):
    path = write_snapshot(tmp_path / "s", [WORDS, JsonSchema('{ "type" : "null" }')], BYTES)
    sources = [SnapshotSource(path, BYTES), IndexerSource(indexer.address, BYTES, ClientAccess())]
    with closing(IndexCache(BYTES, sources)) as cache:
        before = indexer.describe().compiles
        for constraint in (WORDS, JsonSchema({"type": "null"}), Regex("lacking")):
            assert_walks_truly(cache, constraint, BYTES)
        assert indexer.describe().compiles == before + 1
    with over_snapshot(path, BYTES) as cache:
        error = refusal(cache, Regex("lacking"))
        assert (error.code, "lacks this constraint" in str(error)) == ("FAILED_PRECONDITION", True)
    monkeypatch.setitem(revisions.COMPILER_REVISIONS, "regex", 1000)
    with closing(IndexCache(BYTES, [IndexerSource(indexer.address, BYTES, ClientAccess())])) as cache:
        assert "upgrade both services" in str(refusal(cache, WORDS))
    with over_snapshot(path, BYTES) as cache:
        assert "guiderail snapshot OLD" in str(refusal(cache, WORDS))


def test_a_snapshot_can_be_replaced_under_a_running_cache(tmp_path, caplog):
    path, truth = write_snapshot(tmp_path / "s", [WORDS], BYTES), true_masks(WORDS, BYTES)
    with over_snapshot(path, BYTES) as cache:
        running = cache.open(WORDS)
        write_snapshot(path, [Regex("new"), Regex("newer")], BYTES)
        assert_walks_truly(cache, Regex("new"), BYTES)
        path.write_bytes(path.read_bytes()[:-1])
        assert isinstance(refusal(cache, Regex("absent")), ServiceError)
        assert "the old one stays" in caplog.text
        assert_walks_truly(cache, Regex("newer"), BYTES)
        assert served(running, truth) == truth


def test_masks_over_grpc_are_true_and_only_costly_ones_are_called_for(indexer, gpt2):
    cheap = [WORDS, JsonSchema({"type": "array"}), Choice(["a b", "a c"])]
    with over_grpc(indexer.address, gpt2) as cache:
        for constraint in [SYLLABLES, *cheap]:
            cache.open(constraint)
        error = refusal(cache, Regex("a("))
        assert (type(error), error.position) == (ConstraintError, 1)
    indexer.wait_for_fills()
    calls, before = list_calls(indexer), fetched()
    with over_grpc(indexer.address, gpt2) as cache:
        for constraint in cheap * 2:
            assert_walks_truly(cache, constraint, gpt2)
        assert (list_calls(indexer), fetched()) == (calls, before)
        for seed in range(3):
            assert_walks_truly(cache, SYLLABLES, gpt2, seed)
    assert (list_calls(indexer), fetched()) == (calls + 1, before + len(costly_keys(SYLLABLES, gpt2)))


def test_a_fill_that_takes_long_is_asked_about_less_and_less_often(indexer, gpt2):
    constraint = Regex(SYLLABLES.pattern + "!")
    with over_grpc(indexer.address, gpt2) as cache:
        cache.open(Regex("starts the fill worker"))
        indexer.wait_for_fills()
        [worker], calls, before = indexer.workers("fill"), list_calls(indexer), fetched()
        worker.suspend()
        try:
            for _ in range(15):
                opened(cache, constraint)
        finally:
            worker.resume()
        assert (list_calls(indexer), fetched()) == (calls + 3, before)  # These were at uses 2, 4 and 8.
        indexer.wait_for_fills()
        for _ in range(20):
            opened(cache, constraint)
    assert (list_calls(indexer), fetched()) == (calls + 4, before + len(costly_keys(constraint, gpt2)))


def test_a_hung_indexer_holds_up_only_new_constraints(indexer):
    constraint = Regex("hung[0-9]{9}")
    truth, process = true_masks(constraint, BYTES), psutil.Process(indexer.process.pid)
    with over_grpc(indexer.address, BYTES) as cache, ThreadPoolExecutor() as threads:
        cache.open(constraint)
        process.suspend()
        try:
            waiting = threads.submit(cache.open, Regex("waits"))
            assert served(cache.open(constraint), truth) == truth
            assert not waiting.done()
        finally:
            process.resume()
        assert waiting.result(120).min_tokens == 5


def test_replicas_share_the_work_and_either_may_be_lost_or_come_back_empty(indexer, tmp_path):
    numbers = iter(range(10_000))

    def walks_a_new_one():
        assert_walks_truly(cache, Regex(f"shared{next(numbers)}"), BYTES)
        return True

    with Indexer(tmp_path) as other, over_grpc(f"{indexer.address},{other.address}", BYTES) as cache:
        before = indexer.describe().compiles
        wait_until(lambda: walks_a_new_one() and other.describe().compiles)
        wait_until(lambda: walks_a_new_one() and indexer.describe().compiles > before)
        other.kill()
        for _ in range(3):
            walks_a_new_one()
        assert_walks_truly(cache, Regex("shared0"), BYTES)
        (other.data_dir / "store.mdb").unlink()
        other.start()
        wait_until(lambda: walks_a_new_one() and other.listing())


def test_with_no_indexer_a_new_constraint_fails_as_unavailable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # On macOS, its whole path would be too long for a socket.
    with over_grpc("unix:nobody", BYTES, timeout=0.3) as cache:
        error = refusal(cache, WORDS)
    assert (error.code, "no indexer answered" in str(error)) == ("UNAVAILABLE", True)


def test_the_cache_is_bounded_by_count_and_eviction_breaks_no_holder():
    source, truth = CompilingSource(), true_masks(WORDS, BYTES)
    with closing(IndexCache(BYTES, [source], max_indexes=2)) as cache:
        held = cache.open(WORDS)
        for constraint in (Regex("a"), Regex("b"), Regex("a"), WORDS):
            cache.open(constraint)
        assert source.opened == [WORDS, Regex("a"), Regex("b"), WORDS]
        assert served(held, truth) == truth


def test_an_index_is_weighed_by_the_tables_that_it_has_grown_since_it_was_opened():
    source, growing, most = CompilingSource(), Regex("[ab]*a[ab]{16}"), 3 * 2**20
    with closing(IndexCache(BYTES, [source], max_bytes=most)) as cache:
        cache.open(WORDS)
        cursor = cache.open(growing).cursor()
        cache.open(growing)
        for letter in random.Random(0).choices(b"ab", k=30_000):
            cursor.advance(letter)
        assert cache.nbytes > most
        cache.open(WORDS)
        assert cache.nbytes < most
        cache.open(growing)
    assert source.opened == [WORDS, growing, growing]


def test_concurrent_opens_share_one_and_a_slow_one_holds_up_no_other():
    release = threading.Event()

    class Slow(CompilingSource):
        def open(self, constraint):
            assert constraint != WORDS or release.wait(120)
            return super().open(constraint)

    source = Slow()
    with closing(IndexCache(BYTES, [source])) as cache, ThreadPoolExecutor(5) as threads:
        slow = [threads.submit(cache.open, WORDS) for _ in range(5)]
        assert_walks_truly(cache, Regex("quick"), BYTES)
        release.set()
        assert len({id(future.result()) for future in slow}) == 1
        assert source.opened == [Regex("quick"), WORDS]


def test_a_refusal_or_a_damaged_mask_harms_nothing_else(caplog):
    plain = guiderail.compile(WORDS, BYTES)
    good = encode_mask(plain.start_key, plain.mask_for(plain.start_key))

    class Damaged(CompilingSource):
        def open(self, constraint):
            masks = [good._replace(key=b"not a key"), good._replace(encoded=b"not zlib"), good]
            return super().open(constraint)._replace(fetch=lambda: masks)

    with closing(IndexCache(BYTES, [Damaged()], Limits(max_constraint_size=30))) as cache:
        assert refusal(cache, Regex("a" * 31)).limit == "max_constraint_size"
        index = opened(cache, WORDS)
        assert (index.cursor().allowed_ids(), index.masks_computed) == (plain.cursor().allowed_ids(), 0)
    assert caplog.text.count("a stored mask is ignored") == 2
