"""A header for the kernels that build a vocabulary's tables, which need no automaton."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from guiderail.index.tables import DTYPES, HEADER_SIZE, SLOTS


class Header:
    """Keeps arrays alive, and holds their addresses and lengths in `numbers` as `Tables` lays them out."""

    def __init__(self) -> None:
        self.numbers = np.zeros(HEADER_SIZE, np.int64)
        self.address: int = self.numbers.__array_interface__["data"][0]
        self.tables: dict[str, NDArray[Any]] = {}

    def attach(self, **tables: Any) -> None:
        for name, cells in tables.items():
            table = self.tables[name] = np.ascontiguousarray(cells, DTYPES[name])
            self.numbers[SLOTS[name] : SLOTS[name] + 2] = table.__array_interface__["data"][0], table.size

    def allocate(self, **lengths: int) -> None:
        """Attach tables of zeros. A length may be a generous bound, as untouched pages take no memory."""
        self.attach(**{name: np.zeros(length, DTYPES[name]) for name, length in lengths.items()})
