"""Marks the kernels, and compiles them once per machine: after that they are loaded from `cache`.

With `NUMBA_DISABLE_JIT=1` nothing is compiled, and they run as Python: see `interpreted`.
"""

from __future__ import annotations

import contextlib
import copy
import sys
import threading
import time
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba import types
from numba.extending import intrinsic
from tqdm import tqdm

from guiderail.index.kernels import cache
from guiderail.index.kernels.interpreted import checked_entry

Function = TypeVar("Function", bound=Callable[..., Any])

IS_INTERPRETED = bool(numba.config.DISABLE_JIT)

NUMBA_TYPES: dict[object, Any] = {int: types.int64, bool: types.boolean, type(None): types.void}
_inner: list[Any] = []  # callees before callers, as the modules define them
_entries: list[Any] = []
_lock = threading.Lock()
_is_ready = IS_INTERPRETED


def kernel(function: Function) -> Function:
    """Mark a function that only kernels call. Its annotations are its one signature."""
    _inner.append(numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))
    return cast(Function, _inner[-1])


def inlined(function: Function) -> Function:
    """As `kernel`, for a small function in a hot loop."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    _inner.append(numba.njit(_nrt=False, **options)(function))
    return cast(Function, _inner[-1])


def view(function: Function) -> Function:
    """Mark a function that returns part of a table. With no reference counts, it must be pasted in."""
    return cast(Function, numba.njit(_nrt=False, inline="always")(function))


def entry(*, releases_gil: bool) -> Callable[[Function], Function]:
    """Mark a kernel that Python calls. The briefest keep the GIL: getting it back can take milliseconds."""

    def decorate(function: Function) -> Function:
        if IS_INTERPRETED:
            return cast(Function, checked_entry(function))
        _entries.append(numba.njit(_nrt=False, no_cfunc_wrapper=True, nogil=releases_gil)(function))
        return cast(Function, _entries[-1])

    return decorate


def primitive(emit: Callable[[Any, Any], Any], result: object = int) -> Callable[[Function], Function]:
    """Mark a function of one integer that compiles to what `emit` builds. Its body is the same in Python."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, values[0])

    def define(_: Any, value: Any) -> Any:
        return NUMBA_TYPES[result](types.int64), generate

    def decorate(function: Function) -> Function:
        return function if IS_INTERPRETED else cast(Function, intrinsic(define))

    return decorate


def make_ready() -> None:
    """Load or compile every kernel defined so far."""
    global _is_ready
    if _is_ready:
        return
    with _lock:
        if _is_ready:
            return
        try:
            _load_or_build()
        except cache.Unusable as reason:
            _say(f"{reason}, so every process will compile its kernels")
            _compile_all("")
        _is_ready = True


def _load_or_build() -> None:
    folder, entries = cache.find_folder(), {dispatcher: _signature(dispatcher) for dispatcher in _entries}
    if cache.load(folder, entries):
        return
    cache.require_writable(folder)
    with FileLock(folder / "lock"):  # processes that start together wait for one of them
        if not cache.load(folder, entries):
            cache.clear(folder)
            _compile_all(f": once, into {folder}")
            cache.save(folder, entries)


def _compile_all(destination: str) -> None:
    if all(dispatcher.overloads for dispatcher in _entries):
        return
    _say(f"compiling its kernels, which takes about a minute{destination}")
    started = time.monotonic()
    with _inner_kernels_left_as_ir():
        form = "kernels: {n}/{total} |{bar}| {elapsed}"
        for dispatcher in tqdm(_inner + _entries, bar_format=form, leave=False, disable=None):
            if not dispatcher.overloads:  # an interrupted attempt may have got this far
                dispatcher.compile(_signature(dispatcher))
            dispatcher.disable_compile()
    _say(f"kernels ready after {time.monotonic() - started:.0f} s")


def _say(message: str) -> None:
    print(f"guiderail: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _inner_kernels_left_as_ir() -> Iterator[None]:
    """numba optimizes each function with all its callees and makes machine code, which only entries need.

    Skipping that takes private parts of numba. Without them, compiling is slower and no more.
    """
    library: Any = getattr(sys.modules.get("numba.core.codegen"), "CPUCodeLibrary", None)
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if not (
        lock and hasattr(library, "_optimize_final_module") and hasattr(library, "_finalize_final_module")
    ):
        yield
        return
    add, names = library.__init__, {dispatcher.py_func.__qualname__ for dispatcher in _inner}

    def add_unfinished(self: Any, generator: Any, name: str) -> None:
        add(self, generator, name)
        if name in names:
            self._optimize_final_module = lambda: None
            self._finalize_final_module = lambda: setattr(self, "_finalized", True)
            self._codegen = copy.copy(generator)
            self._codegen.set_env = lambda *_: None  # it would write into the machine code

    with lock:
        library.__init__ = add_unfinished
        try:
            yield
        finally:
            library.__init__ = add


def _signature(dispatcher: Any) -> Any:
    *arguments, result = map(_numba_type, typing.get_type_hints(dispatcher.py_func).values())
    return result(*arguments)


def _numba_type(annotation: object) -> Any:
    if typing.get_origin(annotation) is tuple:
        return types.Tuple([_numba_type(part) for part in typing.get_args(annotation)])
    if isinstance(annotation, type) and issubclass(annotation, tuple):
        fields = typing.get_type_hints(annotation).values()
        return types.BaseTuple.from_types([_numba_type(field) for field in fields], annotation)
    return NUMBA_TYPES[annotation]
