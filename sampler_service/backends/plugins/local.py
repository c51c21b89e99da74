"""A plugin's mask source when it is given none: small constraints compile here, and the rest in a child
indexer.

There a compile takes no GIL from the engine's scheduler, has a deadline and a memory cap, and outlives a
restart.
"""

from __future__ import annotations

from guiderail.constraints import Constraint, JsonSchema, Regex
from guiderail.integrations.brief import compile_briefly
from guiderail.limits import Limits
from guiderail.service.access import ClientAccess
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.plugins.shared_indexer import SharedIndexer
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.source import Compiled


class LocalSource(IndexerSource):
    def __init__(self, vocabulary: Vocabulary, limits: Limits, timeout: float) -> None:
        self._indexer = indexer = SharedIndexer(
            ["--fill-states=0", "--log-level=warning", "--log-format=text"]
        )
        self._limits = limits
        super().__init__(indexer.address, vocabulary, ClientAccess(token=indexer.token), timeout)
        # Wait for both here, and not in the first request.
        compile_briefly(JsonSchema({"type": "string", "format": "date"}), limits)
        super().open(Regex("."))

    def open(self, constraint: Constraint) -> Compiled:
        if (automaton := compile_briefly(constraint, self._limits)) is not None:
            return Compiled(automaton)
        self._indexer.revive()
        return super().open(constraint)

    def close(self) -> None:
        super().close()
        self._indexer.close()
