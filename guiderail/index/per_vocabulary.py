"""Builds something once for each vocabulary, and keeps it for as long as that vocabulary lives."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from guiderail.vocabulary.vocabulary import Vocabulary

Built = TypeVar("Built")


def once_per_vocabulary(build: Callable[[Vocabulary], Built]) -> Callable[[Vocabulary], Built]:
    """Return a thread-safe, cached form of `build`. Its results must not refer to the vocabulary itself."""
    built: weakref.WeakKeyDictionary[Vocabulary, Built] = weakref.WeakKeyDictionary()
    lock = threading.Lock()

    def get(vocabulary: Vocabulary) -> Built:
        found = built.get(vocabulary)
        if found is None:
            with lock:
                found = built[vocabulary] = built.get(vocabulary) or build(vocabulary)
        return found

    return get
