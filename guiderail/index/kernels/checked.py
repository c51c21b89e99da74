"""Runs the kernels as Python, for when GUIDERAIL_CHECKED_KERNELS=1 is set.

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
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from guiderail.index.kernels.decorators import Kind
from guiderail.index.kernels.interface import Export, exports, signature
from guiderail.index.tables import BRIEF_FUEL, DTYPES, SLOTS, Tables, Words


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

    def __init__(self, address: int) -> None:
        vars(self)["_header"] = ctypes.cast(address, _pointer_to(np.dtype(np.int64)))

    def __getattr__(self, name: str) -> Any:
        if name not in SLOTS:
            raise AttributeError(name)
        header, slot = self._header, SLOTS[name]
        if name not in DTYPES:
            return header[slot]
        table = vars(self)[name] = CheckedTable.at(name, DTYPES[name], header[slot], header[slot + 1])
        return table

    def __setattr__(self, name: str, value: int) -> None:
        self._header[SLOTS[name]] = value


def checked_entries() -> SimpleNamespace:
    """Return an object with the same functions as the compiled extension."""
    return SimpleNamespace(**{export.name: _wrapper(export) for export in exports()})


def _wrapper(export: Export) -> Callable[..., Any]:
    """Do what the wrapper in C does: convert the arguments or raise `TypeError`, and set `fuel`."""
    parameters, _ = signature(export.function)

    def call(*given: Any) -> Any:
        arguments = [_convert(*each, value) for each, value in zip(parameters.items(), given, strict=True)]
        if export.kind != Kind.ENTRY:
            t = arguments[0]
            t.fuel = min(t.max_step_work, BRIEF_FUEL) if export.kind == Kind.BRIEF_ENTRY else t.max_step_work
        return export.function(*arguments)

    call.__name__ = export.name
    return call


def _convert(name: str, annotation: object, value: Any) -> Any:
    if annotation == Words:
        return _words(name, value)
    return CheckedHeader(value) if annotation is Tables else operator.index(value)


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
