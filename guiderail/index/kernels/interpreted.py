"""The kernels' memory as plain Python sees it, for when `NUMBA_DISABLE_JIT=1` is set.

The kernels then run as they are written, hundreds of times slower, so `print` and `breakpoint()` work inside
them. They work on the same tables as when compiled, by way of ctypes and not numpy: a load gives a Python
int, which no narrow type can overflow, and a store keeps the low bits, as the machine's does. Every index is
checked, and a negative one is an error too. This is for one thread: a view does not follow a table that
another thread grows.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


class StrayAccess(Exception):
    """A kernel has reached outside a table. Compiled, it would have gone on with whatever lies there."""


class CheckedTable:
    """`length` cells from `start` on. A cell is an int, or a record whose fields are attributes."""

    __slots__ = ("_cells", "_length", "_name", "_start")

    def __init__(self, name: str, cells: Any, start: int, length: int) -> None:
        self._name, self._cells, self._start, self._length = name, cells, start, length

    @classmethod
    def at(cls, name: str, dtype: np.dtype[Any], address: int, length: int) -> CheckedTable:
        return cls(name, ctypes.cast(address, _pointer_to(dtype)), 0, length)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return map(self._cells.__getitem__, range(self._start, self._start + self._length))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop = index.start or 0, self._length if index.stop is None else index.stop
            if start != stop and not 0 <= start < stop <= self._length:
                raise self._stray(f"{start}:{stop}")
            return CheckedTable(self._name, self._cells, self._start + start, stop - start)
        if not 0 <= index < self._length:
            raise self._stray(index)
        return self._cells[self._start + index]

    def __setitem__(self, index: int, value: Any) -> None:
        if not 0 <= index < self._length:
            raise self._stray(index)
        self._cells[self._start + index] = value

    def __repr__(self) -> str:
        return f"{self._name}{list(self)}" if self._length <= 64 else f"<{self._length} of {self._name}>"

    def _stray(self, index: object) -> StrayAccess:
        return StrayAccess(f"[{index}] of {self._length} cells of {self._name}")


class CheckedHeader:
    """Stands in for `Tables` during one call."""

    def __init__(self, address: int, slots: Mapping[str, int], dtypes: Mapping[str, np.dtype[Any]]) -> None:
        header = ctypes.cast(address, _pointer_to(np.dtype(np.int64)))
        vars(self).update(_header=header, _slots=slots, _dtypes=dtypes)

    def __getattr__(self, name: str) -> Any:
        if name not in self._slots:
            raise AttributeError(name)
        header, slot = self._header, self._slots[name]
        if name not in self._dtypes:
            return header[slot]
        table = vars(self)[name] = CheckedTable.at(name, self._dtypes[name], header[slot], header[slot + 1])
        return table

    def __setattr__(self, name: str, value: int) -> None:
        self._header[self._slots[name]] = value


def checked_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Take arguments as a compiled entry does: integers and arrays of words, and else raise `TypeError`."""
    parameters = [(name, kind) for name, kind in function.__annotations__.items() if name != "return"]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        pairs = zip(parameters, arguments, strict=True)
        return function(
            *[
                operator.index(value) if kind == "int" else _words(name, value)
                for (name, kind), value in pairs
            ]
        )

    return call


def _words(name: str, array: object) -> CheckedTable:
    if not (
        isinstance(array, np.ndarray) and array.dtype == np.int32 and array.ndim == 1 and array.flags.carray
    ):
        raise TypeError(f"{name} must be a flat, writable array of int32")
    return CheckedTable.at(name, array.dtype, array.ctypes.data, len(array))


class _Record(ctypes.Structure):
    def __repr__(self) -> str:
        return "(" + ", ".join(f"{name}={getattr(self, name)}" for name, *_ in self._fields_) + ")"


@functools.cache
def _pointer_to(dtype: np.dtype[Any]) -> Any:
    if dtype.names is None:
        return ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))
    fields = [(name, np.ctypeslib.as_ctypes_type(dtype[name])) for name in dtype.names]  # aligned as C aligns
    return ctypes.POINTER(type("Record", (_Record,), {"_fields_": fields}))
