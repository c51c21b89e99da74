"""The cache that the sampler's flags for its masks describe."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from guiderail.index.vocabulary_tables import tables_of
from guiderail.limits import Limits
from guiderail.service.flags import client_access_from
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.snapshot import SnapshotSource
from sampler_service.masks.source import MaskSource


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
