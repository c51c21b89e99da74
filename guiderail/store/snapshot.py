"""Snapshots: a store's records in one immutable, portable file.

The file is a header, the records, and a SHA-256 of all before it. Opening one loads it into a private
LMDB file, checking as it goes. That costs a copy, but LMDB never maps bytes that came from elsewhere, the
file reads the same on any machine, and it can be replaced, or even overwritten, under a running reader.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import struct
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import lmdb

from guiderail.errors import StoreError
from guiderail.store import records
from guiderail.store.database import Database
from guiderail.store.folder import refuse_newer
from guiderail.store.migration import migration_command
from guiderail.store.store import Store

if TYPE_CHECKING:
    from guiderail.vocabulary.vocabulary import Vocabulary

MAGIC = b"guiderail snapshot "

_LENGTHS = struct.Struct("<HI")  # of a key and its value; two zeros end the records
_MAX_KEY_BYTES = 511
_RECORDS_PER_COMMIT = 20_000


class DamagedSnapshot(StoreError):
    """The file is not what was published."""


def snapshot_pieces(store: Store, fingerprints: Collection[str] = ()) -> Iterator[bytes]:
    """The bytes of a snapshot of some vocabularies' indexes, or of all. The store may be in use."""
    checksum = hashlib.sha256()

    def hashed(piece: bytes) -> bytes:
        checksum.update(piece)
        return piece

    yield hashed(MAGIC + b"%d\n" % records.FORMAT_VERSION)
    for key, payload in _needed_records(store, fingerprints):
        value = records.seal(key, payload)
        yield hashed(_LENGTHS.pack(len(key), len(value)) + key + value)
    yield hashed(_LENGTHS.pack(0, 0))
    yield checksum.digest()


def _needed_records(store: Store, fingerprints: Collection[str]) -> Iterator[tuple[bytes, bytes]]:
    database = store.database
    others: set[bytes] = set()
    for name, record in store.indexes():
        if fingerprints and record.fingerprint not in fingerprints:
            continue
        # With no time in it, a snapshot of the same constraints is the same file.
        yield records.INDEX + record.name, records.encode_fields(replace(record, last_used=0.0))
        others.add(records.VOCABULARY + bytes.fromhex(record.fingerprint))
        others.add(records.AUTOMATON + bytes.fromhex(record.automaton_id))
        for key in database.keys(records.STATE + name):
            if state := database.get(key, lambda payload: (payload, records.decode_state(payload)[2])):
                yield key, state[0]
                others.add(records.MASK + state[1])
    for key in database.keys(records.CONSTRAINT):
        compiled = database.get(key, lambda payload: records.decode_fields(records.ConstraintRecord, payload))
        if compiled and records.AUTOMATON + bytes.fromhex(compiled.automaton_id) in others:
            others |= {key, records.SOURCE + key[1:]}
    for key in sorted(others):
        if (payload := database.get(key, bytes)) is not None:
            yield key, payload


def publish(pieces: Iterable[bytes], path: str | os.PathLike[str]) -> None:
    """Write a snapshot beside `path`, check it, and rename it into place: readers see all of it or none."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb+") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            for _ in _read_records(file, path):
                pass
        partial.replace(path)
    except OSError as error:
        raise StoreError(f"cannot write the snapshot {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


def is_snapshot(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def file_version(path: str | os.PathLike[str]) -> object:
    """A value that changes when the file is replaced or rewritten."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def require_vocabulary(snapshot: Store, path: str | os.PathLike[str], vocabulary: Vocabulary) -> None:
    """Refuse a snapshot that was made for another tokenizer."""
    held = snapshot.fingerprints()
    if vocabulary.fingerprint not in held:
        raise StoreError(
            f"the snapshot {os.fspath(path)} is for another tokenizer, or from an earlier release: it holds "
            f"the vocabulary {', '.join(name[:12] for name in held) or '(none)'}, and this one is "
            f"{vocabulary.fingerprint[:12]}; use the model that it was built for (a sampler's --model), "
            f"or build it again for this model with {migration_command(path)}"
        )


def open_snapshot(path: str | os.PathLike[str]) -> Store:
    """Verify a snapshot, and return it as a store that takes no writes."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise StoreError(f"cannot read the snapshot {os.fspath(path)}: {error.strerror}") from None
    try:
        # The folder goes at once; the open environment keeps its file alive.
        with file, tempfile.TemporaryDirectory(prefix="guiderail-") as folder:
            size = 8 * os.fstat(file.fileno()).st_size + 2**24
            environment = lmdb.open(folder, map_size=size, lock=False, sync=False, lib_version=0)
            try:
                pending = _read_records(file, Path(path))
                while batch := list(islice(pending, _RECORDS_PER_COMMIT)):
                    with environment.begin(write=True) as transaction:
                        transaction.cursor().putmulti(batch)
            except BaseException:
                environment.close()
                raise
    except (OSError, lmdb.Error) as error:
        raise StoreError(f"cannot unpack the snapshot {os.fspath(path)} under TMPDIR: {error}") from None
    return Store(Database(environment))


def _read_records(file: BinaryIO, path: Path) -> Iterator[tuple[bytes, bytes]]:
    header = file.readline(64)
    version = re.fullmatch(re.escape(MAGIC) + rb"([0-9]{1,9})\n", header)
    if version is None:
        raise DamagedSnapshot(f"{path} is not a guiderail snapshot")
    refuse_newer(f"the snapshot {path}", int(version[1]))
    checksum, left = hashlib.sha256(header), os.fstat(file.fileno()).st_size - len(header)

    def damaged(how: str) -> StoreError:
        return DamagedSnapshot(f"the snapshot {path} is damaged: {how}; copy or build it again")

    def take(count: int) -> bytes:
        nonlocal left
        left -= count
        data = file.read(count) if left >= 0 else b""
        if len(data) < count:
            raise damaged("it ends too soon")
        checksum.update(data)
        return data

    while (lengths := _LENGTHS.unpack(take(_LENGTHS.size))) != (0, 0):
        if not 0 < lengths[0] <= _MAX_KEY_BYTES:
            raise damaged("a record's length is wrong")
        yield take(lengths[0]), take(lengths[1])
    if file.read(checksum.digest_size + 1) != checksum.digest():
        raise damaged("its checksum is wrong")
