"""The store on a real LMDB file: sharing, eviction, damage, crashes and formats."""

import logging
import mmap
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing

import lmdb
import pytest

from guiderail import Choice, JsonSchema, Regex, StoreError
from guiderail.constraints.serialization import digest_of
from guiderail.store import database, records, revisions
from guiderail.store.audit import audit
from guiderail.store.eviction import evict
from guiderail.store.store import Store
from harness.store_size import measure
from harness.stored import flip, save, stored_masks, true_masks
from tests.matching import BYTES

PAGE = min(mmap.PAGESIZE, 32 * 1024)  # LMDB takes the size of its pages from the system.

WORDS = Regex("[a-z]{1,20}( [0-9]{1,9})?")


@pytest.fixture
def store(tmp_path):
    with closing(Store.open(tmp_path)) as opened:
        yield opened


def count(store, kind):
    return sum(1 for _ in store.database.keys(kind))


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


# Writes numbered records for ever, and prints each number once it is committed.
WRITER = """
import itertools, os, sys
from guiderail.store.store import Store
store = Store.open(sys.argv[1])
for number in itertools.islice(itertools.count(), int(sys.argv[3])):
    key = b"x%s.%d" % (sys.argv[2].encode(), number)
    assert store.database.write(lambda view: view.put(key, key * (1 + number % 900)) or True)
    os.write(1, b"%d\\n" % number)
store.close()
"""


def has_written(store, writer, numbers):
    keys = {b"x%d.%d" % (writer, number): 1 + number % 900 for number in numbers}
    return all(store.database.get(key, bytes) == key * repeats for key, repeats in keys.items())


def test_masks_come_back_after_reopening(tmp_path, gpt2):
    with closing(Store.open(tmp_path)) as store:
        name = save(store, WORDS, gpt2)
    with closing(Store.open(tmp_path)) as store:
        assert stored_masks(store, name, gpt2) == true_masks(WORDS, gpt2)
        assert store.index(name).complete
        assert store.vocabulary(gpt2.fingerprint).tokens == gpt2.tokens
        assert list(store.constraints()) == [WORDS]


def test_a_mask_is_stored_once_and_goes_with_its_last_index(store):
    first, second = Regex("[a-z]{50}"), Regex("[a-z]{60}")
    save(store, first, BYTES)
    name = save(store, second, BYTES)
    assert (count(store, records.STATE), count(store, records.MASK)) == (112, 2)
    assert evict(store.database, 2**30, unused_since=store.index(name).last_used) == 1
    assert store.automaton_id(first) is None
    assert stored_masks(store, name, BYTES) == true_masks(second, BYTES)
    evict(store.database, 0)
    assert count(store, b"") == 0


def test_one_regex_for_two_tokenizers_is_two_indexes(store, gpt2, smollm2):
    """Reported fault: cache_key_ignores_tokenizer."""
    names = [save(store, WORDS, vocabulary) for vocabulary in (gpt2, smollm2)]
    assert (count(store, records.INDEX), count(store, records.AUTOMATON)) == (2, 1)
    assert stored_masks(store, names[0], gpt2) == true_masks(WORDS, gpt2)
    assert stored_masks(store, names[1], smollm2) == true_masks(WORDS, smollm2)


@pytest.mark.parametrize("in_background", [False, True])
def test_the_file_stays_under_its_cap_and_keeps_what_is_used(tmp_path, monkeypatch, in_background):
    """Reported fault: cache_unbounded_growth."""
    if in_background:
        monkeypatch.setattr("guiderail.store.store._EVICT_IN_BACKGROUND_BYTES", 0)
    cap, rng = 2**20, random.Random(1)
    with closing(Store.open(tmp_path, cap)) as store:
        favourite, forgotten = save(store, WORDS, BYTES), save(store, Regex("[0-9]{9}"), BYTES)
        for _ in range(120):
            newest = save(store, Choice([rng.randbytes(40).hex(), rng.randbytes(4000).hex()]), BYTES, 60)
            store.touch(favourite)
            assert store.index(newest)
        assert store.evictions > 60
        assert (tmp_path / "store.mdb").stat().st_size <= cap
        assert stored_masks(store, favourite, BYTES) == true_masks(WORDS, BYTES)
        assert store.index(forgotten) is None
    with closing(Store.open(tmp_path)) as store:
        assert store.max_bytes == cap


@pytest.mark.slow
def test_the_workloads_states_take_under_a_tenth_of_a_mask_each(tmp_path, gpt2):
    states, _, sizes = measure(gpt2, tmp_path, fill_states=1000)
    with_vocabulary, _ = sizes["store"]
    assert with_vocabulary / sum(stored for stored, _ in states.values()) < len(gpt2) / 8 / 10


def test_a_full_map_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_MAP_HEADROOM", 2**16)
    with closing(Store.open(tmp_path)) as store:
        name = save(store, Regex("[a-z]{3000}"), BYTES, 4000)
        assert len(store.state_digests(name)) == 3001
        assert not store.database.fault


def test_a_damaged_record_is_a_miss_and_is_rebuilt(tmp_path):
    truth = true_masks(WORDS, BYTES)
    with closing(Store.open(tmp_path)) as store:
        name = save(store, WORDS, BYTES)
        keys = list(store.database.keys(b""))
    with lmdb.open(str(tmp_path / "store.mdb"), subdir=False) as raw, raw.begin(write=True) as transaction:
        for key in keys:
            value = transaction.get(key)
            transaction.put(key, bytes([value[0] ^ 4]) + value[1:])
    with closing(Store.open(tmp_path)) as store:
        assert audit(store).damaged == keys
        assert stored_masks(store, name, BYTES) == {}
        assert store.automaton_id(WORDS) is store.vocabulary(BYTES.fingerprint) is None
        save(store, WORDS, BYTES)
        assert stored_masks(store, name, BYTES) == truth
        assert audit(store).damaged == []


def test_no_flipped_bit_gives_a_wrong_mask_or_a_crash(tmp_path):
    truth, rng, file = true_masks(WORDS, BYTES), random.Random(2), tmp_path / "store.mdb"
    with closing(Store.open(tmp_path)) as store:
        name = save(store, WORDS, BYTES)
        store.database.compact()
    sound, losses = file.read_bytes(), 0
    in_use = [offset for offset, byte in enumerate(sound) if byte or offset % PAGE < 160]
    for _ in range(150):
        file.unlink()
        file.write_bytes(sound)
        flip(file, rng.choice(in_use), rng.randrange(8))
        with closing(Store.open(tmp_path)) as store:
            found = stored_masks(store, name, BYTES)
            assert found.items() <= truth.items()
            losses += found != truth
            save(store, WORDS, BYTES)
            assert {key: state.digest for key, state in store.states(name, list(truth)).items()} == {
                key: records.short_digest(words) for key, words in truth.items()
            }
    assert losses > 15


@pytest.mark.parametrize("where", ["free list's flags", "main flags", "record's length"])
def test_flips_that_lmdbs_verifier_passes_are_found(tmp_path, where):
    with closing(Store.open(tmp_path)) as store:
        save(store, WORDS, BYTES)
        key = next(store.database.keys(records.USE))
        store.database.compact()
    file = tmp_path / "store.mdb"
    length_at = file.read_bytes().index(key + records.seal(key, b"")) - 8
    flip(
        file,
        {"free list's flags": PAGE + 44, "main flags": PAGE + 92, "record's length": length_at}[where],
        2,
    )
    with closing(Store.open(tmp_path)) as store:
        assert (tmp_path / "store.mdb.damaged").exists()
        assert stored_masks(store, save(store, WORDS, BYTES), BYTES) == true_masks(WORDS, BYTES)


@pytest.mark.parametrize("size", [100, PAGE, 2 * PAGE, 3 * PAGE, -PAGE, -100])
@pytest.mark.parametrize("verified", [True, False])
def test_a_cut_file_is_set_aside_and_rebuilt(tmp_path, caplog, monkeypatch, size, verified):
    with closing(Store.open(tmp_path)) as store:
        name = save(store, WORDS, BYTES)
        store.database.compact()
    file = tmp_path / "store.mdb"
    cut = file.read_bytes()[:size]
    file.write_bytes(cut)
    if not verified:
        monkeypatch.setattr("guiderail.store.folder._ALWAYS_VERIFY_BYTES", 0)
    with caplog.at_level(logging.WARNING), closing(Store.open(tmp_path)) as store:
        assert store.index(name) is None
        assert stored_masks(store, save(store, WORDS, BYTES), BYTES) == true_masks(WORDS, BYTES)
    assert "set aside" in caplog.text
    assert (tmp_path / "store.mdb.damaged").read_bytes() == cut


@pytest.mark.parametrize("harm", [lambda file: os.truncate(file, 2 * PAGE), os.unlink])
def test_a_file_that_is_cut_or_deleted_while_open_is_rebuilt(store, tmp_path, harm):
    name = save(store, WORDS, BYTES)
    harm(tmp_path / "store.mdb")
    assert stored_masks(store, name, BYTES) == {}
    assert stored_masks(store, save(store, WORDS, BYTES), BYTES) == true_masks(WORDS, BYTES)


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux does LMDB free a dead writer's lock")
def test_kill_9_loses_nothing_that_was_acknowledged(store, tmp_path):
    """This process keeps the store open throughout, so the locks of the dead are never simply reset."""
    rng = random.Random(3)
    for writer in range(6):
        process = python(WRITER, tmp_path, writer, 10**6)
        acknowledged = [process.stdout.readline()]
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        acknowledged += process.communicate()[0].split()
        assert has_written(store, writer, [int(number) for number in acknowledged if number.strip()])
        assert store.database.write(lambda view: view.put(b"y", b"") or True)
    assert not (tmp_path / "store.mdb.damaged").exists()


def test_many_processes_create_and_use_one_folder_at_once(tmp_path):
    """Reported fault: cache_corruption_concurrent."""
    processes = [python(WRITER, tmp_path / "new", writer, 150) for writer in range(6)]
    assert [len(process.communicate()[0].split()) for process in processes] == [150] * 6
    with closing(Store.open(tmp_path / "new")) as store:
        assert all(has_written(store, writer, range(150)) for writer in range(6))


def test_compacting_under_a_writer_loses_nothing(store, tmp_path):
    process = python(WRITER, tmp_path, 0, 1500)
    process.stdout.readline()
    for _ in range(3):
        store.database.used_bytes()
        store.database.compact()
    assert process.wait() == 0
    assert has_written(store, 0, range(1500))


def test_a_killed_reader_does_not_make_the_file_grow(tmp_path):
    reader = "import lmdb, signal, sys; reading = lmdb.open(sys.argv[1], subdir=False).begin()\n"
    reader += "print(flush=True); signal.pause()"
    with closing(Store.open(tmp_path)) as store:
        process = python(reader, tmp_path / "store.mdb")
        process.stdout.readline()
        process.send_signal(signal.SIGKILL)
        process.wait()
        for _ in range(100):
            store.database.write(lambda view: view.put(b"x", bytes(100_000)))
    assert (tmp_path / "store.mdb").stat().st_size < 1_000_000


def test_a_newer_format_is_refused_by_name_and_left_untouched(tmp_path):
    (tmp_path / "store.format").write_text("guiderail store 7\n")
    (tmp_path / "store.mdb").write_bytes(b"from the future")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(StoreError, match="format version 7"):
        Store.open(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"cannot open the store .*file/inside"):
        Store.open(tmp_path / "file" / "inside")


def test_another_compiler_revision_is_not_served(store, monkeypatch):
    name = save(store, WORDS, BYTES)
    save(store, Choice(["a"]), BYTES)
    monkeypatch.setitem(revisions.COMPILER_REVISIONS, "regex", revisions.COMPILER_REVISIONS["regex"] + 1)
    assert store.automaton_id(WORDS) is None
    assert store.automaton_id(Choice(["a"]))
    assert WORDS in store.constraints()
    assert stored_masks(store, name, BYTES) == true_masks(WORDS, BYTES)


def test_only_a_schemas_layout_is_left_out_of_its_digest():
    assert digest_of(JsonSchema({"enum": ["é", 1]})) == digest_of(
        JsonSchema('{\r\n "enum":["\\u00e9", 1]\n}')
    )
    texts = ['{"a":1,"b":1}', '{"b":1,"a":1}', '{"a":0,"a":1,"b":1}', '{"a":1.0,"b":1}', '{"a":"1","b":1}']
    texts += [
        '{"a":0.1}',
        '{"a":0.10000000000000000001}',
        '{"a":12}',
        '{"a":1 2}',
        '{"a":{"n":"12"}}',
        "[" * 5000,
    ]
    constraints = [*map(JsonSchema, texts), Regex(texts[0]), Choice(["a", "b"]), Choice(["ab"])]
    constraints += [JsonSchema(texts[0], any_order=True), JsonSchema(texts[0], compact=True)]
    assert len(set(map(digest_of, constraints))) == len(constraints)
