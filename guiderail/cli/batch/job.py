"""`OUT.job`: which input, settings and model an output is from, so that a later run can go on with it.

It is a JSON object. A fact that it lacks is taken to be the same, which is how the files of earlier releases
resume. docs/formats.md lists its keys.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from guiderail.cli.batch.answer_columns import Fields
from guiderail.service.exits import InputError

_STATE = ("columns", "fields", "rows")


def refusal(output: Path, fault: str) -> InputError:
    return InputError(
        f"{output} {fault}, so it is not resumed, and is left as it is: undo that, or name another --output"
    )


class Job:
    """`begun` has the facts of an earlier run, if the output has anything in it."""

    def __init__(self, output: Path, *, is_begun: bool) -> None:
        self._output, self._path = output, Path(f"{output}.job")
        self.begun: dict[str, Any] = {}
        if is_begun:
            try:
                self.begun = dict(json.loads(self._path.read_bytes()))
            except (OSError, ValueError, TypeError):
                message = f"{output} exists, and no {self._path.name} says how it was made"
                raise InputError(f"{message}: delete it, or name another --output") from None
        self._facts = dict(self.begun)

    @property
    def is_from_earlier_release(self) -> bool:
        """Whether the earlier run left out a key that this release writes."""
        return not self.begun.keys() >= {*self._facts, *_STATE}

    def require_same(self, facts: Mapping[str, Any]) -> None:
        """Refuse to add to rows that were made with other `facts`."""
        if changed := [name for name, value in facts.items() if self.begun.get(name, value) != value]:
            raise refusal(self._output, f"was begun with another {' and '.join(changed)}")
        self._facts |= facts

    def save(self, columns: list[str], fields: Fields, rows: int) -> None:
        """Record the added columns, which of them hold the answer, and how many rows were written whole."""
        state = self._facts | dict(zip(_STATE, (columns, fields, rows), strict=True))
        partial = self._path.with_name(f".{self._path.name}.partial")
        partial.write_text(json.dumps(state, indent=2) + "\n")
        partial.replace(self._path)
