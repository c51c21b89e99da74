"""Which states a fill visits, and which of their masks it finds costly."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

import guiderail
from guiderail import Choice, JsonSchema, Regex
from guiderail.cli import main
from guiderail.store import records
from guiderail.store.fill import Fill, Filled
from guiderail.store.snapshot import open_snapshot
from guiderail.store.store import Store
from guiderail.v1 import indexer_pb2 as pb
from harness.services import GPT2
from harness.stored import SYLLABLES, save, true_masks
from tests.indexers import Indexer
from tests.matching import BYTES


def filled(constraint, vocabulary, *arguments):
    """Return the digests of the states that a fill stores, and its result."""
    fill = Fill(guiderail.compile(constraint, vocabulary), *arguments)
    return sorted(records.short_digest(state.key) for batch in fill for state in batch), fill.result


def listed(indexer, reply, **fields):
    request, keys = pb.ListMasksRequest(index=reply.index, page_size=7, **fields), []
    while True:
        page = indexer.call("ListMasks", request)
        keys += [state.state_key for state in page.batch.states]
        if not page.next_page_token:
            return [records.short_digest(key) for key in keys]
        request.page_token = page.next_page_token


def test_a_fill_that_is_cut_off_has_every_state_between_characters(gpt2):
    index = guiderail.compile(Regex("[^\n]{1,100}"), gpt2)
    fill = Fill(index, 150)
    keys = [state.key for batch in fill for state in batch]
    assert (len(set(keys)), fill.result.complete) == (150, False)
    cursor = index.cursor()
    for _ in range(100):
        cursor.advance(gpt2.tokens.index(b"a"))
        assert cursor.state_key in keys


@pytest.mark.parametrize(("limit", "complete"), [(4, False), (5, True), (6, True)])
def test_a_fill_knows_whether_it_is_complete(limit, complete):
    fill = Fill(guiderail.compile(Regex("abcd"), BYTES), limit)
    assert (sum(map(len, fill)), fill.result.complete) == (min(limit, 5), complete)


@pytest.mark.parametrize(
    "constraint", [Choice(["yes", "no"]), Regex("[^\n]{1,40}"), JsonSchema({"type": "object"})], ids=repr
)
def test_masks_that_are_quick_to_compute_are_not_stored(gpt2, constraint):
    assert filled(constraint, gpt2) == ([], Filled())


def test_whether_a_mask_is_costly_depends_on_the_vocabulary(gpt2):
    stored, result = filled(SYLLABLES, gpt2)
    assert stored
    assert result == Filled(complete=False, costly=b"".join(stored).hex())
    assert filled(SYLLABLES, BYTES) == ([], Filled())


def test_a_limit_stores_cheap_masks_too_and_a_resumed_fill_finds_the_same_costly_ones(gpt2):
    costly, expected = filled(SYLLABLES, gpt2)
    stored, result = filled(SYLLABLES, gpt2, 500)
    assert set(costly) < set(stored)
    assert result == expected._replace(complete=True)
    assert filled(SYLLABLES, gpt2, None, costly[::2]) == (costly[1::2], expected)


def test_a_fill_gives_up_where_it_finds_nothing_costly():
    pauses = []
    filled(Regex("a{5000}"), BYTES, None, (), lambda: pauses.append(None))
    assert 0 < len(pauses) < 200


def test_an_adopted_mask_serves_every_count_that_is_far_from_its_bounds(gpt2):
    constraint = Regex("([b-df-hj-np-tv-z]*[aeiou]){1,900}")
    source, index = guiderail.compile(constraint, gpt2), guiderail.compile(constraint, gpt2)
    cursor, keys = source.cursor(), []
    for _ in range(6):
        cursor.advance(gpt2.tokens.index(b"a"))
        keys.append(cursor.state_key)
    assert guiderail.compile(constraint, gpt2).tokens_walked(keys[5]) > 0
    index.adopt(keys[3], source.mask_for(keys[3]))
    assert index.tokens_walked(keys[5]) == 0
    assert index.mask_for(keys[4]).words.tolist() == source.mask_for(keys[4]).words.tolist()
    assert index.masks_computed == 0


def test_the_indexer_and_the_snapshot_command_find_the_same_costly_masks(tmp_path, gpt2):
    costly, _ = filled(SYLLABLES, gpt2)
    (tmp_path / "list").write_text(json.dumps({"regex": SYLLABLES.pattern}))
    assert main(["snapshot", str(tmp_path / "list"), "--model", GPT2, "-o", str(tmp_path / "s")]) == 0
    with closing(open_snapshot(tmp_path / "s")) as snapshot:
        [(name, record)] = snapshot.indexes()
        assert record.costly_digests == sorted(snapshot.state_digests(name)) == costly
    with Indexer(tmp_path, fills=True) as indexer:
        indexer.register(gpt2)
        reply = indexer.compile(SYLLABLES, gpt2)
        indexer.wait_for_fills()
        # Any other state is still served and stored, but samplers are not offered it.
        truth = true_masks(SYLLABLES, gpt2)
        assert indexer.masks(reply, list(truth), gpt2) == truth
        assert len(listed(indexer, reply)) == len(truth) > len(costly)
        assert listed(indexer, reply, costly_only=True) == costly
        again = indexer.compile(SYLLABLES, gpt2)
        assert (again.has_costly_masks, again.is_filling) == (True, False)


def test_an_index_that_an_earlier_release_filled_keeps_its_states_and_learns_its_costly_ones(tmp_path, gpt2):
    with closing(Store.open(tmp_path / "data")) as store:
        name = save(store, SYLLABLES, gpt2, 500)
        stored, old = store.state_digests(name), replace(store.index(name), knows_costly=False, costly="")
        assert b"costly" not in records.encode_fields(old)
        store.database.write(lambda view: view.put(records.INDEX + name, records.encode_fields(old)))
    with Indexer(tmp_path, fills=True) as indexer:
        reply = indexer.compile(SYLLABLES, gpt2)
        indexer.wait_for_fills()
        assert listed(indexer, reply, costly_only=True) == filled(SYLLABLES, gpt2)[0]
        assert [(row.complete, row.state_count) for row in indexer.listing()] == [(True, len(stored))]
