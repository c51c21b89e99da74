"""Record decoders take any bytes, and raise only the store's error."""

import zlib

import pytest

from guiderail import StoreError
from guiderail.store import records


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
