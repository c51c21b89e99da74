"""Finds a model's files, in a folder or on the hub, and reads those that are JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guiderail.errors import VocabularyError


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise VocabularyError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(document, dict):
        raise VocabularyError(f"{path} must hold a JSON object")
    return document


def locate(name: str, revision: str | None, needed: str, others: Sequence[str]) -> Path:
    """Return the file or folder `name`. For a hub id, fetch `needed` and any of `others` into a folder."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    if name.startswith((".", "/", "~")) or name.endswith((".json", ".jinja")):
        raise VocabularyError(f"there is no file or folder {name}")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name, needed, revision=revision)).parent
        for file in others:
            try:
                # The folder is named for the commit, which answers from the cache with no request.
                hf_hub_download(name, file, revision=folder.name)
            except EntryNotFoundError:
                continue
    except Exception as error:  # the hub's errors share no base: HTTP, validation, file system
        raise VocabularyError(
            f"cannot get the {needed} of {name!r} from the hub or its cache (a gated model needs "
            f"`hf auth login` or HF_TOKEN): {error}"
        ) from error
    return folder
