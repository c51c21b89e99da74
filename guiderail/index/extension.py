"""Loads the kernels' entries from the extension that was compiled when the package was built.

With GUIDERAIL_CHECKED_KERNELS=1 they run as Python instead: see `kernels/checked.py`.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from guiderail.index.stamp import EXTENSION, source_stamp

__all__ = ["entries", "filter_entries", "long_form", "vocabulary_entries"]

IS_CHECKED = os.environ.get("GUIDERAIL_CHECKED_KERNELS") == "1"
_CURE = "In a checkout, run `make kernels`. Otherwise, install guiderail again with pip."


def _load() -> Any:
    if IS_CHECKED:
        return import_module("guiderail.index.kernels.checked").checked_entries()
    if not os.path.exists(EXTENSION):
        raise ImportError(f"guiderail's kernels have not been built: there is no {EXTENSION}. {_CURE}")
    extension = import_module("guiderail.index._kernels")
    if source_stamp() != extension.STAMP:
        raise ImportError(f"guiderail's kernels have changed since {EXTENSION} was built. {_CURE}")
    return extension


_loaded = _load()
if TYPE_CHECKING:
    from guiderail.index.kernels import entries, filter_entries
    from guiderail.index.kernels import vocabulary as vocabulary_entries
else:
    entries = filter_entries = vocabulary_entries = _loaded


def long_form(entry: Any) -> Any:
    """Return the form of a brief entry that releases the GIL, or None for any other entry."""
    return getattr(_loaded, f"{entry.__name__}_long", None)
