"""The keys and values of stores and snapshots, as docs/formats.md specifies them.

Every value ends with a CRC-32 of its key and payload, so a flipped bit in either shows, and a value cannot
pass under another key. Every decoder takes any bytes and raises only `StoreError`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import constraint_of, source_of
from guiderail.errors import ConstraintError, StoreError
from guiderail.index.mask import Mask, word_count
from guiderail.store import revisions

FORMAT_VERSION = 1

# The first byte of a key says what the record is.
AUTOMATON = b"a"
CONSTRAINT = b"c"
INDEX = b"i"
CAP = b"k"
MASK = b"m"
STATE = b"s"
SOURCE = b"t"
USE = b"u"
VOCABULARY = b"v"

DIGEST_BYTES = 16
MAX_BLOB_BYTES = 256 * 2**20

_CHECKSUM = struct.Struct("<I")
_STATE_HEAD = struct.Struct(f"<{DIGEST_BYTES}sq")
_HEX = re.compile(r"(?:[0-9a-f]{2}){1,64}")
_JSON_TYPES: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool}


def short_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def is_hex(text: str) -> bool:
    """Whether a text can be a fingerprint or an automaton's id."""
    return _HEX.fullmatch(text) is not None


def seal(key: bytes, payload: bytes) -> bytes:
    return payload + _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(key)))


def unseal(key: bytes, value: bytes) -> bytes:
    payload = value[: -_CHECKSUM.size]
    if value[len(payload) :] != _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(key))):
        raise StoreError("a record's checksum is wrong")
    return payload


def inflate(payload: bytes, most: int = MAX_BLOB_BYTES) -> bytes:
    """Undo `zlib.compress`, making no more than `most` bytes."""
    reader = zlib.decompressobj()
    try:
        data = reader.decompress(payload, most + 1)
    except zlib.error as error:
        raise StoreError(f"a record does not decompress ({error})") from None
    if len(data) > most or not reader.eof or reader.unused_data:
        raise StoreError("a record has the wrong length")
    return data


def _parse_json(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        raise StoreError("a record is not JSON") from None


def encode_source(constraint: Constraint) -> bytes:
    return zlib.compress(json.dumps(source_of(constraint)).encode(), 1)


def decode_source(payload: bytes) -> Constraint:
    try:
        return constraint_of(_parse_json(inflate(payload)))
    except ConstraintError as error:
        raise StoreError(f"a record is not a constraint: {error}") from None


@dataclass(frozen=True)
class ConstraintRecord:
    """What a constraint compiled to, and under which revision of its kind's compiler."""

    automaton_id: str
    kind: str
    revision: int

    @property
    def is_current(self) -> bool:
        return self.revision == revisions.COMPILER_REVISIONS.get(self.kind)


@dataclass(frozen=True)
class IndexRecord:
    """An index: what answers a compile without building one, and what eviction and listings need.

    Attributes:
        start_key: The start state's key, in hex.
        filled_to: The limit on states of the last finished fill that had one, or 0.
        complete: That fill stored every state.
        last_used: Seconds since 1970.
        mask_revision: That of the kernels which made this record and the index's masks.
        knows_costly: Whether a fill has looked for costly masks, as fill.py defines them.
        costly: The digests of the keys of their states, sorted, joined and in hex.
    """

    fingerprint: str
    automaton_id: str
    kind: str
    preview: str
    start_key: str
    min_tokens: int
    filled_to: int
    complete: bool
    last_used: float
    mask_revision: int = revisions.FIRST_MASK_REVISION
    knows_costly: bool = False
    costly: str = ""

    @property
    def costly_digests(self) -> list[bytes]:
        joined = bytes.fromhex(self.costly)
        return [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]

    @property
    def name(self) -> bytes:
        """The name that it is stored under."""
        return index_name(self.fingerprint, self.automaton_id, self.mask_revision)


Described = TypeVar("Described", ConstraintRecord, IndexRecord)


def encode_fields(record: ConstraintRecord | IndexRecord) -> bytes:
    """A field that has its default is left out, as it was before there was such a field."""
    defaults = {field.name: field.default for field in dataclasses.fields(record)}
    given = {name: value for name, value in vars(record).items() if value != defaults[name]}
    return json.dumps(given, separators=(",", ":")).encode()


def decode_fields(shape: type[Described], payload: bytes) -> Described:
    """Keys that this version does not know are skipped, so that a later one may add some."""
    found = _parse_json(payload)
    values = {}
    for field in dataclasses.fields(shape):
        value: Any = found.get(field.name, field.default) if isinstance(found, dict) else None
        valid = type(value) is _JSON_TYPES[str(field.type)]
        if valid and field.name in ("fingerprint", "automaton_id"):
            valid = is_hex(value)
        elif valid and field.name in ("start_key", "costly"):
            valid = re.fullmatch(r"(?:[0-9a-f]{2})*+", value) is not None
        elif valid and isinstance(value, str):
            valid = not re.search("[\ud800-\udfff]", value)
        elif valid:
            valid = 0 <= value < 2**32
        if not valid:
            raise StoreError(f"a record's {field.name} is missing or malformed")
        values[field.name] = value
    return shape(**values)


def index_name(fingerprint: str, automaton_id: str, mask_revision: int | None = None) -> bytes:
    """The 16 bytes that stand for an index in keys: by default, for the one that these kernels make."""
    revision = revisions.MASK_REVISION if mask_revision is None else mask_revision
    suffix = "" if revision == revisions.FIRST_MASK_REVISION else f":{revision}"
    return short_digest(f"{fingerprint}:{automaton_id}{suffix}".encode())


class StateMask(NamedTuple):
    """A state with its mask still compressed, as it is stored and sent."""

    key: bytes
    horizon: int
    digest: bytes
    encoded: bytes


@lru_cache(maxsize=256)
def _compress_mask(words: bytes) -> tuple[bytes, bytes]:
    return short_digest(words), zlib.compress(words)


def encode_mask(key: bytes, mask: Mask) -> StateMask:
    return StateMask(key, int(mask.horizon), *_compress_mask(mask.words.astype("<i4", copy=False).tobytes()))


def decode_words(encoded: bytes, vocabulary_size: int) -> np.ndarray:
    """Return a read-only int32[ceil(V / 32)] with no bit set past the vocabulary."""
    size = word_count(vocabulary_size) * 4
    data = inflate(encoded, size)
    spare_bits = size * 8 - vocabulary_size
    if len(data) != size or int.from_bytes(data[-4:], "little") >> (32 - spare_bits):
        raise StoreError("a mask does not fit the vocabulary")
    return np.frombuffer(data, dtype="<i4")


def encode_state(state: StateMask) -> bytes:
    return _STATE_HEAD.pack(state.digest, state.horizon) + state.key


def decode_state(payload: bytes) -> tuple[bytes, int, bytes]:
    """Return the state's key, its horizon and its mask's digest."""
    if len(payload) < _STATE_HEAD.size:
        raise StoreError("a state's record is too short")
    digest, horizon = _STATE_HEAD.unpack_from(payload)
    return payload[_STATE_HEAD.size :], horizon, digest
