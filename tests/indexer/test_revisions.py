"""A release that raises the kernels' revision, beside the stores, snapshots and processes of this one.

What is stored beforehand has a false mask at the start, as faulty kernels would have left.
"""

import os
from contextlib import closing

import pytest

import guiderail
from guiderail import Limits, Regex
from guiderail.index.mask import Mask, pack
from guiderail.service.masks import batch_from_proto, batch_to_proto
from guiderail.store import revisions
from guiderail.store.audit import audit
from guiderail.store.eviction import evict
from guiderail.store.local import load_index
from guiderail.store.records import encode_mask, index_name
from guiderail.store.snapshot import open_snapshot, publish, snapshot_pieces
from guiderail.store.store import Store
from guiderail.v1 import indexer_pb2 as pb
from harness.stored import save, stored_masks, true_masks
from tests.indexers import Indexer
from tests.matching import BYTES

YEAR = Regex("19[0-9]{2}")
NEXT = revisions.MASK_REVISION + 1


def never():
    raise AssertionError("it was compiled again")


def first_tokens(path):
    return load_index(path, YEAR, BYTES, Limits(), never).cursor().allowed_ids()


@pytest.fixture
def old(tmp_path):
    """A folder with the store `data` and the file `snapshot`."""
    with closing(Store.open(tmp_path / "data")) as store:
        false = encode_mask(guiderail.compile(YEAR, BYTES).start_key, Mask(pack([7], len(BYTES)), 0))
        store.save_states(save(store, YEAR, BYTES), [false])
        publish(snapshot_pieces(store), tmp_path / "snapshot")
    return tmp_path


@pytest.mark.parametrize("file", ["data", "snapshot"])
def test_compile_keeps_the_automaton_and_takes_only_its_own_revisions_masks(old, monkeypatch, file):
    with monkeypatch.context() as later:
        later.setattr(revisions, "MASK_REVISION", NEXT)
        assert first_tokens(old / file) == [ord("1")]
    assert first_tokens(old / file) == [7]


def test_an_index_of_another_revision_is_empty_until_it_is_filled_again(old, monkeypatch):
    monkeypatch.setattr(revisions, "MASK_REVISION", NEXT)

    def listing(store):
        assert audit(store).damaged == []
        return [(record.complete, stored_masks(store, name, BYTES)) for name, record in store.indexes()]

    with closing(Store.open(old / "data")) as store:
        publish(snapshot_pieces(store), old / "export")
        for file in ("snapshot", "export"):
            with closing(open_snapshot(old / file)) as snapshot:
                assert listing(snapshot) == listing(store) == [(False, {})]
                assert snapshot.index(index_name(BYTES.fingerprint, snapshot.automaton_id(YEAR))) is None
            assert first_tokens(old / file) == [ord("1")]
        name = save(store, YEAR, BYTES)
        assert listing(store) == [(True, true_masks(YEAR, BYTES))]
        assert evict(store.database, 2**30, unused_since=store.index(name).last_used) == 1
        assert listing(store) == [(True, true_masks(YEAR, BYTES))]
        assert store.automaton(store.automaton_id(YEAR))


def test_a_batch_with_no_revision_is_of_the_first(monkeypatch):
    states = [encode_mask(b"key", Mask(pack([7], len(BYTES)), 0))]
    batch = batch_to_proto(states)
    batch.ClearField("revision")
    for revision, taken in [(1, states), (2, [])]:
        monkeypatch.setattr(revisions, "MASK_REVISION", revision)
        assert batch_from_proto(batch) == taken


def test_a_later_indexer_fills_again_and_only_its_own_revision_takes_its_masks(old, monkeypatch):
    (old / "sitecustomize.py").write_text(
        f"from guiderail.store import revisions\nrevisions.MASK_REVISION = {NEXT}\n"
    )
    later = {"PYTHONPATH": os.pathsep.join(filter(None, [str(old), os.environ.get("PYTHONPATH")]))}
    with Indexer(old, "--fill-states=100", env=later) as indexer:
        assert [(row.complete, row.state_count) for row in indexer.listing()] == [(False, 0)]
        reply, truth = indexer.compile(YEAR, BYTES), true_masks(YEAR, BYTES)
        indexer.wait_for_fills()
        assert [(row.complete, row.state_count) for row in indexer.listing()] == [(True, len(truth))]
        assert (indexer.describe().compiles, indexer.describe().index_count) == (0, 1)
        page = indexer.call("ListMasks", pb.ListMasksRequest(index=reply.index)).batch
        assert batch_from_proto(reply.start) == batch_from_proto(page) == []
        monkeypatch.setattr(revisions, "MASK_REVISION", NEXT)
        assert (len(batch_from_proto(reply.start)), len(batch_from_proto(page))) == (1, len(truth))
        assert indexer.masks(reply, list(truth), BYTES) == truth
