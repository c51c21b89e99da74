"""The files of every released format open whole, and what is stored does not depend on the process."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from guiderail import Choice, Grammar, Index, Regex, ServiceError, StoreError, Vocabulary
from guiderail.automata.automaton import Automaton
from guiderail.cli import main
from guiderail.compiler import build_automaton
from guiderail.store.audit import audit
from guiderail.store.migration import current_sources
from guiderail.store.records import FORMAT_VERSION, decode_words, index_name
from guiderail.store.revisions import MASK_REVISION
from guiderail.store.snapshot import open_snapshot
from guiderail.store.store import Store
from sampler_service.masks.snapshot import SnapshotSource
from tests.formats.make_fixtures import CONTROLLED, FIXTURES, write_fixtures
from tests.replies.families import takes
from tests.sampler.scripted import tokenizer_of

HERE = Path(__file__).parent
MASK_REVISIONS = {"v1": 1, "v1-tokens": 1, "v1-pauses": 1, "v1-order": 2, "v1-readings": 3}


@pytest.mark.parametrize("fixture", sorted({*FIXTURES, f"v{FORMAT_VERSION}"}))
@pytest.mark.parametrize("kind", ["store", "snapshot"])
def test_a_released_file_opens_whole(tmp_path, fixture, kind):
    """If its masks are not those of today's kernels, raise `MASK_REVISION`, and add a fixture."""
    (written, cases), mask_revision = FIXTURES[fixture], MASK_REVISIONS[fixture]
    folder = shutil.copytree(HERE / fixture, tmp_path / "copy")
    opened = (
        Store.open(folder / "store") if kind == "store" else open_snapshot(folder / "constraints.snapshot")
    )
    with closing(opened) as store:
        assert audit(store).damaged == []
        stored = dict(zip(current_sources(store), store.constraints(), strict=True))
        assert set(stored) == {constraint for constraint, _, _ in cases}
        vocabulary = store.vocabulary(written.fingerprint)
        assert (vocabulary.tokens, vocabulary.eos_ids, vocabulary.controls) == (
            written.tokens,
            written.eos_ids,
            written.controls,
        )
        for constraint, accepted, rejected in cases:
            automaton_id = store.compiled(stored[constraint]).automaton_id
            index = Index(Automaton.from_bytes(store.automaton(automaton_id)), vocabulary)
            assert takes(index, accepted)
            assert not takes(index, rejected)
            name = index_name(vocabulary.fingerprint, automaton_id, mask_revision)
            states = {state.key: state for state in store.state_page(name, b"", 1000)[0]}
            assert bytes.fromhex(store.index(name).start_key) in states
            if mask_revision != MASK_REVISION:
                continue
            assert store.index(name).start_key == index.start_key.hex()
            assert store.index(name).min_tokens == index.min_tokens
            for key, state in states.items():
                assert (
                    decode_words(state.encoded, len(vocabulary)).tolist()
                    == index.mask_for(key).words.tolist()
                )
            # States must still be spelled as they were, or every stored mask would be a miss.
            assert set(states) - {index.start_key} <= {
                after for key in states for after in index.successors_for(key)
            }


@pytest.mark.parametrize("fixture", ["v1", "v1-tokens", "v1-pauses"])
def test_an_automaton_of_an_earlier_meaning_is_not_served_and_the_error_names_the_migration(fixture):
    vocabulary, cases = FIXTURES[fixture]
    with closing(SnapshotSource(HERE / fixture / "constraints.snapshot", vocabulary)) as source:
        for constraint, accepted, _ in cases:
            if isinstance(constraint, Regex | Choice):
                assert takes(Index(source.open(constraint).automaton, vocabulary), accepted)
                continue
            with pytest.raises(ServiceError, match="guiderail snapshot OLD --model"):
                source.open(constraint)


def test_a_snapshot_from_before_control_tokens_names_the_migration():
    with pytest.raises(StoreError, match=r"guiderail snapshot \S+constraints.snapshot --model"):
        SnapshotSource(HERE / "v1" / "constraints.snapshot", CONTROLLED)


@pytest.mark.parametrize("fixture", FIXTURES)
@pytest.mark.parametrize("name", ["store", "constraints.snapshot"])
def test_the_migration_gives_every_constraint_its_meaning_of_today(tmp_path, fixture, name):
    old, new = shutil.copytree(HERE / fixture, tmp_path / "old") / name, tmp_path / "new.snapshot"
    tokenizer_of("qwen3").save_pretrained(model := tmp_path / "model")
    assert main(["snapshot", str(old), "--model", str(model), "--output", str(new), "--fill-states=8"]) == 0
    vocabulary = Vocabulary.from_pretrained(model)
    with closing(SnapshotSource(new, vocabulary)) as source:
        for constraint, accepted, rejected in FIXTURES[fixture][1]:
            automaton = source.open(constraint).automaton
            assert automaton.id == build_automaton(constraint).id
            index = Index(automaton, CONTROLLED)  # an automaton serves every vocabulary
            assert [takes(index, text) for text in (accepted, rejected)] == [True, False]


def test_a_constraint_that_is_now_refused_does_not_stop_the_migration_of_others(tmp_path, capsys):
    tokenizer_of("qwen3").save_pretrained(model := tmp_path / "model")
    vocabulary, kept = Vocabulary.from_pretrained(model), Regex("a")
    with closing(Store.open(tmp_path / "old", 2**30)) as store:
        for constraint in (Grammar('start: "a" | B\n%declare B'), kept):
            store.save_index(constraint, Index(build_automaton(kept), vocabulary))
    assert main(["snapshot", str(tmp_path / "old"), f"--model={model}", f"--output={tmp_path / 'new'}"]) == 1
    assert re.search("(?s)left out .*%declare", capsys.readouterr().err)
    with closing(SnapshotSource(tmp_path / "new", vocabulary)) as source:
        assert source.open(kept).automaton.id == build_automaton(kept).id


@pytest.mark.slow
def test_other_processes_and_hash_seeds_write_the_same_snapshot(tmp_path):
    command = [sys.executable, "-m", "tests.formats.make_fixtures"]
    others = [
        subprocess.Popen(
            [*command, tmp_path / seed, *FIXTURES],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=HERE.parent.parent,
        )
        for seed in "12"
    ]
    assert [other.wait() for other in others] == [0, 0]
    for fixture in FIXTURES:
        write_fixtures(tmp_path / "here" / fixture, fixture)
        paths = [tmp_path / name / fixture / "constraints.snapshot" for name in ("1", "2", "here")]
        assert len(set(map(Path.read_bytes, paths))) == 1
