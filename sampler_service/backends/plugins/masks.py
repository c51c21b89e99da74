"""Where a plugin gets its automata and stored masks.

An engine's command line has no place for our settings, so they come from the GUIDERAIL_* variables that the
sampler reads too.
"""

from __future__ import annotations

import argparse

from guiderail.limits import Limits
from guiderail.service.flags import FlagParser, add_limit_flags, limits_from, parse_flags
from guiderail.service.sampler_flags import add_mask_flags
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.plugins.local import LocalSource
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.flags import open_index_cache


def open_masks(vocabulary: Vocabulary, *, with_sources: bool = True) -> IndexCache:
    """Open the indexer and the snapshot that the variables name, or else start a `LocalSource`.

    Pass `with_sources=False` if every request brings its own automaton.
    """
    flags = _read_variables()
    limits, local = limits_from(flags), []
    if not with_sources:
        flags.indexer = flags.snapshot = None
    elif flags.indexer is None and flags.snapshot is None:
        local.append(LocalSource(vocabulary, limits, flags.indexer_timeout))
    return open_index_cache(flags, vocabulary, limits, local)


def read_limits() -> Limits:
    return limits_from(_read_variables())


def _read_variables() -> argparse.Namespace:
    parser = FlagParser(prog="guiderail's plugin")
    add_mask_flags(parser)
    add_limit_flags(parser)
    return parse_flags(parser, [])
