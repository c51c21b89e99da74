"""The files of every released format open whole, and what is stored does not depend on the process."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from guiderail import Index, Vocabulary
from guiderail.automata.automaton import Automaton
from guiderail.store.audit import audit
from guiderail.store.records import FORMAT_VERSION, decode_words, index_name
from guiderail.store.revisions import MASK_REVISION
from guiderail.store.snapshot import open_snapshot
from guiderail.store.store import Store
from sampler_service.masks.snapshot import SnapshotSource
from tests.formats.make_fixtures import CASES, CONTROLLED, FIXTURES, VOCABULARY, write_fixtures
from tests.replies.families import takes

HERE = Path(__file__).parent
MASK_REVISIONS = {"v1": 1, "v1-tokens": 1, "v1-pauses": 1}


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
        assert set(store.constraints()) == {constraint for constraint, _, _ in cases}
        vocabulary = store.vocabulary(written.fingerprint)
        assert (vocabulary.tokens, vocabulary.eos_ids, vocabulary.controls) == (
            written.tokens,
            written.eos_ids,
            written.controls,
        )
        for constraint, accepted, rejected in cases:
            automaton_id = store.compiled(constraint).automaton_id
            index = Index(Automaton.from_bytes(store.automaton(automaton_id)), vocabulary)
            assert takes(index, accepted)
            assert not takes(index, rejected)
            name = index_name(vocabulary.fingerprint, automaton_id, mask_revision)
            states = {state.key: state for state in store.state_page(name, b"", 1000)[0]}
            assert bytes.fromhex(store.index(name).start_key) in states
            if mask_revision != MASK_REVISION:
                continue
            assert store.index(name).start_key == index.start_key.hex()
            for key, state in states.items():
                assert (
                    decode_words(state.encoded, len(vocabulary)).tolist()
                    == index.mask_for(key).words.tolist()
                )
            # States must still be spelled as they were, or every stored mask would be a miss.
            assert set(states) - {index.start_key} <= {
                after for key in states for after in index.successors_for(key)
            }


@pytest.mark.parametrize("controls", [CONTROLLED.controls, {259: "yes"}], ids=["special", "once text"])
def test_a_snapshot_from_before_control_tokens_serves_the_same_tokenizer(controls):
    """Its masks are used unless they allow a token that is now no text."""
    vocabulary = Vocabulary.from_tokens(VOCABULARY.tokens, VOCABULARY.eos_ids, controls)
    with closing(SnapshotSource(HERE / "v1" / "constraints.snapshot", vocabulary)) as source:
        for constraint, _, _ in CASES:
            compiled = source.open(constraint)
            index = Index(compiled.automaton, vocabulary)
            stored = [
                decode_words(state.encoded, len(vocabulary)).tolist()
                for state in compiled.page(b"")[0]
                if state.key == index.start_key
            ]
            assert stored == [index.mask_for(index.start_key).words.tolist()] * (
                259 not in controls and MASK_REVISIONS["v1"] == MASK_REVISION
            )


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
