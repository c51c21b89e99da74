"""An indexer of this process's own, for a host that has been given no other mask source.

Compiling is Python, so on a thread it would take the GIL from the host's steps. In the indexer it also has a
deadline and a memory cap, and its results outlive a restart.
"""

from __future__ import annotations

import secrets
import threading

from guiderail.constraints import Constraint
from guiderail.service.access import ClientAccess
from guiderail.service.processes import start_indexer
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.source import Compiled


class LocalSource(IndexerSource):
    def __init__(self, vocabulary: Vocabulary, timeout: float) -> None:
        token = secrets.token_urlsafe()
        self._indexer = start_indexer(["--fill-states=0", "--log-level=warning", "--log-format=text"], token)
        self._restarting = threading.Lock()
        super().__init__(self._indexer.address, vocabulary, ClientAccess(token=token), timeout)

    def open(self, constraint: Constraint) -> Compiled:
        with self._restarting:
            if not (self._indexer.is_running or self._closed.is_set()):
                self._indexer.start()
        return super().open(constraint)

    def close(self) -> None:
        super().close()
        self._indexer.stop()
