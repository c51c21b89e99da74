"""What the command needs of its input, whatever the file's format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class Line(Row):
    """A row of JSON Lines, and its `text`, whose numbers may have more digits than a float."""

    def __init__(self, row: Row, text: str) -> None:
        super().__init__(row)
        self.text = text


class ErrorCell(str):
    """A spreadsheet's error, such as `#N/A`. It is copied to the output, but no model is asked about it."""


class Rows(ABC):
    """The rows of a file, which can be read any number of times.

    Attributes:
        columns: Every column's name, in order.
        total: The number of rows.
        separator: A CSV's own, or else a comma.
    """

    path: Path
    columns: list[str]
    total: int
    separator = ","

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    @abstractmethod
    def digest(self) -> str:
        """Return a hash that changes if the rows do."""
