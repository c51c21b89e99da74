"""Where guiderail keeps a user's files."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path:
    """The default home of the store. It may not exist yet.

    Raises `RuntimeError` for a user with neither `XDG_CACHE_HOME` nor a home, as in some containers.
    """
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guiderail"
