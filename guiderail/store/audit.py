"""Checking every record of a store or snapshot: its checksum, its form, and that it matches its key."""

from __future__ import annotations

from dataclasses import dataclass, field

from guiderail.constraints.serialization import digest_of
from guiderail.errors import StoreError
from guiderail.store import eviction, records
from guiderail.store.records import DIGEST_BYTES, ConstraintRecord, IndexRecord, short_digest
from guiderail.store.store import Store

_MAX_MASK_BYTES = 2**24


@dataclass
class Audit:
    """How many records were read, and the keys of those that are damaged."""

    checked: int = 0
    damaged: list[bytes] = field(default_factory=list)


def audit(store: Store) -> Audit:
    result = Audit()
    for key in store.database.keys(b""):
        before = store.database.damaged_records
        _check(store, key)  # a record that another process has just evicted is absent, not damaged
        result.checked += 1
        if store.database.damaged_records > before:
            result.damaged.append(key)
    return result


def repair(store: Store) -> int:
    """Delete what is damaged or needed by nothing. Return how many records were damaged."""
    damaged = audit(store).damaged
    eviction.delete(store.database, damaged)
    eviction.sweep(store.database)
    return len(damaged)


def _check(store: Store, key: bytes) -> None:
    kind, name = key[:1], key[1:]
    if kind == records.VOCABULARY:
        store.vocabulary(name.hex())
    elif kind == records.AUTOMATON:
        store.automaton(name.hex())
    else:
        store.database.get(key, lambda payload: _check_payload(kind, name, payload))


def _check_payload(kind: bytes, name: bytes, payload: bytes) -> None:
    """Most keys are hashes of their payloads. Kinds that a later version adds have only their checksum."""
    expected = name
    if kind == records.CONSTRAINT:
        records.decode_fields(ConstraintRecord, payload)
    elif kind == records.SOURCE:
        expected = digest_of(records.decode_source(payload))
    elif kind == records.INDEX:
        expected = records.decode_fields(IndexRecord, payload).name
    elif kind == records.STATE:
        expected = name[:DIGEST_BYTES] + short_digest(records.decode_state(payload)[0])
    elif kind == records.MASK:
        expected = short_digest(records.inflate(payload, _MAX_MASK_BYTES))
    if name != expected:
        raise StoreError("a record does not match its key")
