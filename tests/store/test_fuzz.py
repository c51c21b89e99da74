"""Fuzzed records raise only the store's error.

Each round damages one record and then makes the checksums right again, so that the decoders themselves
meet the damage. The snapshot is then used as the sampler and the commands use one.
For a long run, set GUIDERAIL_FUZZ_ROUNDS and GUIDERAIL_FUZZ_SEED. GUIDERAIL_CHECKED_KERNELS=1 checks bounds.
"""

import hashlib
import os
import pickle
import random
import struct
import zlib
from collections import Counter
from contextlib import closing, suppress

from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Limits, Regex, StoreError
from guiderail.automata.automaton import Automaton
from guiderail.index.index import Index
from guiderail.store import records
from guiderail.store.audit import audit
from guiderail.store.snapshot import open_snapshot, snapshot_pieces
from guiderail.vocabulary.vocabulary import Vocabulary
from harness.stored import write_snapshot
from tests.matching import BYTES

CONSTRAINTS = [
    Regex("[a-cé]{2,300}x?"),
    Choice(["yes", "no"]),
    JsonSchema(
        {"properties": {"a": {"type": "integer"}, "b": {"maxLength": 3}}, "required": ["a"]}, any_order=True
    ),
    Grammar('start: "(" start* ")"'),
]
_COMPRESSED = (records.AUTOMATON, records.MASK, records.SOURCE, records.VOCABULARY)
_LIMITS = Limits(max_states=20_000)
_ODD_WORDS = [0, 1, 2, -1, 255, 2**16, 2**31 - 1, -(2**31)]
_ODD_JSON = [b"null", b"[]", b"NaN", b"-1", b"1e999", b'"\\ud800"', b'"zz"', b'""', b"[" * 5000, b"9" * 5000]


def mutate(data, rng):
    at, choice = rng.randrange(len(data) + 1), rng.randrange(8)
    if choice == 0:
        return data[:at]
    if choice == 1:
        return data[:at] + rng.randbytes(rng.randint(1, 8)) + data[at:]
    if choice == 2 and b":" in data[at:]:
        start = data.index(b":", at) + 1
        return data[:start] + rng.choice(_ODD_JSON) + data[data.find(b",", start) :]
    if choice == 3:
        return rng.choice([*_ODD_JSON, pickle.dumps(Counter())])
    if choice in (4, 5):
        word = rng.choice([*_ODD_WORDS, rng.randrange(64)])
        return data[: at & ~3] + struct.pack("<i", word) + data[(at & ~3) + 4 :]
    return data[:at] + bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]) + data[at + 1 :]


def snapshot_bytes(payloads):
    """Written from docs/formats.md, not by the product's own writer."""
    data = b"guiderail snapshot 1\n"
    for key, payload in payloads.items():
        value = payload + struct.pack("<I", zlib.crc32(key + payload))
        data += struct.pack("<HI", len(key), len(value)) + key + value
    data += bytes(6)
    return data + hashlib.sha256(data).digest()


def walk(data, keys):
    with suppress(StoreError, ConstraintError):
        index = Index(Automaton.from_bytes(data), BYTES, _LIMITS)
        for key in [index.start_key, *keys]:
            with suppress(StoreError):
                for successor in index.successors_for(key)[:2]:
                    index.mask_for(successor)


def use(snapshot):
    b"".join(snapshot_pieces(snapshot))
    list(snapshot.constraints())
    for constraint in CONSTRAINTS:
        if automaton_id := snapshot.automaton_id(constraint):
            snapshot.automaton(automaton_id)
    for name, record in snapshot.indexes():
        snapshot.vocabulary(record.fingerprint)
        states = snapshot.state_page(name, b"", 100)[0]
        for state in states:
            with suppress(StoreError):
                records.decode_words(state.encoded, len(BYTES))
        if data := snapshot.automaton(record.automaton_id):
            walk(data, [bytes.fromhex(record.start_key), *(state.key for state in states)])
    return bool(audit(snapshot).damaged)


def test_fuzzed_records_raise_nothing_else_and_the_audit_finds_most(tmp_path):
    rounds, seed = (
        int(os.environ.get("GUIDERAIL_FUZZ_ROUNDS", 150)),
        int(os.environ.get("GUIDERAIL_FUZZ_SEED", 1)),
    )
    rng, path, noticed = random.Random(seed), write_snapshot(tmp_path / "s", CONSTRAINTS, BYTES, 6), 0
    with closing(open_snapshot(path)) as snapshot:
        sound = {key: snapshot.database.get(key, bytes) for key in snapshot.database.keys(b"")}
    kinds = sorted({key[:1] for key in sound})
    state_keys = [records.decode_state(sound[key])[0] for key in sound if key[:1] == records.STATE]
    for _ in range(rounds):
        kind, payloads = rng.choice(kinds), dict(sound)
        key = rng.choice([key for key in sound if key[:1] == kind])
        if rng.random() < 0.1:
            payloads[mutate(key, rng)[:511] or b"?"] = payloads.pop(key)
        elif kind in _COMPRESSED and rng.random() < 0.8:
            content = mutate(zlib.decompress(sound[key]), rng)
            payloads[key] = zlib.compress(content)
            # These two would fail on their hashes first, so they are given to their decoders directly.
            if kind == records.AUTOMATON:
                walk(content, state_keys)
            elif kind == records.VOCABULARY:
                with suppress(StoreError):
                    Vocabulary.from_bytes(content)
        else:
            payloads[key] = mutate(sound[key], rng)
        path.write_bytes(snapshot_bytes(payloads))
        with closing(open_snapshot(path)) as snapshot:
            noticed += use(snapshot)
    assert noticed > rounds / 2


def test_a_pickle_in_a_record_is_not_run(tmp_path):
    """Reported fault: cache_uses_pickle."""

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    path = write_snapshot(tmp_path / "s", [Regex("a")], BYTES)
    with closing(open_snapshot(path)) as snapshot:
        keys = list(snapshot.database.keys(b""))
    for payload in (pickle.dumps(Trap()), zlib.compress(pickle.dumps(Trap()))):
        path.write_bytes(snapshot_bytes(dict.fromkeys(keys, payload)))
        with closing(open_snapshot(path)) as snapshot:
            assert audit(snapshot).damaged == keys
    assert not (tmp_path / "sprung").exists()
