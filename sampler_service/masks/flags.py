"""The sampler's flags for its masks, and the cache that they describe."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from guiderail.index.vocabulary_tables import tables_of
from guiderail.limits import Limits
from guiderail.service.flags import add_client_flags, byte_size, client_access_from, seconds, whole_number
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.masks.cache import DEFAULT_CACHE_BYTES, DEFAULT_OPEN_INDEXES, IndexCache
from sampler_service.masks.indexer import DEFAULT_TIMEOUT_SECONDS, IndexerSource
from sampler_service.masks.snapshot import SnapshotSource
from sampler_service.masks.source import MaskSource


def add_mask_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("masks").add_argument
    add("--indexer", metavar="ADDRESS", help="host:port, several with commas, or dns:///name:port")
    add("--snapshot", metavar="FILE", help="a snapshot, which is asked before the indexer")
    add(
        "--indexer-timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="S",
        help="how long a new constraint waits for an indexer (default: %(default)s)",
    )
    add(
        "--mask-cache-bytes",
        type=byte_size,
        default=DEFAULT_CACHE_BYTES,
        metavar="SIZE",
        help="memory for open indexes, with their masks (default: 512MiB)",
    )
    add(
        "--max-open-indexes",
        type=whole_number(1),
        default=DEFAULT_OPEN_INDEXES,
        metavar="N",
        help="constraints kept ready between requests (default: %(default)s)",
    )
    add_client_flags(parser, "indexer-")


def open_index_cache(
    flags: argparse.Namespace, vocabulary: Vocabulary, limits: Limits, others: Sequence[MaskSource] = ()
) -> IndexCache:
    """Blocks while the snapshot and the vocabulary's tables load. The indexer need not be up yet."""
    sources: list[MaskSource] = []
    if flags.snapshot is not None:
        sources.append(SnapshotSource(flags.snapshot, vocabulary))
    tables_of(vocabulary)
    if flags.indexer is not None:
        access = client_access_from(flags, "indexer-")
        indexer = IndexerSource(flags.indexer, vocabulary, access, flags.indexer_timeout)
        indexer.register()
        sources.append(indexer)
    return IndexCache(
        vocabulary,
        [*sources, *others],
        limits,
        max_bytes=flags.mask_cache_bytes,
        max_indexes=flags.max_open_indexes,
    )
