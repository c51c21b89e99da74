"""Snapshots, and in-process `compile` with a store or a snapshot."""

import os
from contextlib import closing

import pytest

import guiderail
from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Regex, StoreError
from guiderail.index.mask import Mask, pack
from guiderail.store.local import load_index
from guiderail.store.records import encode_mask, index_name
from guiderail.store.snapshot import open_snapshot, publish, snapshot_pieces
from guiderail.store.store import Store
from harness.stored import save, stored_masks, true_masks, write_snapshot
from tests.matching import BYTES, accepts

YEAR = Regex("19[0-9]{2}")
KINDS = [YEAR, Choice(["yes", "no"]), JsonSchema({"type": "array"}), Grammar('start: "(" start? ")"')]


def never():
    raise AssertionError("it was compiled again")


def test_a_snapshot_holds_every_kind_and_is_reproducible(tmp_path, gpt2):
    path = write_snapshot(tmp_path / "one", KINDS, gpt2, 30)
    with closing(open_snapshot(path)) as snapshot:
        for constraint in KINDS:
            name = index_name(gpt2.fingerprint, snapshot.automaton_id(constraint))
            assert stored_masks(snapshot, name, gpt2) == true_masks(constraint, gpt2, 30)
    assert write_snapshot(tmp_path / "two", KINDS[::-1], gpt2, 30).read_bytes() == path.read_bytes()


def test_an_export_can_be_of_one_vocabulary(tmp_path, gpt2):
    with closing(Store.open(tmp_path / "store")) as store:
        save(store, YEAR, BYTES)
        save(store, Regex("other"), gpt2)
        publish(snapshot_pieces(store, [BYTES.fingerprint]), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == write_snapshot(tmp_path / "alone", [YEAR], BYTES).read_bytes()


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_any_flip_cut_or_addition_is_refused(tmp_path, stride):
    path = write_snapshot(tmp_path / "s", [Regex("a")], BYTES)
    sound = path.read_bytes()
    flipped = [
        sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :]
        for at in range(0, len(sound), 3 * stride)
    ]
    for data in [
        *flipped,
        *(sound[:at] for at in range(0, len(sound), 13 * stride)),
        sound[:-1],
        sound + b"\0",
    ]:
        path.write_bytes(data)
        with pytest.raises(StoreError, match=r"damaged|not a guiderail snapshot|format version"):
            open_snapshot(path)


def test_a_newer_snapshot_is_refused_by_name(tmp_path):
    (tmp_path / "s").write_bytes(b"guiderail snapshot 12\nwho knows")
    with pytest.raises(StoreError, match="format version 12"):
        open_snapshot(tmp_path / "s")


def test_a_failed_publication_leaves_the_old_snapshot(tmp_path):
    path = write_snapshot(tmp_path / "s", [YEAR], BYTES)
    sound = path.read_bytes()
    with pytest.raises(StoreError, match="ends too soon"):
        publish([sound[:100]], path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (sound, ["s"])


def test_an_open_snapshot_survives_being_overwritten(tmp_path):
    path = write_snapshot(tmp_path / "s", [YEAR], BYTES)
    with closing(open_snapshot(path)) as snapshot:
        path.write_bytes(b"")
        [(name, _)] = snapshot.indexes()
        assert stored_masks(snapshot, name, BYTES) == true_masks(YEAR, BYTES)


def test_compile_reads_automaton_and_masks_from_a_store(tmp_path):
    """The stored mask is a false one, so it cannot have been computed."""
    with closing(Store.open(tmp_path)) as store:
        name = save(store, YEAR, BYTES)
        store.save_states(
            name, [encode_mask(guiderail.compile(YEAR, BYTES).start_key, Mask(pack([7], 257), 0))]
        )
    assert load_index(tmp_path, YEAR, BYTES, guiderail.Limits(), never).cursor().allowed_ids() == [7]


def test_compile_with_a_snapshot_compiles_only_what_it_lacks(tmp_path):
    path = write_snapshot(tmp_path / "s", [YEAR], BYTES)
    before = path.read_bytes()
    assert accepts(load_index(path, YEAR, BYTES, guiderail.Limits(), never), "1928")
    assert guiderail.compile(Regex("x"), BYTES, store=path).cursor().allowed_ids() == [ord("x")]
    assert path.read_bytes() == before
    write_snapshot(path, [Regex("y")], BYTES)
    assert accepts(load_index(path, Regex("y"), BYTES, guiderail.Limits(), never), "y")


def test_compile_refuses_what_it_should(tmp_path, gpt2):
    with pytest.raises(StoreError, match=r"another tokenizer.*use the model that it was built for.*or build"):
        guiderail.compile(YEAR, gpt2, store=write_snapshot(tmp_path / "s", [YEAR], BYTES))
    with pytest.raises(StoreError, match="no snapshot"):
        guiderail.compile(YEAR, BYTES, store=tmp_path / "misspelt.snapshot")
    with pytest.raises(ConstraintError):
        guiderail.compile(Regex("("), BYTES, store=tmp_path / "store")


def test_a_forked_child_can_use_its_parents_store(tmp_path):
    guiderail.compile(YEAR, BYTES, store=tmp_path)
    if (child := os.fork()) == 0:
        try:
            guiderail.compile(Regex("child"), BYTES, store=tmp_path)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert accepts(load_index(tmp_path, Regex("child"), BYTES, guiderail.Limits(), never), "child")
