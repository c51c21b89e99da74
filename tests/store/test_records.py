"""Record decoders take any bytes, and raise only the store's error."""

import pickle
import zlib
from contextlib import closing

import pytest

from guiderail import Regex, StoreError
from guiderail.store import records
from guiderail.store.audit import audit
from guiderail.store.snapshot import open_snapshot
from harness.stored import write_snapshot
from tests.matching import BYTES
from tests.store.fuzz_records import fuzz, snapshot_bytes


def test_fuzzed_records_raise_nothing_else(tmp_path):
    assert fuzz(150, 1, tmp_path) > 75


@pytest.mark.parametrize(
    "encoded",
    [
        b"",
        zlib.compress(bytes(32)),
        zlib.compress(bytes(40)),
        zlib.compress(bytes(10**8), 1),
        zlib.compress(bytes(36))[:-1],
        zlib.compress(bytes(36)) + b"\0",
        zlib.compress(bytes(32) + b"\2\0\0\0"),
    ],
    ids=["empty", "short", "long", "bomb", "cut", "trailing", "token past the end"],
)
def test_a_mask_must_fit_its_vocabulary(encoded):
    assert records.decode_words(zlib.compress(bytes(32) + b"\1\0\0\0"), 257).tolist() == [0] * 8 + [1]
    with pytest.raises(StoreError):
        records.decode_words(encoded, 257)


def test_a_value_does_not_pass_under_another_key():
    assert records.unseal(b"one", records.seal(b"one", b"payload")) == b"payload"
    with pytest.raises(StoreError):
        records.unseal(b"two", records.seal(b"one", b"payload"))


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
