"""Batches of masks to and from their protobuf message, and large transfers in pieces."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from guiderail.errors import StoreError
from guiderail.store import revisions
from guiderail.store.records import StateMask, inflate, short_digest
from guiderail.v1 import indexer_pb2

PIECE_BYTES = 2**20

_MAX_MASK_BYTES = 2**24


def in_pieces(parts: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut anew into pieces well under gRPC's limit on a message."""
    pending = bytearray()
    for part in parts:
        pending += part
        while len(pending) >= PIECE_BYTES:
            yield bytes(pending[:PIECE_BYTES])
            del pending[:PIECE_BYTES]
    if pending:
        yield bytes(pending)


def batch_to_proto(states: Iterable[StateMask]) -> indexer_pb2.MaskBatch:
    """Stops after the state that takes the message past a piece's size."""
    batch, size = indexer_pb2.MaskBatch(revision=revisions.MASK_REVISION), 0
    numbers: dict[bytes, int] = {}
    for state in states:
        if state.digest not in numbers:
            numbers[state.digest] = len(numbers)
            batch.masks.append(state.encoded)
            size += len(state.encoded)
        batch.states.add(state_key=state.key, mask_number=numbers[state.digest], horizon=state.horizon)
        size += len(state.key) + 16
        if size > PIECE_BYTES:
            break
    return batch


def is_current(batch: indexer_pb2.MaskBatch) -> bool:
    """Return whether the sender's kernels are of this process's revision."""
    return (batch.revision or revisions.FIRST_MASK_REVISION) == revisions.MASK_REVISION


def batch_from_proto(batch: indexer_pb2.MaskBatch, *, with_digests: bool = True) -> list[StateMask]:
    """A batch from kernels of another revision is empty.

    A mask must be inflated to find its digest. Only a store needs digests, so others can leave them empty.
    """
    if not is_current(batch):
        return []
    masks = [
        (short_digest(inflate(encoded, _MAX_MASK_BYTES)) if with_digests else b"", encoded)
        for encoded in batch.masks
    ]
    if any(state.mask_number >= len(masks) for state in batch.states):
        raise StoreError("a state names a mask that is not in its batch")
    return [StateMask(state.state_key, state.horizon, *masks[state.mask_number]) for state in batch.states]
