"""Decorators that say how each kernel is compiled. They change nothing, so a kernel is still plain Python.

A kernel's annotations are its one signature. An *entry* is a kernel that Python calls: it takes integers and
arrays of int32, and for a `Tables` argument Python passes the address of the tables' header.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class Kind(Enum):
    KERNEL = auto()
    INLINED = auto()
    VIEW = auto()
    PRIMITIVE = auto()
    ENTRY = auto()
    BRIEF_ENTRY = auto()
    LONG_ENTRY = auto()


ENTRY_KINDS = (Kind.ENTRY, Kind.BRIEF_ENTRY, Kind.LONG_ENTRY)

# Every marked function, in the order of definition. A kernel is defined after all those that it calls.
KERNELS: dict[Callable[..., Any], Kind] = {}


def _mark(function: Function, kind: Kind) -> Function:
    KERNELS[function] = kind
    return function


def kernel(function: Function) -> Function:
    """Mark a function that only other kernels call."""
    return _mark(function, Kind.KERNEL)


def inlined(function: Function) -> Function:
    """Mark a small kernel that is used in a hot loop, so that the compiler always inlines it."""
    return _mark(function, Kind.INLINED)


def view(function: Function) -> Function:
    """Mark a kernel that returns part of a table. numba must paste it in, as nothing counts references."""
    return _mark(function, Kind.VIEW)


def primitive(function: Function) -> Function:
    """Mark a function of one integer that compiles to one instruction, which `building/lowering.py` names."""
    return _mark(function, Kind.PRIMITIVE)


def entry(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark an entry that makes no state. It keeps the GIL, and may be called without the engine's lock."""
    return _mark(function, Kind.ENTRY)


def brief_entry(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark an entry that is usually over in microseconds.

    It keeps the GIL, because getting that back can take milliseconds, and so it raises `OutOfFuel` after
    BRIEF_FUEL. It also gets a long form, named with the suffix `_long`, with which the caller tries again.
    """
    return _mark(function, Kind.BRIEF_ENTRY)


def long_entry(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark an entry that releases the GIL, and may work for as long as `max_step_work` allows."""
    return _mark(function, Kind.LONG_ENTRY)
